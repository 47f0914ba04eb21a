"""A linear problem whose loss couples the rows."""

import numpy as np

from jaxlearn.lanes import compiled, fetch
from jaxlearn.problems.base import Hessian
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.trees import Array, namespace

SPARSE_CHUNK = 32  # columns made dense at a time


class CoupledProblem(LinearProblem):
    @compiled
    def risk_hessian(self, z: Array) -> Array:
        design = self.design
        if not design.is_sparse:
            return design.transposed_times(self.risk.bend(z, design.to_array().T))
        xp = namespace(z)
        units = np.eye(design.size + -design.size % SPARSE_CHUNK, design.size).reshape(-1, SPARSE_CHUNK, design.size)
        return xp.vstack([design.transposed_times(self.risk.bend(z, design.times(own))) for own in units])[
            : design.size
        ]

    def _risk_model(self, x: Array, move: Array) -> Hessian:
        z = self.predictions(x)
        if self.forms_hessian():
            return Hessian.dense(self.risk_hessian(z))
        return Hessian(self.design.gram_diagonal(fetch(_curvatures(self.risk, z))), recipe={"z": z})

    def _bend(self, recipe: Array, shift: Array) -> Array:
        return self.risk.bend(recipe["z"], shift)


@compiled
def _curvatures(risk: Array, z: Array) -> Array:
    return risk.derivatives(z)[2]
