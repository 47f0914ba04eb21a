"""Choosing the columns that a block of lambdas is solved on."""

import numpy as np

from jaxlearn.penalties.elastic import Elastic
from jaxlearn.problems.linear import LinearProblem

SMALLEST = 128


def sizes(columns: int) -> list[int]:
    """The sizes that a working set may take. Each one compiles, so they are few."""
    ladder = [SMALLEST, 3 * SMALLEST]
    while ladder[-1] < columns:
        ladder.append(2 * ladder[-1])
    return [size for size in ladder if 2 * size <= columns] + [columns]


class WorkingSet:
    """It never shrinks, because a smaller size would be compiled for little gain."""

    def __init__(self, problem: LinearProblem) -> None:
        penalty, total = problem.penalty.proximal, problem.design.scale.size
        self.penalty = penalty if isinstance(penalty, Elastic) and not problem.penalty.smooth else None
        self.sizes = [total] if self.penalty is None else sizes(total)
        self.total = total

    def pressure(self, grad: np.ndarray, lams: np.ndarray) -> np.ndarray:
        """For each lane and column, a number above 1 if a zero coefficient there is not optimal."""
        assert self.penalty is not None
        with np.errstate(over="ignore"):
            return self.penalty.entry_lams(-grad) / np.maximum(lams, np.finfo(lams.dtype).tiny ** 0.5)[:, None]

    def choose(self, x: np.ndarray, grad: np.ndarray, lams: np.ndarray) -> np.ndarray | None:
        """The sorted columns, or None for all: those in use in any lane, then the ones that press hardest."""
        if len(self.sizes) == 1:
            return None
        scores = np.where(x.any(axis=0), np.inf, self.pressure(grad, lams).max(axis=0))
        in_use, pressing = np.sum(scores == np.inf), np.sum(scores > 1)
        # Most violators at a poor start never enter, so there is room for only some of them.
        wanted = min(pressing, in_use + max(in_use // 4, 32))
        self.sizes = [size for size in self.sizes if size >= wanted or size == self.total]
        size = self.sizes[0]
        return None if size == self.total else np.sort(np.argpartition(-scores, size)[:size]).astype(np.int32)

    def misses(self, columns: np.ndarray | None, grad: np.ndarray, lams: np.ndarray) -> np.ndarray:
        """Which lanes have a violator outside the columns."""
        if columns is None:
            return np.zeros(len(lams), bool)
        violated = self.pressure(grad, lams) > 1
        violated[:, columns] = False
        return violated.any(axis=1)
