"""Which theorem covers a solver as it is set up, and what that proves. docs/theory.md lists the sources in full."""

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import numpy.typing as npt
from jaxtyping import Array

from jaxlearn import solvers
from jaxlearn.annotations import Number
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.programs import fetch, in_float64
from jaxlearn.numerics.watch import holds_users_code
from jaxlearn.solvers.scheduled import Scheduled, batch_smoothness
from jaxlearn.theory.bounds import Bounds
from jaxlearn.theory.constants import Constants, first_step, step_sizes

ROUNDING = 1 + 1e-9  # by which a step may exceed its limit


@dataclasses.dataclass(frozen=True)
class Guarantee:
    """A proven bound on f(x_k) - min f, as `ConvexProblem.guarantee` gives it. Call it with k, which may be an array.

    For a random solver it bounds the mean over all seeds. It is infinite at any k where its theorem says nothing yet.

    Attributes:
        source: where the theorem is published.

    >>> from jaxlearn import solvers, theory
    >>> guarantee = theory.worst_case_huber(2).guarantee(solvers.GradientDescent())
    >>> guarantee.source, guarantee([2, 12]).tolist()
    ('Drori and Teboulle (2014)', [0.1, 0.02])
    """

    source: str
    _after: Callable[[np.ndarray], Numbers] = dataclasses.field(repr=False)
    _initial: float = dataclasses.field(repr=False)

    def __call__(self, k: npt.ArrayLike) -> np.ndarray:
        k = np.asarray(k)
        if not (np.isfinite(k) & (k >= 0) & (k == np.floor(k))).all():
            raise ValueError(f"k must be whole numbers that are not negative, but got {k}")
        return np.where(k > 0, self._after(np.maximum(k, 1).astype(int)), self._initial)


class StudiedProblem(Protocol):
    """What the theorems need of a `ConvexProblem`."""

    bounds: Bounds
    minimum: float
    distance: float
    strong_convexity: float

    @property
    def _flat(self) -> tuple[Any, Array]: ...
    @property
    def _constants(self) -> Constants | None: ...
    @property
    def _penalty(self) -> object: ...
    @property
    def _has_prox(self) -> bool: ...
    @property
    def _is_smooth(self) -> bool: ...


class NotCoveredError(ValueError):
    """No theorem here applies."""


Bound = Callable[[np.ndarray], Numbers]  # from the counts of iterations
Theorem = tuple[str, Bound]


def guarantee_for(problem: StudiedProblem, solver: object) -> Guarantee:
    try:
        _require(type(solver) in _THEOREMS, "is for another method")
        if isinstance(solver, Scheduled):
            _constants(problem)
        initial = problem.bounds.initial  # at k = 0 the bound is tight, so a run's own rounding could exceed it
        initial += 16 * float(np.finfo(float).eps) * (initial + abs(problem.minimum))
        return Guarantee(*_THEOREMS[type(solver)](problem, solver), initial)
    except NotCoveredError as error:
        raise NotCoveredError(f"there is no guarantee for this {type(solver).__name__}: the theorem {error}") from None


def _require(holds: object, needs: str) -> None:
    if not holds:
        raise NotCoveredError(needs)


def _constants(problem: StudiedProblem) -> Constants:
    if problem._constants is None:
        raise NotCoveredError("needs a table, and a prox for all of the penalty")
    return problem._constants


def _steps(problem: StudiedProblem, solver: Scheduled, count: int = 1) -> np.ndarray:
    length = 1 if count == 1 else max(1 << int(count - 1).bit_length(), 4096)  # so that few are compiled
    with in_float64():
        steps = fetch(step_sizes(problem._flat[0], solver, np.arange(length, dtype=np.int32)))
    return np.asarray(steps)[:count]


def _constant_step(problem: StudiedProblem, solver: Scheduled) -> np.ndarray:
    _require(solver.rule.schedule is None, "needs a constant step")
    return _steps(problem, solver)[0]


def _full_step(problem: StudiedProblem, solver: solvers.GradientDescent | solvers.Nesterov) -> tuple[float, float]:
    """The step of gradient descent or Nesterov's method, and the whole objective's L that this step implies."""
    flat, start = problem._flat
    _require(flat.has_curvature_bound(), "needs a curvature bound")
    _require(solver.rule.schedule is None and not solver.rule.backtracking, "needs a constant step")
    with in_float64():
        step, limit = (float(first_step(flat, rule, start)) for rule in (solver.rule, solvers.GradientDescent().rule))
        ridge = float(flat._prox_curvature())
    _require(step <= limit * ROUNDING, f"needs a step of at most 1 / L = {limit:.4g}")
    return step, max(1 / step + ridge, problem.strong_convexity)


