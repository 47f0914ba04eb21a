"""The default solver for losses with a kink: dual ascent, and Newton steps on the free variables where that is slow.

The finish is the proximal point method on the dual: beta <- argmax D(beta') - |beta' - beta|^2 / (2 sigma). Each of
those problems is the dual of a primal one whose kinks are rounded off over a width of C / sigma, which Newton's method
solves exactly in a few steps. Only the free rows have curvature there. As sigma grows, the convergence is superlinear,
however ill-conditioned K is.
"""

import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Count, Flag, Mask, Scalar, Vector, Weights
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.lanes import any_lane, batched_like, max_over_lanes, only_where, select
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.trees import replace
from jaxlearn.problems.certificates.dual import DualPoint, certify_box
from jaxlearn.problems.dual import BoxProblem, Response
from jaxlearn.problems.spaces.hilbert import Hilbert, Stored
from jaxlearn.solvers.dual_ascent import Ascent, ProjectedDualAscent
from jaxlearn.solvers.dual_loop import KeepsBest
from jaxlearn.solvers.dual_newton import Primal, newton_step

SHORTEST_BURST, LONGEST_BURST = 10, 200  # steps of ascent between certificates
NEWTON_STEPS = 8  # about what a finish takes
FIRST_WIDTH = 0.3  # of the rounded kinks, over the spread of the targets
INEXACTNESS = 0.03  # the decrement that an inner problem may leave, relative to the proximal term
SHORT_STEP = 0.1
MAX_INNER_STEPS, MAX_SHARPENING_STEPS = 50, 150
RELAXATION = 1.7  # of a Douglas-Rachford step


class Proximal(NamedTuple):
    """The inner problem, and how far it has been solved."""

    primal: Primal
    centre: Weights
    sigma: Scalar
    steps: Count  # since the centre moved
    reach: Scalar  # in z, within which a row counts as near a kink
    exact: Flag  # the centre is the last inner problem's exact solution
    exhausted: Flag  # the last step moved the centre, and sigma could grow no further

    @classmethod
    def at(cls, problem: BoxProblem, beta: Weights, w: Vector, width: float = FIRST_WIDTH) -> "Proximal":
        """The inner problem centred at beta. The first certificate fills in the image and the intercept."""
        sigma = problem.typical_size(beta) / (width * problem.spread)
        return cls(
            primal=Primal(w, beta, jnp.nan * sigma),
            centre=beta,
            sigma=sigma,
            steps=jnp.int32(0),
            reach=0 * sigma,
            exact=sigma == sigma,
            exhausted=sigma < 0,
        )


class FinishState(NamedTuple):
    point: DualPoint
    is_new: Flag  # the centre has moved since the last certificate
    proximal: Proximal
    ascent: Ascent | None
    spent: Count  # steps of ascent
    ascending: Flag

    @classmethod
    def first(cls, proximal: Proximal, ascent: Ascent | None) -> "FinishState":
        return cls(
            point=DualPoint.uncertified(proximal.centre, proximal.primal.w),
            is_new=jnp.array(True),
            proximal=proximal,
            ascent=ascent,
            spent=jnp.int32(0),
            ascending=jnp.array(ascent is not None),
        )

    @property
    def x(self) -> Weights:
        return self.point.x


class AscentThenNewton(KeepsBest[BoxProblem, FinishState]):
    """An iteration is a burst of ascent or one Newton step. Ascent ends once it has cost as much as a finish would.

    Attributes:
        inverts: there are enough fits to repay an inverse of K. Where the space has one, the bursts are of
            Douglas-Rachford steps.
    """

    inverts: bool = eqx.field(static=True, default=False)

    default_max_iter = 1000
    patience = 4

    def begin(self, problem: BoxProblem, beta: Weights, w: Vector) -> FinishState:
        ascends = not problem.space.algebra.skips_ascent
        ascent = ProjectedDualAscent().first(problem, beta, jnp.zeros_like(beta)) if ascends else None
        return FinishState.first(Proximal.at(problem, beta, w), ascent)

    def certify(self, problem: BoxProblem, state: FinishState) -> FinishState:
        space, ascent, ascending = problem.space, state.ascent, state.ascending
        primal, beta, sigma = state.proximal.primal, state.proximal.centre, state.proximal.sigma
        combined = space.combine(beta)
        # A kernel fit predicts from beta itself.
        w = combined if isinstance(space, Hilbert) else jnp.where(ascending, combined, primal.w)
        image = space.times(w)
        point = certify_box(problem, beta, w, image, combined)
        intercept = jnp.where(jnp.isnan(primal.intercept), point.intercept, primal.intercept)
        primal = select(state.proximal.exact, Primal(w, image, intercept), primal)
        # The rounded kinks must stay wider than the rounding of z.
        noise = space.rounding_error(w) + epsilon(w) * (largest(problem.target) + abs(intercept))
        most = problem.typical_size(beta) / (30 * noise + jnp.finfo(w.dtype).tiny ** 0.5)
        exhausted = (sigma >= most) & ~ascending
        proximal = state.proximal._replace(primal=primal, sigma=jnp.minimum(sigma, most), exhausted=exhausted)
        if ascent is not None:
            ascent = ascent._replace(image=image, ahead_image=ascent.ahead_image + (image - ascent.image))
            finish_cost = NEWTON_STEPS * space.newton_cost(problem.is_free(beta).sum())
            ascending &= (state.spent < finish_cost) | ~problem.definite
        point = state.point.or_better(point)
        return state._replace(
            point=point, is_new=jnp.array(False), proximal=proximal, ascent=ascent, ascending=ascending
        )

    def step_if(self, active: Flag, problem: BoxProblem, state: FinishState) -> FinishState:
        if state.ascent is None:
            return _descend(active, problem, state)
        ascends, descends = active & state.ascending, active & ~state.ascending
        descended = only_where(descends, lambda: _descend(descends, problem, state), state)
        return only_where(ascends, lambda: _burst(ascends, problem, state), descended)

    def _step_counts_as_stall(self, state: FinishState) -> Flag:
        return state.proximal.exhausted


