import equinox as eqx
import jax
import numpy as np

from jaxlearn.annotations import ArrayLike, Number, SolverLike, TableLike, TargetsLike
from jaxlearn.api.paths import paths_in
from jaxlearn.api.reading import holds_jax_arrays, read_request
from jaxlearn.api.reporting import Report
from jaxlearn.api.training import with_statistics
from jaxlearn.engine import run
from jaxlearn.engine.request import Arguments, InitLike, TraceLike
from jaxlearn.numerics import hardware
from jaxlearn.numerics.lanes import take_lanes
from jaxlearn.numerics.trees import cast_floats, replace
from jaxlearn.objective import Objective
from jaxlearn.operators import SparseMatrix
from jaxlearn.results import Fit
from jaxlearn.tables import is_sparse


def solve(
    objective: Objective,
    X: TableLike,
    y: TargetsLike,
    lam: Number | None = None,
    *,
    radius: Number | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    standardize: bool = False,
    relax: Number | None = None,
    solver: SolverLike | None = None,
    init: InitLike | None = None,
    tol: Number | None = None,
    max_iter: int | jax.Array | None = None,
    trace: TraceLike = False,
    trace_every: int | None = None,
) -> Fit:
    """Minimize sum_i v_i * loss(y_i, x_i . w + b + offset_i) / sum_i v_i + lam * penalty(w) for one lam.

    On NumPy arrays and frames it is `path` at one lam: it works in float64, and returns NumPy arrays. A JAX array X
    keeps its precision, and the fit then holds JAX arrays. Either way, bad input raises a ValueError, and a fit that
    has not converged gives a ConvergenceWarning.

    Under `jit`, `vmap` or `grad` it follows JAX's dtype setting. Traced values that are wrong, such as NaN, give the
    status INVALID_INPUT and NaN coefficients, and nothing warns, so check `converged`. Derivatives are those of the
    optimum, and NaN for a fit that has not converged.

    Args:
        objective, X, y, offset, standardize, relax, solver: as for `path`.
        lam: the weight of the penalty; None means 0, or 1 for `HardMargin`, where it scales only the value.
        radius: in place of lam, minimize the mean loss subject to penalty(w) <= radius, for `L1` or `L2`. `value` is
            then that loss, and `lam` the constraint's multiplier, whose penalized problem has the same solution.
        sample_weight: v, not negative.
        init: where to start: a `Fit`, a pair (coef, intercept), or coef alone. With a kernel, a `Fit` or its
            `dual_coef`. The default is the null model, but zero with `solver`, `trace`, `radius`,
            `tol=0` or `max_iter=0`.
        tol: converge at gap <= tol * value, or without a gap at residual <= tol. The default is 1e-6 in float64 and
            1e-4 in float32; 0 runs every iteration.
        max_iter: the default depends on the solver.
        trace: True records the value, gap, residual and passes over the data at each iterate. A function of
            `(coef, intercept)`, as one named pair, is recorded as well. The dual solvers give it `dual_coef`.
            A function of two arguments gets the solver's state as the second.
        trace_every: record only every so many iterations, and the last. It implies a trace.

    >>> import jax, jax.numpy as jnp, jaxlearn as jl
    >>> lasso, X, y = jl.Objective(jl.losses.Squared(), jl.penalties.L1()), [[-1.0], [1.0]], [-2.0, 2.0]
    >>> solve(lasso, X, y, 0.5).coef.round(3)
    array([1.5])
    >>> fits = jax.vmap(lambda lam: solve(lasso, X, y, lam))(jnp.array([2.0, 1.5, 0.5]))
    >>> [round(float(w), 3) for w in fits.coef[:, 0]], bool(fits.converged.all())
    ([0.0, 0.5, 1.5], True)
    """
    given = dict(locals())
    arguments = Arguments(lams=given.pop("lam"), **given, progress=False, is_one_fit=True)
    with hardware.beside(X):
        request, report = read_request(arguments), Report()
        (solved,) = run.fit(request)
        (path,) = paths_in(solved, request)
        fit = replace(report.add(path, request)[0], trace=take_lanes(solved.trace, (0, 0)))
        if fit.basis is not None and is_sparse(fit.basis.rows):  # SciPy's rows could not pass through `jit`
            rows = cast_floats(SparseMatrix.for_program(fit.basis.rows), request.dtype)
            fit = replace(fit, basis=replace(fit.basis, rows=rows))
        if holds_jax_arrays(arguments) and not request.traced:
            fit = _in_jax(fit)
    report.warn()
    return with_statistics(fit, request)


def _in_jax(fit: Fit) -> Fit:
    fit = replace(fit, status=np.int32(fit.status))
    return jax.tree.map(lambda leaf: jax.device_put(leaf) if eqx.is_array(leaf) else leaf, fit)
