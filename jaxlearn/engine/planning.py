"""The one place that chooses how a request is computed."""

import functools

import numpy as np

from jaxlearn import tables
from jaxlearn.engine.algebra import function_algebra, linear_algebra, space_choices, stores_matrix
from jaxlearn.engine.grid import Grid
from jaxlearn.engine.memory import expected_bytes
from jaxlearn.engine.method import Capacity, Method, Scope
from jaxlearn.engine.plan import MAX_WEIGHTINGS, Plan, Scheduler
from jaxlearn.engine.prepare import shape_of
from jaxlearn.engine.reductions import Reduced, columns, derivatives, kernels, order, padding
from jaxlearn.engine.request import Request
from jaxlearn.engine.routes import Route, route_of
from jaxlearn.engine.structure import Structure
from jaxlearn.kernels import Linear
from jaxlearn.losses import Loss, Squared
from jaxlearn.losses.coupled import couples_rows
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.models import layout_of
from jaxlearn.numerics import costs, storage
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import floats_as_arrays
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.operators.sharded import ShardedTable
from jaxlearn.operators.sparse import stays_sparse
from jaxlearn.penalties import Penalty
from jaxlearn.penalties.groups import is_latent
from jaxlearn.penalties.sums import is_ridge, takes_padding, terms_of
from jaxlearn.problems.algebra import LinearAlgebra
from jaxlearn.problems.build import is_least_squares
from jaxlearn.solvers import Direct, LevenbergMarquardt, Perceptron, ProximalLBFGS, ProximalNewton, Solver
from jaxlearn.solvers.decomposition import Decomposition
from jaxlearn.solvers.dual_finish import AscentThenNewton
from jaxlearn.solvers.dual_newton import KernelNewton
from jaxlearn.solvers.splitting import Splitting

SEGMENT = 100  # lambdas whose fits a program holds at a time, so that a new number of lambdas needs no compiling
FUNCTION_ROWS = 200
NEWTON_STEPS = 10  # in a typical update of the multipliers


def make_plan(request: Request) -> tuple[Plan, Reduced]:
    """Choose how to compute the request. Also return it after its reductions, since the sizes depend on them.

    The route, from `choose_route`:
    - primal, for a smooth loss and a penalty with an exact prox;
    - dual, for a built-in kink with `L2`, and for a convex loss with a kernel;
    - the method of multipliers, for any other kink and for a penalty with no exact prox;
    - the perceptron's own, and that of a `model`.

    The reductions, in this order:
    - latent groups get copies of their columns, or else a sparse X loses its empty columns if most are empty;
    - the lambdas are sorted, unless they fall already. A model's rise;
    - `standardize` moves into a kernel;
    - a traced call has its values checked, and later its fits differentiated;
    - a kernel that the dual route does not take becomes explicit features;
    - the rows are split among the devices of a mesh;
    - X is padded, unless a solver of the user's or a trace would see that. A small table gets one of a few shapes,
      and programs that suit any weights and lambdas.

    The solver, unless the user gave one:
    - primal: an SVD for ridge on a dense X, and otherwise proximal Newton;
    - multipliers: `Splitting`;
    - dual: Newton steps for a smooth loss; for a kink, ascent and then Newton steps, on parts if the kernel is large;
    - a model: damped Gauss-Newton steps for few parameters, and otherwise L-BFGS.

    What the library's primal solvers iterate on:
    - working sets, if the penalty selects features. Their capacities grow by fours;
    - the principal components, for ridge on a wide X that is dense or badly conditioned;
    - p + 2 rows with the same Gram matrix, for a squared loss on a tall X;
    - orthonormal columns, for a kink at lam = 0.

    A wide path whose penalty selects features holds one block of fits at a time, and keeps only the features in use.

    The scheduler:
    - under a trace, one program runs all the weightings;
    - on a CPU, each core takes a weighting, or a batch of eight small ones;
    - an accelerator, and a dual problem whose products are dear, take as many as fit under `vmap`;
    - weightings that standardize a dual problem or a kernel share nothing, and run separately.
    """
    n_weightings, reduced = len(request.weightings), with_columns_chosen(Reduced(request))
    route = route_of(reduced.request)
    is_separate = n_weightings > 1 and _standardizes_its_table(request, route)
    if is_separate:
        reduced = reduced._replace(request=reduced.request._replace(weightings=[request.weightings[0]]))
    # A traced call's next reductions hide the lambdas and the X that some choices read.
    before_tracing = reduced.request
    if request.n_lams > 1 and route is Route.MODEL:
        reduced = reduced.by("rising lambdas", functools.partial(order.sort_lambdas, True))
    elif request.n_lams > 1 and _may_be_unsorted(request):
        reduced = reduced.by("sorted lambdas", functools.partial(order.sort_lambdas, False))
    reduced = with_kernel_standardized(reduced)
    if request.traced and route is not Route.PERCEPTRON:
        reduced = _with_derivatives(reduced, route)
    if route is Route.FEATURES:
        reduced = with_features(reduced)
        route = Route.PRIMAL if request.objective.loss.smooth else Route.DUAL
    elif request.objective.kernel is not None:
        reduced = reduced.by(None, kernels.keep_basis)
    if isinstance(request.data.X, ShardedTable) or (request.mesh and reduced.request.objective.kernel is None):
        reduced = reduced.by("rows on devices", padding.split_rows)

    if route is Route.PERCEPTRON:
        plan = Plan(route, Perceptron(), (), Shape(*request.data.X.shape), 1, 1, Method(Scope.WHOLE, 1, 1))
    elif route is Route.MODEL:
        plan, reduced = _model_plan(reduced)
    elif route is Route.DUAL:
        plan, reduced = _dual_plan(reduced)
    else:
        plan, reduced = _primal_plan(reduced, route, before_tracing)
    if request.tracing is not None:
        steps = plan.solver.default_max_iter if request.max_iter is None else int(request.max_iter)
        plan = plan._replace(recording=floats_as_arrays(request.tracing.recording(steps)))
    if is_separate:
        plan = plan._replace(scheduler=Scheduler.SEPARATELY, n_weightings=n_weightings)
    plan = plan._replace(reductions=reduced.names, table_shape=request.data.X.shape)
    return plan._replace(storage=_storage(plan, reduced.request), memory=expected_bytes(plan, reduced.request)), reduced


