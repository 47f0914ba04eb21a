"""The paths of a batch of weightings, from their null models to their results."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.engine.advance import AnyPoint, AnyPrepared, advance, first_state
from jaxlearn.engine.drivers import Concrete, Driver, Progress, Step, Traced
from jaxlearn.engine.dual import PreparedDual
from jaxlearn.engine.embedding import Embedding
from jaxlearn.engine.jobs import Job
from jaxlearn.engine.lambda_max import Climb, LambdaMax, Search
from jaxlearn.engine.method import Capacity, Method, Scope
from jaxlearn.engine.prepare import Prepared, prepare
from jaxlearn.engine.state import Cursor, Lane, Limits, Outcome, PathState, Point, Segment
from jaxlearn.engine.stationary import PreparedStationary, StartedFunction
from jaxlearn.engine.thinning import ROUGH_ITERATIONS, ROUGH_TOL, Thinning
from jaxlearn.numerics.arrays import CountLike, Flag, Numbers, Scalar, Vector
from jaxlearn.numerics.lanes import over_lanes
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.trees import replace
from jaxlearn.penalties.sums import Split
from jaxlearn.problems.build import Formulation
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.problems.nonlinear import ModelFormulation
from jaxlearn.problems.task import Start
from jaxlearn.results.compact import CompactCoef
from jaxlearn.solvers.loop import Recording
from jaxlearn.solvers.splitting import Splitting
from jaxlearn.status import Status

LambdaMaxSearch = TypeVar("LambdaMaxSearch", Search, Climb)
Result = TypeVar("Result")
PointT = TypeVar("PointT", bound=AnyPoint)


class Findings(NamedTuple):
    """What preparing a weighting has shown."""

    column_sizes: Vector
    starts_finite: Flag
    status: Array
    lambda_max: LambdaMax


class PaddedLams(NamedTuple):
    """The lambdas of one segment, padded to its length, of which the first `n_lams` are real."""

    method: Method
    lams: Numbers
    n_lams: int


class Batch(NamedTuple):
    """Weightings that run in one program. Every array here starts with their axis.

    Attributes:
        state: where their paths start.
        is_start_final: that is the null model or the user's start, and not a first guess at the null model.
    """

    job: Job
    driver: Driver
    method: Method
    prepared: AnyPrepared
    state: PathState
    findings: Findings
    is_start_final: bool

    @classmethod
    def of(cls, job: Job, driver: Driver, weights: Numbers, valid: Numbers) -> "Batch":
        """Each row of `weights` sums to 1."""
        method = job.plan.method
        shared = job._replace(plan=None, limits=None, relax=None)  # type: ignore[arg-type]
        prepared, state, findings = _prepare(method, shared, weights, valid)
        return cls(job, driver, method, prepared, state, findings, is_start_final=not method.fits_null)

    @property
    def embedding(self) -> Embedding | None:
        return self.job.table.X if isinstance(self.job.table.X, Embedding) else None

    @property
    def primal(self) -> Prepared:
        """`prepared`, on any route but the dual one. Only these fit a null model, or search for lambda_max."""
        assert isinstance(self.prepared, Prepared)
        return self.prepared

    @property
    def _by_multipliers(self) -> bool:
        return isinstance(self.job.formulation, Formulation) and self.job.formulation.by_multipliers

    @property
    def _has_mapped_terms(self) -> bool:
        return self._by_multipliers and bool(self.primal.problem.penalty.mapped)

    def specialized(self) -> "Batch":
        """On concrete arrays, with only that form of its penalty compiled which preparing has chosen."""
        if isinstance(self.prepared, PreparedDual) or isinstance(self.driver, Traced):
            return self
        problem = self.prepared.problem
        problem = replace(problem, penalty=replace(problem.penalty, proximal=problem.penalty.proximal.specialized()))
        return self._replace(prepared=self.prepared._replace(problem=problem))  # type: ignore[arg-type]

    def first(self) -> Prepared:
        """The first weighting's problem."""
        return _first(self.prepared)

    def unsolved(self) -> Outcome:
        """A result in the shape of a segment's, before any lambda is fitted."""
        return _in_user_units(self.job.limits.tol, self.embedding, self.prepared, self.state.fits, None)

    def with_lambda_max(self) -> tuple["Batch", LambdaMax]:
        """Where a default grid starts. The batch keeps any null model that was fitted to find that."""
        if isinstance(self.prepared, PreparedStationary):
            return self, self._thinned().top
        if self._has_mapped_terms:
            climb = self._search_for_lambda_max(self.primal, _first_climb(self.primal.problem, self.primal.family.null))
            batch, first = self._with_null(climb.point), climb.top
            kinks = batch.primal
        elif not self.method.fits_null:
            return self, self.findings.lambda_max
        else:
            batch = self._with_null_fitted()
            first = _lambda_max(batch.prepared)
            if not self._by_multipliers:
                return batch, first
            kinks = batch._with_kinks_alone()
        search = batch._search_for_lambda_max(kinks, _first_search(kinks.problem, batch.primal.family.null, first))
        return batch, LambdaMax(search.found, first.zeroes)

    def started(self, start: Start | None, lam: Numbers) -> "Batch":
        """Ready for a path that begins at `lam`, from this start or else from the null model.

        Only the method of multipliers needs that model fitted, and with mapped terms only for a default grid.
        """
        if start is None:
            is_needed = self._by_multipliers and not self._has_mapped_terms
            return self._with_null_fitted() if is_needed else self
        state = self.state
        if start.coef is not None or start.dual_coef is not None:
            state = _start_at(self.method, self.job.recording, self.embedding, start, lam, self.prepared)
        return self._replace(state=state, method=self.method._replace(fits_null=False), is_start_final=True)

    def launch(self, lams: Numbers, progress: Progress | None) -> tuple[Progress, bool]:
        """Start the next call of `advance` on the first segment without waiting, and say if that segment is done."""
        assert isinstance(self.driver, Concrete)
        first = self._segments(lams)[0]
        step = self._step(first.method, self.prepared, Segment(first.lams), first.n_lams)
        progress = progress or self._progress(first.method, self.state, self.job.plan.subproblems)
        progress = self.driver.resume(step, progress, first.n_lams)
        return progress, progress.reported >= first.n_lams

    def solve(self, lams: Numbers, launched: Progress | None = None) -> tuple[Outcome, PathState]:
        """Fit these falling lambdas, a row for each weighting. Also return the last state."""
        state, capacities, parts = self.state, self.job.plan.subproblems, []
        for padded in self._segments(lams):
            method, segment, count = padded.method, padded.lams, padded.n_lams
            progress, launched = launched or self._progress(method, state, capacities), None
            progress = self.driver.follow(self._step(method, self.prepared, Segment(segment), count), progress, count)
            state = progress.state
            capacities = progress.capacities if method.scope is Scope.WORKING_SET else capacities
            refits = self._refits(padded, state, capacities)
            fits = _in_user_units(self.job.limits.tol, self.embedding, self.prepared, state.fits, refits)
            if self.job.plan.is_compact:
                fits = fits._replace(coef=CompactCoef.of(fetch(fits.coef)[:, :count], has_outputs=fits.coef.ndim > 3))
            parts.append((fits, count))
        return self.driver.join(parts), state

    def _refits(self, padded: PaddedLams, state: PathState, capacities: tuple[Capacity, ...]) -> Lane | None:
        """For the relaxed lasso, a second fit on the features that each fit has chosen."""
        if self.job.relax is None:
            return None
        method = self._orthonormal() if self.job.plan.refits_orthonormal else padded.method
        segment = Segment(self.job.relax * padded.lams, state.fits.point.x)
        step = self._step(method, self.prepared, segment, padded.n_lams)
        return self.driver.quiet().follow(step, self._progress(method, state, capacities), padded.n_lams).state.fits

    def _segments(self, lams: Numbers) -> list[PaddedLams]:
        total, length = lams.shape[1], self.method.segment
        ordinary = total - self.job.plan.n_orthonormal
        firsts = [*range(0, ordinary, length), *range(ordinary, total, length)]
        return [
            PaddedLams(
                self.method if first < ordinary else self._orthonormal(),
                lams[:, np.minimum(first + np.arange(length), stop - 1)],
                stop - first,
            )
            for first, stop in zip(firsts, [*firsts[1:], total], strict=True)
        ]

    def _progress(self, method: Method, state: PathState, capacities: tuple[Capacity, ...]) -> Progress:
        return Progress(state, (self.job.plan.orthonormal,) if method.scope is Scope.ORTHONORMAL else capacities)

    def _orthonormal(self) -> Method:
        return self.method._replace(scope=Scope.ORTHONORMAL)

    def _step(
        self, method: Method, prepared: AnyPrepared, segment: Segment, count: int, limits: Limits | None = None
    ) -> Step:
        fixed = self.job.recording, self.embedding, prepared, segment, np.int32(count), limits or self.job.limits

        def step(capacity: Capacity, budget: CountLike, state: PathState, cursor: Cursor) -> tuple[PathState, Cursor]:
            if method.takes_turns:
                cursor = jax.tree.map(lambda field: np.broadcast_to(field, len(segment.lams)), cursor)
            return advance(method, capacity, *fixed, budget, state, cursor)

        return step

    def _search_for_lambda_max(self, prepared: Prepared, first: LambdaMaxSearch) -> LambdaMaxSearch:
        """Run a search for lambda_max to its end. Each of its steps is a fit."""

        def iterate(search: LambdaMaxSearch) -> LambdaMaxSearch:
            point = self._fit_exactly(prepared, search.lam, search.point)
            return cast(LambdaMaxSearch, _next_search(search, prepared.problem, point))

        return self.driver.while_loop(lambda search: search.going, iterate, first)

    def _thinned(self) -> Thinning:
        tol = self.job.limits.tol.dtype.type(ROUGH_TOL)
        limits = Limits(tol, tol, np.int32(ROUGH_ITERATIONS))

        def iterate(search: Thinning) -> Thinning:
            point = self._fit_once(self.method, self.prepared, search.lam, search.point, limits)
            return _next_thinning(search, self.prepared, point)

        return self.driver.while_loop(lambda search: search.going, iterate, _first_thinning(self.prepared))

    def _with_kinks_alone(self) -> Prepared:
        """The problem for the engine's own solver, with only the part of the penalty that sets coefficients to zero."""
        prepared, penalty = self.primal._replace(solver=None), self.primal.problem.penalty
        is_plain = penalty.proximal.convex and not penalty.smooth
        return prepared if is_plain or not self._by_multipliers else _kinks_alone(prepared)

    def _fit_exactly(self, prepared: Prepared, lam: Numbers, start: Point) -> Point:
        method, dtype = self.method._replace(scope=Scope.WORKING_SET), start.x.dtype
        tol = dtype.type(max(1e-10, 100 * np.finfo(dtype).eps))
        return self._fit_once(method, prepared, lam, start, Limits(tol, tol, np.int32(Splitting.default_max_iter)))

    def _fit_once(self, method: Method, prepared: AnyPrepared, lam: Numbers, start: PointT, limits: Limits) -> PointT:
        state, segment = _one_fit(method, prepared, start, lam)
        step = self._step(method, prepared, segment, 1, limits)
        state = self.driver.quiet().follow(step, Progress(state, self.job.plan.subproblems), 1).state
        return cast(PointT, _first_point(state.block))

    def _with_null_fitted(self) -> "Batch":
        if self.is_start_final:
            return self
        guess = self.primal.family.null
        huge = np.full(len(guess.x), np.finfo(guess.x.dtype).max ** 0.25)  # beyond any gradient, and far from overflow
        return self._with_null(self._fit_exactly(self._with_kinks_alone(), huge, guess))

    def _with_null(self, null: Point) -> "Batch":
        prepared = self.primal._replace(family=self.primal.family._replace(null=null))
        state = _restart(self.method, self.job.recording, prepared)
        return self._replace(prepared=prepared, state=state, is_start_final=True)


