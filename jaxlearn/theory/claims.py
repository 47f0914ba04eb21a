"""A user's own bounds, and where a run first breaks them."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtr, stdtrit

from jaxlearn.annotations import Number

BoundKey: TypeAlias = str | tuple[str, str]  # a solver's name, alone or with a quantity
Bound: TypeAlias = Callable[[int], Number]

SEEDS = 20  # for a random solver with a bound, unless the user gives a count
SIGMAS = 3
TIGHT = 1e-9  # rounding may exceed a bound that is attained, by this share of it
SOLVED = 1e-7  # the optimum is known to about this share of its distance from the start


class Subject(NamedTuple):
    """A bound, and what it is about."""

    label: str
    solver: str
    quantity: str
    bound: Bound


class Claim(NamedTuple):
    """A bound that was held against a run. `bound` has its value at each recorded k."""

    label: str
    solver: str
    quantity: str
    bound: np.ndarray
    first_violation: int | None

    def verdict(self, last: int) -> str:
        outcome = f"holds up to k = {last}" if self.first_violation is None else f"fails at k = {self.first_violation}"
        return (
            f"the bound {self.label!r} on {'f - f*' if self.quantity == 'suboptimality' else self.quantity} {outcome}"
        )


def read_bounds(bounds: Mapping[BoundKey, Bound], solvers: Collection[str]) -> dict[BoundKey, Subject]:
    """A bound's label names its solver. If there is only one, any label will do."""
    if not isinstance(bounds, Mapping) or not all(map(callable, bounds.values())):
        raise TypeError("bounds takes a dict from a solver's name to a function of k, as in {'mine': lambda k: 1 / k}")
    subjects = {}
    for key, bound in bounds.items():
        label, quantity = key if isinstance(key, tuple) else (key, "suboptimality")
        if label not in solvers and len(solvers) > 1:
            raise ValueError(f"bounds names {label!r}, but the solvers are {', '.join(map(repr, solvers))}")
        subjects[key] = Subject(label, label if label in solvers else next(iter(solvers)), quantity, bound)
    return subjects


def judge(subject: Subject, runs: np.ndarray, iterations: np.ndarray, minimum: float) -> Claim:
    """Find the first k at which the mean of the seeds is above the bound by more than rounding or chance explains."""
    if runs.ndim > 2:
        raise ValueError(f"a bound needs one number, but {subject.quantity!r} has the shape {runs.shape[2:]}")
    bound, mean, n_seeds = _evaluate(subject, iterations), runs.mean(axis=0), len(runs)
    start = np.nan_to_num(abs(mean[0]), posinf=0)
    slack = TIGHT * abs(bound) + 16 * np.finfo(float).eps * (start + abs(minimum))
    if subject.quantity == "distance":
        slack += SOLVED * start
    if n_seeds > 1:
        # Few seeds give a rough standard error, so take the quantile of Student's t that is as rare as SIGMAS.
        standard_error = runs.std(axis=0, ddof=1) / np.sqrt(n_seeds)
        slack += stdtrit(n_seeds - 1, ndtr(SIGMAS)) * standard_error
    fails = ~(mean <= bound + slack) & (bound < np.inf)  # a run that ends in NaN fails too
    first = int(iterations[fails.argmax()]) if fails.any() else None
    return Claim(subject.label, subject.solver, subject.quantity, bound, first)


def _evaluate(subject: Subject, iterations: np.ndarray) -> np.ndarray:
    """The bound at each k, given as a Python int. Many divide by k, so one with no value at 0 claims nothing there."""
    try:
        first = float(subject.bound(0))
    except (ZeroDivisionError, ValueError):
        first = np.inf
    later = [float(subject.bound(k)) for k in iterations[1:].tolist()]
    values = np.array([first if np.isfinite(first) else np.inf, *later])
    if np.isnan(values).any():
        k = iterations[np.isnan(values)][0]
        raise ValueError(f"the bound {subject.label!r} is NaN at k = {k}; give infinity where it claims nothing")
    return values
