"""The paths of a batch of weightings, from their null models to their results."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.engine.advance import AnyPrepared, advance, first_state
from jaxlearn.engine.drivers import Concrete, Driver, Progress, Step
from jaxlearn.engine.dual import PreparedDual
from jaxlearn.engine.embedding import Embedding
from jaxlearn.engine.lambda_max import Climb, LambdaMax, Search
from jaxlearn.engine.method import Method, Scope
from jaxlearn.engine.plan import Plan
from jaxlearn.engine.prepare import Prepared, Table, prepare
from jaxlearn.engine.state import Cursor, Lane, Limits, Outcome, PathState, Point, Segment
from jaxlearn.numerics import costs
from jaxlearn.numerics.arrays import Flag, Scalar, ScalarLike, Vector
from jaxlearn.numerics.lanes import over_lanes
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.build import Formulation
from jaxlearn.problems.task import Start
from jaxlearn.solvers import Solver
from jaxlearn.solvers.loop import Recording
from jaxlearn.solvers.splitting import Splitting
from jaxlearn.status import Status

AnySearch = TypeVar("AnySearch", Search, Climb)
Lams = Float[Array, "weightings lambdas"]


class Job(NamedTuple):
    """What all the batches of one call share. `solver` is None for the engine's own."""

    plan: Plan
    model: Formulation
    solver: Solver | None
    table: Table
    standardize: Flag
    limits: Limits
    recording: Recording = Recording()
    lowest_lam: ScalarLike = np.float32(0)  # type: ignore[assignment]


class Findings(NamedTuple):
    """What preparing a weighting has shown, for `api/` to check."""

    column_sizes: Vector
    starts_finite: Flag
    status: Array
    lambda_max: LambdaMax


