"""A ridge penalty on far more columns than rows. The solution lies in the row space, so n columns can stand for p."""

import dataclasses

import numpy as np

from jaxlearn.design import Dense
from jaxlearn.linalg import epsilon, thin_svd
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.linear import LinearProblem

MIN_COLUMNS = 400


def is_worthwhile(problem: LinearProblem) -> bool:
    penalty = problem.penalty.proximal
    if not isinstance(penalty, Elastic) or problem.penalty.smooth:
        return False
    ridge = not penalty.l1.any() and np.isinf(penalty.lower).all() and np.isinf(penalty.upper).all()
    return bool(ridge and np.count_nonzero(penalty.l2) >= max(2 * problem.risk.weights.size, MIN_COLUMNS))


class Rotation:
    """`problem` has the penalized columns replaced by their principal components, and then the free columns."""

    def __init__(self, original: LinearProblem) -> None:
        penalty, design = original.penalty.proximal, original.design
        assert isinstance(penalty, Elastic)
        matrix, weights = np.asarray(design.to_array()), np.asarray(original.risk.weights)
        self.free, self.roots = penalty.l2 == 0, np.sqrt(penalty.l2)
        self.units = np.where(self.free | ~matrix.any(axis=0), 0, 1 / self.roots)
        u, s, self.vt = thin_svd(matrix * self.units)
        # A component that is only rounding becomes a column of zeros, so that the shape does not depend on the rank.
        noise = s < 4 * epsilon(s) * s[0]
        self.vt[noise], s[noise] = 0, 0
        matrix = np.column_stack([u * s, matrix[:, self.free]])
        scale, zeros = np.sqrt(weights @ matrix**2), np.zeros_like(matrix[0])
        l2 = zeros + (np.arange(len(zeros)) < len(s))
        self.problem = dataclasses.replace(
            original,
            design=Dense(zeros, np.where(scale > 0, scale, 1), matrix).on_device(),
            penalty=Split((), Elastic(zeros, l2, zeros - np.inf, zeros + np.inf, penalty.max_free)),
            baseline=original.baseline._replace(start_grad=self._rotate(original.baseline.start_grad, self.units)),
        ).with_free_basis()

    def _rotate(self, values: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return np.concatenate([(values * factors) @ self.vt.T, values[..., self.free]], axis=-1)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return self._rotate(x, self.roots)

    def back(self, rotated: np.ndarray) -> np.ndarray:
        x = rotated[:, : len(self.vt)] @ self.vt * self.units
        x[:, self.free] = rotated[:, len(self.vt) :]
        return x
