import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from tqdm.auto import tqdm

from jaxlearn.certificates.certificate import default_tol
from jaxlearn.objective import Objective
from jaxlearn.paths import compress
from jaxlearn.paths.blocks import Limits
from jaxlearn.paths.engine import Method, Settings, solve_path
from jaxlearn.paths.fits import Fits
from jaxlearn.paths.grid import Grid
from jaxlearn.paths.inputs import Data, read_data, read_lams
from jaxlearn.problems.build import check_objective
from jaxlearn.results import Path
from jaxlearn.solvers import ProximalNewton
from jaxlearn.solving.driver import read_max_iter
from jaxlearn.solving.linear import choose_solver
from jaxlearn.status import Status
from jaxlearn.trees import is_traced, non_negative

PROGRESS_DELAY_SECONDS = 2.0


def path(
    objective: Objective,
    X: Any,
    y: Any,
    lams: Any = None,
    *,
    n_lams: int = 100,
    lam_min_ratio: float | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    solver: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
) -> Path:
    """Minimize the objective at every lam of a grid, and certify each fit.

    It runs on the host, so not under `jit`. It works in float64, whatever the data's type and JAX's setting, and
    returns NumPy arrays. Bad input raises a ValueError. Unconverged fits give one ConvergenceWarning.

    Args:
        objective: the loss and the penalty.
        X: shape (n, p), from NumPy, JAX or pandas.
        y: one target per row. A margin loss takes any two labels.
        lams: kept in their order. None gives `n_lams` values that fall geometrically from the smallest lam that zeroes
            the penalized coefficients. A penalty with no such lam, as `L2`, starts at ten times the trace of the
            risk's Hessian at the null model.
        n_lams: the length of the default grid.
        lam_min_ratio: its last lam over its first. The default is 1e-4 if n > p and 1e-2 otherwise, and 1e-6 for a
            penalty that zeroes nothing.
        sample_weight: the weights v of the rows, not negative.
        offset: added to each prediction.
        standardize: penalize the coefficients of columns divided by their weighted population standard deviation.
            `coef` and the bounds of a `Box` stay in the original units.
        solver: one of `jaxlearn.solvers`, or your own. None chooses, and is the fast way.
        tol: converge at gap <= tol * value, or without a gap at residual <= tol. The default is 1e-6.
        max_iter: for each lam. The default depends on the solver.
        progress: whether to show a bar. None shows one on a long run at a terminal.

    >>> import jaxlearn as jl
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> lasso = path(jl.Objective(jl.losses.Squared(), jl.penalties.L1()), X, y)
    >>> lasso.coef.shape, bool(lasso.converged.all()), int((lasso[10].coef != 0).sum())
    ((100, 10), True, 3)
    """
    check_objective(objective)
    if is_traced((objective, X, y, lams, sample_weight, offset)):
        raise ValueError("path runs on the host and cannot be traced; under jit or vmap, use solve")
    data = read_data(objective, X, y, sample_weight, offset)
    grid = Grid.read(n_lams, lam_min_ratio)
    asked = None if lams is None else read_lams(lams)
    tol = default_tol(np.dtype(float)) if tol is None else non_negative(tol, "tol")
    methods = _methods(objective, data, solver)
    max_iter = read_max_iter(max_iter, methods[-1].solver)

    count = grid.n_lams if asked is None else len(asked)
    order = np.arange(count) if asked is None else np.argsort(-asked, kind="stable")
    style = {"disable": None, "delay": PROGRESS_DELAY_SECONDS} if progress is None else {"disable": not progress}
    with tqdm(total=count, unit="lam", desc="path", leave=False, miniters=0, **style) as bar:
        settings = Settings(bool(standardize), Limits(tol, max_iter, bar.update))
        fits = _solve(objective, data, grid if asked is None else asked[order], methods, settings, bar)[
            np.argsort(order)
        ]

    result = Path(
        coef=fits.x[:, : data.X.shape[1]] + 0.0,  # adding zero turns -0.0 into 0.0
        intercept=fits.x[:, -1].copy() if objective.intercept else np.zeros(count),
        lam=fits.lam,
        value=fits.value,
        gap=fits.gap,
        residual=fits.residual,
        status=fits.status,
        n_iter=fits.n_iter,
        labels=data.labels,
        feature_names=data.feature_names,
    )
    _warn(result, data)
    return result


def _methods(objective: Objective, data: Data, solver: Any) -> list[Method]:
    """The fastest method first, and after a shortcut the plain one: Newton steps on the data as given."""
    chosen = choose_solver(objective, solver)
    if type(chosen) is ProximalNewton and compress.is_worthwhile(objective.loss, *data.X.shape):
        return [Method(chosen, compressed=True), Method(chosen)]
    if solver is None and type(chosen) is not ProximalNewton:
        return [Method(chosen), Method(ProximalNewton())]
    return [Method(chosen)]


def _solve(
    objective: Objective, data: Data, lams: np.ndarray | Grid, methods: list[Method], settings: Settings, bar: tqdm
) -> Fits:
    """Each method takes the lambdas that the ones before it left."""
    fits = solve_path(objective, data, lams, methods[0], settings)
    for method in methods[1:]:
        left = ~fits.converged & (fits.status != Status.INVALID_INPUT)
        if left.any():
            bar.total += int(left.sum())
            fits[left] = solve_path(objective, data, fits.lam[left], method, settings)
    return fits


def _warn(result: Path, data: Data) -> None:
    if np.any(result.status == Status.INVALID_INPUT):
        raise ValueError(
            "the loss contradicts its declaration: it has negative curvature though convex=True, "
            "or goes below its lower_bound"
        )
    messages = []
    failed = result[~result.converged]
    if len(failed):
        gaps = failed.gap[np.isfinite(failed.gap)]
        left = f"gap is {gaps.max():.1e}" if gaps.size else f"residual is {failed.residual.max():.1e}"
        messages.append(
            f"{len(failed)} of {len(result)} lambdas did not converge, the largest being {failed.lams.max():.4g}. "
            f"Their largest {left}. {failed.message}."
        )
    unpenalized = result[result.lams == 0]
    if data.labels and len(unpenalized):
        margins = data.y * unpenalized[0].predict(data.X, data.offset)
        if np.all(margins[data.weights > 0] > 0):
            messages.append(
                "The classes are perfectly separated, so at lam = 0 the data do not determine the coefficients. "
                "Use a positive lam."
            )
    if messages:
        warnings.warn(" ".join(messages), ConvergenceWarning, stacklevel=3)
