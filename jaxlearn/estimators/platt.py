"""Probabilities from the decision values of support vector machines, as LIBSVM gives them."""

from collections.abc import Sequence

import numpy as np
from sklearn.model_selection import StratifiedKFold

from jaxlearn.annotations import Seed
from jaxlearn.api.solve import solve
from jaxlearn.api.validation.folds import over_folds
from jaxlearn.engine.request import Request
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.losses import Logistic
from jaxlearn.objective import Objective
from jaxlearn.penalties import L2
from jaxlearn.results import Fit, Path
from jaxlearn.results.validation import Fold

FOLDS = 5
SUREST = 1e-7  # a pair's probability stays at least this far from 0 and from 1


def fit_sigmoid(fitter: Fitter, request: Request, fit: Fit, random_state: Seed) -> tuple[float, float]:
    """The slope and the intercept of the log odds in z, from held-out z (Platt, 1999)."""
    data, z = request.data, request.data.predictions(fit)
    is_second = data.y > 0
    counts = np.bincount(is_second)

    def predict_held_out(paths: Sequence[Path], fold: Fold) -> None:
        (on_fold,), (_, test) = paths, fold
        z[test] = data.predictions(on_fold, test)[0]

    if counts.min() > 1:  # or else no row can be held out
        splitter = StratifiedKFold(min(FOLDS, int(counts.min())), shuffle=True, random_state=random_state)
        folds = list(splitter.split(z, is_second))
        over_folds([request], folds, fitter.report, predict_held_out, has_whole=False)
    # Targets short of 0 and 1 keep the slope finite.
    targets = np.where(is_second, (counts[1] + 1) / (counts[1] + 2), 1 / (counts[0] + 2))
    sigmoid = solve(Objective(Logistic(), L2()), z[:, None], targets, 1e-12)
    return float(sigmoid.coef[0]), float(sigmoid.intercept)


def couple(wins: np.ndarray, pairs: list[tuple[int, int]], classes: int) -> np.ndarray:
    """Each row's probabilities p, from that of the first class of each pair.

    They minimize the sum over the pairs of (r_ji p_i - r_ij p_j)^2 (Wu, Lin and Weng, 2004).
    """
    (first, second), index = np.transpose(pairs), np.arange(classes)
    beats = np.zeros((len(wins), classes, classes))
    beats[:, first, second] = np.clip(wins, SUREST, 1 - SUREST)
    beats[:, second, first] = 1 - beats[:, first, second]
    system = -beats * beats.mT
    system[:, index, index] = (beats**2).sum(axis=1)
    # Adding a constant changes no minimizer among vectors that sum to 1, and makes the system regular.
    shares = np.linalg.solve(system + 1, np.ones(classes))
    return shares / shares.sum(axis=1, keepdims=True)
