"""The one way in: from the arguments of any entry point to a checked request."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.alignment import check_indexes
from jaxlearn.annotations import ArrayLike, HasShape
from jaxlearn.api import options
from jaxlearn.api.data import normalized, read_data, read_lams, read_numbers, require_a_fit, with_named_columns
from jaxlearn.api.declarations import check_constraints_for_standardizing, require_feasible, require_separable
from jaxlearn.api.labels import with_proportions
from jaxlearn.api.models import for_model
from jaxlearn.api.placement import OF_ROWS, check_mesh, for_mesh, place, with_automatic_sharding
from jaxlearn.api.processes import in_each_process
from jaxlearn.api.room import room_of
from jaxlearn.api.starts import default_start, read_start
from jaxlearn.api.trials import Proportions, with_trials
from jaxlearn.api.unpenalized import aliased_columns, without_columns
from jaxlearn.engine.grid import Grid
from jaxlearn.engine.request import Arguments, Data, Request
from jaxlearn.engine.routes import check_table
from jaxlearn.frames import is_frame, with_undetermined
from jaxlearn.inputs import read_features, read_table
from jaxlearn.kernels import Precomputed
from jaxlearn.losses import HardMargin, Perceptron, Squared
from jaxlearn.models import layout_of
from jaxlearn.notices import warn
from jaxlearn.numerics import watch
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.programs import is_transformed
from jaxlearn.numerics.trees import is_traced, non_negative, replace
from jaxlearn.objective import Objective
from jaxlearn.operators import matrix_free
from jaxlearn.operators.sharded import row_mesh
from jaxlearn.penalties.sums import terms_of
from jaxlearn.problems.build import check_objective, lacks_classes, with_classes, with_outputs_of
from jaxlearn.problems.certificates.certificate import default_tol
from jaxlearn.solvers.base import as_solver
from jaxlearn.tables import Named, is_jax_sparse, listed_columns, map_targets


def read_request(arguments: Arguments) -> Request:
    """Raise a ValueError for bad input. Of what is traced, only the shapes can be checked."""
    traced = is_transformed()  # the arguments may not show it: a tracer can hide in the closure of a loss
    follows_jax = traced or (arguments.is_one_fit and holds_jax_arrays(arguments))
    dtype = _jax_dtype(arguments.X) if follows_jax else np.dtype(float)

    check_mesh(arguments.mesh, traced)
    arguments = in_each_process(arguments.mesh, lambda: _encoded(arguments))
    objective, data, weightings = _read_rows(arguments, follows_jax, traced)
    _check_objective_for(objective, data, arguments)
    if arguments.standardize and isinstance(data.X, matrix_free.Operator):
        data = data._replace(X=replace(data.X, has_exact_scales=True))

    solver = None if arguments.solver is None else as_solver(arguments.solver)
    watch.refresh(solver, arguments.trace)
    tol = default_tol(dtype) if arguments.tol is None else non_negative(arguments.tol, "tol")
    max_iter, tracing = options.read_iterations(arguments.max_iter, arguments.trace, arguments.trace_every)
    wants_each_iterate = tracing is not None or options.is_zero(tol) or options.is_zero(max_iter)
    request = Request(
        objective=objective,
        data=data,
        lams=_read_lams(arguments, data),
        weightings=np.ones((1, len(data.weights))) if weightings is None else weightings,
        dtype=dtype,
        traced=traced,
        tol=tol,
        aim=tol,
        max_iter=max_iter,
        standardize=bool(arguments.standardize),
        relax=options.read_relax(arguments.relax, objective),
        radius=options.read_radius(arguments.radius, objective),
        solver=solver,
        start=read_start(arguments.init, objective, data),
        tracing=tracing,
        each_iterate=arguments.is_one_fit and wants_each_iterate,
        mesh=_row_mesh(arguments),
        progress=arguments.progress,
        is_stacked=weightings is not None,
    )
    options.check_together(request)
    # A result must not keep the fit that it started from, and through that fit its data.
    request = request._replace(arguments=dataclasses.replace(arguments, init=request.start))
    if arguments.is_one_fit and request.start is None and objective.model is None:
        request = request._replace(start=default_start(request, follows_jax))
    room_of(request)(paths=len(request.weightings))
    return _without_aliased_columns(request)


def holds_jax_arrays(arguments: Arguments) -> bool:
    """Whether X is in JAX. An `Operator` has no arrays to show, so then y decides."""
    if isinstance(arguments.X, matrix_free.Operator):
        return any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arguments.y))
    return isinstance(arguments.X, jax.Array) or is_jax_sparse(arguments.X)


def _jax_dtype(X: Any) -> np.dtype:
    """JAX's default float type, or float32 for an X of floats that are narrower than float64."""
    dtype = X.dtype if isinstance(X, np.ndarray | jax.Array) or is_jax_sparse(X) else np.dtype(float)
    is_narrow = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize < 8
    return np.dtype(np.float32 if is_narrow else jnp.result_type(float))


