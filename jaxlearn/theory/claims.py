"""A user's own bounds, and where a run first breaks them."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from jaxlearn.annotations import Number
from jaxlearn.theory.quantities import NAMES

BoundKey: TypeAlias = str | tuple[str, str]  # a solver's name, alone or with a quantity
Bound: TypeAlias = Callable[[int], Number]

SEEDS = 20  # for a random solver with a bound, unless the user gives a count
FALSE_ALARM = 1 / 740  # the chance of three standard errors
BOUND_TOL = 1e-9  # rounding may exceed a bound that is attained, by this share of it
VALUE_TOL = 16 * np.finfo(float).eps  # of a quantity's first value, and of the minimum
DISTANCE_TOL = 1e-7  # in its place for a distance, since the optimum is known only so well


class Claim(NamedTuple):
    """That a solver's quantity is at most bound(k)."""

    label: str
    solver: str
    quantity: str
    bound: Bound


class Verdict(NamedTuple):
    """On a `Claim`. `bound` has its value at each recorded k."""

    label: str
    solver: str
    quantity: str
    bound: np.ndarray
    first_violation: int | None
    message: str


def read_bounds(bounds: Mapping[BoundKey, Bound], solvers: Collection[str]) -> dict[BoundKey, Claim]:
    """A bound's label names its solver. If there is only one, any label will do."""
    if not isinstance(bounds, Mapping) or not all(map(callable, bounds.values())):
        raise TypeError("bounds takes a dict from a solver's name to a function of k, as in {'mine': lambda k: 1 / k}")
    claims = {}
    for key, bound in bounds.items():
        label, quantity = key if isinstance(key, tuple) else (key, "suboptimality")
        if label not in solvers and (len(solvers) > 1 or label in NAMES):
            raise ValueError(
                f"bounds names {label!r}, but the solvers are {', '.join(map(repr, solvers))}. "
                "A bound on another quantity has the key (solver, quantity)."
            )
        claims[key] = Claim(label, label if label in solvers else next(iter(solvers)), quantity, bound)
    return claims


def judge(
    claim: Claim, runs: np.ndarray, iterations: np.ndarray, *, minimum: float, is_distance: bool, is_random: bool
) -> Verdict:
    """Find the first k at which the mean of the seeds is above the bound by more than rounding or chance explains."""
    if runs.ndim > 2:
        raise ValueError(f"a bound needs one number, but {claim.quantity!r} has the shape {runs.shape[2:]}")
    bound, mean = _evaluate(claim, iterations), runs.mean(axis=0)
    rounding = _rounding(mean, DISTANCE_TOL if is_distance else VALUE_TOL, minimum)
    allowed = bound + BOUND_TOL * abs(bound) + rounding

    def first_excess(values: np.ndarray) -> int | None:
        exceeds = ~(values <= allowed) & (bound < np.inf)  # NaN exceeds a bound too
        return int(iterations[exceeds.argmax()]) if exceeds.any() else None

    violation = first_excess(_least_expectation(runs, rounding) if is_random and len(runs) > 1 else mean)
    if violation is not None:
        outcome = f"fails at k = {violation}"
    elif (doubt := first_excess(mean)) is not None:
        outcome = f"is undecided: the mean exceeds it at k = {doubt}, but chance may explain that. Try more seeds."
    else:
        outcome = f"holds up to k = {iterations[-1]}"
    message = f"the bound {claim.label!r} on {claim.quantity.replace('suboptimality', 'f - f*')} {outcome}"
    return Verdict(claim.label, claim.solver, claim.quantity, bound, violation, message)


def _rounding(values: np.ndarray, tol: float, minimum: float) -> float:
    """The error of these values. A run that has reached far smaller ones shows that it is more exact than `tol`."""
    sizes = abs(values[np.isfinite(values) & (values != 0)])
    return min(tol * sizes[0] + VALUE_TOL * abs(minimum), 100 * sizes.min()) if sizes.size else 0.0


def _least_expectation(runs: np.ndarray, rounding: float) -> np.ndarray:
    """At each k, the lowest expected value that the seeds leave plausible."""
    mean, n_seeds = runs.mean(axis=0), len(runs)
    least = mean + scipy.special.stdtrit(n_seeds - 1, FALSE_ALARM) * runs.std(axis=0, ddof=1) / np.sqrt(n_seeds)
    if np.nanmin(runs) >= -rounding:
        # The standard error misleads in two cases. It cannot see an outcome that no seed drew, which may have the
        # value 0. And it is as large as the mean if one seed blows up, which Markov's bound covers.
        least = np.fmax(np.minimum(least, mean * FALSE_ALARM ** (1 / n_seeds)), FALSE_ALARM * mean)
    least[0] = least[0] if np.ptp(runs[:, 0]) else mean[0]  # a start that the seeds share is not random
    return least


def _evaluate(claim: Claim, iterations: np.ndarray) -> np.ndarray:
    values = np.array([_value_at(claim, k) for k in iterations.tolist()])
    values[0] = values[0] if np.isfinite(values[0]) else np.inf  # as for log(k) / k
    if np.isnan(values).any():
        k = iterations[np.isnan(values)][0]
        raise ValueError(f"the bound {claim.label!r} is NaN at k = {k}; give infinity where it claims nothing")
    return values


def _value_at(claim: Claim, k: int) -> float:
    """A bound claims nothing where it divides by zero, nor at k = 0 if it takes the log of that."""
    try:
        return float(claim.bound(k))
    except (ArithmeticError, ValueError) as error:
        if isinstance(error, ZeroDivisionError) or k == 0:
            return np.inf
        error.add_note(f"in the bound {claim.label!r} at k = {k}")
        raise
