"""How much further a function could fall, by the Newton decrement g' H^-1 g / 2.

Unlike a gradient's norm, it does not depend on the units of x, and it is measured against the function's own value. It
is an estimate from a local model, and no bound. The Hessian is known through its products alone.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import Count, Flag, Mask, Matrix, Scalar, Vector
from jaxlearn.numerics.iterative import repeat
from jaxlearn.numerics.lanes import only_where
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.operators.base import or_one
from jaxlearn.problems.base import PenalizedProblem
from jaxlearn.problems.certificates.certificate import relative
from jaxlearn.problems.function import Product, gradient_and_hessian
from jaxlearn.status import Status

FINEST_MOVE = 0.8  # a power of epsilon: the least share of x that a solver is expected to resolve
PROBED_REMAINDERS = np.r_[0.999, 0.99, 0.9, 0.5, np.geomspace(0.1, 1e-30, 30)]  # the shares of a move that are left
NOISE_SAMPLES = 8
BALANCING_STEPS = 6  # each reduces the ratio between the coordinates' scales to its square root
DIAGONAL_NOISE = 2.5  # in the logarithm of its estimate, which few entries exceed
MAX_CG_STEPS = 1000


def relative_decrement(problem: PenalizedProblem, x: Vector, x0: Vector, tol: Scalar) -> Scalar:
    """The decrease that a Newton step predicts, over |value|. Once it is known to exceed `tol`, a lower bound.

    A relative error means nothing at a minimum of 0. So two amounts are subtracted: the value's rounding, and what each
    coordinate would gain by a move of tol^2 of its size. The start x0 gives a size to coordinates that tend to 0.
    """
    eps, value = epsilon(x), problem.value(x)
    model = _LocalModel(problem, x, eps**0.5 * abs(x0), height=jnp.fmax(abs(problem.value(x0)), abs(value)))
    negligible, noise = model.gains_of_moves(jnp.maximum(tol**2, eps**FINEST_MOVE)), _rounding_of_value(model)
    enough = tol * abs(value) + negligible.sum() + noise
    newton = _newton_step(model.times, -model.pulled_back(model.slope), _evened(model.metric), enough)

    step = model.passed(newton.step)
    shares = abs(model.slope) * (abs(step) + abs(x - model.image))  # each coordinate's part in the decrease
    decrease = jnp.fmax(newton.decrease, model.gain_of_prox_step()) - jnp.minimum(shares, negligible).sum()
    decrease = jnp.fmax(decrease, _drop_beyond_plateau(model, value, newton)) - noise
    return jnp.where(jnp.isnan(newton.decrease), jnp.inf, relative(decrease, abs(value)))


class _LocalModel:
    """The function to second order around x, within the kinks and bounds that hold there.

    A proximal gradient step shows which those are: its Jacobian passes only the directions that they leave free.

    Attributes:
        sizes: |x| plus `least_sizes`, which count only as far as such a move changes the function by `height`.
        metric: about the Hessian's diagonal. The step's lengths are its inverse.
        image: where the step ends.
        slope: the gradient plus the penalty's subgradient at `image`. It is zero at the optimum.
        is_on_plateau: the function is concave or exactly flat along the coordinate.
    """

    def __init__(self, problem: PenalizedProblem, x: Vector, least_sizes: Vector, height: Scalar) -> None:
        self.problem, self.x = problem, x
        self.grad, self.hessian_times = gradient_and_hessian(problem, x)
        diagonal, is_concave = _balanced_diagonal(self.hessian_times, x)
        self.sizes = abs(x) + jnp.fmin(least_sizes, jnp.sqrt(height / diagonal))
        if_linear = abs(self.grad) / or_one(self.sizes)  # a curvature that keeps the step within the size of x
        self.damping = jnp.where(diagonal > 0, 4 * epsilon(x) * diagonal, if_linear)
        penalty, lam = problem.penalty.proximal, problem.lam
        self.metric = penalty.metric(jnp.where(diagonal > 0, diagonal, or_one(if_linear)))
        forward = x - self.grad / self.metric
        self.image, self.prox_jacobian = jax.linearize(lambda point: penalty.prox(point, 1 / self.metric, lam), forward)
        self.slope = self.grad + penalty.envelope_slope(forward, self.image, self.metric, lam)
        self.is_on_plateau = is_concave | ((diagonal == 0) & (self.grad == 0))

    def passed(self, move: Vector) -> Vector:
        return jnp.nan_to_num(self.prox_jacobian(move))

    def pulled_back(self, force: Vector) -> Vector:
        """The transpose of `passed`."""
        return self.metric * self.passed(force / self.metric)

    def times(self, u: Vector) -> Vector:
        """The Hessian in u, for the move passed(u): that of the smooth part, plus that of the penalty."""
        move = self.passed(u)
        smooth = self.pulled_back(self.hessian_times(move) + self.damping * move)
        return smooth + self.metric * (move - self.passed(move))

    def gains_of_moves(self, share: Scalar) -> Vector:
        """What each coordinate gains by a move of this share of its size, or of those that it is coupled to."""
        coupled = abs(self.hessian_times(self.sizes * _uneven_probes(1, self.x)[0])) / self.metric
        return self.metric * (share * jnp.maximum(self.sizes, coupled)) ** 2

    def gain_of_prox_step(self) -> Scalar:
        """What a proximal gradient step gains, less rounding. Unlike Newton's step, it moves coordinates onto kinks."""
        move, before = self.image - self.x, self.problem.prox_value(self.x)
        gain = before - self.problem.prox_value(self.image) - inner(self.grad + self.metric * move / 2, move)
        return gain - 8 * epsilon(move) * (abs(before) + inner(abs(self.grad), abs(self.x)))


