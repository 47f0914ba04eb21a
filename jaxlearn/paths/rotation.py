"""A ridge penalty on far more columns than rows. The solution lies in the row space, so n columns can stand for p."""

import dataclasses

import numpy as np

from jaxlearn.design import Dense, Stacked
from jaxlearn.hardware import mesh_of
from jaxlearn.lanes import fetch, stack_groups
from jaxlearn.linalg import epsilon, product, thin_svd
from jaxlearn.paths.prepare import ready
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.linear import LinearProblem

MIN_COLUMNS = 400


def is_worthwhile(problem: LinearProblem) -> bool:
    penalty, outputs = problem.penalty.proximal, problem.risk.loss.outputs or 1
    if not isinstance(penalty, Elastic) or problem.penalty.smooth or problem.design.is_sparse:
        return False
    if mesh_of(problem) is not None:  # the host would need all of X
        return False
    l2 = penalty.l2.reshape(-1, outputs)
    ridge = not penalty.l1.any() and np.isinf([penalty.lower, penalty.upper]).all() and np.all(l2 == l2[:, :1])
    return bool(ridge and np.count_nonzero(l2[:, 0]) >= max(2 * problem.risk.weights.shape[-1], MIN_COLUMNS))


class Rotation:
    """`problem` has the penalized columns replaced by each group's principal components, and then the free columns."""

    def __init__(self, original: LinearProblem) -> None:
        original, penalty = fetch(original), original.penalty.proximal
        assert isinstance(penalty, Elastic)
        self.outputs = original.risk.loss.outputs or 1
        self.roots = np.sqrt(penalty.l2[:: self.outputs])
        self.free = self.roots == 0
        groups = [self._components(original.group(group)) for group in range(len(original.risk.weights))]
        design, self.vt, self.units = stack_groups(groups)
        l2 = (np.arange(design.size) < self.vt.shape[-2]).repeat(self.outputs).astype(float)
        self.problem = ready(
            dataclasses.replace(
                original,
                design=Stacked.of(design, self.outputs) if original.risk.loss.outputs else design,
                penalty=Split((), Elastic(0 * l2, l2, l2 - np.inf, l2 + np.inf, penalty.max_free)),
                baseline=original.baseline._replace(start_grad=self._rotate(original.baseline.start_grad, self.units)),
                free=None,
            )
        )

    def _components(self, problem: LinearProblem) -> tuple[Dense, np.ndarray, np.ndarray]:
        weights, matrix = problem.risk.weights, problem.feature_design().to_array()
        matrix = np.where(weights[:, None] > 0, matrix, 0)
        units = np.where(self.free | ~matrix.any(axis=0), 0, 1 / self.roots)
        u, s, vt = thin_svd(matrix * units)
        # A component that is only rounding becomes a column of zeros, so that the shape does not depend on the rank.
        noise = s < 4 * epsilon(s) * s[0]
        vt[noise], s[noise] = 0, 0
        matrix = np.column_stack([u * s, matrix[:, self.free]])
        scale = np.sqrt(weights @ matrix**2)
        return Dense(0 * scale, np.where(scale > 0, scale, 1), matrix), vt, units

    def _by_output(self, x: np.ndarray) -> np.ndarray:
        """Each output's coefficients as a lane of their own."""
        return x.reshape(*x.shape[:2], -1, self.outputs).mT.reshape(len(x), -1, x.shape[-1] // self.outputs)

    def _flat(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(rows), -1, self.outputs, rows.shape[-1]).mT.reshape(
            len(rows), -1, rows.shape[-1] * self.outputs
        )

    def _rotate(self, values: np.ndarray, factors: np.ndarray) -> np.ndarray:
        rows = self._by_output(values)
        return self._flat(np.concatenate([product(rows * factors, self.vt, 1), rows[..., self.free]], axis=-1))

    def forward(self, x: np.ndarray) -> np.ndarray:
        return self._rotate(x, self.roots)

    def back(self, rotated: np.ndarray) -> np.ndarray:
        components, free = np.split(self._by_output(rotated), [self.vt.shape[-2]], axis=-1)
        rows = product(components, self.vt) * self.units
        rows[..., self.free] = free
        return self._flat(rows)
