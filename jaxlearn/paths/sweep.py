"""Walking down the lambdas in blocks, each started from the one before."""

from collections.abc import Callable

import numpy as np

from jaxlearn.paths.blocks import BlockSolver
from jaxlearn.paths.fits import Fits
from jaxlearn.status import Status

LANES = 10
CHEAP_LANES = 20  # where a lane costs little beside the host's work on a block
MAX_REACH = 10.0  # how far an extrapolation may go, in lengths of the stretch that it is taken from


def lanes_for(n_lams: int, cheap: bool) -> int:
    return min(CHEAP_LANES if cheap else LANES, n_lams)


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
    for first in range(0, len(fits), lanes):
        # Blocks have one width, so that they share their programs. Lanes that only pad the last count as finished.
        rows = np.minimum(first + np.arange(lanes), len(fits) - 1)
        block, own = fits[rows], min(lanes, len(fits) - first)
        block.status[own:] = Status.CONVERGED
        guess: np.ndarray | None = np.broadcast_to(null_grad, block.x.shape)
        if last is not None:
            lams, x, grad = last
            block.x = _extrapolate(lams, x, block.lam)
            block.x = np.where(kinked & (block.x * np.sign(x[-1]) <= 0), 0, block.x)
            guess = None if grad is None else _extrapolate(lams, grad, block.lam)

        grad = solve_block(block, guess)
        fits[first : first + own] = block[:own]
        report(own)
        usable = np.flatnonzero(np.isfinite(block.value))[-4:]
        if usable.size:
            last = block.lam[usable], block.x[usable], None if grad is None else grad[usable]


def _extrapolate(lams: np.ndarray, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Linearly in lambda, which is exact for the lasso between its knots."""
    span = lams[0] - lams[-1]
    reach = np.minimum((lams[-1] - targets) / span, MAX_REACH) if span > 0 else np.zeros_like(targets)
    return values[-1] + reach[:, None] * (values[-1] - values[0])
