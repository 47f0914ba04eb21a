"""The subproblem of proximal Newton and of MM: a quadratic model of f, plus g."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.lanes import compiled, fetch, wide
from jaxlearn.linalg import inner, largest, product
from jaxlearn.penalties.flat import FlatPenalty
from jaxlearn.problems.base import Hessian, PenalizedProblem, Problem
from jaxlearn.solvers.curvature import Curvature
from jaxlearn.trees import Array, replace

OF_LANES = "lam", "anchor", "slope", "stretch", "damping", "size"


class Model(Problem):
    """slope . d + d' (stretch * H + diag(damping)) d / 2 + g(x), with d = x - anchor, for each lane.

    Attributes:
        source: the problem, kept only if H is not formed. Otherwise one compiled model serves every loss.
        size: of a typical move. If it is given, products with H are rough.
    """

    penalty: FlatPenalty
    lam: Array
    anchor: Array
    slope: Array
    curvature: Curvature
    stretch: Array
    damping: Array
    source: PenalizedProblem | None
    size: Array = None

    @classmethod
    def of(
        cls,
        problem: PenalizedProblem,
        anchor: Array,
        slope: Array,
        curvature: Curvature,
        stretch: Array,
        damping: Array,
    ) -> "Model":
        source = problem if curvature.coarse is None else None
        # A model that holds only nearby would jump from a concave penalty's plateau to zero, in vain.
        penalty = problem.penalty.proximal
        penalty = penalty if problem.is_quadratic() else penalty.near(anchor, problem.lam)
        return cls(penalty, problem.lam, anchor, slope, curvature, stretch, damping, source)

    def group(self, index: Array) -> "Model":
        """One group's lanes. H must be formed."""
        curvature = jax.tree.map(lambda array: array[index, 0], self.curvature)
        lanes = {name: getattr(self, name)[index] for name in OF_LANES}
        return replace(self, penalty=self.penalty.group(index), curvature=curvature, **lanes)

    def lambdas(self, kept: np.ndarray) -> "Model":
        """On the host, every group's lanes where this mask is set. They must share the penalty, as convex ones do."""
        return replace(self, **{name: getattr(self, name).compress(kept, axis=1) for name in OF_LANES})

    def times(self, d: Array) -> Array:
        hessian = self.curvature.hessian
        if self.source is not None:  # whose products may lack the range for d
            size = wide(largest(d * self.source.scale())) + np.finfo(d.dtype).tiny
            image = fetch(_product(self.source, hessian._replace(diagonal=None), d / size)) * size
        elif self.size is None and hessian.matrix is not None:
            image = fetch(_product(None, hessian._replace(diagonal=None), d))
        else:
            image = fetch(_rough_product(self.curvature, d, self.size))
        return wide(self.stretch) * image + self.damping * d

    def smooth_value(self, x: Array) -> Array:
        return inner(self.slope + self.times(x - self.anchor) / 2, x - self.anchor)

    def grad(self, x: Array) -> Array:
        return self.slope + self.times(x - self.anchor)

    def prox_value(self, x: Array) -> Array:
        return self.penalty.value(x, self.lam)

    def prox(self, x: Array, step: Array) -> Array:
        return self.penalty.prox(x, step, self.lam)


@compiled
def _product(source: PenalizedProblem | None, hessian: Hessian, d: Array) -> Array:
    return product(d, hessian.matrix) if source is None else source.hessian_times(hessian.recipe, d)


@compiled
def _rough_product(curvature: Curvature, d: Array, size: Array) -> Array:
    """Two to three times faster. d is a correction to x, so its seven digits add to those that x has already."""
    roots = jnp.sqrt(curvature.hessian.diagonal)
    size = wide(largest(d * roots) + np.finfo(d.dtype).tiny if size is None else size)
    return product((d * roots * (1 / size)).astype(jnp.float32), curvature.coarse).astype(d.dtype) * roots * size
