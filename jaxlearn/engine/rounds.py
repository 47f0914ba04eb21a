"""One round of work on one lambda. A block's lambdas run it together, under `vmap`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.engine.descent import Approach, descend, first_target
from jaxlearn.engine.dual import PreparedDual
from jaxlearn.engine.families import Memory
from jaxlearn.engine.method import Capacity, Method, Scope
from jaxlearn.engine.prepare import Prepared
from jaxlearn.engine.runs import RunOptions
from jaxlearn.engine.state import Lane, Limits
from jaxlearn.engine.stationary import DescentPoint, PreparedStationary
from jaxlearn.engine.subproblems import Everything, Orthonormal, Subproblem, WorkingSet
from jaxlearn.numerics.arrays import Count, Flag, Vector
from jaxlearn.numerics.lanes import any_lane, batched_like, max_over_lanes, select
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.problems.certificates.certificate import RUNNING, SKIPPED, final_status
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.solvers import loop
from jaxlearn.solvers.loop import Recording
from jaxlearn.status import Status

AXIS = "lambdas"
# A solver's tolerance, as a share of the target. Whenever the certificate rejects its result, it gets the next share.
# With a negative share it runs until it stalls.
STRICTNESS = 0.25, 0.03, -1.0
SHORTEST_RUN = 32  # steps before a round may pause. Each round restarts its solver, which needs time to see a stall.


class Shared(NamedTuple):
    """What a block's lanes have in common, and hand on to the next block."""

    working_set: WorkingSet | None
    hessian: Memory
    overflowed: Flag
    steps: Count  # since `advance` was called


def axis_name(method: Method) -> str | None:
    return AXIS if method.lanes > 1 else None


def _subproblem(
    method: Method, capacity: Capacity, prepared: Prepared, whole: LinearProblem, working_set: WorkingSet | None
) -> tuple[Subproblem, LinearProblem]:
    """The map to the coordinates that the solver iterates on, and the problem in them."""
    subproblem: Subproblem
    if method.scope is Scope.ORTHONORMAL:
        subproblem = Orthonormal.of(whole)
    elif method.scope is Scope.ROW_SPACE:
        assert prepared.row_space is not None
        subproblem = prepared.row_space
    elif working_set is not None:
        subproblem = working_set
    else:
        return Everything(), whole
    return subproblem, replace(subproblem.problem(whole), algebra=capacity.algebra)


def first_shared(method: Method, capacity: Capacity, prepared: object) -> Shared:
    working_set, hessian = None, None
    if method.scope in (Scope.WORKING_SET, Scope.ROW_SPACE):
        assert isinstance(prepared, Prepared)
        whole = prepared.problem
        if method.scope is Scope.WORKING_SET and capacity.features < whole.design.shape.features:
            working_set = WorkingSet(jnp.zeros(capacity.features, jnp.int32), jnp.zeros(capacity.features, bool))
        _, part = _subproblem(method, capacity, prepared, whole, working_set)
        hessian = prepared.family.blank_memory(part)
    return Shared(working_set, hessian, overflowed=jnp.array(False), steps=jnp.int32(0))


def working_set_round(
    method: Method,
    capacity: Capacity,
    prepared: Prepared,
    limits: Limits,
    budget: Count,
    shared: Shared,
    lane: Lane,
    support: Vector | None,
) -> tuple[Lane, Shared]:
    """Choose a working set, iterate on it, and certify on the whole problem. If none is large enough, do nothing."""
    whole = prepared.problem_at(lane.lam, support)
    lane = lane._replace(point=lane.point._replace(x=whole.feasible(lane.point.x)))
    if shared.working_set is None:
        return _descend(method, capacity, prepared, limits, budget, whole, lane, shared)

    scores = WorkingSet.scores(whole, lane.point.x, lane.point.grad, lane.status == RUNNING, axis_name(method))
    overflowed = any_lane(WorkingSet.wanted_size(scores) > len(shared.working_set.features))
    working_set, is_kept = shared.working_set.renewed(scores, whole.design.is_sparse)
    hessian = shared.hessian and shared.hessian._replace(usable=shared.hessian.usable & is_kept)
    shared = Shared(working_set, hessian, overflowed, shared.steps)
    status = jnp.where(overflowed, SKIPPED, lane.status)
    new, shared = _descend(method, capacity, prepared, limits, budget, whole, lane._replace(status=status), shared)
    return new._replace(status=jnp.where(overflowed, lane.status, new.status)), shared