class _Sharpest(NamedTuple):
    violation: Scalar
    beta: Weights
    primal: Primal


def sharpen(problem: BoxProblem, beta: Weights, w: Vector) -> tuple[Weights, Primal]:
    """Take Newton steps, however small the gap is. Return the point that least violates the optimality conditions."""
    space = problem.space

    def iterate(carry: tuple[FinishState, _Sharpest, Count]) -> tuple[FinishState, _Sharpest, Count]:
        state, best, exhausted = carry
        is_new, state = state.is_new, AscentThenNewton()._certified(problem, state)
        primal, beta = state.proximal.primal, state.proximal.centre
        image = space.times(beta) if isinstance(space, Hilbert) else primal.image
        violation = problem.worst_violation(beta, problem.target - image - primal.intercept)
        best = select(is_new & (violation < best.violation), _Sharpest(violation, beta, primal), best)
        return _descend(jnp.array(True), problem, state), best, exhausted + state.proximal.exhausted

    def unfinished(carry: tuple[FinishState, _Sharpest, Count]) -> Flag:
        _, best, exhausted = carry
        return (best.violation > epsilon(w) ** 0.8 * problem.spread) & (exhausted < 4)

    first = FinishState.first(Proximal.at(problem, beta, w, 0.01), None)
    worst = _Sharpest(jnp.inf + problem.spread, beta, first.proximal.primal)
    _, best, _ = repeat(iterate, (first, worst, jnp.int32(0)), unfinished, MAX_SHARPENING_STEPS)
    return best.beta, best.primal


