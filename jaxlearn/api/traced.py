"""Fits whose derivatives come from their optimality conditions: `solve`, and paths under a trace.

Under a trace they are one program. On concrete arrays, `solve` calls the compiled parts from Python, for Ctrl-C.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy import sparse

from jaxlearn.api.grid import Grid
from jaxlearn.api.options import Options, read_options, tolerance
from jaxlearn.api.radius import ball_model, ball_multiplier, within_radius
from jaxlearn.api.request import Request
from jaxlearn.engine.batch import Batch, Job
from jaxlearn.engine.drivers import Concrete, Traced
from jaxlearn.engine.embedding import Embedding, ridge_weights
from jaxlearn.engine.features import (
    FeatureMap,
    exact_kernel,
    features_of,
    landmark_rows,
    without_kernel,
)
from jaxlearn.engine.implicit.fits import differentiable
from jaxlearn.engine.implicit.models import Found, about
from jaxlearn.engine.implicit.rules import without_derivatives
from jaxlearn.engine.plan import make_dual_plan, make_plan
from jaxlearn.engine.prepare import Table, shape_of
from jaxlearn.engine.routes import Route, choose_solver
from jaxlearn.engine.state import Limits, Outcome
from jaxlearn.kernels import Linear, Precomputed
from jaxlearn.losses import HardMargin
from jaxlearn.numerics import costs
from jaxlearn.numerics.arrays import Indices, Matrix, Scalar, Weights
from jaxlearn.numerics.lanes import take_lanes
from jaxlearn.numerics.linalg import precision_of
from jaxlearn.numerics.programs import compiled, fetch, is_transformed
from jaxlearn.numerics.trees import PyTree, cast_floats, floats_as_arrays, is_traced, replace
from jaxlearn.operators import SparseMatrix
from jaxlearn.problems.build import Formulation, risk_of
from jaxlearn.problems.task import Start, Task
from jaxlearn.results import Fit, Path, Trace
from jaxlearn.results.basis import Basis
from jaxlearn.solvers import ProximalNewton, Solver
from jaxlearn.solvers.splitting import Splitting

Weightings = Float[Array, "weightings rows"]


class Settings(NamedTuple):
    """What shapes the program, besides the options.

    Attributes:
        max_rows: the side of the largest kernel matrix that may be stored.
        eps: the precision that X came in.
        has_zero: a lam may be 0.
        is_stiff: as for `make_plan`.
        grid: None if the task has its own lambdas.
        is_path: False for `solve`, which starts from `init` or zero, and not from the null model.
    """

    route: Route
    max_rows: int
    eps: Any
    has_zero: bool
    is_stiff: bool
    is_path: bool = False
    grid: Grid | None = None
    grid_from: int = 1
    standardize: bool = False
    relax: Any = None
    relax_is_zero: bool = False


class _Found(NamedTuple):
    lams: Float[Array, " lambdas"]
    fits: Outcome  # for each weighting and each lambda
    w: Array  # as the solver saw it
    trace: Trace | None
    landmarks: Indices | None = None
    whitening: Matrix | None = None


def traced_matrix(X: Any, route: Route, solver: Solver | None) -> Any:
    """X in a form that a program can take. Even a small sparse X stays sparse if a primal `solver` is given."""
    if sparse.issparse(X) and solver is not None and route in (Route.PRIMAL, Route.SPLIT):
        return SparseMatrix.of_scipy(X, X.shape)
    return SparseMatrix.for_program(X)


def traced_paths(request: Request, weightings: Sequence[Any], grid_from: int) -> Path:
    """One path for each weighting, stacked."""
    objective, data, lams, route = request.objective, request.data, request.lams, request.route
    X, grid = traced_matrix(data.X, route, request.solver), lams if isinstance(lams, Grid) else None
    solver = choose_solver(objective, route, request.solver, X, len(weightings) * request.n_lams)
    options = read_options(solver, request.tol, request.max_iter, False)
    options = options._replace(each_iterate=False, n_zero=0 if grid or is_traced(lams) else int(np.sum(lams == 0)))
    relax = request.relax if request.is_relaxed else None
    shaping = grid, grid_from, request.standardize, relax, not is_traced(relax) and relax == 0
    settings = Settings(
        route, costs.max_kernel_rows(), precision_of(X), request.has_zero, request.is_stiff, True, *shaping
    )
    y = objective.loss._narrowed(data.y)
    task = Task(objective, X, y, data.weights, data.offset, np.ones(1) if grid else lams, None, Start())
    fields = vars(_paths(*floats_as_arrays((task, list(weightings), options, settings)))) | data.about
    return Path._of(**{name: own for name, own in fields.items() if name != "trace"})


@compiled
def _paths(task: Task, weightings: list[Weights], options: Options, settings: Settings) -> Fit:
    task = task.checked()

    def weighted(counts: Weights) -> tuple[Weights, Array]:
        own = task._replace(weights=counts * task.weights).checked()
        return own.weights, own.valid & task.valid

    return fits(task, *jax.vmap(weighted)(jnp.stack(weightings)), options, settings)


def fits(task: Task, weights: Weightings, valid: Array, options: Options, settings: Settings) -> Fit:
    """The fits for each row of `weights` and each lambda of a checked task; for `solve`, its one fit."""
    settings = settings._replace(relax=None if settings.relax is None else settings.relax.astype(task.lam.dtype))
    find = _find_on_features if settings.route is Route.FEATURES else _find
    outcome = without_derivatives(lambda: find(task, weights, valid, options, settings))
    return _differentiable_fits(task, weights, outcome, settings)


@compiled
def _differentiable_fits(task: Task, weights: Weightings, outcome: _Found, settings: Settings) -> Fit:
    (lams, found, w, trace, landmarks, whitening), relax, kernel = outcome, settings.relax, task.objective.kernel
    lams = task.lam if settings.grid is None and task.radius is None else lams

    def of_fit(weights: Weights, lam: Scalar, found: Outcome, w: Array) -> Fit:
        how = Found(w, landmarks, whitening, found.multipliers, settings.standardize, relax is not None)
        own = task._replace(weights=weights, lam=lam if relax is None else relax * lam)
        fit = differentiable(Fit(lam=own.lam, **found.fields()), own, how, settings.max_rows)
        return fit if relax is None else replace(fit, lam=lam)

    def of_weighting(weights: Weights, found: Outcome, w: Array) -> Fit:
        at_once = len(lams) if costs.differentiates_together(w[0].size, len(lams)) else None
        return _each(lambda *fit: of_fit(weights, *fit), (lams, found, w), at_once)

    result = replace(_each(of_weighting, (weights, found, w)), trace=trace)
    result = result if settings.is_path else result._map_fits(lambda array: array[0, 0])
    if kernel is None:
        return result
    rows = None if isinstance(kernel, Linear | Precomputed) else landmark_rows(task.X, landmarks)
    return replace(result, basis=Basis(exact_kernel(kernel), rows))


def _each(fn: Callable[..., PyTree], arguments: tuple[PyTree, ...], at_once: int | None = None) -> PyTree:
    if len(arguments[0]) == 1:  # the derivatives of a loop take longer to trace
        return take_lanes(fn(*take_lanes(arguments, 0)), None)
    return jax.lax.map(lambda own: fn(*own), arguments, batch_size=at_once)


def _find(task: Task, weights: Weightings, valid: Array, options: Options, settings: Settings) -> _Found:
    grid, lams, is_dual = settings.grid, task.lam, settings.route is Route.DUAL
    job, valid = _job(task, weights, valid, options, settings)
    batch = Batch(job, Traced() if is_transformed() else Concrete(job.plan.budget, lambda _: None), weights, valid)
    if is_dual and task.radius is not None:
        lams, found = within_radius(batch, task)
        return _Found(lams, found, found.w, None)
    if not settings.is_path:
        lams = fetch(lams)
        batch.start_at(task.start if is_dual else _from_zero(task, options.solver), lams[0])
        found = batch.solve(lams[None], options.n_zero)
        lams = lams if task.radius is None else ball_multiplier(batch.first(), batch.state.runs, found)
        return _Found(lams, found, found.w, batch.state.runs and batch.state.runs.trace)
    if grid:
        tops: Any = take_lanes(batch.lambda_max(), slice(settings.grid_from))
        lams = grid.lams(*tops, tall=jnp.count_nonzero(task.weights) > task.X.shape[1]).astype(weights.dtype)
    order = jnp.argsort(-lams, stable=True) if len(lams) > 1 else np.zeros(1, int)
    falling = jnp.broadcast_to(lams[order], (len(weights), len(lams)))
    found = batch.solve(falling, options.n_zero, settings.relax, settings.relax_is_zero)
    found = take_lanes(found, (slice(None), jnp.argsort(order))) if len(lams) > 1 else found
    return _Found(lams, found, found.w, None)


def _from_zero(task: Task, solver: Solver) -> Start:
    """Without a start, the textbook iterations begin at zero. The method of multipliers has a better guess."""
    if task.start.coef is not None or isinstance(solver, Splitting):
        return task.start._replace(dual_coef=None)
    outputs, dtype = task.objective.loss.outputs, task.lam.dtype
    return Start(np.zeros((task.X.shape[1], *[outputs] * bool(outputs)), dtype), np.zeros((), dtype))


@compiled
def _job(task: Task, weights: Weightings, valid: Array, options: Options, settings: Settings) -> tuple[Job, Array]:
    """What the engine is to do, and for which weightings the inputs are valid."""
    objective, X, solver = task.objective, task.X, cast_floats(options.solver, weights.dtype)
    is_dual = settings.route is Route.DUAL
    valid &= jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(task.start)], bool).all()
    if is_dual and not isinstance(objective.loss, HardMargin):
        valid &= (task.lam > 0).all() if task.radius is None else task.radius > 0
    n_lams = settings.grid.n_lams if settings.grid else len(task.lam)
    model = Formulation.of(objective, X.shape[1], weights.dtype)._replace(by_multipliers=settings.route is Route.SPLIT)
    if is_dual:
        task = task._replace(weights=weights[0]) if settings.standardize else task
        X = Embedding.of_task(task, solver, settings.standardize, settings.max_rows, settings.eps)
        plan = make_dual_plan(X.space.shape, n_lams, len(weights), traced=True)
    else:
        whole = type(solver) not in (ProximalNewton, Splitting) or options.each_iterate or task.radius is not None
        model, solver = model if task.radius is None else ball_model(task, model), solver if whole else None
        plan = make_plan(
            objective,
            model,
            shape_of(X, model),
            n_lams,
            len(weights),
            whole=whole,
            traced=True,
            has_zero=settings.has_zero,
            is_stiff=settings.is_stiff,
        )
    tol, recording = tolerance(options, weights.dtype), options.recording
    table, limits = Table(X, task.y, task.offset), Limits(tol, tol, options.max_iter)
    lowest_lam = task.lam.min() * (1 if settings.relax is None else settings.relax)
    job = Job(plan, model, solver, table, jnp.asarray(settings.standardize), limits, recording, lowest_lam)
    return job, valid & (tol >= 0)


def _find_on_features(task: Task, weights: Weightings, valid: Array, options: Options, settings: Settings) -> _Found:
    linear, valid, features, landmarks = _on_features(task, valid, settings.max_rows, settings.eps)
    route = Route.PRIMAL if task.objective.loss.smooth else Route.DUAL
    outcome = _find(linear, weights, valid, options, settings._replace(route=route))
    lifted = _lifted(linear, weights, features, outcome, options)
    return outcome._replace(fits=lifted, landmarks=landmarks, whitening=features.whitening)


@compiled
def _on_features(
    task: Task, valid: Array, max_rows: int, eps: Scalar
) -> tuple[Task, Array, FeatureMap, Indices | None]:
    """The task with its kernel as explicit columns."""
    (features, landmarks, X), start = features_of(task, max_rows, eps), task.start
    if start.dual_coef is not None:
        design = about(X, jnp.zeros(X.shape[1], X.dtype))
        start = start._replace(coef=jnp.vectorize(design.rmv, signature="(n)->(p)")(start.dual_coef.T).T)
    linear = task._replace(objective=without_kernel(task.objective), X=X, start=start)
    return linear, valid if features.health is None else valid & features.health.symmetric, features, landmarks


@compiled
def _lifted(linear: Task, weights: Weightings, features: FeatureMap, outcome: _Found, options: Options) -> Outcome:
    """The fits on explicit columns, as fits of the kernel."""
    objective, X = linear.objective, linear.X
    design = about(X, jnp.zeros(X.shape[1], X.dtype))
    strengths, tol = outcome.lams * ridge_weights(objective, 1, X.dtype)[0], tolerance(options, X.dtype)

    def lift(weights: Weights, strength: Scalar, fit: Outcome) -> Outcome:
        z = jnp.vectorize(design.mv, signature="(p)->(n)")(fit.w.T) + fit.intercept[..., None]
        risk = risk_of(objective.loss, linear.y, weights, linear.offset)
        return features.lift(fit, risk.value_and_slopes(z)[1] if objective.loss.smooth else None, strength, tol)

    return jax.vmap(jax.vmap(lift, (None, 0, 0)), (0, None, 0))(weights, strengths, outcome.fits)
