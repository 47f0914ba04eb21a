from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import ArrayLike, Number, SolverLike
from jaxlearn.api.data import read_lams
from jaxlearn.api.minimize import read_function
from jaxlearn.api.options import read_grid, read_iterations
from jaxlearn.engine.function_paths import fit_function_path
from jaxlearn.notices import convergence_warning, warn
from jaxlearn.numerics import watch
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.numerics.trees import PyTree, non_negative
from jaxlearn.penalties.base import Penalty
from jaxlearn.results import SolutionPath
from jaxlearn.solvers.base import as_solver


def minimize_path(
    fn: Callable[..., Array],
    x0: PyTree,
    lams: ArrayLike | None = None,
    *,
    penalty: Penalty | Callable[[PyTree], Array],
    args: object = (),
    n_lams: int = 100,
    lam_min_ratio: float | None = None,
    solver: SolverLike | None = None,
    tol: Number | None = None,
    max_iter: int | jax.Array | None = None,
) -> SolutionPath:
    """Minimize fn(x, *args) + lam * penalty(x) at every lam of a grid. It works under `jit`, `vmap` and `grad`.

    Each lam starts from the last one's solution. If the penalty is 0 at x0, the path runs from the largest lam down.
    Otherwise it runs from the smallest up, as a network needs. A step that leaves the domain of fn, where that is NaN
    or infinite, is shortened. Convergence and precision are those of `minimize`.

    Args:
        fn, x0, penalty, args, solver, tol: as for `minimize`.
        lams: kept in their order. None gives `n_lams` values that fall geometrically from a lam at which the penalty
            has set to zero all that it can. Rough fits find that lam.
        lam_min_ratio: the default grid's last lam over its first. The default is 1e-2, and 1e-6 for a penalty that
            zeroes nothing.
        max_iter: for each lam.

    >>> import jax.numpy as jnp, jaxlearn as jl
    >>> distance = lambda x: jnp.sum((x - jnp.array([3.0, 1.0])) ** 2) / 2
    >>> found = minimize_path(distance, jnp.zeros(2), [2.0, 0.5], penalty=jl.penalties.L1())
    >>> [[round(float(u), 3) for u in x] for x in found.x], bool(found.converged.all())
    ([[1.0, 0.0], [2.5, 0.5]], True)
    """
    if penalty is None:
        raise ValueError("a path needs a penalty for lam to weigh; without one, use minimize")
    watch.refresh(fn, penalty, solver)
    grid = read_grid(n_lams, lam_min_ratio, sparse_ratio=1e-2)
    found = fit_function_path(
        read_function(fn, x0, args, penalty),
        grid if lams is None else read_lams(lams),
        None if solver is None else as_solver(solver),
        None if tol is None else non_negative(tol, "tol"),
        read_iterations(max_iter, False, None)[0],
    )
    if not if_concrete(np.all, found.converged, np.True_):
        warn(f"minimize_path did not converge at every lam: {found.message}.", convergence_warning())
    return found
