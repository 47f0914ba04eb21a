"""Problems that must have the same answer wherever X lies. Each takes a route of its own through the library."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

import jaxlearn as jl
from jaxlearn import losses, penalties, solvers

N, P = 203, 9  # the rows do not divide among the devices

rng = np.random.default_rng(0)
X = rng.normal(size=(N, P)) + 3
SIGNAL = (X[:, :3] - 3) @ [1, -1, 0.5]
Y = SIGNAL + rng.normal(size=N)
LABELS = np.where(Y > 0, "yes", "no")
WIDE = rng.normal(size=(61, 500))
ALMOST_CONSTANT = np.c_[X[:, 1:], 7.0 + (np.arange(N) == 3)]

LASSO = jl.Objective(losses.Squared(), penalties.L1())
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L1())
RBF = jl.kernels.RBF(0.1)
SVM = jl.Objective(losses.Hinge(), penalties.L2(), kernel=RBF)


class Case(NamedTuple):
    objective: jl.Objective
    X: np.ndarray
    y: object
    options: dict

    def run(self, **more):
        function = jl.cross_validate if "cv" in self.options else jl.path
        return function(self.objective, self.X, self.y, **{"n_lams": 6, "tol": 1e-9} | self.options | more)


FOLDS = {"cv": 3, "random_state": 0}
CASES = {
    "lasso": Case(LASSO, X, Y, {}),
    "logistic folds": Case(LOGISTIC, X, LABELS, FOLDS),
    "weightings": Case(LOGISTIC, X, LABELS, {"sample_weight": rng.poisson(1, (4, N)), "offset": SIGNAL / 4}),
    "a fold's constant column": Case(LASSO, ALMOST_CONSTANT, Y, FOLDS | {"standardize": True}),
    "working sets": Case(LASSO, WIDE, WIDE[:, :4].sum(axis=1) + rng.normal(size=61), FOLDS),
    "own loss": Case(jl.Objective(lambda y, z: jnp.logaddexp(0, -y * z), penalties.L1()), X, np.sign(Y), {}),
    "free columns": Case(
        jl.Objective(losses.Logistic(), penalties.L1(weights=1.0 * (np.arange(P) > 1))), X, LABELS, FOLDS
    ),
    "linear svm": Case(jl.Objective(losses.Hinge(), penalties.L2()), X, LABELS, FOLDS | {"standardize": True}),
    "ridge": Case(jl.Objective(losses.Squared(), penalties.L2()), X, Y, FOLDS),
    "multinomial": Case(jl.Objective(losses.Multinomial(), penalties.L1()), X, np.digitize(Y, [-1, 1]), FOLDS),
    "cox": Case(jl.Objective(losses.Cox(), penalties.L1()), X, (np.exp(-Y), rng.random(N) < 0.7), FOLDS),
    "quantile": Case(jl.Objective(losses.Pinball(0.3), penalties.L1()), X, Y, {"lams": [0.05, 0.0], "tol": 1e-7}),
    "relaxed": Case(LASSO, X, Y, {"relax": 0.5}),
    "nesterov": Case(LASSO, X, Y, {"solver": solvers.Nesterov()}),
    "kernel svm folds": Case(SVM, X, LABELS, FOLDS | {"n_lams": 3}),
    "kernel logistic": Case(
        jl.Objective(losses.Logistic(), penalties.L2(), kernel=RBF), X, LABELS, {"standardize": True}
    ),
    "precomputed": Case(
        jl.Objective(losses.Hinge(), penalties.L2(), kernel=jl.kernels.Precomputed()),
        rbf_kernel(X),
        LABELS,
        {"n_lams": 3},
    ),
    "nystrom": Case(
        jl.Objective(losses.Logistic(), penalties.L2(), kernel=jl.kernels.Nystrom(RBF, 20)), X, LABELS, FOLDS
    ),
    "no formed hessian": Case(
        jl.Objective(losses.Logistic(), penalties.L2()), rng.normal(size=(40, 1100)), LABELS[:40], {"n_lams": 3}
    ),
}


def assert_same(found, expected):
    if isinstance(expected, jl.CrossValidation):
        assert_allclose(found.scores, expected.scores, rtol=1e-4)
        assert_allclose(found.predictions, expected.predictions, atol=1e-3)
        found, expected = found.path, expected.path
    assert found.converged.all()
    assert found.labels == expected.labels
    assert_allclose(found.lams, expected.lams, rtol=1e-9)
    assert_allclose(found.value, expected.value, rtol=1e-7)
    if expected.coef is not None:
        assert_allclose(found.coef, expected.coef, atol=1e-4)
    assert_allclose(found.intercept, expected.intercept, atol=1e-3)
    if expected.dual_coef is not None:
        assert_allclose(found.dual_coef, expected.dual_coef, atol=1e-4 * np.abs(expected.dual_coef).max())
