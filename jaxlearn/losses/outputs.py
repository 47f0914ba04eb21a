"""The risk of a loss with several outputs, whose Hessian in z has a block for each row."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.arrays import Count, Matrix, Predictions, Weights
from jaxlearn.numerics.linalg import contract, inner

Blocks = Float[Array, "outputs count outputs count"]


class VectorRisk(Risk):
    """z ends with the axes (outputs, rows).

    The blocks would have outputs squared entries for each row, so they are never stored. The other methods take the
    `point` that `linearized` returns, which here is z itself.
    """

    own_axes = 2

    def like_z(self, rows: Array) -> Array:
        return rows[..., None, :]

    def _couplings(self, point: Predictions, output: Count) -> Predictions:
        unit = (jnp.arange(len(point)) == output).astype(point.dtype)
        return self.change_of_slopes(point, jnp.broadcast_to(unit[:, None], point.shape))

    def coupling(self, point: Predictions, first: Count, second: Count) -> Weights:
        """Each row's second derivative in these two outputs."""
        return self._couplings(point, first)[second]

    def curvatures(self, point: Predictions) -> Predictions:
        """The diagonal of the Hessian."""
        return jax.lax.map(lambda output: self.coupling(point, output, output), jnp.arange(len(point)))

    def hessian_along(self, point: Predictions, columns: Matrix) -> Blocks:
        """The Hessian in the coefficients of these few columns, for all outputs."""

        def of_output(output: Count) -> Array:
            return inner(self._couplings(point, output)[:, None] * columns, columns[:, None, None])

        return jax.lax.map(of_output, jnp.arange(len(point)))


class SoftmaxRisk(VectorRisk):
    """A row's block is diag(p) - p p' for its probabilities p. Autodiff would find that anew for every class."""

    def linearized(self, z: Predictions) -> Predictions:
        return jax.nn.softmax(self._masked(z), axis=0)

    def change_of_slopes(self, point: Predictions, shift: Predictions) -> Predictions:
        return self.weights * point * (shift - (point * shift).sum(axis=0))

    def coupling(self, point: Predictions, first: Count, second: Count) -> Weights:
        return jnp.where(first == second, self.curvatures(point)[first], -self.weights * point[first] * point[second])

    def curvatures(self, point: Predictions) -> Predictions:
        is_sure = point > 0.75  # near 1, summing the other probabilities is more accurate than 1 - p
        return self.weights * point * jnp.where(is_sure, (point * ~is_sure).sum(axis=0), 1 - point)

    def hessian_along(self, point: Predictions, columns: Matrix) -> Blocks:
        factors = point[:, None] * (jnp.sqrt(self.weights) * columns)
        diagonal_blocks = inner(self.curvatures(point)[:, None, None] * columns, columns[:, None])
        is_diagonal = jnp.eye(len(point), dtype=bool)[:, None, :, None]
        return jnp.where(is_diagonal, diagonal_blocks[:, :, None], -contract(factors, factors, 2, 2))


class SeparateRisk(VectorRisk):
    """A row's block is diagonal."""

    def linearized(self, z: Predictions) -> Predictions:
        return self.derivatives(z)[2]

    def change_of_slopes(self, point: Predictions, shift: Predictions) -> Predictions:
        return point * shift

    def curvatures(self, point: Predictions) -> Predictions:
        return point
