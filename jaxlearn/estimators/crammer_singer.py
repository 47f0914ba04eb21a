"""Crammer and Singer's support vector machine for many classes, by the method of multipliers.

A row's loss is the largest p . leads over the probability vectors p, where leads_k = z_k - z_y + [k != y]. Less
|p - centre|^2 / (2 rho) it is smooth, and the engine fits that. The best p are the next centres.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.api.weightings import fit_paths
from jaxlearn.estimators.fitting import Fitter
from jaxlearn.losses import Loss
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.numerics.trees import replace
from jaxlearn.penalties import L2
from jaxlearn.results import Fit
from jaxlearn.status import Status

MAX_ROUNDS = 60
FINEST_GAP = 1e-10
GROWTH, STIFFEST = 3.0, 1e4


class _Smoothed(Loss):
    """y is the row's class as a vector of 0 and 1, and its centre."""

    rho: float
    outputs: int = eqx.field(static=True, default=2)

    convex = True

    def shares(self, y: tuple[Array, Array], z: Array) -> tuple[Array, Array]:
        """The best p, and the leads."""
        leads = z - y[0] @ z + 1 - y[0]
        point = y[1] + self.rho * leads
        # Its projection onto the probability vectors lowers the largest entries alike.
        is_above = point[:, None] <= point
        levels = (is_above @ point - 1) / is_above.sum(axis=1)
        level = levels[jnp.argmax(levels)]
        return jnp.where(point > level, point - level, 0), leads

    def __call__(self, y: tuple[Array, Array], z: Array) -> Array:
        shares, leads = self.shares(y, z)
        return shares @ leads - ((shares - y[1]) ** 2).sum() / (2 * self.rho)


@compiled
def _shares(loss: _Smoothed, y: tuple[Array, Array], z: Array) -> tuple[Array, Array]:
    return jax.vmap(loss.shares)(y, z)


def fit_crammer_singer(fitter: Fitter, members: np.ndarray, C: float) -> Fit:
    """`members` has a column for each class. The fitter must have no intercept of its own."""
    members = members.astype(float)
    centres, costs, n_iter = members, C * fitter.weights[:, None], 0
    for count in range(MAX_ROUNDS):
        loss = _Smoothed(np.float64(min(GROWTH**count, STIFFEST)), members.shape[1])
        request = fitter.request(loss, L2(), (members, centres), 1 / C, summed=True)
        (path,) = fit_paths(request, [np.ones(len(members))])
        with in_float64():
            centres, leads = fetch(_shares(loss, (members, centres), request.data.predictions(path[0])))
        # The gap of the problem itself, at the dual point that the centres give.
        coef, hinges, n_iter = path.coef[0], leads.max(axis=1, keepdims=True), n_iter + path.n_iter
        value = np.sum(coef**2) / 2 + np.sum(costs * hinges)
        gap = np.sum((coef - fitter.X.T @ (costs * (members - centres))) ** 2) / 2 + np.sum(
            costs * centres * (hinges - leads)
        )
        if gap <= max(request.aim, FINEST_GAP) * value or n_iter >= request.max_iter:
            break
    status = Status.CONVERGED if gap <= fitter.tol * value else Status.MAX_ITER
    found = {"value": value * path.lam, "gap": gap * path.lam, "status": np.array([status.value]), "n_iter": n_iter}
    return fitter.report.add(replace(path, **found), request)[0]
