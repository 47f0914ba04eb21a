from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxlearn.alignment import check_indexes
from jaxlearn.api.data import normalized, read_numbers
from jaxlearn.api.placement import place
from jaxlearn.api.reporting import Report
from jaxlearn.api.request import read_request
from jaxlearn.api.training import Training
from jaxlearn.api.weightings import fit_paths
from jaxlearn.numerics import hardware
from jaxlearn.numerics.trees import is_traced
from jaxlearn.objective import Objective
from jaxlearn.results import Path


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
    relax: float | None = None,
    solver: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> Path:
    """Minimize the objective at every lam of a grid, and certify each fit.

    On concrete arrays it certifies in float64, whatever the data's type and JAX's setting, and returns NumPy arrays.
    Bad input raises a ValueError, and unconverged fits give one ConvergenceWarning.

    Under `jit`, `vmap` or `grad` it behaves as `solve` does: it follows JAX's dtype setting and reports failure in
    `status`. The default grid is a constant to derivatives.

    Args:
        objective: the loss and the penalty.
        X: shape (n, p), from NumPy, JAX or SciPy, or a pandas or polars frame. A categorical or text column gives a
            feature for each of its levels. A large sparse X stays sparse.
        y: one target per row. A margin loss takes any two labels, and `Multinomial` any two or more. `Logistic` also
            takes proportions, or counts (successes, failures). Rows are paired by position, and pandas indexes that
            disagree are an error. Classes are sorted, unless y is a categorical that declares their order.
        lams: kept in their order. None gives `n_lams` values that fall geometrically from the smallest lam that zeroes
            the penalized coefficients. A penalty with no such lam, as `L2`, starts at ten times the trace of the
            risk's Hessian at the null model. `HardMargin` has one fit for every lam, and gets the grid [1].
        n_lams: the length of the default grid.
        lam_min_ratio: its last lam over its first. The default is 1e-4 if n > p and 1e-2 otherwise, and 1e-6 for a
            penalty that zeroes nothing.
        sample_weight: the weights v of the rows, not negative. With shape (B, n), as for the bootstrap, it fits B
            paths on one grid, and every array of the result starts with the axes (B, lambdas).
        offset: added to each prediction.
        standardize: penalize the coefficients of columns divided by their weighted population standard deviation.
            `coef` and the bounds of a `Box` stay in the original units.
        relax: the relaxed lasso. Refit each lam's selected features alone, at relax * lam: 0 refits with no
            penalty, and 1 changes nothing. `value` and `gap` are then the refit's.
        solver: one of `jaxlearn.solvers`, or your own. None chooses one, and is the fastest.
        tol: converge at gap <= tol * value, or without a gap at residual <= tol. The default is 1e-6, or
            1e-4 in float32.
        max_iter: for each lam. The default depends on the solver.
        progress: whether to show a bar. None shows one on a long run at a terminal.
        mesh: from `jax.make_mesh`. The rows of a dense X are split among all its devices. If those belong to several
            processes, each passes its own rows of X, y, `sample_weight` and `offset`, and all get the same result.

    >>> import jaxlearn as jl
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> lasso = path(jl.Objective(jl.losses.Squared(), jl.penalties.L1()), X, y)
    >>> lasso.coef.shape, bool(lasso.converged.all()), int((lasso[10].coef != 0).sum())
    ((100, 10), True, 3)
    """
    settings: dict[str, Any] = {
        "lams": lams,
        "n_lams": n_lams,
        "lam_min_ratio": lam_min_ratio,
        "standardize": standardize,
        "relax": relax,
        "solver": solver,
        "tol": tol,
        "max_iter": max_iter,
    }
    with hardware.beside(X):
        check_indexes(X=X, y=y, sample_weight=sample_weight, offset=offset)
        training = Training.of(objective, X, y, sample_weight, offset, settings, mesh)
        objective, rows = (
            training.objective,
            {"y": training.y, "sample_weight": training.sample_weight, "offset": offset},
        )
        X, y, weights, offset = place(mesh, objective, training.X, settings, **rows)
        weightings = _read_weightings(weights, X.matrix)
        weights = weights if weightings is None else 1.0 * weightings.any(axis=0)
        request = read_request(
            objective, X, y, sample_weight=weights, offset=offset, progress=progress, mesh=mesh, **settings
        )
        if weightings is not None and standardize and objective.kernel is not None:
            raise ValueError("standardize would give each weighting its own kernel; standardize X first")
        counts = np.ones((1, len(request.data.weights))) if weightings is None else weightings
        request.require_room(paths=len(counts))
        for index in range(0 if is_traced(counts) else len(counts)):
            request.data.require_a_fit(counts[index], f"sample_weight[{index}]")

        report, found = Report(), fit_paths(request, list(counts), len(counts))
        paths = [report.add(one, request, own) for one, own in zip(found, counts, strict=True)]
    report.warn()
    stack: Any = jnp.stack if request.traced else np.stack
    result = paths[0] if weightings is None else paths[0]._map_fits(lambda *arrays: stack(arrays), *paths[1:])
    return training.given_to(result)


def _read_weightings(sample_weight: Any, X: Any) -> np.ndarray | None:
    """None for the usual single weighting, which may be a column."""
    weights = read_numbers(0 if sample_weight is None else sample_weight, "sample_weight")
    if weights.ndim != 2 or weights.shape[1] == 1:
        return None
    rows = getattr(X, "shape", weights.shape[1:])[:1]
    if not weights.size or weights.shape[1:] != rows:
        raise ValueError(
            f"sample_weight must have shape (rows,) or (B, rows), with rows = {rows[0]}, not {weights.shape}"
        )
    if is_traced(weights):
        return weights
    return np.array([normalized(own, f"sample_weight[{index}]") for index, own in enumerate(weights)])
