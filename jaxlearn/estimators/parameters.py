"""Checking an estimator's parameters, which scikit-learn leaves until `fit`."""

import dataclasses
import numbers
from collections.abc import Callable
from typing import TypeVar, dataclass_transform

import numpy as np

from jaxlearn import penalties
from jaxlearn.tables import as_numbers

Class = TypeVar("Class", bound=type)
Choice = TypeVar("Choice")
Default = TypeVar("Default")
RULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "finite and not negative": lambda a: np.isfinite(a) & (a >= 0),
    "positive": lambda a: a > 0,
    "positive and finite": lambda a: np.isfinite(a) & (a > 0),
    "finite": np.isfinite,
    "between 0 and 1": lambda a: (a >= 0) & (a <= 1),
}


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def estimator_fields(cls: Class) -> Class:
    """Write the constructor that scikit-learn asks for, which only keeps its arguments, from the class's fields."""
    return dataclasses.dataclass(eq=False, repr=False)(cls)  # type: ignore[return-value]


def numbers_in(value: object, name: str, rule: str) -> np.ndarray:
    """One number or a list of them, as a vector."""
    values = np.atleast_1d(as_numbers(value, name)).astype(float)
    if values.ndim > 1 or not values.size or not RULES[rule](values).all():
        raise ValueError(f"{name} must be {rule}, but got {value!r}")
    return values


def number(value: object, name: str, rule: str) -> float:
    if not isinstance(value, numbers.Real):
        raise ValueError(f"{name} must be one number, but got {value!r}")
    return numbers_in(value, name, rule).item()


def alpha_of_each_target(alpha: object, y: np.ndarray) -> list[tuple[np.ndarray, float]]:
    """Each column of y, with its own alpha or the common one."""
    targets, alphas = y.reshape(len(y), -1).T, numbers_in(alpha, "alpha", "finite and not negative")
    if len(alphas) not in (1, len(targets)):
        raise ValueError(f"alpha has {len(alphas)} values, but y has {len(targets)} targets")
    return list(zip(targets, np.resize(alphas, len(targets)), strict=True))


def flag(value: object, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, but got {value!r}")
    return bool(value)


def one_of(value: Choice, name: str, choices: tuple[object, ...]) -> Choice:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, but got {value!r}")
    return value


def or_default(value: Choice, default: Default) -> Choice | Default:
    """`default` if the value is "warn" or "deprecated", scikit-learn's marks for a default that will change."""
    return default if isinstance(value, str) and value in ("warn", "deprecated") else value


def grid_size(value: object, name: str) -> int | None:
    """A whole number asks for a grid of that length. Anything else is the grid itself."""
    if isinstance(value, numbers.Integral) and int(value) < 1:
        raise ValueError(f"{name} must be at least 1, or a list of values, but got {value}")
    return int(value) if isinstance(value, numbers.Integral) else None


def signed(penalty: penalties.Penalty, positive: object) -> penalties.Penalty:
    return penalty + penalties.Box(lower=0.0) if flag(positive, "positive") else penalty
