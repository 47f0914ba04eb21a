"""Compiled programs that follow a path. `solve` asks them for one lambda, and `cross_validate` for many folds."""
