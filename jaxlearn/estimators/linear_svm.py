from typing import Any, Self

import numpy as np

from jaxlearn.estimators.base import Classifier, rows_of
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.estimators.parameters import number
from jaxlearn.losses import Hinge, SquaredHinge
from jaxlearn.penalties import L1, L2

MODELS = {
    ("hinge", "l2"): (Hinge(), L2()),
    ("squared_hinge", "l2"): (SquaredHinge(), L2()),
    ("squared_hinge", "l1"): (SquaredHinge(), L1()),
}


class LinearSVC(Classifier):
    """Minimize penalty(w) + C sum_i v_i loss(y_i, x_i . w + b), so lam = 1 / (C sum_i v_i).

    Unlike LIBLINEAR, it leaves the intercept unpenalized, so it has no `intercept_scaling`, and shifting a column
    changes no prediction. More than two classes are fitted each against the rest; as in LIBLINEAR, a class's weight
    then counts only in its own fit. `dual` is accepted and ignored: the faster form is chosen.

    >>> model = LinearSVC(loss="hinge", C=100.0).fit([[100.0], [102.0]], ["no", "yes"])
    >>> model.coef_.round(3).tolist(), model.intercept_.round(1).tolist()
    ([[1.0]], [-101.0])
    """

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: Any = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        random_state: Any = None,
        max_iter: int = 1000,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.random_state = random_state
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        if (self.loss, self.penalty) not in list(MODELS):
            raise ValueError(f"(loss, penalty) must be one of {list(MODELS)}, but got {(self.loss, self.penalty)}")
        C, weighted = number(self.C, "C", "positive and finite"), self._weigh_classes(y, weights)
        fitter, fits = Fitter(self, X, weighted), []
        for members, own in self._each_against_the_rest(y, weights, weighted):
            part = fitter.of_rows(X, own)
            fits.append(part.fit(part.request(*MODELS[self.loss, self.penalty], members, 1 / C, summed=True)))
        fitter.finish()
        self.n_iter_ = max(1, *(int(fit.n_iter) for fit in fits))
        return self._keep(np.vstack([rows_of(fit) for fit in fits]))

    def _has_probabilities(self) -> bool:
        return False