def each_weighting(fn: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Compile fn(shared, *own), and map it over the first axis of `own`."""

    @compiled
    @functools.wraps(fn)
    def mapped(shared: PyTree, *own: PyTree) -> PyTree:
        return over_lanes(lambda *own: (fn(shared, *own), None), *own)[0]

    return mapped


class Batch:
    """Every array here starts with an axis of weightings. Row g of `weights` sums to 1."""

    def __init__(self, job: Job, driver: Driver, weights: Array, valid: Array) -> None:
        self.job, self.driver, self.method = job, driver, job.plan.method
        self.begun: Progress | None = None  # on the first segment
        shared = self.method, job.model, job.solver, job.table, job.standardize, job.recording, job.lowest_lam
        self.prepared, self.state, self.findings = _prepare(shared, weights, valid)
        self.embedding = job.table.X if isinstance(job.table.X, Embedding) else None
        if len(weights) > 1 and isinstance(driver, Concrete) and costs.prefers_loops() and self.embedding is None:
            self.method = self.method._replace(takes_turns=True)
        self.is_split = job.model.by_multipliers
        self.is_mapped = self.is_split and bool(job.model.penalty.mapped)
        self.has_null = self.is_mapped or not self.method.fits_null  # with mapped terms, only a default grid needs it

    def start_at(self, start: Start, lam: Scalar) -> None:
        """Start here, and do not fit the null model. An empty `start` keeps the first guess at the null model."""
        if start.coef is not None or start.dual_coef is not None:
            self.state = _start_at((self.method, self.job.recording, self.embedding, start, lam), self.prepared)
        self.method, self.has_null = self.method._replace(fits_null=False), True

    def first(self) -> Prepared:
        """The first weighting's problem."""
        return _first(self.prepared)

    def unsolved(self) -> Outcome:
        """A result in the shape of a segment's, before any lambda is fitted."""
        return _restore((self.job.limits.tol, self.embedding), self.prepared, self.state.fits, None)

    def lambda_max(self) -> LambdaMax:
        if self.is_mapped:
            kinks, first = self.prepared, self._climb()
        elif not self.method.fits_null:
            return self.findings.lambda_max
        else:
            self._fit_null()
            first = _lambda_max(None, self.prepared)
            if not self.is_split:
                return first
            kinks = self._with_kinks_alone()
        search = self._search(kinks, _first_search(None, self.prepared._replace(problem=kinks.problem), first))
        return LambdaMax(search.found, first.zeroes)

    def _search(self, prepared: Prepared, first: AnySearch) -> AnySearch:
        def iterate(search: AnySearch) -> AnySearch:
            return _next_search(None, prepared, search, self._fit_exactly(prepared, search.lam, search.point))

        return self.driver.while_loop(lambda search: search.going, iterate, first)

    def _climb(self) -> LambdaMax:
        climb = self._search(self.prepared, _first_climb(None, self.prepared))
        self._set_null(climb.point)
        return climb.top

    def resume(self, lams: Lams, n_zero: int) -> bool:
        """Launch the next call of `advance` on the first segment, without waiting for it. False if that is finished."""
        assert isinstance(self.driver, Concrete)
        method, own, count = self._segments(lams, n_zero)[0]
        begun = self.begun or _progress(method, self.state, self.job.plan.capacities)
        self.begun = self.driver.resume(self._step(method, self.prepared, Segment(own), count), begun, count)
        return self.begun.reported < count

    def solve(self, lams: Lams, n_zero: int = 0, relax: Any = None, relax_is_zero: bool = False) -> Outcome:
        """Fit these decreasing lambdas, of which the last `n_zero` are known to be zero."""
        capacities, parts = self.job.plan.capacities, []
        for method, own, count in self._segments(lams, n_zero):
            begun, self.begun, refits = self.begun or _progress(method, self.state, capacities), None, None
            step = self._step(method, self.prepared, Segment(own), count)
            self.state, left, *_ = self.driver.follow(step, begun, count)
            capacities = left if method.scope is Scope.WORKING_SET else capacities
            if relax is not None:
                method = self._at_zero() if relax_is_zero else method
                step = self._step(method, self.prepared, Segment(relax * own, self.state.fits.point.x), count)
                refits = self.driver.quiet().follow(step, _progress(method, self.state, capacities), count).state.fits
            shared = self.job.limits.tol, self.embedding
            parts.append((_restore(shared, self.prepared, self.state.fits, refits), count))
        return self.driver.join(parts)

    def _segments(self, lams: Lams, n_zero: int) -> list[tuple[Method, Lams, int]]:
        """For each segment: its method, its padded lambdas, and their true count."""
        if self.is_split:
            self._fit_null()
        total, length = lams.shape[1], self.method.segment
        positive = total - n_zero * self.job.plan.whitens
        firsts = [*range(0, positive, length), *range(positive, total, length)]
        segments = []
        for first, stop in zip(firsts, [*firsts[1:], total], strict=True):
            own = lams[:, np.minimum(first + np.arange(length), stop - 1)]
            segments.append((self.method if first < positive else self._at_zero(), own, stop - first))
        return segments

    def _at_zero(self) -> Method:
        return self.method._replace(scope=Scope.ORTHONORMAL) if self.job.plan.whitens else self.method

    def _step(
        self, method: Method, prepared: AnyPrepared, segment: Segment, count: int, limits: Limits | None = None
    ) -> Step:
        fixed = self.job.recording, self.embedding, prepared, segment, np.int32(count), limits or self.job.limits

        def step(capacity: int, budget: Any, state: PathState, cursor: Cursor) -> tuple[PathState, Cursor]:
            if method.takes_turns:
                cursor = jax.tree.map(lambda own: np.broadcast_to(own, len(segment.lams)), cursor)
            return advance(method, capacity, *fixed, budget, state, cursor)

        return step

    def _with_kinks_alone(self) -> Prepared:
        """The problem for the engine's own solver, with only the part of the penalty that sets coefficients to zero."""
        prepared, penalty = self.prepared._replace(solver=None), self.prepared.problem.penalty
        is_plain = penalty.proximal.convex and not penalty.smooth
        return prepared if is_plain or not self.is_split else _kinks_alone(None, prepared)

    def _fit_exactly(self, prepared: Prepared, lam: Array, start: Point) -> Point:
        method, dtype = self.method._replace(scope=Scope.WORKING_SET), start.x.dtype
        tol: Any = dtype.type(max(1e-10, 100 * np.finfo(dtype).eps))
        limits = Limits(tol, tol, np.int32(Splitting.default_max_iter))  # type: ignore[arg-type]
        state, segment = _one_fit(method, prepared, start, lam)
        step = self._step(method, prepared, segment, 1, limits)
        state = self.driver.quiet().follow(step, Progress(state, self.job.plan.capacities), 1).state
        return _first_point(None, state.block)

    def _fit_null(self) -> None:
        if not self.has_null:
            null = self.prepared.family.null
            # Beyond any gradient, and far from overflow.
            huge = np.full(len(null.x), np.finfo(null.x.dtype).max ** 0.25)
            self._set_null(self._fit_exactly(self._with_kinks_alone(), huge, null))  # type: ignore[arg-type]

    def _set_null(self, null: Point) -> None:
        self.prepared = self.prepared._replace(family=self.prepared.family._replace(null=null))
        self.state, self.has_null = _restart((self.method, self.job.recording), self.prepared), True


def _progress(method: Method, state: PathState, capacities: tuple[int, ...]) -> Progress:
    return Progress(state, capacities if method.scope is Scope.WORKING_SET else (0,))


@each_weighting
def _prepare(shared: Any, weights: Array, valid: Flag) -> tuple[AnyPrepared, PathState, Findings]:
    method, model, solver, table, standardize, recording, lowest_lam = shared
    prepared: Any
    if isinstance(table.X, Embedding):
        prepared, sizes, is_finite = PreparedDual.of(model, solver, table, weights, valid), weights[:0], jnp.array(True)
    else:
        prepared, sizes = prepare(method, model, solver, table, weights, standardize, valid, lowest_lam)
        is_finite = jnp.isfinite(jnp.hstack(jax.tree.leaves(prepared.problem.baseline))).all()
    whole = prepared.within(table.X)
    findings = Findings(sizes, is_finite, prepared.status, whole.lambda_max())
    return prepared, first_state(method, whole, whole.null(), recording), findings


@compiled
def _first(prepared: Prepared) -> Prepared:
    return jax.tree.map(lambda leaf: leaf[0] if isinstance(leaf, jax.Array) else leaf, prepared)


@each_weighting
def _restart(shared: tuple[Method, Recording], prepared: Prepared) -> PathState:
    return first_state(shared[0], prepared, prepared.null(), shared[1])


@each_weighting
def _start_at(shared: Any, prepared: AnyPrepared) -> PathState:
    method, recording, embedding, start, lam = shared
    prepared = prepared.within(embedding)
    return first_state(method, prepared, prepared.point_from(start, lam), recording)


@each_weighting
def _kinks_alone(_: None, prepared: Prepared) -> Prepared:
    problem = prepared.problem
    kinks = problem.penalty.proximal.majorizer(jnp.zeros_like(problem.scale()), 1 + 0 * problem.lam)
    return prepared._replace(problem=replace(problem, penalty=Split((), kinks)).with_free_basis())


@each_weighting
def _one_fit(method: Method, prepared: Prepared, start: Point, lam: Array) -> tuple[PathState, Segment]:
    return first_state(method, prepared, start, Recording()), Segment(jnp.full(method.segment, lam))


@each_weighting
def _first_point(_: None, block: Lane) -> Point:
    return jax.tree.map(lambda array: array[0], block.point)


@each_weighting
def _lambda_max(_: None, prepared: Prepared) -> LambdaMax:
    return prepared.lambda_max()


@each_weighting
def _first_search(_: None, prepared: Prepared, first: LambdaMax) -> Search:
    return Search.start(prepared.problem, prepared.family.null, first)


@each_weighting
def _first_climb(_: None, prepared: Prepared) -> Climb:
    return Climb.start(prepared.problem, prepared.family.null)


@each_weighting
def _next_search(_: None, prepared: Prepared, search: Search | Climb, point: Point) -> Search | Climb:
    return search.after(prepared.problem, point)


@each_weighting
def _restore(shared: Any, prepared: AnyPrepared, fits: Lane, refits: Lane | None) -> Outcome:
    if refits is not None:  # a relaxed fit has converged only if the one that chose its features has too
        status = jnp.where(fits.status == Status.CONVERGED.value, refits.status, fits.status)
        fits = refits._replace(status=status, n_iter=fits.n_iter + refits.n_iter)
    tol, embedding = shared
    return jax.vmap(lambda fit: prepared.within(embedding).restore(fit, tol))(fits)