def _encoded(arguments: Arguments) -> Arguments:
    """With X as a matrix and the names of its columns. Arguments that are encoded already stay as they are."""
    X, objective = arguments.X, arguments.objective
    check_objective(objective)
    rows = {name: getattr(arguments, name) for name in OF_ROWS}
    check_indexes(X=None if isinstance(X, Named) else X, **rows)
    if not isinstance(X, Named):
        arguments = dataclasses.replace(arguments, X=read_features(X), index=index_of(X))
    if objective.model is not None:
        arguments = for_model(arguments)
    if arguments.mesh is None:
        return arguments
    return dataclasses.replace(arguments, X=for_mesh(objective, arguments.table, arguments.solver))


def index_of(X: object) -> HasShape | None:
    """A frame with no columns and the index of a pandas X, against which later labels of its rows are checked."""
    return X.iloc[:, :0].copy() if hasattr(X, "iloc") and is_frame(X) else None


def _read_rows(arguments: Arguments, follows_jax: bool, traced: bool) -> tuple[Objective, Data, np.ndarray | None]:
    """The objective as the data complete it; the data; and the weightings, if `sample_weight` has several."""

    def count_trials() -> Proportions:
        y = with_named_columns(arguments.objective, arguments.y)
        return with_trials(arguments.objective, arguments.table.matrix.shape[0], y, arguments.sample_weight)

    counted = in_each_process(arguments.mesh, count_trials)
    given = dataclasses.replace(
        arguments, objective=counted.objective, y=counted.y, sample_weight=counted.sample_weight
    )
    given = given if follows_jax or arguments.needs_host else place(given)
    objective, X, names, y = given.objective, given.table.matrix, given.table.names, given.y
    if isinstance(X, jax.Array) and not traced and (objective.kernel is not None or not follows_jax):
        X = read_table(X)[0]  # into NumPy
    elif isinstance(X, jax.Array):
        X = with_automatic_sharding(X, traced)

    weightings = _read_weightings(given.sample_weight, X.shape[0]) if arguments.has_weightings else None
    sample_weight = given.sample_weight if weightings is None else 1.0 * weightings.any(axis=0)
    if type(objective.loss) is Squared and y is not None:
        objective = with_outputs_of(objective, map_targets(lambda leaf: read_numbers(leaf, "y"), y))
    objective = with_proportions(objective, y, sample_weight)
    data = read_data(objective, Named(X, names), y, sample_weight, given.offset, checks_X=not traced)
    for index, counts in enumerate(weightings if isinstance(weightings, np.ndarray) else ()):
        require_a_fit(data, counts, f"sample_weight[{index}]")

    objective = objective._matched(names)
    if lacks_classes(objective.loss) and data.labels:
        objective = with_classes(objective, len(data.labels))
    return objective, data._replace(groups=given.groups, trials=counted.trials), weightings


