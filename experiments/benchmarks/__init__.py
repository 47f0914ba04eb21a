"""Paths timed beside glmnet, adelie and scikit-learn, at equal accuracy. docs/benchmarks.md gives the method."""

import os

os.environ.setdefault("JAXLEARN_CACHE", "off")  # so that a first call compiles, whatever has run before