def each_weighting(fn: Callable[..., Result], shared: int = 0) -> Callable[..., Result]:
    """Compile fn, and map it over the first axis of all its arguments but the first `shared`."""

    @compiled
    @functools.wraps(fn)
    def mapped(*arguments: object) -> Result:
        return over_lanes(lambda *of_one: (fn(*arguments[:shared], *of_one), None), *arguments[shared:])[0]

    return mapped


_lambda_max = each_weighting(Prepared.lambda_max)
_first_search = each_weighting(Search.start)
_first_climb = each_weighting(Climb.start)
_first_thinning = each_weighting(Thinning.start)
_next_thinning = each_weighting(Thinning.after)


@functools.partial(each_weighting, shared=2)
def _prepare(method: Method, job: Job, weights: Array, valid: Flag) -> tuple[AnyPrepared, PathState, Findings]:
    prepared: AnyPrepared
    formulation, solver, sizes = job.formulation, job.solver, weights[:0]
    if isinstance(formulation, StartedFunction):
        assert solver is not None
        prepared, is_finite = PreparedStationary.of(*formulation, solver, valid), jnp.array(True)
    elif isinstance(formulation, ModelFormulation):
        assert solver is not None
        prepared = PreparedStationary.of_model(
            formulation, method.algebra, solver, job.table, weights, job.standardize, valid
        )
        is_finite = prepared.starts_finite()
    elif isinstance(job.table.X, Embedding):
        prepared, is_finite = PreparedDual.of(formulation, solver, job.table, weights, valid), jnp.array(True)
    else:
        prepared, sizes = prepare(
            method, formulation, solver, job.table, weights, job.standardize, valid, job.lowest_lam
        )
        is_finite = jnp.isfinite(jnp.hstack(jax.tree.leaves(prepared.problem.baseline))).all()
    whole = prepared.within(job.table.X)
    findings = Findings(sizes, is_finite, prepared.status, whole.lambda_max())
    return prepared, first_state(method, whole, whole.null(), job.recording), findings