def _read_weightings(sample_weight: ArrayLike | None, n: int) -> np.ndarray | None:
    """None for the usual single weighting, which may be a column."""
    weights = read_numbers(0 if sample_weight is None else sample_weight, "sample_weight")
    if not options.holds_weightings(weights):
        return None
    if not weights.size or weights.shape[1] != n:
        raise ValueError(f"sample_weight must have shape (rows,) or (B, rows), with rows = {n}, not {weights.shape}")
    if is_traced(weights):
        return weights
    return np.array([normalized(row, f"sample_weight[{index}]") for index, row in enumerate(weights)])


def _check_objective_for(objective: Objective, data: Data, arguments: Arguments) -> None:
    if isinstance(objective.loss, Perceptron) and not arguments.is_one_fit:
        raise ValueError("the perceptron has no lambda, so it has no path; use solve or estimators.Perceptron")
    check_table(objective, data.X)
    if objective.model is not None:
        return require_separable(objective.penalty, layout_of(objective.model))
    require_separable(objective.penalty, Layout.of_linear(data.X.shape[1], objective.loss.outputs))
    require_feasible(objective, data.X.shape[1])
    if arguments.standardize:
        check_constraints_for_standardizing(objective, data.X.shape[1])
        if isinstance(objective.kernel, Precomputed):
            raise ValueError("a precomputed kernel has no columns to standardize")


def _read_lams(arguments: Arguments, data: Data) -> np.ndarray | Grid:
    is_hard_margin = isinstance(arguments.objective.loss, HardMargin)  # whose fit is the same at every lam
    if arguments.is_one_fit:
        if arguments.lams is not None and arguments.radius is not None:
            raise ValueError("give lam or radius, not both")
        return options.read_lam(float(is_hard_margin) if arguments.lams is None else arguments.lams)

    objective, is_tall = arguments.objective, (data.weights != 0).sum() > data.X.shape[1]
    sparse_ratio = 1e-2 ** (1 + is_tall) if objective.model is None else 1e-3
    grid = options.read_grid(arguments.n_lams, arguments.lam_min_ratio, sparse_ratio)
    if arguments.lams is not None:
        return read_lams(arguments.lams)
    if objective.model is not None and all(term.constraint for term in terms_of(objective.penalty)):
        return np.zeros(1)
    if data.X.shape[0] < 2:
        raise ValueError(f"for a default grid, X needs at least two rows, but has shape {data.X.shape}")
    return np.ones(1) if is_hard_margin else grid


def _row_mesh(arguments: Arguments) -> jax.sharding.Mesh | None:
    """A table on one device needs no mesh. A kernel's matrix is yet to be made, so it needs to know its device."""
    mesh = arguments.mesh
    is_needed = mesh is not None and (mesh.size > 1 or arguments.objective.kernel is not None)
    return row_mesh(mesh.devices.ravel()) if mesh is not None and is_needed else None


def _without_aliased_columns(request: Request) -> Request:
    """Unpenalized columns that add nothing to the model become zeros, which holds their coefficients at zero."""
    data, start, names = request.data, request.start, request.data.feature_names
    is_unpenalized = request.known_lams is not None and not request.known_lams.any() and request.radius is None
    aliased = aliased_columns(request.objective, data, is_unpenalized)
    if aliased.of_strata:
        warn(
            f"{listed_columns(aliased.of_strata, names)} of X: constant within each stratum, so the baseline hazards "
            "absorb the effect, and the coefficient is 0."
        )
    if not aliased.all:
        return request
    if start is not None and start.coef is not None:
        start = start._replace(coef=(start.coef.T * ~np.isin(np.arange(len(start.coef)), aliased.all)).T)
    data = data._replace(
        X=without_columns(data.matrix, aliased.all), feature_names=with_undetermined(names, aliased.empty)
    )
    return request._replace(data=data, start=start)
