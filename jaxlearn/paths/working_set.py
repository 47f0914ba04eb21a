"""Choosing the columns that a block of lambdas is solved on."""

import numpy as np

from jaxlearn import hardware
from jaxlearn.linalg import take
from jaxlearn.losses.risk import Risk
from jaxlearn.paths.fits import Fits
from jaxlearn.problems.linear import MAX_DENSE_HESSIAN, LinearProblem

SMALLEST = 192
FEWEST_FEATURES = 24
NEAR = 0.9  # a column under this much pressure may well enter
TALL_ROWS = 8192  # from here, the products that a third of the smallest set saves are worth its programs
SPARE_CELLS = 1 << 24  # what the groups' own columns may take, however small X is


def sizes(features: int, outputs: int, is_sparse: bool, starts_small: bool) -> list[int]:
    """The numbers of features that a working set may have. They are few where each one compiles."""
    ladder = [max(SMALLEST // outputs, FEWEST_FEATURES) << doublings for doublings in range(features.bit_length())]
    if starts_small and not is_sparse:
        ladder.insert(0, SMALLEST // 3)
    ladder = [size for size in ladder if 2 * size <= features]
    if is_sparse and features * outputs > MAX_DENSE_HESSIAN:  # past a formed Hessian, all is NumPy and SciPy
        fine = np.geomspace(
            MAX_DENSE_HESSIAN / outputs, features, 4 * (features * outputs // MAX_DENSE_HESSIAN).bit_length()
        )
        ladder = sorted({size for size in ladder if size <= fine[0]} | set(fine[1:-1].astype(int).tolist()))
    return [*ladder, features]


class WorkingSet:
    """It holds all the outputs of its features. It never shrinks: a smaller size would be compiled for little gain."""

    def __init__(self, problem: LinearProblem) -> None:
        penalty, self.outputs = problem.penalty.proximal, problem.risk.loss.outputs or 1
        rows, self.total = problem.risk.weights.shape[-1], problem.design.size // self.outputs
        self.sizes = [self.total]
        # Each group gets its own columns while their copies are cheap. Otherwise the groups share one set.
        spare = hardware.room() * SPARE_CELLS // rows
        self.room = 0 if problem.design.is_sparse else max(self.total, spare)
        self.penalty, outline = penalty, penalty.outline()
        if problem.penalty.selects and outline is not None:
            # With folds, several outputs or coupled rows, another size takes too long to compile.
            is_plain = problem.risk.weights.size == rows and type(problem.risk) is Risk
            starts_small = is_plain and rows >= TALL_ROWS and not hardware.on_accelerator()
            self.sizes = sizes(self.total, self.outputs, problem.design.is_sparse, starts_small)
            self.always = outline.is_never_held()

    @property
    def is_used(self) -> bool:
        return len(self.sizes) > 1

    def violated(self, grad: np.ndarray, lams: np.ndarray) -> np.ndarray:
        """For each lane and column, whether zero may not be optimal there."""
        if not self.is_used:
            return np.ones(grad.shape, bool)
        return ~(self.penalty.entry_lams(-grad) <= lams[..., None]) | self.always

    def choose(self, block: Fits, grad: np.ndarray, old: np.ndarray | None) -> np.ndarray | None:
        """The sorted columns, or None for all: those in use in any lane, then the ones that press hardest to enter."""
        if not self.is_used:
            return None
        groups, lanes = block.lam.shape
        units = block.running / np.maximum(block.lam, np.finfo(float).tiny ** 0.5)
        pressure = np.fmax.reduce(self.penalty.entry_lams(-grad) * units[..., None], axis=1, keepdims=True, initial=0)
        pressure[self.penalty.in_use(abs(block.x).sum(axis=1, keepdims=True)) | self.always] = np.inf
        if old is not None and np.sum(take(pressure, old) > NEAR) == np.sum(pressure > NEAR):
            return old  # which keeps its Hessian

        pressure = pressure.reshape(groups, 1, self.total, self.outputs).max(axis=-1)
        if groups == 1 or groups * self._size_for(pressure, lanes) > self.room:
            pressure = pressure.max(axis=(0, 1))
        size = self._size_for(pressure, lanes)
        self.sizes = self.sizes[self.sizes.index(size) :]
        if size == self.total:
            return None
        features = np.sort(np.argpartition(-pressure, size)[..., :size]).astype(np.int32)
        columns = features[..., None] * self.outputs + np.arange(self.outputs, dtype=np.int32)
        return columns.reshape(*features.shape[:-1], -1)

    def _size_for(self, pressure: np.ndarray, lanes: int) -> int:
        # Most violators at a poor start never enter, so there is room for only some of them.
        in_use, violators = np.sum(pressure == np.inf, axis=-1), np.sum(pressure > 1, axis=-1)
        wanted = np.minimum(violators, in_use + np.maximum(in_use // 4, max(8 * lanes // self.outputs, 8))).max()
        return next(size for size in self.sizes if size >= wanted or size == self.total)