@compiled
def _first(prepared: Prepared) -> Prepared:
    return jax.tree.map(lambda leaf: leaf[0] if isinstance(leaf, jax.Array) else leaf, prepared)


@functools.partial(each_weighting, shared=2)
def _restart(method: Method, recording: Recording, prepared: Prepared) -> PathState:
    return first_state(method, prepared, prepared.null(), recording)


@functools.partial(each_weighting, shared=5)
def _start_at(
    method: Method,
    recording: Recording,
    embedding: Embedding | None,
    start: Start,
    lam: Scalar,
    prepared: Prepared | PreparedDual,
) -> PathState:
    prepared = prepared.within(embedding)
    return first_state(method, prepared, prepared.point_from(start, lam), recording)


@each_weighting
def _kinks_alone(prepared: Prepared) -> Prepared:
    problem = prepared.problem
    kinks = problem.penalty.proximal.majorizer(jnp.zeros_like(problem.scale()), 1 + 0 * problem.lam)
    return prepared._replace(problem=replace(problem, penalty=Split((), kinks)).with_free_basis())


@functools.partial(each_weighting, shared=1)
def _one_fit(method: Method, prepared: AnyPrepared, start: AnyPoint, lam: Array) -> tuple[PathState, Segment]:
    return first_state(method, prepared, start, Recording()), Segment(jnp.full(method.segment, lam))


@each_weighting
def _first_point(block: Lane) -> AnyPoint:
    return jax.tree.map(lambda array: array[0], block.point)


@each_weighting
def _next_search(search: Search | Climb, problem: LinearProblem, point: Point) -> Search | Climb:
    return search.after(problem, point)


@functools.partial(each_weighting, shared=2)
def _in_user_units(
    tol: Scalar, embedding: Embedding | None, prepared: AnyPrepared, fits: Lane, refits: Lane | None
) -> Outcome:
    if refits is not None:  # a relaxed fit has converged only if the one that chose its features has too
        status = jnp.where(fits.status == Status.CONVERGED.value, refits.status, fits.status)
        fits = refits._replace(status=status, n_iter=fits.n_iter + refits.n_iter)
    return jax.vmap(lambda fit: prepared.within(embedding).restore(fit, tol))(fits)