def _gradient_descent(problem: StudiedProblem, solver: solvers.GradientDescent) -> Theorem:
    (step, smoothness), bounds = _full_step(problem, solver), problem.bounds
    source, extra = "Taylor, Hendrickx and Glineur (2017)", 0.0
    if not problem._has_prox:
        source, extra = "Drori and Teboulle (2014)", 2 / bounds.smoothness

    def sublinear(k: np.ndarray) -> np.ndarray:
        return bounds.distance**2 / (4 * k * step + extra)

    if not bounds.strong_convexity:
        return source, sublinear
    linear = dataclasses.replace(bounds, smoothness=smoothness).gradient_descent_linear
    return f"{source}; Karimi, Nutini and Schmidt (2016)", lambda k: np.minimum(sublinear(k), linear(k))


def _nesterov(problem: StudiedProblem, solver: solvers.Nesterov) -> Theorem:
    _require(not solver.restart, "needs restart=False")
    step, smoothness = _full_step(problem, solver)
    if solver.strong_convexity is None:
        return "Beck and Teboulle (2009)", Bounds(1 / step, problem.distance).nesterov
    m = float(solver.strong_convexity)
    most = problem.strong_convexity
    _require(m <= most * ROUNDING, f"needs a strong_convexity of at most {most:.4g}")
    return "Beck (2017)", Bounds(max(smoothness, m), problem.distance, m, problem.bounds.initial).nesterov_linear


def _with_falling_steps(
    problem: StudiedProblem, solver: solvers.Subgradient | solvers.SGD, start: Number, noise: Number, share: Number
) -> Bound:
    """(R^2 + 2 step_0 start + noise * sum step^2) / (2 share * sum step), for as long as no step grows."""
    _require(solver.average, "needs average=True")

    def after(k: np.ndarray) -> np.ndarray:
        steps = _steps(problem, solver, k.max(initial=1))
        falls = np.logical_and.accumulate((np.diff(steps, prepend=steps[0]) <= 0) & (steps >= 0))
        with np.errstate(all="ignore"):
            numerator = problem.distance**2 + 2 * steps[0] * start + noise * np.cumsum(steps**2)
            bound = numerator / (2 * share * steps.cumsum())
        return np.where(falls, bound, np.inf)[k - 1]

    return after


def _subgradient(problem: StudiedProblem, solver: solvers.Subgradient | solvers.SGD) -> Theorem:
    constants, size = _constants(problem), getattr(solver, "batch_size", np.inf)
    _require(constants.most_squared_slope < np.inf, "needs a loss whose slope is known to be bounded")
    _require(not holds_users_code(problem._penalty), "needs a penalty that is known never to be negative")
    whole = min(constants.most_squared_slope * constants.squared_norm, constants.most_squared_grad)
    second_moment = whole + (constants.most_squared_grad - whole) / size
    source = "Duchi, Shalev-Shwartz, Singer and Tewari (2010)"
    return source, _with_falling_steps(problem, solver, constants.start_penalty, second_moment, share=1.0)


def _batch_smoothness(problem: StudiedProblem, solver: solvers.SGD | solvers.SVRG | solvers.SAGA) -> float:
    constants = _constants(problem)
    _require(constants.curvature < np.inf, "needs a curvature bound")
    whole = float(constants.curvature * constants.squared_norm)
    return float(batch_smoothness(float(constants.row_smoothness), whole, solver.batch_size))


def _sgd(problem: StudiedProblem, solver: solvers.SGD) -> Theorem:
    constants = _constants(problem)
    is_smooth = constants.curvature < np.inf
    share = 1 - 4 * _steps(problem, solver)[0] * _batch_smoothness(problem, solver) if is_smooth else 0
    if share <= 0 and (constants.most_squared_slope < np.inf or constants.curvature == np.inf):
        return _subgradient(problem, solver)
    _require(share > 0, f"needs steps below 1 / (4 L_b) = {0.25 / _batch_smoothness(problem, solver):.4g}")
    after = _with_falling_steps(problem, solver, problem.bounds.initial, 4 * constants.noise / solver.batch_size, share)
    return "Khaled, Sebbouh, Loizou, Gower and Richtárik (2023)", after


def _svrg(problem: StudiedProblem, solver: solvers.SVRG) -> Theorem:
    _require(solver.average, "needs average=True")
    _require(problem.strong_convexity > 0, "needs strong convexity")
    step, used = _constant_step(problem, solver), np.count_nonzero(_constants(problem).weights)
    noise, length = 4 * step * _batch_smoothness(problem, solver), int(solver._epoch_length(used))
    _require(noise < 0.5, f"needs a step below 1 / (8 L_b) = {step / noise / 2:.4g}")
    fixed = 1 / (problem.strong_convexity * step) + noise
    factor = (fixed / length + noise) / (1 - noise)
    _require(factor < 1, f"needs inner_steps above {fixed / (1 - 2 * noise):.0f}")
    return "Xiao and Zhang (2014)", lambda k: problem.bounds.initial * factor**k