def _storage(plan: Plan, request: Request) -> str:
    if request.objective.kernel is not None and plan.space is not None:
        return "the kernel's matrix, " + ("stored" if plan.space.is_stored else "computed in tiles")
    if isinstance(request.data.X, matrix_free.Operator):
        return "matrix-free"
    return "dense" if plan.shape.entries is None else "sparse"


def with_columns_chosen(reduced: Reduced) -> Reduced:
    request = reduced.request
    if request.objective.model is not None:
        return reduced
    if request.objective.kernel is None and any(map(is_latent, terms_of(request.objective.penalty))):
        return reduced.by("copies for latent groups", columns.copy_for_latent_groups)
    if kept := kept_columns(request):
        return reduced.by("no empty columns", functools.partial(columns.drop_empty_columns, *kept))
    return reduced


def with_kernel_standardized(reduced: Reduced) -> Reduced:
    if reduced.request.standardize and not isinstance(reduced.request.objective.kernel, Linear | None):
        return reduced.by("standardized kernel", kernels.standardize_kernel)
    return reduced


def with_features(reduced: Reduced) -> Reduced:
    return reduced.by("explicit features", functools.partial(kernels.make_features, costs.max_kernel_rows()))


def _with_derivatives(reduced: Reduced, route: Route) -> Reduced:
    request, (rows, features) = reduced.request, reduced.request.data.X.shape
    size = (rows if request.objective.kernel else features) * (request.objective.loss.outputs or 1)
    at_once = request.n_lams if costs.differentiates_together(size, request.n_lams) else None
    choices = _stays_sparse(request, route), costs.max_kernel_rows(), at_once
    return reduced.by("implicit derivatives", functools.partial(derivatives.check_and_differentiate, *choices))


def kept_columns(request: Request) -> tuple[np.ndarray, Penalty | None] | None:
    """The columns to keep of a sparse X that is nearly all empty ones, as after hashing, and the penalty on them.

    None if that would save little, or if the penalty could move the coefficient of an empty column.
    """
    objective, X = request.objective, request.data.X
    may_drop = request.shortcuts and request.solver is None and not request.each_iterate
    if not (tables.is_sparse(X) and objective.kernel is None and may_drop):
        return None
    is_kept, outputs = np.diff(X.indptr) > 0, objective.loss.outputs
    count = storage.bucket(max(int(is_kept.sum()), X.shape[0]))
    if not costs.drops_empty_columns(X.shape[1], count):
        return None
    is_kept[np.flatnonzero(~is_kept[:count])[: count - np.count_nonzero(is_kept)]] = True  # as padding
    features = np.flatnonzero(is_kept)
    if objective.penalty is None:
        return features, None
    penalty = objective.penalty._among(features, (X.shape[1], outputs) if outputs else (X.shape[1],))
    return None if penalty is None else (features, penalty)


