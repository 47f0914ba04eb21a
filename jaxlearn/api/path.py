import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxlearn.annotations import ArrayLike, Number, SolverLike, TableLike, TargetsLike
from jaxlearn.api.paths import fit_paths
from jaxlearn.api.reading import read_request
from jaxlearn.api.reporting import Report
from jaxlearn.api.training import with_statistics
from jaxlearn.engine.request import Arguments, InitLike
from jaxlearn.numerics import hardware
from jaxlearn.objective import Objective
from jaxlearn.results import Path


def path(
    objective: Objective,
    X: TableLike,
    y: TargetsLike,
    lams: ArrayLike | None = None,
    *,
    n_lams: int = 100,
    lam_min_ratio: float | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    standardize: bool = False,
    relax: Number | None = None,
    solver: SolverLike | None = None,
    init: InitLike | None = None,
    tol: Number | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> Path:
    """Minimize the objective at every lam of a grid, and certify each fit.

    On concrete arrays it certifies in float64, whatever the data's type and JAX's setting, and returns NumPy arrays.
    Bad input raises a ValueError, and unconverged fits give one ConvergenceWarning.

    Under `jit`, `vmap` or `grad` it follows JAX's dtype setting, and reports failure in `status`. The default
    grid is a constant to derivatives.

    Args:
        objective: the loss and the penalty.
        X: shape (n, p), from NumPy, JAX or SciPy, or a pandas or polars frame. A categorical or text column gives a
            feature for each of its levels. A large sparse X stays sparse.
        y: one target per row. A margin loss takes any two labels, and `Multinomial` any two or more. `Logistic` also
            takes proportions, or counts (successes, failures). Rows are paired by position, and pandas indexes that
            disagree are an error. Classes are sorted, unless y is a categorical that declares their order. A loss of
            your own gets a frame of several named columns as a dict.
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
        init: where the largest lam starts: a `Fit`, a pair (coef, intercept), or coef alone. With a kernel, a `Fit` or
            its `dual_coef`. The default is the null model, whose penalized coefficients are zero.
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
    arguments = Arguments(**locals(), has_weightings=True)
    with hardware.beside(X):
        request, report = read_request(arguments), Report()
        found = zip(fit_paths(request), request.weightings, strict=True)
        first, *others = [report.add(path, request, counts) for path, counts in found]
    report.warn()
    if request.is_stacked:
        stack = jnp.stack if request.traced else np.stack
        first = first._map_fits(lambda *arrays: stack(arrays), *others)
    return with_statistics(first, request)
