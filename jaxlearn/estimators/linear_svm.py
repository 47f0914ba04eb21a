import dataclasses
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import ArrayLike, ClassWeight, Seed, TableLike, TargetsLike
from jaxlearn.engine.affordable import affords_hessian
from jaxlearn.estimators.base import LinearClassifier
from jaxlearn.estimators.crammer_singer import fit_crammer_singer
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.estimators.parameters import estimator_fields, number, one_of
from jaxlearn.losses import Hinge, Loss, SquaredHinge
from jaxlearn.numerics.storage import Shape
from jaxlearn.operators.sparse import stays_sparse
from jaxlearn.penalties import L1, L2
from jaxlearn.tables import Matrix, is_sparse

MODELS = {
    ("hinge", "l2"): (Hinge(), L2()),
    ("squared_hinge", "l2"): (SquaredHinge(), L2()),
    ("squared_hinge", "l1"): (SquaredHinge(), L1()),
}


class _SquaredHinges(Loss):
    """One SVM for each class against the rest. y is a pair: the row's -1 or +1 in each, and its weight in each."""

    outputs: int = eqx.field(static=True, default=2)

    convex = True
    lower_bound = 0.0
    _separate = True

    def __call__(self, y: tuple[Array, Array], z: Array) -> Array:
        return (y[1] * SquaredHinge()(y[0], z)).sum(axis=-1)

    def fenchel_gap(self, y: tuple[Array, Array], z: Array, u: Array) -> Array:
        return jnp.where(y[1] > 0, y[1] * SquaredHinge().fenchel_gap(y[0], z, u / y[1]), 0).sum(axis=-1)


@estimator_fields
class LinearSVC(LinearClassifier):
    """Minimize penalty(w) + C sum_i v_i loss(y_i, x_i . w + b), so lam = 1 / (C sum_i v_i).

    As in LIBLINEAR, the intercept is penalized, as the coefficient of a column that holds `intercept_scaling`. With
    `intercept_scaling=None` it is not, so shifting a column changes no prediction. More than two classes are fitted
    each against the rest, and a class's weight then counts only in its own fit. `multi_class="crammer_singer"` fits
    them together, with the loss max_k (z_k + [k != y]) - z_y and an L2 penalty.

    >>> model = LinearSVC(loss="hinge", C=100.0, intercept_scaling=None).fit([[100.0], [102.0]], ["no", "yes"])
    >>> model.coef_.round(3).tolist(), model.intercept_.round(1).tolist()
    ([[1.0]], [-101.0])
    """

    penalty: str = "l2"
    loss: str = "squared_hinge"
    _: dataclasses.KW_ONLY
    dual: bool | str = "auto"
    tol: float = 1e-4
    C: float = 1.0
    fit_intercept: bool = True
    class_weight: ClassWeight = None
    random_state: Seed = None
    max_iter: int = 1000
    multi_class: str = "ovr"
    intercept_scaling: float | None = 1
    verbose: int = 0

    def fit(self, X: TableLike, y: TargetsLike, sample_weight: ArrayLike | None = None) -> Self:
        X, y, weights = self._read(X, y, sample_weight)
        is_joint = one_of(self.multi_class, "multi_class", ("ovr", "crammer_singer")) != "ovr"
        model = self.loss, self.penalty
        if not is_joint and model not in list(MODELS):
            raise ValueError(f"(loss, penalty) must be one of {list(MODELS)}, but got {model}")
        C, weighted = number(self.C, "C", "positive and finite"), self._weigh_classes(y, weights)
        if is_joint and self.fit_intercept and self.intercept_scaling is None:
            raise ValueError(
                "multi_class='crammer_singer' penalizes the intercept, so intercept_scaling must be a number"
            )
        fitter, fits = Fitter(self, X, weighted, scaling=self.intercept_scaling), []
        if is_joint:
            fits.append(fit_crammer_singer(fitter, y[:, None] == self.classes_, C))
        elif self.loss == "squared_hinge" and len(self.classes_) > 2 and _share_products(X):
            pairs = self._each_against_the_rest(y, weights, weighted)
            members, by_class = map(np.column_stack, zip(*pairs, strict=True))
            part = fitter.of_rows(fitter.X, by_class.max(axis=1))
            targets = 2.0 * members - 1, by_class / np.where(part.weights > 0, part.weights, 1)[:, None]
            loss, (_, penalty) = _SquaredHinges(len(self.classes_)), MODELS[model]
            fits.append(part.fit(part.request(loss, penalty, targets, 1 / C, summed=True)))
        else:
            for members, row_weights in self._each_against_the_rest(y, weights, weighted):
                part = fitter.of_rows(fitter.X, row_weights)
                fits.append(part.fit(part.request(*MODELS[model], members, 1 / C, summed=True)))
        fitter.finish()
        self.n_iter_ = max(1, *(int(fit.n_iter) for fit in fits))
        rows = np.vstack([fitter.rows_of(fit) for fit in fits])
        return self._keep(rows[1:] - rows[:1] if len(rows) == 2 else rows)

    def _has_probabilities(self) -> bool:
        return False


def _share_products(X: Matrix) -> bool:
    """Whether to fit all the classes in one problem. Only if no Hessian is formed, since that would span them all."""
    return is_sparse(X) and stays_sparse(X) and not affords_hessian(Shape(X.shape[0], X.shape[1], entries=X.nnz))
