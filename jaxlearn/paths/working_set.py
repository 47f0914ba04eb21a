"""Choosing the columns that a block of lambdas is solved on."""

import numpy as np

from jaxlearn.penalties.elastic import Elastic
from jaxlearn.problems.linear import LinearProblem

SMALLEST = 192
NEAR = 0.9  # a column under this much pressure may well enter


def sizes(columns: int) -> list[int]:
    """The sizes that a working set may take. Each one compiles, so they are few."""
    ladder = [SMALLEST << doublings for doublings in range(columns.bit_length())]
    return [size for size in ladder if 2 * size <= columns] + [columns]


class WorkingSet:
    """It never shrinks, because a smaller size would be compiled for little gain."""

    def __init__(self, problem: LinearProblem) -> None:
        penalty, self.total = problem.penalty.proximal, problem.design.scale.size
        self.sizes = [self.total]
        if isinstance(penalty, Elastic) and not problem.penalty.smooth:
            self.sizes = sizes(self.total)
            # A column without an L1 weight is always in the set, and so is one whose box leaves out zero.
            self.always = (penalty.l1 == 0) | (penalty.lower > 0) | (penalty.upper < 0)
            one = np.ones_like(penalty.l1)
            self.up, self.down = (np.where(self.always, 0, penalty.entry_lams(sign * one)) for sign in (1, -1))

    @property
    def is_used(self) -> bool:
        return len(self.sizes) > 1

    def _entry_lams(self, grad: np.ndarray) -> np.ndarray:
        return np.maximum(grad * -self.up, grad * self.down)

    def violated(self, grad: np.ndarray, lams: np.ndarray) -> np.ndarray:
        """For each lane and column, whether zero may not be optimal there."""
        if not self.is_used:
            return np.ones(grad.shape, bool)
        return ~(self._entry_lams(grad) <= lams[:, None]) | self.always

    def choose(self, x: np.ndarray, grad: np.ndarray, lams: np.ndarray, old: np.ndarray | None) -> np.ndarray | None:
        """The sorted columns, or None for all: those in use in any lane, then the ones that press hardest to enter."""
        if not self.is_used:
            return None
        pressure = (self._entry_lams(grad) / np.maximum(lams, np.finfo(lams.dtype).tiny ** 0.5)[:, None]).max(axis=0)
        in_use = x.any(axis=0) | self.always
        pressure[in_use] = np.inf
        if old is not None and np.sum(pressure[old] > NEAR) == np.sum(pressure > NEAR):
            return old  # which keeps its Hessian
        # Most violators at a poor start never enter, so there is room for only some of them.
        wanted = min(np.sum(pressure > 1), in_use.sum() + max(in_use.sum() // 4, 8 * len(x)))
        self.sizes = [size for size in self.sizes if size >= wanted or size == self.total]
        size = self.sizes[0]
        return None if size == self.total else np.sort(np.argpartition(-pressure, size)[:size]).astype(np.int32)