def _saga(problem: StudiedProblem, solver: solvers.SAGA) -> Theorem:
    constants, bounds, size = _constants(problem), problem.bounds, solver.batch_size
    step, smoothness = _constant_step(problem, solver), _batch_smoothness(problem, solver)
    v = constants.weights[constants.weights > 0]
    if solver.average:
        _require(size == 1 and v.max() <= v.min() * ROUNDING, "of the average needs batch_size=1 and equal weights")
        _require(3 * step * smoothness <= ROUNDING, f"needs a step of at most 1 / (3 L_max) = {1 / 3 / smoothness:.4g}")
        start = 8 * bounds.distance**2 / (3 * step) + 4 * len(v) * bounds.initial
        return "Defazio, Bach and Lacoste-Julien (2014)", lambda k: start / k
    _require(bounds.strong_convexity > 0 and problem._is_smooth, "needs average=True, or strong convexity and no kink")
    # The Lyapunov function |(1 + step L2) (x - x*)|^2 + table_weight * (the table's mean squared error) shrinks by
    # `factor` in expectation. `least` and `most` bound the probability that a row is in the batch.
    least, most = 1 - (1 - np.array([v.min(), v.max()])) ** size
    limit = 1 / (smoothness + 1.5 * most / least * constants.row_smoothness / size)
    _require(step < limit, f"needs a step below {limit:.4g}")
    table_weight, shrink = 3 * step**2 / (size * least), (1 + step * constants.ridge) ** 2
    factor = 1 - min(2 * step * (1 - step / limit) * bounds.strong_convexity / shrink, least / 3)
    start = shrink * bounds.distance**2 + 2 * table_weight * constants.row_smoothness * bounds.initial
    return "after Gorbunov, Hanzely and Richtárik (2020)", lambda k: bounds.smoothness / 2 * start * factor**k


def _coordinate_descent(problem: StudiedProblem, solver: solvers.CoordinateDescent) -> Theorem:
    constants = _constants(problem)
    _require(solver.key is not None, "needs order='random'")
    _require(problem._flat[0].penalty.proximal.separable, "needs a penalty that is a sum over the coordinates")
    _require(constants.curvature < np.inf, "needs a curvature bound")
    steps, size = _constant_step(problem, solver), len(constants.from_optimum)
    _require((steps * constants.coordinate_smoothness <= ROUNDING).all(), "needs a step of at most 1 / L_j for every j")
    start = np.sum(constants.from_optimum**2 / steps) / 2 + problem.bounds.initial
    return "Lu and Xiao (2015)", lambda k: size / (size + k) * start


def _from_saddle(
    problem: StudiedProblem, solver: solvers.ADMM | solvers.PrimalDual, primal: Number, dual: Number
) -> Bound:
    """From k * error <= primal + dual * |s|^2, where s is the loss's slopes at the reported point.

    The slopes are bounded, or else |s|^2 <= 2 |s*|^2 + 4 c * error.
    """
    constants = _constants(problem)
    _require(solver.average, "needs average=True")
    is_bounded = min(constants.most_squared_slope, constants.curvature) < np.inf
    _require(is_bounded, "needs a loss whose slope or curvature is known to be bounded")

    def after(k: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            discounted = np.maximum(k - 4 * constants.curvature * dual, 0)
            smooth = (primal + 2 * dual * constants.squared_slope_at_optimum) / discounted
        return np.fmin((primal + dual * constants.most_squared_slope) / k, smooth)

    return after


def _admm(problem: StudiedProblem, solver: solvers.ADMM) -> Theorem:
    constants, rho = _constants(problem), _constant_step(problem, solver)
    with in_float64():
        sigma = float(solver._sigma(problem._flat[0]))
    primal = rho * (constants.image_distance + sigma * problem.distance**2)
    dual = (1 + constants.squared_norm / sigma) / rho
    return "He and Yuan (2012)", _from_saddle(problem, solver, primal / 2, dual / 2)


def _primal_dual(problem: StudiedProblem, solver: solvers.PrimalDual) -> Theorem:
    step = _constant_step(problem, solver)
    longest = 1 / (step * _constants(problem).squared_norm)
    dual_step = longest if solver.dual_step is None else solver.dual_step
    _require(dual_step <= longest * ROUNDING, "needs step * dual_step * |A|^2 <= 1")
    return "Chambolle and Pock (2016)", _from_saddle(problem, solver, problem.distance**2 / step, 1 / dual_step)


_THEOREMS: dict[type, Callable[..., Theorem]] = {
    solvers.GradientDescent: _gradient_descent,
    solvers.Nesterov: _nesterov,
    solvers.Subgradient: _subgradient,
    solvers.SGD: _sgd,
    solvers.SVRG: _svrg,
    solvers.SAGA: _saga,
    solvers.CoordinateDescent: _coordinate_descent,
    solvers.ADMM: _admm,
    solvers.PrimalDual: _primal_dual,
}
