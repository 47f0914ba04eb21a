"""Walking down the lambdas in blocks, each started from the one before."""

from collections.abc import Callable

import numpy as np

from jaxlearn.paths.blocks import BlockSolver
from jaxlearn.paths.fits import Fits
from jaxlearn.status import Status

MAX_REACH = 10.0  # how far an extrapolation may go, in lengths of the stretch that it is taken from


def sweep(
    solve_block: BlockSolver,
    fits: Fits,
    lanes: int,
    null_grad: np.ndarray,
    kinked: np.ndarray,
    report: Callable[[int], object],
) -> None:
    """Solve decreasing lambdas that all start at the null model. `kinked` marks coordinates with a kink at zero."""
    last: tuple[np.ndarray, np.ndarray, np.ndarray | None] | None = None
    groups, count = fits.lam.shape
    for first in range(0, count, lanes):
        # Blocks have one width, so that they share their programs. Lanes that only pad the last count as finished.
        block, own = fits[:, np.minimum(first + np.arange(lanes), count - 1)], min(lanes, count - first)
        block.status[:, own:] = Status.CONVERGED
        guess: np.ndarray | None = np.broadcast_to(null_grad, block.x.shape)
        if last is not None:
            lams, x, grad = last
            block.x = _extrapolate(lams, x, block.lam)
            block.x = np.where(kinked & (block.x * np.sign(x[:, -1:]) <= 0), 0, block.x)
            guess = None if grad is None else _extrapolate(lams, grad, block.lam)

        grad = solve_block(block, guess)
        fits[:, first : first + own] = block[:, :own]
        report(own * groups)
        usable = np.flatnonzero((block.status != Status.NOT_FINITE).all(axis=0))[-4:]
        if usable.size:
            ends = usable[[0, -1]]
            last = block.lam[:, ends], block.x[:, ends], None if grad is None else grad[:, ends]


def _extrapolate(lams: np.ndarray, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """From two points, linearly in lambda, which is exact for the lasso between its knots."""
    span = lams[:, :1] - lams[:, 1:]
    reach = np.where(span > 0, np.minimum((lams[:, 1:] - targets) / span, MAX_REACH), 0)
    return values[:, 1:] + reach[..., None] * (values[:, 1:] - values[:, :1])
