"""Crammer and Singer's support vector machine for many classes: its smoothed loss, and its certificate.

A row's loss is the largest p . leads over the probability vectors p, where leads_k = z_k - z_y + [k != y]. Less
|p - centre|^2 / (2 rho) it is smooth, and the engine fits that. The best p are the next centres.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.losses import Loss
from jaxlearn.numerics.arrays import Count, Matrix, Scalar
from jaxlearn.numerics.programs import compiled
from jaxlearn.problems.certificates.certificate import RUNNING, Certificate, relative
from jaxlearn.status import Status


class SmoothedHinges(Loss):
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
def shares_and_leads(loss: SmoothedHinges, y: tuple[Array, Array], z: Array) -> tuple[Array, Array]:
    return jax.vmap(loss.shares)(y, z)


@compiled
def certify(
    coef: Matrix, implied_coef: Matrix, costs: Matrix, shares: Matrix, leads: Matrix, tol: Scalar
) -> tuple[Certificate, Count]:
    """The gap of |coef|^2 / 2 + sum_i costs_i max_k leads_ik, and the status of a run that ends here.

    The dual point is given by `shares`, and `implied_coef` is the coef that it implies.
    """
    hinges = leads.max(axis=1, keepdims=True)
    value = jnp.sum(coef**2) / 2 + jnp.sum(costs * hinges)
    gap = jnp.sum((coef - implied_coef) ** 2) / 2 + jnp.sum(costs * shares * (hinges - leads))
    certificate = Certificate(value, gap, relative(gap, value), relative(gap, value), jnp.array(True))
    status = certificate.verdict(tol)
    return certificate, jnp.where(status == RUNNING, Status.MAX_ITER.value, status)