def _may_be_unsorted(request: Request) -> bool:
    if request.known_lams is None:
        return not isinstance(request.lams, Grid)
    return bool(np.any(np.diff(request.known_lams) > 0))


def _standardizes_its_table(request: Request, route: Route) -> bool:
    """Whether `standardize` changes what the weightings would otherwise share: a kernel, or a dual problem's space."""
    is_dual = route in (Route.DUAL, Route.FEATURES) and not request.objective.loss.smooth
    return request.standardize and (is_dual or not isinstance(request.objective.kernel, Linear | None))


def _stays_sparse(request: Request, route: Route) -> bool:
    """A small sparse X becomes dense, unless a primal solver of the user's is to see it."""
    X = request.data.X
    solver_sees_it = not isinstance(request.solver, ProximalNewton | None) and route is not Route.DUAL
    return isinstance(X, SparseMatrix) or (tables.is_sparse(X) and (solver_sees_it or stays_sparse(X)))


def _may_pad(request: Request) -> bool:
    is_on_host = isinstance(request.data.X, np.ndarray) or tables.is_sparse(request.data.X)
    return is_on_host and not request.each_iterate and request.radius is None


def _padded_on_device(reduced: Reduced, shape: tuple[int, int], is_sparse: bool) -> Reduced:
    """Under a trace, X is in the program already."""
    if reduced.request.traced:
        return reduced
    name = "padding" if shape != reduced.request.data.X.shape else None
    return reduced.by(name, functools.partial(padding.pad, shape, is_sparse))