def _burst(active: Flag, problem: BoxProblem, state: FinishState) -> FinishState:
    def ascend(_: int, old: Ascent) -> Ascent:
        # Only the move's product is approximate, so its error falls as the steps shrink.
        return ProjectedDualAscent().ascend(
            problem, old, lambda beta: old.image + problem.space.approximate_gram_times(beta - old.beta)
        )

    length = jnp.clip(max_over_lanes(active * state.spent) // 5, SHORTEST_BURST, LONGEST_BURST)
    assert state.ascent is not None
    old = batched_like(state.x, state.ascent)
    plain = functools.partial(jax.lax.fori_loop, 0, length, ascend, old)
    split = functools.partial(_split_steps, problem, old, state.proximal.primal.intercept, state.spent == 0, length)
    is_inverted = getattr(problem.space, "is_inverted", None)
    ascent = plain() if is_inverted is None else jax.lax.cond(any_lane(is_inverted), split, plain)
    proximal = Proximal.at(problem, ascent.beta, state.proximal.primal.w)
    return state._replace(is_new=active, proximal=proximal, ascent=ascent, spent=state.spent + length)


def _unclipped(problem: BoxProblem, primal: Primal, centre: Weights, sigma: Scalar) -> Weights:
    return centre + sigma * (problem.target - primal.image - primal.intercept)


def _with_best_intercept(problem: BoxProblem, primal: Primal, centre: Weights, sigma: Scalar) -> tuple[Primal, Weights]:
    """`primal` with its optimal intercept, and the rows' multipliers, which are then a feasible beta."""
    multipliers, shift = problem.balance(_unclipped(problem, primal, centre, sigma), sigma)
    return primal._replace(intercept=primal.intercept + shift), multipliers


def _curvatures(problem: BoxProblem, unclipped: Weights, free: Mask, sigma: Scalar, reach: Scalar) -> Weights:
    """Sigma in the free rows. After a short step, rows near a kink get some, or they would cut the next steps short."""
    width = reach * sigma
    near = (problem.shrink(unclipped + width, sigma) - problem.shrink(unclipped - width, sigma)) / (2 * width)
    return sigma * jnp.where(free | (width == 0), free, 0.1 * near)


def _descend(active: Flag, problem: BoxProblem, state: FinishState) -> FinishState:
    """One Newton step on the inner problem. If that solves it, its solution becomes the centre of the next."""
    last = state.proximal
    centre, sigma, steps, reach = last.centre, last.sigma, last.steps, last.reach
    primal, old = _with_best_intercept(problem, last.primal, centre, sigma)
    unclipped, free = _unclipped(problem, primal, centre, sigma), problem.is_free(old)

    def respond(shift: Weights) -> Response:
        new = problem.shrink(unclipped - sigma * shift, sigma)
        return Response(new, sigma * problem.is_free(new))

    curvatures = _curvatures(problem, unclipped, free, sigma, reach)
    step = newton_step(active, problem, primal, Response(old, curvatures), respond, None)
    primal, new = _with_best_intercept(problem, step.primal, centre, sigma)
    # A full step that leaves every row on its piece has solved the inner problem.
    same_piece = jnp.where(free, problem.is_free(new) & ((new * old > 0) | (problem.tube is None)), new == old)
    exact = (reach == 0) & (step.length == 1) & same_piece.all()
    close = step.decrement <= INEXACTNESS * inner(new - centre, new - centre) / sigma
    # If a hard margin is infeasible, beta diverges while w stays bounded. Only exact steps can show that.
    solved = exact | (close & (not problem.hard)) | (steps + 1 >= MAX_INNER_STEPS)

    def predicted() -> Weights:
        """The multipliers by the step's linear model. Unlike `new`, they lack an error of sigma times z's rounding."""
        beta = jnp.where(free, primal.w if isinstance(problem.space, Hilbert) else old - curvatures * step.shift, old)
        lower, upper = (jnp.where(free, end, old) for end in (problem.lower, problem.upper))
        held = replace(problem, lower=lower, upper=upper, tube=None)  # which keeps zeros and bounds exact
        return held.balance(beta, problem.typical_size(new) / problem.spread)[0]

    moved = step.length * (step.shift**2).mean() ** 0.5
    reach = jnp.where(step.length < SHORT_STEP, 2 * moved, jnp.where(step.length < 1, reach / 2, 0))
    growth = jnp.where(steps < 2, 10, jnp.where(steps < 5, 5, 3))
    following = only_where(active & exact, predicted, new), sigma * growth, 0 * steps, 0 * reach
    centre, sigma, steps, reach = select(solved, following, (centre, sigma, steps + 1, reach))
    proximal = Proximal(primal, centre, sigma, steps=steps, reach=reach, exact=exact, exhausted=exact & False)
    return state._replace(is_new=solved, proximal=proximal)


class _DouglasRachford(NamedTuple):
    beta: Weights
    ahead: Weights  # the point whose prox is beta
    intercept: Scalar
    move: Weights  # from beta to the quadratic's last prox
    change: Weights  # of that prox's argument since then


def _split_steps(problem: BoxProblem, state: Ascent, intercept: Scalar, is_first: Flag, count: Count) -> Ascent:
    """Douglas-Rachford splitting of a kernel's dual problem, into its quadratic and its box.

    A step is one product, as a step of ascent is, but with (I + step K)^-1. The few large eigenvalues of K then do not
    shorten it. That inverse knows nothing of the box, so all folds and lambdas share it.

    `state.ahead` is the point whose prox is beta. `state.image` must be exact, and is stale afterwards.
    """
    space = problem.space
    assert isinstance(space, Stored)
    step, slope = space.resolvent_step, problem.target - state.image
    rising, falling = (jnp.maximum(slopes, 0) for slopes in problem.violations(state.beta, slope - intercept))
    ahead = jnp.where(is_first, state.beta + step * (slope - rising + falling), state.ahead)

    def iterate(_: int, last: _DouglasRachford) -> _DouglasRachford:
        # The float32 inverse is applied only to changes, so its error falls as the steps shrink.
        move = last.move + space.resolve(last.change)
        beta, shift = problem.balance(last.ahead + RELAXATION * move - step * last.intercept, step)
        return _DouglasRachford(
            beta=beta,
            ahead=last.ahead + RELAXATION * move,
            intercept=last.intercept + shift,
            move=move - (beta - last.beta),
            change=2 * (beta - last.beta) - RELAXATION * move,
        )

    first = _DouglasRachford(
        beta=state.beta,
        ahead=ahead,
        intercept=jnp.where(is_first, intercept, state.intercept),
        move=0 * ahead,
        change=state.beta + step * slope - ahead,
    )
    last = jax.lax.fori_loop(0, count, iterate, batched_like(state.beta, first))
    return state._replace(beta=last.beta, ahead=last.ahead, intercept=last.intercept)
