"""A squared loss on many rows, rewritten on p + 2 rows with the same Gram matrix, so that X is read once."""

import dataclasses

import numpy as np
from scipy.linalg import lapack

from jaxlearn.design import Dense
from jaxlearn.losses import Squared
from jaxlearn.losses.risk import Risk
from jaxlearn.problems.linear import LinearProblem

MAX_COLUMNS = 2048
MIN_CELLS = 100_000  # a smaller table is fast as it is


def is_worthwhile(loss: object, n: int, p: int) -> bool:
    return type(loss) is Squared and n >= 2 * p and p <= MAX_COLUMNS and n * p >= MIN_CELLS


@dataclasses.dataclass(frozen=True)
class Compressed:
    """The smaller problem. Its objective is the original's at every x, up to the rounding in the Gram matrix."""

    problem: LinearProblem
    origin: np.ndarray  # the fit of the intercept alone
    target_scale: float
    entry_error: float  # of the Gram matrix, scaled to a unit diagonal

    def rounding(self, x: np.ndarray) -> np.ndarray:
        """How far the two objectives may differ, at each row of x and at an optimum of like size, together."""
        size = np.abs(x - self.origin) @ self.problem.design.scale + self.target_scale
        return self.entry_error * size**2


def compress(problem: LinearProblem) -> Compressed:
    design, weights = problem.design, problem.risk.weights
    matrix, target = design.to_array(), np.where(weights > 0, problem.risk.y - problem.risk.offset, 0)
    origin = np.zeros(matrix.shape[1])
    if problem.intercept:
        origin[-1] = weights @ target
        target = target - origin[-1]

    if np.all(weights == weights[0]):
        gram = weights[0] * (matrix.T @ matrix)
    else:
        chunks = (np.sqrt(weights[i : i + 4096, None]) * matrix[i : i + 4096] for i in range(0, len(matrix), 4096))
        gram = sum(chunk.T @ chunk for chunk in chunks)
    cross, target_scale = (weights * target) @ matrix, np.sqrt(weights @ target**2)
    units = np.append(design.scale, target_scale or 1)
    gram = np.block([[gram, cross[:, None]], [cross, target_scale**2]]) / units / units[:, None]

    # Pivoting copes with dependent columns; what it leaves out is below its tolerance in every entry.
    error = 32 * np.finfo(float).eps
    upper, pivots, rank, _ = lapack.dpstrf(gram, tol=error)
    factor = np.zeros_like(gram)
    factor[:rank, pivots - 1] = np.triu(upper)[:rank]
    factor *= units * np.sqrt(len(gram))

    rows = np.ascontiguousarray(factor[:, :-1])
    risk = Risk(problem.risk.loss, factor[:, -1] + rows @ origin, np.full(len(rows), 1 / len(rows)), np.zeros(len(rows)))
    smaller = dataclasses.replace(
        problem, design=Dense(rows, design.mean, design.scale), risk=risk
    )
    return Compressed(smaller, origin, target_scale, 2 * error)