def _primal_plan(reduced: Reduced, route: Route, before_tracing: Request) -> tuple[Plan, Reduced]:
    """`before_tracing` is the request before a trace turned its lambdas and its X into tracers."""
    request, objective, structure = reduced.request, reduced.request.objective, Structure.of(reduced.request)
    X, is_float64 = request.data.X, request.dtype == np.float64 and not request.traced
    is_sparse = _stays_sparse(request, route)
    if structure.bandwidth and is_float64 and isinstance(X, np.ndarray):  # as for a signal, whose X is the identity
        is_sparse = storage.is_mostly_zeros(X.shape, int(np.count_nonzero(X)))
    solver = request.solver or _primal_solver(request, route, is_sparse)
    is_whole = type(solver) not in (ProximalNewton, Splitting) or request.each_iterate or request.radius is not None

    (rows, features), outputs = X.shape, objective.loss.outputs or 1
    if _may_pad(request) and (type(solver) is Direct or not is_whole):
        rows, width = storage.padded_shape(rows, features + objective.intercept, outputs, is_sparse)
        features = width - objective.intercept if takes_padding(objective.penalty) else features
    reduced = _padded_on_device(reduced, (rows, features), is_sparse)
    shape = shape_of(reduced.request.data.X, objective.intercept, outputs)

    # An SVD of X has more digits than one of its Gram matrix. That matters at lam = 0.
    is_default_svd = type(solver) is Direct and request.solver is None and not request.each_iterate
    suits_gram = type(objective.loss) is Squared and (
        not is_whole or (is_default_svd and not before_tracing.may_reach_zero)
    )
    on_gram = suits_gram and request.shortcuts and is_float64 and shape.entries is None and request.mesh is None
    on_gram = on_gram and costs.reduces_to_gram(shape, min(len(request.weightings), MAX_WEIGHTINGS))
    shape = shape._replace(rows=features + 2) if on_gram else shape

    scope, part, capacities = _scope(request, route, structure, shape, is_whole, before_tracing)
    method = _primal_method(request, route, structure, scope, shape, part, before_tracing.may_reach_zero)
    retries = not request.traced and (is_default_svd or on_gram or scope is Scope.ROW_SPACE)
    # A retry, which runs without shortcuts, writes its fits into the first try's arrays. So both stay dense.
    may_be_compact = structure.group_size is not None and request.shortcuts and not (request.traced or retries)
    is_compact = may_be_compact and storage.is_wide_path(request.n_lams, shape.size)
    if is_compact:
        method = method._replace(segment=method.lanes)
    by_cg = route is Route.PRIMAL and not is_whole and _has_convex_quadratic_models(objective.loss, structure)
    by_cg = by_cg and not costs.forms_hessian(part)

    def algebra(shape: Shape) -> LinearAlgebra:
        return linear_algebra(shape, objective.loss, request.dtype, structure.bandwidth, by_cg)

    subproblems = tuple(Capacity(size, algebra(shape._replace(features=size))) for size in capacities)
    if scope is Scope.ROW_SPACE:
        subproblems = (Capacity(part.features, algebra(part._replace(entries=None))),)
    plan = Plan(
        route,
        solver,
        (),
        shape,
        request.n_lams,
        len(request.weightings),
        method,
        subproblems=subproblems,
        on_gram=on_gram,
    )

    in_memory = costs.weightings_in_memory(shape, method.lanes, method.segment)
    batch_size, streams = costs.weightings_at_once(shape, in_memory, plan.n_weightings)
    # The other scopes begin with a large factorization, which wants all of BLAS. A mesh's devices must keep in step.
    streams = streams if scope is Scope.WORKING_SET and method.shards == 1 else 1
    plan = _scheduled(plan, request, batch_size, streams, in_memory)
    newton_steps = plan.batch_size * (NEWTON_STEPS if route is Route.MULTIPLIERS else 1)
    takes_turns = plan.batch_size > 1 and not request.traced and costs.prefers_loops()

    is_orthonormal = route is Route.MULTIPLIERS and structure.has_closed_dual and structure.has_elastic_part
    is_orthonormal = is_orthonormal and not (is_whole or structure.has_bounds) and costs.whitens(shape)
    n_zero = 0 if before_tracing.known_lams is None else int(np.sum(before_tracing.known_lams == 0))
    return plan._replace(
        method=method._replace(takes_turns=takes_turns, algebra=algebra(shape)),
        orthonormal=Capacity(shape.features, algebra(shape._replace(entries=None))),
        budget=costs.steps_between_pauses(part, method.lanes, newton_steps),
        retries=retries,
        is_compact=is_compact,
        n_orthonormal=n_zero * is_orthonormal,
        refits_orthonormal=is_orthonormal and before_tracing.refits_at_zero,
    ), reduced


def _primal_solver(request: Request, route: Route, is_sparse: bool) -> Solver:
    if route is Route.MULTIPLIERS:
        return Splitting()
    is_one_matrix = not (is_sparse or request.mesh or isinstance(request.data.X, matrix_free.Operator))
    is_ridge = is_least_squares(request.objective) and request.radius is None
    return Direct() if is_ridge and is_one_matrix and request.shortcuts else ProximalNewton()


def _scope(
    request: Request, route: Route, structure: Structure, shape: Shape, is_whole: bool, before_tracing: Request
) -> tuple[Scope, Shape, tuple[int, ...]]:
    """What the solver iterates on, its likely shape, and the capacities of any working set."""
    if is_whole:
        return Scope.WHOLE, shape, (shape.features,)
    if structure.group_size is not None:
        group_size = max(structure.group_size / shape.outputs, 1)
        counts_rows = not (request.traced or _is_small_job(request, shape))
        likely = costs.likely_capacity(shape, group_size, _most_rows_used(request) if counts_rows else None)
        if request.traced:  # it compiles all its capacities, reached or not
            capacities = tuple(sorted({likely, shape.features}))
        else:
            capacities = costs.capacities(shape, likely, request.n_lams * min(len(request.weightings), MAX_WEIGHTINGS))
        return Scope.WORKING_SET, shape._replace(features=likely), capacities
    suits_components = request.shortcuts and route is Route.PRIMAL and structure.is_ridge and request.mesh is None
    if suits_components and (costs.reduces_to_row_space(shape) or _is_ill_conditioned(before_tracing, shape)):
        return Scope.ROW_SPACE, shape._replace(features=shape.rows), (shape.features,)
    return Scope.WORKING_SET, shape, (shape.features,)


def _is_small_job(request: Request, shape: Shape) -> bool:
    """Whether it gets programs that suit any weights and lambdas, so that an edit of those compiles nothing."""
    return not (request.traced or request.mesh) and costs.is_small_job(shape, len(request.weightings))


