"""Paths timed beside glmnet, adelie and scikit-learn, at equal accuracy. docs/benchmarks.md gives the method."""