class NewtonStep(NamedTuple):
    step: Vector
    decrease: Scalar
    is_concave: Flag  # along some direction that was tried
    residual: Vector
    direction: Vector


def _rounding_of_value(model: _LocalModel) -> Scalar:
    """The most that the changes of the value over tiny moves differ from what its gradients imply."""
    problem, x, eps = model.problem, model.x, epsilon(model.x)
    lengths = np.geomspace(8 * eps, eps**0.7, NOISE_SAMPLES, dtype=x.dtype)[:, None]
    points: Matrix = jnp.vstack([x, x + lengths * model.sizes * _uneven_probes(NOISE_SAMPLES, x)])
    values, grads = jax.lax.map(problem.smooth_value_and_grad, points)
    errors = values - values[0] - inner((grads + grads[0]) / 2, points - x)
    return 2 * jnp.where(jnp.isfinite(errors), abs(errors), 0).max()


def _drop_beyond_plateau(model: _LocalModel, value: Scalar, newton: NewtonStep) -> Scalar:
    """On a plateau the slope and the curvature are both tiny, so only the function itself can show a drop further on.

    So it is sampled along a move as long as x. The samples crowd towards the end, in case that is near zero.
    """
    problem, x = model.problem, model.x
    downhill = jnp.where(model.slope == 0, -x, -jnp.sign(model.slope) * abs(x))
    across, step = model.passed(jnp.where(model.is_on_plateau, downhill, 0)), model.passed(newton.step)
    move = jnp.where(across.any(), across, step / largest(step / or_one(model.sizes)))

    def drop() -> Scalar:
        end, remainders = x + move, PROBED_REMAINDERS.astype(x.dtype)
        values = jax.lax.map(lambda share: problem.value(problem.feasible(end - share * move)), remainders)
        return value - jnp.nanmin(values) - 8 * epsilon(x) * abs(value)

    return only_where(newton.is_concave | across.any(), drop, jnp.zeros_like(value))


def _uneven_probes(count: int, x: Vector) -> Matrix:
    """Random signs, on unequal sizes so that equal columns of the Hessian do not cancel."""
    rng = np.random.default_rng(0)
    return jnp.asarray(rng.choice([-1, 1], (count, x.size)) * rng.uniform(0.5, 1.5, (count, x.size)), x.dtype)


def _balanced_diagonal(hessian_times: Product, x: Vector) -> tuple[Vector, Mask]:
    """About the size of the Hessian's diagonal, and where that is clearly negative.

    The size is the c for which H / sqrt(c c') has rows of unit norm, by Ruiz's balancing.
    """

    def balance(roots: Vector, probes: Matrix) -> tuple[Vector, Matrix]:
        images = jax.lax.map(hessian_times, probes / roots) / roots
        return roots * jnp.sqrt(or_one(abs(images).mean(axis=0))), images / probes

    probes = _uneven_probes(2 * BALANCING_STEPS, x).reshape(BALANCING_STEPS, 2, -1)
    roots, diagonals = jax.lax.scan(balance, jnp.ones_like(x), probes)
    diagonals = diagonals[BALANCING_STEPS // 2 :].reshape(-1, x.size)  # about 1 or -1, once H is balanced
    return jnp.where(diagonals.any(axis=0), roots**2, 0), (diagonals < -0.5).all(axis=0)


def _evened(diagonal: Vector) -> Vector:
    """Each entry, moved towards their geometric mean by up to its noise. That noise would slow conjugate gradients."""
    logs = jnp.log(diagonal)
    return jnp.exp(logs - jnp.clip(logs - logs.mean(), -DIAGONAL_NOISE, DIAGONAL_NOISE))


def _newton_step(times: Product, rhs: Vector, metric: Vector, enough: Scalar) -> NewtonStep:
    """Conjugate gradients, until the decrease exceeds `enough` or no longer could. They use |curvature|."""
    eps, max_steps = epsilon(rhs), min(10 * rhs.size, MAX_CG_STEPS)

    def size_of(residual: Vector) -> Scalar:
        return inner(residual, residual / metric)

    def goes_on(state: NewtonStep) -> Flag:
        could_hide = size_of(state.residual) > eps * enough  # if the curvature were as small as rounding allows
        return could_hide & (state.decrease <= enough)

    def iterate(state: NewtonStep) -> NewtonStep:
        image, size = times(state.direction), size_of(state.residual)
        curvature, usual = inner(state.direction, image), inner(state.direction, metric * state.direction)
        length = size / jnp.where(abs(curvature) > eps * usual, curvature, eps * usual)
        residual = state.residual - length * image
        return NewtonStep(
            step=state.step + abs(length) * state.direction,
            decrease=state.decrease + abs(length) * size / 2,
            is_concave=state.is_concave | (curvature < -(eps**0.25) * usual),
            residual=residual,
            direction=residual / metric + size_of(residual) / size * state.direction,
        )

    no = jnp.array(False)
    first = NewtonStep(step=0 * rhs, decrease=0 * enough, is_concave=no, residual=rhs, direction=rhs / metric)
    return repeat(iterate, first, goes_on, max_steps)


def decrement_verdict(decrement: Scalar, aim: Scalar, tol: Scalar, has_steps_left: Flag) -> Count:
    """The status of a run that ends with this relative decrement. One that has stalled needs only `tol`, not `aim`."""
    is_enough = (decrement <= aim) | (has_steps_left & (decrement <= tol))
    failure = jnp.where(has_steps_left, Status.PRECISION.value, Status.MAX_ITER.value)
    return jnp.where(is_enough, Status.CONVERGED.value, failure)