def _most_rows_used(request: Request) -> int:
    indices = range(min(len(request.weightings), MAX_WEIGHTINGS))
    return max(int(np.count_nonzero(request.weightings[index] * request.data.weights)) for index in indices)


def _is_ill_conditioned(request: Request, shape: Shape) -> bool:
    """Whether ridge on this sparse X would iterate for too long. A default grid counts as well conditioned.

    The guess at its condition number is the mean eigenvalue of the rows' Gram matrix, over the least lam.
    """
    X, lams = request.data.X, request.known_lams
    if not tables.is_sparse(X) or shape.entries is None or lams is None or not is_ridge(request.objective.penalty):
        return False
    n, p = X.shape
    condition = (p if request.standardize else X.data @ X.data / n) / n / max(float(lams.min()), 1e-100)
    return bool(costs.outlasts_components(Shape(n, p, entries=X.nnz), condition))


def _has_convex_quadratic_models(loss: Loss, structure: Structure) -> bool:
    """Whether conjugate gradients can take the Newton steps. A loss of one output has its curvature clipped at 0."""
    is_clipped = not (loss.outputs or couples_rows(loss))
    is_quadratic = structure.is_elastic and not (structure.has_kinks or structure.has_bounds)
    return is_quadratic and (is_clipped or loss.convex) and structure.has_convex_smooth_terms


def _primal_method(
    request: Request, route: Route, structure: Structure, scope: Scope, shape: Shape, part: Shape, may_reach_zero: bool
) -> Method:
    is_smooth = route is Route.PRIMAL
    lanes = costs.SOLVER_LANES if scope is Scope.WHOLE else costs.block_width(shape, part)
    # Without convexity, each lambda must start from the last. With a kink, lambdas cannot share a Hessian.
    lanes = min(lanes, request.n_lams) if is_smooth and structure.is_convex else 1

    may_be_unpenalized = may_reach_zero or not structure.penalizes
    may_be_unpenalized |= _is_small_job(request, shape)
    if not is_smooth:  # only `certificates/balanced.py` whitens, and in float32 it does so at every lam
        may_be_unpenalized |= request.traced or request.dtype != np.float64
        may_be_unpenalized &= not structure.has_closed_dual and shape.entries is None
    has_plain_null = request.objective.loss.smooth and not (structure.has_bounded_free or structure.has_mapped_terms)
    return Method(
        scope=scope,
        lanes=lanes,
        segment=_segment(request, shape, lanes),
        fits_null=structure.has_kinks and not has_plain_null,
        keeps_multipliers=request.traced and not is_smooth,
        shards=request.mesh.size if request.mesh else 1,
        is_heavy=lanes > 1,
        may_be_unpenalized=may_be_unpenalized and costs.certifies_whitened(shape),
    )


