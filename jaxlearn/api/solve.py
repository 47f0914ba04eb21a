import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlearn.alignment import check_indexes, in_order, names_of
from jaxlearn.api import options as driver
from jaxlearn.api.declarations import require_feasible
from jaxlearn.api.empty_columns import Narrowed
from jaxlearn.api.labels import encode_labels, names_a_label, with_proportions
from jaxlearn.api.latent import Copied
from jaxlearn.api.perceptron import solve_perceptron
from jaxlearn.api.room import require_room
from jaxlearn.api.traced import Settings, fits, traced_matrix
from jaxlearn.api.training import Training
from jaxlearn.api.unpenalized import aliased_columns, without_columns
from jaxlearn.engine.routes import Route, check_table, choose_route, choose_solver, is_stiff_ridge
from jaxlearn.frames import is_categorical, only_column, with_undetermined
from jaxlearn.inputs import read_array
from jaxlearn.losses import HardMargin
from jaxlearn.losses.links import link_of
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.numerics import costs, hardware, storage, watch
from jaxlearn.numerics.arrays import AnyArray
from jaxlearn.numerics.interrupts import interruptible
from jaxlearn.numerics.linalg import precision_of
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import floats_as_arrays, is_traced, replace
from jaxlearn.objective import Objective
from jaxlearn.operators import SparseMatrix
from jaxlearn.penalties import L1
from jaxlearn.penalties.sums import is_ridge, terms_of
from jaxlearn.problems.build import (
    lacks_classes,
    require_known_classes,
    shape_targets,
    takes_labels,
    with_classes,
    with_outputs_of,
)
from jaxlearn.problems.task import Start, Task
from jaxlearn.results import Fit
from jaxlearn.solvers import ProximalNewton
from jaxlearn.solvers.base import as_solver
from jaxlearn.tables import Names, is_an_offset, map_targets, one_per_row, read_offset