def _descend(
    method: Method,
    capacity: Capacity,
    prepared: Prepared,
    limits: Limits,
    budget: Count,
    whole: LinearProblem,
    lane: Lane,
    shared: Shared,
) -> tuple[Lane, Shared]:
    family: Any = prepared.family  # it supplies the solver: proximal Newton, or the method of multipliers
    coordinates, part = _subproblem(method, capacity, prepared, whole, shared.working_set)
    accept_tol, aim = family.targets(whole, limits)
    tol = jnp.where(aim > 0, aim * jnp.array(STRICTNESS, aim.dtype)[jnp.minimum(lane.n_rejections, 2)], -1)
    x = coordinates.forward(whole, lane.point.x)
    solver, part, state = family.begin(part, x, lane.point, shared.hessian, axis_name(method))
    run = loop.start(state, lane.status)
    if method.lanes > 1:  # batch everything but the Hessian and the counts of steps, which the lanes share
        run = batched_like(lane.lam, run._replace(state=state._replace(shared=None)))
        run = run._replace(state=run.state._replace(shared=shared.hessian, steps=jnp.int32(0)), count=jnp.int32(0))
    run = loop.iterate_until(
        solver, part, run, family.monitor, tol, limits.max_iter - lane.n_iter, jnp.maximum(budget, SHORTEST_RUN)
    )
    point, certificate = family.conclude(whole, coordinates, part, run, accept_tol, method.fits_null)

    is_stuck = ~coordinates.lacks_a_column(whole, point.x, point.grad) if isinstance(coordinates, WorkingSet) else True
    n_iter, status = lane.n_iter + run.n_iter, certificate.verdict(accept_tol)
    for has_ended, reason in (
        (run.status == Status.NOT_FINITE.value, Status.NOT_FINITE),
        (n_iter >= limits.max_iter, Status.MAX_ITER),
        (is_stuck & (run.status == Status.PRECISION.value), Status.PRECISION),
    ):
        status = jnp.where((status == RUNNING) & has_ended, reason.value, status)
    status = final_status(status, certificate.error, limits.tol)
    # A larger working set cannot settle this disagreement. A round with no step counts too, or it would repeat.
    is_rejected = (run.status == Status.CONVERGED.value) & (is_stuck | (run.n_iter == 0))
    new = Lane(lane.lam, point, certificate, status=status, n_iter=n_iter, n_rejections=lane.n_rejections + is_rejected)
    new = select(lane.status == RUNNING, new, lane)
    return new, shared._replace(hessian=family.memory(run.state), steps=shared.steps + run.count)


def first_run(
    prepared: Prepared | PreparedDual | PreparedStationary, problem: Any, lane: Lane, recording: Recording
) -> loop.Run[PyTree]:
    return loop.start_recording(problem, lambda: prepared.begin(problem, lane.point), lane.status, recording)


def whole_round(
    prepared: Prepared | PreparedDual,
    limits: Limits,
    budget: Count,
    recording: Recording,
    fresh: Flag,
    lane: Lane,
    support: Any,
    run: loop.Run[PyTree],
) -> tuple[tuple[Lane, loop.Run[PyTree]], Count]:
    """Take up to `budget` steps of any solver on the whole problem. Also count them."""
    assert prepared.solver is not None
    problem: Any = prepared.problem_at(lane.lam, support)
    run = jax.lax.cond(fresh, lambda: first_run(prepared, problem, lane, recording), lambda: run)
    count = max_over_lanes(run.count)
    until = prepared.aim(limits), limits.max_iter, loop.count_after(count, budget)
    run = batched_like(lane.lam, run)._replace(count=count)
    run = loop.iterate_until(prepared.solver, problem, run, prepared.certify, *until, recording)
    point, status = (
        prepared.reached(problem, lane.point, run),
        final_status(run.status, run.certificate.error, limits.tol),
    )
    lane = lane._replace(point=point, certificate=run.certificate, status=status, n_iter=run.n_iter)
    return (lane, run), run.count - count


def stationary_round(
    prepared: PreparedStationary,
    limits: Limits,
    budget: Count,
    recording: Recording,
    fresh: Flag,
    lane: Lane,
    support: None,
    run: loop.Run[PyTree],
) -> tuple[tuple[Lane, loop.Run[PyTree]], Count]:
    """`whole_round` for a model or a function, whose certificate is too dear to compute at every iterate."""
    problem = prepared.measured_at(lane.lam)
    run = jax.lax.cond(fresh, lambda: first_run(prepared, problem, lane, recording), lambda: run)
    target = jnp.minimum(lane.point.target, first_target(problem, limits.aim))  # the last lambda's is a good guess
    options = RunOptions(prepared.solver, limits.tol, limits.max_iter, recording)
    new, target = descend(problem, prepared.start, options, limits.aim, Approach(run, target), budget)
    status = jnp.where(lane.status == RUNNING, new.status, lane.status)
    lane = lane._replace(
        point=DescentPoint(new.x, target), certificate=new.certificate, status=status, n_iter=new.n_iter
    )
    return (lane, new), max_over_lanes(new.n_iter - run.n_iter) + 1