def _segment(request: Request, shape: Shape, lanes: int) -> int:
    length = request.n_lams if request.traced else costs.segment_length(shape, request.n_lams, SEGMENT)
    return -(-length // lanes) * lanes


def stationary_solver(size: int) -> Solver:
    """The default for a model or a function of this many numbers."""
    return LevenbergMarquardt() if costs.takes_damped_newton(size) else ProximalLBFGS()


def function_plan(size: int, n_lams: int, solver: Solver | None, traced: bool) -> Plan:
    """The plan of `minimize_path`. What its function costs is unknown, so it counts as a model of a small table."""
    return _stationary_plan(Shape(FUNCTION_ROWS, size), n_lams, 1, solver, traced)


def _stationary_plan(shape: Shape, n_lams: int, n_weightings: int, solver: Solver | None, traced: bool) -> Plan:
    """`shape` has a column for each parameter. Each lambda starts from the last, so there is one lane."""
    solver = solver or stationary_solver(shape.features)
    segment = n_lams if traced else costs.segment_length(shape, n_lams, SEGMENT)
    method = Method(Scope.WHOLE, 1, segment, algebra=function_algebra(shape.features))
    budget = costs.descent_steps_between_pauses(shape, isinstance(solver, LevenbergMarquardt | ProximalNewton))
    return Plan(Route.MODEL, solver, (), shape, n_lams, n_weightings, method, budget=budget)


def _model_plan(reduced: Reduced) -> tuple[Plan, Reduced]:
    """X is not padded: a model takes so many steps that their cost outweighs that of compiling."""
    rows, features = reduced.request.data.X.shape
    reduced = _padded_on_device(reduced, (rows, features), is_sparse=False)
    request, objective = reduced.request, reduced.request.objective
    size = layout_of(objective.model).size + objective.intercept * (objective.loss.outputs or 1)
    shape = Shape(rows, size)
    plan = _stationary_plan(shape, request.n_lams, len(request.weightings), request.solver, request.traced)
    in_memory = costs.weightings_in_memory(shape_of(request.data.X), costs.MODEL_LANES, plan.method.segment)
    batch_size, streams = costs.weightings_at_once(shape, in_memory, 1)
    return _scheduled(plan, request, batch_size, 1 if request.mesh else streams, in_memory), reduced


def _dual_plan(reduced: Reduced) -> tuple[Plan, Reduced]:
    request, kernel = reduced.request, reduced.request.objective.kernel
    (rows, features), n_weightings = request.data.X.shape, len(request.weightings)
    shards, max_rows = request.mesh.size if request.mesh else 1, costs.max_kernel_rows()
    max_rows -= max_rows % shards  # so that padding for the mesh cannot pass it
    solver, is_sparse = request.solver or _dual_solver(request, max_rows), _stays_sparse(request, Route.DUAL)

    shared_rows = costs.rows_like_siblings(rows, request.sibling_rows)
    if _may_pad(request) and kernel is None:
        rows, features = storage.padded_shape(shared_rows, features, is_sparse=is_sparse)
    elif _may_pad(request) and kernel and stores_matrix(kernel, rows, solver, max_rows):
        rows = storage.padded_rows(shared_rows) if storage.padded_rows(shared_rows) <= max_rows else rows
    rows += -rows % shards
    reduced = _padded_on_device(reduced, (rows, features), is_sparse)
    shape = shape_of(reduced.request.data.X) if kernel is None else Shape(rows, rows)

    batch_size, lanes = costs.dual_lanes(shape, min(n_weightings, MAX_WEIGHTINGS))
    lanes = _even_share(request.n_lams, lanes)
    segment = _segment(request, Shape(shape.rows, shape.rows + shape.features), lanes)
    is_heavy = not storage.fits_in_cache(shape.cells * lanes * batch_size)
    method = Method(Scope.WHOLE, lanes, segment, is_heavy=is_heavy)
    space = space_choices(kernel, shape, solver, request.dtype, max_rows, shards > 1)
    plan = Plan(Route.DUAL, solver, (), shape, request.n_lams, n_weightings, method, space=space)

    in_memory = costs.weightings_in_memory(shape, lanes, segment)
    streams = costs.weightings_at_once(shape, in_memory, 1)[1] if batch_size == 1 and shards == 1 else 1
    plan = _scheduled(plan, request, batch_size, streams, in_memory)
    return plan._replace(budget=costs.dual_steps_between_pauses(shape, lanes * batch_size)), reduced


def _dual_solver(request: Request, max_rows: int) -> Solver:
    if not isinstance(request.objective.loss, Piecewise):
        return KernelNewton()
    rows, n_fits = request.data.X.shape[0], request.n_lams * min(len(request.weightings), MAX_WEIGHTINGS)
    if request.objective.kernel and costs.decomposes(rows, n_fits, max_rows):
        return Decomposition(max(min(costs.PART_ROWS, max_rows // 2), 4))
    return AscentThenNewton(request.objective.kernel is not None and costs.inverts_kernel(rows, n_fits, max_rows))


def _scheduled(plan: Plan, request: Request, batch_size: int, streams: int, in_memory: int) -> Plan:
    if request.traced:
        return plan._replace(scheduler=Scheduler.ONE_PROGRAM, batch_size=plan.n_weightings)
    batch_size = _even_share(min(plan.n_weightings, MAX_WEIGHTINGS), batch_size)
    streams = min(streams, -(-plan.n_weightings // batch_size))
    scheduler = Scheduler.STREAMS if streams > 1 else Scheduler.IN_TURN
    return plan._replace(scheduler=scheduler, batch_size=batch_size, streams=streams, in_memory=in_memory)


def _even_share(count: int, most: int) -> int:
    """The size of equal groups, of at most `most`, that hold `count` things with the least padding."""
    return -(-count // -(-count // most))
