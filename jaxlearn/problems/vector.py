"""A linear problem with several outputs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.losses.outputs import VectorRisk
from jaxlearn.losses.squared import SquaredOutputs
from jaxlearn.numerics.arrays import FlagLike, Predictions, Scalar, Vector
from jaxlearn.numerics.trees import replace
from jaxlearn.operators import Stacked
from jaxlearn.problems.base import Hessian
from jaxlearn.problems.linear import LinearProblem, Parameters


class VectorProblem(LinearProblem):
    """x is a matrix of features by outputs, flattened. Its last row holds the intercepts."""

    design: Stacked
    risk: VectorRisk

    def _matrix(self, x: Vector) -> Array:
        return x.reshape(*x.shape[:-1], -1, self.design.outputs)

    def _at_mean_row(self, x: Vector) -> Array:
        return self._matrix(self.design.mean * x).sum(axis=-2)

    def at(self, lam: Scalar) -> LinearProblem:
        # The free basis covers only the features that are free in all their outputs.
        problem, free = super().at(lam), self._matrix(self.penalty.proximal.is_free())
        return replace(problem, gap_closes=problem.gap_closes & (free.any(-1) == free.all(-1)).all())

    def centre(self, x: Vector) -> Vector:
        return x.at[-self.design.outputs :].add(self._at_mean_row(x)) if self.raw and self.intercept else x

    def uncentre(self, x: Vector) -> Vector:
        return x.at[-self.design.outputs :].add(-self._at_mean_row(x)) if self.raw and self.intercept else x

    def _uncentre_grad(self, grad: Vector) -> Array:
        return grad + (self._matrix(grad)[-1] * self._matrix(self.design.mean)).ravel()

    def unpack(self, x: Vector) -> Parameters:
        matrix = self._matrix(x)
        if not self.intercept:
            return Parameters(matrix, jnp.zeros_like(matrix[..., 0, :]))
        return Parameters(matrix[..., :-1, :], matrix[..., -1, :] - (0 if self.raw else self._at_mean_row(x)))

    def pack(self, parameters: tuple[Array, Array]) -> Vector:
        coef, intercept = parameters
        if not self.intercept:
            return coef.ravel()
        x = jnp.append(coef, jnp.broadcast_to(intercept, coef.shape[1:]))
        return x if self.raw else replace(self, raw=True).centre(x)

    def canonical(self, x: Vector) -> Vector:
        if not self.risk.loss._shift_invariant:
            return x
        free, elastic = self.penalty.proximal.is_free(), self.penalty.proximal.elastic_part()
        if elastic is not None:
            free = free | ((self.lam == 0) & (elastic.lower == -np.inf) & (elastic.upper == np.inf))
        if self.penalty.has_other_terms:
            free = jnp.arange(x.shape[-1]) >= x.shape[-1] - self.intercept * self.design.outputs
        matrix = self._matrix(x)
        return (matrix - self._matrix(free).all(axis=-1, keepdims=True) * matrix.mean(-1)[..., None]).reshape(x.shape)

    def reported(self, x: Vector) -> Parameters:
        coef, intercept = super().reported(x)
        return Parameters(coef, intercept - self.risk.loss._shift_invariant * intercept.mean(-1, keepdims=True))

    def risk_hessian(self, z: Predictions, precise: FlagLike = True) -> Array:
        outputs, (first, second) = self.design.outputs, np.triu_indices(self.design.outputs)
        point, places = self.risk.linearized(z), np.zeros((outputs, outputs), int)
        places[first, second] = places[second, first] = np.arange(len(first))

        def blocks(in_float32: bool) -> Array:
            gram = functools.partial(self.design.inner.gram, in_float32=in_float32)
            return jax.lax.map(lambda pair: gram(self.risk.coupling(point, *pair)), (first, second))

        found = self._in_chosen_precision(blocks, precise)
        return found[places].transpose(2, 0, 3, 1).reshape(self.design.size, -1)

    def _risk_model(self, x: Vector, move: Vector, precise: FlagLike) -> Hessian:
        if type(self.risk.loss) is SquaredOutputs:
            return self.gram(self.risk.weights, precise)
        z = self.predictions(x)
        if self.algebra.forms_hessian:
            return Hessian.dense(self.risk_hessian(z, precise))
        point = self.risk.linearized(z)
        diagonals = jax.vmap(functools.partial(self._diagonal, self.design.inner))(self.risk.curvatures(point))
        return Hessian(abs(diagonals.T.ravel()), recipe={"point": point})

    def _free_features(self) -> tuple[Array, int]:
        penalty = self.penalty.proximal
        return self._matrix(penalty.is_free()).all(axis=-1), penalty.max_free // self.design.outputs
