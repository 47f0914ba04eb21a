"""Paths timed beside glmnet and scikit-learn, at equal accuracy. docs/benchmarks.md gives the method."""
