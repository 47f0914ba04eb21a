"""Approximate leave-one-out predictions: one Newton step from the fit on all rows, with its zeros and bounds held.

Let H be the objective's Hessian on the coordinates that can move, and Q_i = a_i' H^-1 a_i for row a_i. With that row's
weight v, slope g and curvature W, its prediction moves by (I - v Q_i W)^-1 v (Q_i g - a_i' H^-1 grad). The risk's
gradient `grad` enters because the other rows' weights grow to sum to 1 again, against the same lam.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.api.inference.linearized import Linearized, inverse_root
from jaxlearn.api.validation.ridge import COMPONENT_CHUNK, require_small_matrix
from jaxlearn.engine.prepare import Prepared
from jaxlearn.engine.request import Data
from jaxlearn.numerics.arrays import Mask, Matrix, Predictions, Scalar, Vector, Weights
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.results import Path

# A row's leverage is the largest eigenvalue of v Q W. The higher it is, the more the fit changes without that row.
SATURATED = 0.98  # the row all but determines its own prediction, and the step means nothing
HIGH = 0.5  # the step may be off by a factor
NOTABLE = 0.2  # the step's error shows in the mean score, if the row also has a large weight
LEAST_SHARE = 0.002  # such a row is refitted if its weight times its leverage exceeds this
FEW_REFITS, MAX_REFITS = 256, 2000


class OneStepShortcut:
    def __init__(self, prepared: Prepared, data: Data, is_ridge: bool, is_thorough: bool) -> None:
        """Unless it `is_thorough`, it gives up on the smaller lambdas after few refits."""
        self.is_thorough = is_thorough
        self.data, self.linearized = data, Linearized(prepared, is_ridge, require_small_matrix)

    def __call__(self, path: Path) -> tuple[np.ndarray, np.ndarray, bool]:
        """The predictions, shaped as `path.predict` gives them; which to refit; and that they are not exact.

        Rows of high leverage are refitted. A lambda that has too many of them gets NaN for every row.
        """
        data, (problem, x, moves) = self.data, self.linearized.along(path)
        predictions, n = path._predictions(data.X, np.zeros(())), len(data.weights)
        leverages = np.zeros((len(path), n))
        for z, leverage, *fit in zip(predictions, leverages, path.lams, x, moves, strict=True):
            change, leverage[:] = (array[:n] for array in fetch(_change(problem, *fit, self.linearized.padded(z))))
            z += change + data.offset
        saturated = np.isnan(predictions).reshape(*predictions.shape[:2], -1).any(axis=-1) & (data.weights > 0)
        poor = saturated | (leverages > HIGH) | ((leverages > NOTABLE) & (leverages * data.weights > LEAST_SHARE))
        falling, too_many = np.argsort(-path.lams), np.zeros(len(path), bool)
        counts = np.logical_or.accumulate(poor[falling]).sum(axis=1)  # a row is refitted at all such lambdas at once
        limit = MAX_REFITS if self.is_thorough or counts[0] > FEW_REFITS else min(FEW_REFITS, MAX_REFITS)
        too_many[falling] = (counts > limit) & poor[falling].any(axis=1)
        if too_many.all():
            raise ValueError(
                f"cv='loo' would have to refit {counts[0]} rows of high leverage, and the limit is {MAX_REFITS}. "
                "Use a count of folds."
            )
        predictions[too_many] = np.nan
        return predictions, poor & ~too_many[:, None], False


@compiled
def _change(problem: LinearProblem, lam: Scalar, x: Vector, moves: Mask, z: Predictions) -> tuple[Matrix, Weights]:
    """The change in each row's predictions when it is left out, with the rows first; and each row's leverage."""
    risk, n, outputs = problem.risk, z.shape[-1], problem.design.shape.outputs
    slopes = risk.value_and_slopes(z)[1]
    grad = problem.design.rmv(slopes)
    root = inverse_root(problem, lam, x, moves, grad, problem.risk_hessian(z))

    def add(spread: Matrix, chunk: Matrix) -> tuple[Matrix, None]:
        images = jax.vmap(problem.design.mv)(chunk).reshape(-1, outputs, n)
        return spread + jnp.einsum("cki,cli->ikl", images, images), None

    size = min(len(root), COMPONENT_CHUNK)
    chunks = jnp.pad(root, ((0, -len(root) % size), (0, 0))).reshape(-1, size, len(x))
    spread = jax.lax.scan(add, jnp.zeros((n, outputs, outputs)), chunks)[0]
    drift = problem.design.mv(root @ grad @ root).reshape(outputs, n)
    # The slopes and the curvatures carry their rows' weights.
    units = jnp.eye(outputs)[..., None].repeat(n, axis=-1)
    curvatures = jax.vmap(lambda unit: risk.hessian_times(z, unit.reshape(z.shape)))(units).reshape(units.shape).T
    rhs = jnp.einsum("ikl,li->ik", spread, slopes.reshape(outputs, n)) - (risk.weights * drift).T
    change = jnp.linalg.solve(jnp.eye(outputs) - spread @ curvatures, rhs[..., None])[..., 0]
    values, vectors = jnp.linalg.eigh(spread)  # Q W has the eigenvalues of the symmetric Q^1/2 W Q^1/2
    half = vectors * jnp.sqrt(jnp.maximum(values, 0))[:, None]
    leverage = jnp.linalg.eigvalsh(half.mT @ curvatures @ half)[:, -1]
    is_meaningful = (leverage[:, None] <= SATURATED) & jnp.isfinite(x).all()
    return jnp.where(is_meaningful, change, jnp.nan).reshape(z.T.shape), leverage