def solve(
    objective: Objective,
    X: Any,
    y: Any,
    lam: Any = None,
    *,
    radius: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    solver: Any = None,
    init: Any = None,
    tol: Any = None,
    max_iter: Any = None,
    trace: Any = False,
    trace_every: int | None = None,
) -> Fit:
    """Minimize sum_i v_i * loss(y_i, x_i . w + b + offset_i) / sum_i v_i + lam * penalty(w) for one lam.

    It works under `jit`, `vmap` and `grad`, and follows JAX's dtype setting. Wrong shapes raise a ValueError; wrong
    values, such as NaN, give the status INVALID_INPUT and NaN coefficients. Check `converged`: nothing warns.
    Derivatives are those of the optimum, and NaN for a fit that has not converged.

    Args:
        objective: the loss and the penalty.
        X: shape (n, p), dense or sparse, from NumPy, JAX or SciPy, or a frame as for `path`.
        y: one target per row. A margin loss takes labels -1 and +1, and `Multinomial` takes 0 to K - 1. Unless y is
            traced, `Logistic` also takes proportions or counts, and with `positive` any two labels. A categorical
            holds labels, in the order that it declares.
        lam: the weight of the penalty; None means 0, or 1 for `HardMargin`, where it scales only the value.
        radius: in place of lam, minimize the mean loss subject to penalty(w) <= radius, for `L1` or `L2`. `value` is
            then that loss, and `lam` the constraint's multiplier, whose penalized problem has the same solution.
        sample_weight: v, not negative.
        offset: added to each prediction.
        solver: one of `jaxlearn.solvers`, or your own. None chooses.
        init: where to start: a `Fit`, a pair (coef, intercept), or coef alone. With a kernel, a `Fit` or its
            `dual_coef`. The default is zero.
        tol: converge at gap <= tol * value, or without a gap at residual <= tol. The default is 1e-6 in float64 and
            1e-4 in float32; 0 runs every iteration.
        max_iter: the default depends on the solver.
        trace: True records the value, gap, residual and passes over the data at each iterate. A function of
            `(coef, intercept)`, as one named pair, is recorded as well. The dual solvers give it `dual_coef`.
        trace_every: record only every so many iterations, and the last. It implies a trace.

    >>> import jax, jaxlearn as jl
    >>> X, y = jnp.array([[-1.0], [1.0]]), jnp.array([-2.0, 2.0])
    >>> lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())
    >>> fits = jax.vmap(lambda lam: solve(lasso, X, y, lam))(jnp.array([2.0, 1.5, 0.5]))
    >>> [round(float(w), 3) for w in fits.coef[:, 0]], bool(fits.converged.all())
    ([0.0, 0.5, 1.5], True)
    """
    trace = trace or trace_every is not None
    check_indexes(X=X, y=y, sample_weight=sample_weight, offset=offset)
    training = Training.of(objective, X, y, sample_weight, offset, {})
    objective, (X, names), y, sample_weight = training.objective, training.X, training.y, training.sample_weight
    n, p = X.shape
    if not n or not p:
        raise ValueError(f"X needs at least one row and one feature, but has shape {X.shape}")
    check_table(objective, X)
    labels, has_offset = None, is_an_offset(offset)
    if names_a_label(objective.loss) or (takes_labels(objective) and is_categorical(only_column(y))):
        y, labels = encode_labels(objective.loss, y, np.ones(n))
    y = map_targets(lambda leaf: read_array(leaf, "y"), objective.loss._unpacked(y))
    objective = with_proportions(with_outputs_of(objective, y), y, sample_weight)._matched(names)
    y = objective.loss._narrowed(shape_targets(objective, y, n))
    if sample_weight is not None:
        sample_weight = one_per_row(read_array(sample_weight, "sample_weight"), n, "sample_weight")
    if is_traced(y):
        require_known_classes(objective.loss)
    elif lacks_classes(objective.loss):
        objective = with_classes(objective, max(int(np.nan_to_num(y, posinf=0).max()) + 1, 2))
    require_feasible(objective, p)
    offset = read_offset(read_array(0 if offset is None else offset, "offset"), n, objective.loss.outputs)
    if radius is not None:
        _check_ball(objective, lam, trace)
        radius = driver.one_number(radius, "radius")
    lam = driver.one_number(float(isinstance(objective.loss, HardMargin)) if lam is None else lam, "lam")

    # With a radius, a smooth loss is solved at lam = 0, and a loss with a kink by a search over positive lams.
    solver, has_kink = None if solver is None else as_solver(solver), isinstance(objective.loss, Piecewise)
    watch.refresh(solver, trace)
    start, lams = _read_init(objective, init, n, p, names), lam if radius is None else None
    if (aliased := aliased_columns(objective, X, names, y, sample_weight, lams)).all:
        X, names = without_columns(X, aliased.all), with_undetermined(names, aliased.empty)
        if start.coef is not None:
            start = start._replace(coef=jnp.asarray(start.coef).at[np.array(aliased.all)].set(0))
    if copied := Copied.of(objective, X):
        objective, X, p = copied.objective, copied.X, len(copied.features)
        start = start._replace(coef=None if start.coef is None else copied.inward(start.coef))
    route = choose_route(objective, solver, None if has_kink and radius is not None else lam)
    if route is Route.SPLIT and radius is not None:
        raise ValueError("with a kink in the loss, radius needs the penalty L2 with positive weights, and its dual")
    if narrow := solver is None and start.coef is None and not trace and Narrowed.of(objective, X):
        objective, X, p = narrow.objective, narrow.X, len(narrow.features)
    require_room(objective, X.shape, 1)
    is_stiff = radius is None and is_stiff_ridge(objective, X, lam)
    eps, X = precision_of(X), traced_matrix(X, route, solver)
    if route is Route.PERCEPTRON and isinstance(X, SparseMatrix):
        if n * p > storage.max_cells():
            raise ValueError("solve would make this sparse X dense for the perceptron; use estimators.Perceptron")
        X = X.toarray()
    solver = choose_solver(objective, route, solver or (None if radius is None or has_kink else ProximalNewton()), X, 1)
    options = driver.read_options(solver, tol, max_iter, trace, trace_every)
    is_zero = not is_traced(lam) and not np.asarray(lam)
    options = options._replace(n_zero=int(route is Route.SPLIT and is_zero))
    task = Task(objective, X, y, sample_weight, offset, lam, radius, start)
    has_zero = objective.loss.smooth and (is_zero or is_traced(lam))
    settings = Settings(route, costs.max_kernel_rows(), eps, has_zero, is_stiff)
    with hardware.beside(X):
        fit = _solve(*floats_as_arrays((task, options, settings)))
    fit = narrow.widened(fit) if narrow else fit
    fit = copied.widened(fit) if copied else fit
    link, is_margin = link_of(objective.loss), labels is None and bool(objective.loss.margin)
    fit = replace(fit, labels=labels, feature_names=names, has_offset=has_offset, link=link, _is_margin=is_margin)
    return dataclasses.replace(training, settings={"lams": lams, "solver": solver}).given_to(fit)


