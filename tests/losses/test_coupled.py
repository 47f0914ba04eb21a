import numpy as np
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso

import jaxlearn as jl
from tests import oracles


class Centred(jl.losses.Coupled):
    """The squared loss at its best intercept."""

    convex, lower_bound = True, 0.0

    def total(self, y, z, weights):
        return weights @ (y - z - weights @ (y - z) / weights.sum()) ** 2 / 2


def test_a_users_coupled_loss_is_solved_and_certified():
    (X, y), (weights, _) = oracles.table(), oracles.weights_and_offset()
    fit = jl.path(jl.Objective(Centred(), jl.penalties.L1(), intercept=False), X, y, [0.1], sample_weight=weights)[0]
    assert fit.converged and np.isfinite(fit.gap)
    assert_allclose(fit.coef, Lasso(0.1, tol=1e-12).fit(X, y, weights).coef_, atol=1e-4)
