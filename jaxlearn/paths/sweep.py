"""Walking down the lambdas in blocks, each started from the one before."""

from collections.abc import Callable, Iterator

import numpy as np

from jaxlearn.paths.blocks import BlockSolver
from jaxlearn.paths.fits import Fits
from jaxlearn.status import Status

LANES = 10
MAX_REACH = 3.0  # how far an extrapolation may go, in lengths of the stretch that it is taken from

Report = Callable[[int], object]  # is told of each newly converged count


def lanes_for(n_lams: int) -> int:
    return min(LANES, n_lams)


def _blocks(fits: Fits, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Fits]]:
    """Blocks of one width, so that they share a program. Lanes that only pad the last one count as finished."""
    lanes = lanes_for(len(fits))
    for first in range(0, len(rows), lanes):
        own = rows[first : first + lanes]
        block = fits[np.pad(own, (0, lanes - len(own)), mode="edge")]
        block.status[len(own) :] = Status.CONVERGED
        yield own, block


def sweep(solve_block: BlockSolver, fits: Fits, null_grad: np.ndarray, sparse: np.ndarray, report: Report) -> None:
    """Solve decreasing lambdas that all start at the null model. `sparse` marks coordinates with a kink at zero."""
    last: tuple[Fits, np.ndarray | None] | None = None
    for own, block in _blocks(fits, np.arange(len(fits))):
        guess: np.ndarray | None = np.broadcast_to(null_grad, block.x.shape)
        if last is not None:
            before, grad = last
            block.x = _extrapolate(before.lam, before.x, block.lam)
            block.x[sparse & (block.x * before.x[-1] <= 0)] = 0
            guess = None if grad is None else _extrapolate(before.lam, grad, block.lam)
        grad = solve_block(block, guess)
        fits[own] = block[: len(own)]
        report(int(fits.converged[own].sum()))
        usable = np.isfinite(block.value)
        if usable.any():
            last = block[usable], None if grad is None else grad[usable]


def finish(solve_block: BlockSolver, fits: Fits, report: Report) -> None:
    """Solve the running lambdas, each from the point that it has."""
    for own, block in _blocks(fits, np.flatnonzero(fits.running)):
        solve_block(block, None)
        fits[own] = block[: len(own)]
        report(int(fits.converged[own].sum()))


def _extrapolate(lams: np.ndarray, values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Linearly in lambda, which is exact for the lasso between its knots."""
    middle = (len(lams) - 1) // 2
    span = lams[middle] - lams[-1]
    reach = np.minimum((lams[-1] - targets) / span, MAX_REACH) if span > 0 else np.zeros_like(targets)
    return values[-1] + reach[:, None] * (values[-1] - values[middle])