def _check_ball(objective: Objective, lam: Any, trace: Any) -> None:
    if lam is not None:
        raise ValueError("give lam or radius, not both")
    terms = terms_of(objective.penalty)
    if not terms or not (is_ridge(objective.penalty) or all(isinstance(term, L1) for term in terms)):
        raise ValueError(f"radius needs the penalty L1 or L2, but the objective is '{objective}'")
    if isinstance(objective.loss, HardMargin):
        raise ValueError("HardMargin is a constraint already, and takes no radius")
    if trace and isinstance(objective.loss, Piecewise):
        raise ValueError("with a kink in the loss, radius searches over many fits, which have no one trace")


def _read_init(objective: Objective, init: Any, n: int, p: int, columns: Names) -> Start:
    if init is None:
        return Start()
    outputs, is_dual = objective.loss.outputs, objective.kernel is not None or isinstance(objective.loss, Piecewise)
    beta: AnyArray = None
    names = init.feature_names if isinstance(init, Fit) else None
    if isinstance(init, Fit):
        beta, init = init.dual_coef if is_dual else None, (init.coef, init.intercept)
    elif objective.kernel is not None:
        beta, init = read_array(init, "init"), (None, 0.0)
    if (beta is not None or objective.kernel) and np.shape(beta) != ((n, outputs) if outputs else (n,)):
        raise ValueError(f"init must have a dual coefficient for each of the {n} rows, not the shape {np.shape(beta)}")
    if objective.kernel is not None:
        return Start(None, init[1], beta)

    coef, intercept = init if isinstance(init, tuple) and len(init) == 2 and np.ndim(init[0]) else (init, 0.0)
    coef = in_order(read_array(coef, "init"), names or names_of(coef), columns, "init")
    if outputs:
        if coef.shape != (p, outputs) or np.shape(intercept) not in ((), (outputs,)):
            raise ValueError(f"init must have coefficients of shape {(p, outputs)} and {outputs} intercepts")
        return Start(coef, read_array(intercept, "init's intercept"))
    if coef.shape != (p,):
        raise ValueError(f"init must have one coefficient for each of the {p} features, but has shape {coef.shape}")
    return Start(coef, driver.one_number(intercept, "init's intercept"), beta)


@interruptible
def _solve(task: Task, options: driver.Options, settings: Settings) -> Fit:
    if settings.route is Route.PERCEPTRON:
        return solve_perceptron(task, options)
    return fits(*_as_path(task), options, settings)


@compiled
def _as_path(task: Task) -> tuple[Task, AnyArray, AnyArray]:
    """The checked task, as one of a single lambda; and its one weighting, with whether that is valid."""
    task = task.checked()
    return task._replace(lam=task.lam[None]), task.weights[None], task.valid[None]
