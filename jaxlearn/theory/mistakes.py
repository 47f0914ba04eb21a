import warnings

import numpy as np

from jaxlearn.annotations import LabelsLike, TableLike
from jaxlearn.api.path import path
from jaxlearn.losses import HardMargin
from jaxlearn.notices import convergence_warning
from jaxlearn.objective import Objective
from jaxlearn.penalties import L2
from jaxlearn.tables import read_matrix, to_dense


def mistake_bound(X: TableLike, y: LabelsLike, *, intercept: bool = True) -> float:
    """(R / g)^2: the perceptron makes no more updates than this from zero, in any order of the rows.

    R is the largest norm of a row, and g the widest margin of a hyperplane through the origin. With an intercept the
    rows get a last entry of 1. It is infinite if no separator is found. It assumes equal sample weights.

    >>> round(mistake_bound([[-1.0], [3.0]], ["no", "yes"], intercept=False), 3)
    9.0
    """
    X = to_dense(read_matrix(X)[0]).astype(float)
    X = np.c_[X, np.ones((len(X), int(intercept)))]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", convergence_warning())  # any separator gives a true bound
        fit = path(Objective(HardMargin(), L2(), intercept=False), X, y, tol=1e-10)[0]
    return float((X**2).sum(axis=1).max() * fit.coef @ fit.coef) if np.isfinite(fit.gap) else np.inf
