"""The default solver for losses with a kink: dual ascent, and Newton steps on the free variables where that is slow.

The finish is the proximal point method on the dual: beta <- argmax D(beta') - |beta' - beta|^2 / (2 sigma). Each of
those problems is the dual of a primal one whose kinks are rounded off over a width of C / sigma, which Newton's method
solves exactly in a few steps. Only the free rows have curvature there. As sigma grows, the convergence is superlinear,
however ill-conditioned K is.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jaxlearn.certificates.dual import Point, certify_box
from jaxlearn.hardware import on_accelerator
from jaxlearn.lanes import if_any, join_lanes, select, take_lanes, while_loop, wide
from jaxlearn.linalg import epsilon, inner, largest
from jaxlearn.problems.dual import BoxProblem, Response
from jaxlearn.programs import compiled, fetch
from jaxlearn.solvers.dual_ascent import Ascent, ProjectedDualAscent, certify_ascent
from jaxlearn.solvers.dual_loop import DualSolver, on_lanes
from jaxlearn.solvers.dual_newton import Primal, better, newton_step
from jaxlearn.spaces.hilbert import Blockwise, Hilbert, Stored
from jaxlearn.spaces.rough import Anchored
from jaxlearn.threads import over_rows
from jaxlearn.trees import Array, namespace, replace

SHORTEST_BURST, LONGEST_BURST = 10, 200  # steps of ascent between certificates
LEAST_LANES = 4  # in a thread
NEWTON_STEPS = 8  # about what a finish takes
DEVICE_ADVANTAGE = 10  # an accelerator speeds ascent up, while the host still does much of a Newton step
FIRST_WIDTH = 0.3  # of the rounded kinks, over the spread of the targets
INEXACTNESS = 0.03  # what an inner problem may leave, beside the proximal term
SHORT_STEP = 0.1
MAX_INNER_STEPS, MAX_SHARPENING_STEPS = 50, 150


class Proximal(NamedTuple):
    primal: Primal
    centre: Array
    sigma: Array
    pull: Array
    steps: Array  # since the centre moved
    reach: Array  # in z, within which a row counts as near a kink
    exhausted: Array  # the last step moved the centre, and sigma could grow no further


class State(NamedTuple):
    point: Point  # the best so far
    ascent: Ascent | None
    proximal: Proximal
    spent: Array  # steps of ascent
    ascending: Array

    @property
    def x(self) -> Array:
        return self.point.x


class AscentThenNewton(DualSolver):
    """An iteration is a burst of ascent or one Newton step. Ascent ends once it has cost as much as a finish would."""

    default_max_iter = 1000
    patience = 4

    def begin(self, problem: BoxProblem, beta: Array, w: Array) -> State:
        space, zero = problem.space, 0 * problem.total
        if space.prefers_primal:
            image = space.times(w)
            point = certify_box(problem, beta, w, image, space.combine(beta))
            return State(point, None, _centred(problem, Primal(w, image, point.intercept), beta), zero, zero > 0)
        ascent = ProjectedDualAscent().first(problem, beta)
        unused = Proximal(Primal(w, ascent.image, zero), beta, zero, beta, zero, zero, zero > 0)
        return State(certify_ascent(problem, ascent), ascent, unused, zero, zero == 0)

    def step(self, problem: BoxProblem, state: State) -> State:  # type: ignore[override]
        ascending, state = state.ascending, on_lanes(~state.ascending, _descend, problem, state)
        return state if state.ascent is None else on_lanes(ascending, _burst, problem, state)

    def _tried_in_earnest(self, state: State) -> Array:
        return state.proximal.exhausted


def sharpen(problem: BoxProblem, beta: Array, w: Array) -> tuple[Array, Primal]:
    """Newton steps for one lane, whatever the gap. It gives the point whose rows best obey their conditions."""
    space, zero = problem.space, 0 * problem.total
    image = space.times(w)
    point = certify_box(problem, beta, w, image, space.combine(beta))
    primal, sigma = Primal(w, image, point.intercept), 100 * problem.typical_size(beta) / problem.spread

    def judged(beta: Array, primal: Primal) -> tuple[Array, Array, Primal]:
        image = space.times(beta) if isinstance(space, Hilbert) else primal.image
        return problem.worst_violation(beta, problem.target - image - primal.intercept), beta, primal

    def iterate(carry: tuple[State, Any, Array, Array]) -> tuple[State, Any, Array, Array]:
        state, best, sharpest, count = carry
        state = _descend(problem, state)
        new, is_solved = judged(state.proximal.centre, state.proximal.primal), state.proximal.steps == 0
        return state, select(is_solved & (new[0] < best[0]), new, best), sharpest + state.proximal.exhausted, count + 1

    def unfinished(carry: tuple[State, Any, Array, Array]) -> Array:
        _, best, sharpest, count = carry
        return (best[0] > epsilon(w) ** 0.8 * problem.spread) & (sharpest < 4) & (count < MAX_SHARPENING_STEPS)

    first = State(point, None, _centred(problem, primal, beta, sigma), zero, zero > 0)
    return while_loop(unfinished, iterate, (first, judged(beta, primal), zero, zero))[1][1:]


def _burst(problem: BoxProblem, state: State) -> State:
    assert state.ascent is not None
    length = namespace(state.x).clip(state.spent.max() // 5, SHORTEST_BURST, LONGEST_BURST)
    if namespace(state.x) is np and namespace(problem.space) is not np:  # the matrix is on a device
        count = len(state.x)
        lanes = np.resize(np.arange(count), 1 << (count - 1).bit_length())  # a few shapes serve all counts
        ends = fetch(_compiled_ascend(problem.lanes(lanes), take_lanes(state.ascent, lanes), length))
        (ascent, point), advantage = take_lanes(ends, slice(count)), DEVICE_ADVANTAGE if on_accelerator() else 1
    elif namespace(state.x) is np and not isinstance(problem.space, Blockwise):  # which has threads of its own

        def of_share(lanes: slice) -> tuple[Ascent, Point]:
            return _ascend(problem.lanes(lanes), take_lanes(state.ascent, lanes), length)

        shares = over_rows(of_share, len(state.x), SHORTEST_BURST * state.x.shape[1], LEAST_LANES)
        (ascent, point), advantage = join_lanes(shares), 1
    else:
        (ascent, point), advantage = _ascend(problem, state.ascent, length), 1
    spent, free = state.spent + length, problem.is_free(ascent.beta).sum(axis=-1)
    price = advantage * NEWTON_STEPS * problem.space.newton_price(free)
    ascending = (spent < price) | ~problem.definite
    state = State(better(point, state.point), ascent, state.proximal, spent, ascending)
    return on_lanes(~ascending, _hand_over, problem, state)


def _ascend(problem: BoxProblem, ascent: Ascent, length: Array) -> tuple[Ascent, Point]:
    solver, space, near = ProjectedDualAscent(), problem.space, problem
    if isinstance(space, Stored) and space.rough is not None:
        near = replace(problem, space=Anchored.at(space, ascent.beta, ascent.image))
    ascent, _ = while_loop(
        lambda carry: carry[1] < length, lambda carry: (solver.ascend(near, carry[0]), carry[1] + 1), (ascent, 0)
    )
    if near is not problem:
        image = problem.gram_times(ascent.beta)
        ascent = ascent._replace(image=image, ahead_image=ascent.ahead_image + (image - ascent.image))
    return ascent, certify_ascent(problem, ascent)


_compiled_ascend = compiled(_ascend)


def _hand_over(problem: BoxProblem, state: State) -> State:
    assert state.ascent is not None
    beta, image, _, _, intercept, *_ = state.ascent
    return state._replace(proximal=_centred(problem, Primal(problem.space.combine(beta), image, intercept), beta))


def _centred(problem: BoxProblem, primal: Primal, centre: Array, sigma: Array = None) -> Proximal:
    sigma = problem.typical_size(centre) / (FIRST_WIDTH * problem.spread) if sigma is None else sigma
    primal, pull = _settle(problem, primal, centre, sigma)
    return Proximal(primal, centre, sigma, pull, 0 * sigma, 0 * sigma, sigma < 0)


def _unclipped(problem: BoxProblem, primal: Primal, centre: Array, sigma: Array) -> Array:
    return centre + wide(sigma) * (problem.target - primal.image - wide(primal.intercept))


def _settle(problem: BoxProblem, primal: Primal, centre: Array, sigma: Array) -> tuple[Primal, Array]:
    """Make the intercept optimal. The pulls are then a feasible beta."""
    pull, shift = problem.balance(_unclipped(problem, primal, centre, sigma), sigma)
    return primal._replace(intercept=primal.intercept + shift), pull


def _curvatures(problem: BoxProblem, unclipped: Array, free: Array, sigma: Array, reach: Array) -> Array:
    """After a short step, rows near a kink get some too. Otherwise they would block the steps one at a time."""
    xp, width = namespace(unclipped), wide(reach * sigma)

    def with_near_rows() -> Array:
        near = (problem.shrink(unclipped + width, sigma) - problem.shrink(unclipped - width, sigma)) / (2 * width)
        return xp.where(free | (width == 0), free, 0.1 * near)

    return wide(sigma) * if_any(reach > 0, with_near_rows, free.astype(unclipped.dtype))


def _descend(problem: BoxProblem, state: State) -> State:
    xp, (primal, centre, sigma, pull, steps, reach, _) = namespace(state.x), state.proximal
    unclipped, free = _unclipped(problem, primal, centre, sigma), problem.is_free(pull)

    def respond(shift: Array) -> Response:
        new = problem.shrink(unclipped - wide(sigma) * shift, sigma)
        return Response(new, wide(sigma) * problem.is_free(new))

    curvatures = _curvatures(problem, unclipped, free, sigma, reach)
    step = newton_step(problem, primal, Response(pull, curvatures), respond, None)
    primal, new = _settle(problem, step.primal, centre, sigma)
    # A full step that leaves every row on its piece has solved the inner problem.
    same_piece = xp.where(free, problem.is_free(new) & ((new * pull > 0) | (problem.tube is None)), new == pull)
    exact = (reach == 0) & (step.length == 1) & same_piece.all(axis=-1)
    close = step.decrement <= INEXACTNESS * inner(new - centre, new - centre) / sigma
    moved = step.length * (step.shift**2).mean(axis=-1) ** 0.5
    reach = xp.where(step.length < SHORT_STEP, 2 * moved, xp.where(step.length < 1, reach / 2, 0))

    # The new pulls carry the rounding of z times sigma. The step's own prediction of them does not.
    predicted = xp.where(free, problem.space.coefficients(primal.w, pull - curvatures * step.shift), pull)
    state = state._replace(proximal=Proximal(primal, centre, sigma, new, steps + 1, reach, exact & False))
    # Where classes overlap, beta runs off along a ray. Only an exact step shows that w stays behind.
    solved = exact | (close & (not problem.hard)) | (steps + 1 >= MAX_INNER_STEPS)
    return on_lanes(solved, _recentre, problem, _Solved(state, exact, predicted, free)).state


class _Solved(NamedTuple):
    state: State
    exact: Array
    predicted: Array
    free: Array


def _recentre(problem: BoxProblem, solved: _Solved) -> _Solved:
    """Certify the inner problem's answer, and make it the centre of the next."""
    state, exact, predicted, free = solved
    xp, space, (primal, _, sigma, pull, steps, *_) = namespace(predicted), problem.space, state.proximal
    lower, upper = (xp.where(free, end, predicted) for end in (problem.lower, problem.upper))
    held = dataclasses.replace(problem, lower=lower, upper=upper, tube=None)  # which keeps zeros and bounds exact
    beta = xp.where(wide(exact), held.balance(predicted, problem.typical_size(pull) / problem.spread)[0], pull)
    combined = space.combine(beta)
    w = combined if isinstance(space, Hilbert) else primal.w  # a kernel fit predicts from beta itself
    image = space.times(w)
    point = certify_box(problem, beta, w, image, combined)

    # The rounded kinks must stay wider than the rounding of z.
    noise = space.blur(w) + epsilon(w) * (largest(problem.target) + abs(primal.intercept))
    most = problem.typical_size(beta) / (30 * noise + np.finfo(w.dtype).tiny ** 0.5)
    wanted = sigma * xp.where(steps <= 2, 10, xp.where(steps <= 5, 5, 3))
    primal = select(exact, Primal(w, image, primal.intercept), primal)
    proximal = _centred(problem, primal, beta, xp.minimum(wanted, most))._replace(exhausted=wanted >= most)
    stuck = proximal.exhausted & ~(point.certificate.error < state.point.certificate.error)
    point = select(stuck, state.point, better(point, state.point))
    return solved._replace(state=state._replace(point=point, proximal=proximal))
