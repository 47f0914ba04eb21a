"""The types of what users pass, as the public signatures name them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Protocol, TypeAlias

import equinox as eqx
import jax
import numpy as np


class HasShape(Protocol):
    """An array, a sparse matrix, a frame, a series or an `Operator`."""

    @property
    def shape(self) -> tuple[int, ...]: ...


class Splitter(Protocol):
    """One of scikit-learn's cross-validation splitters."""

    @property
    def split(self) -> Callable[..., Iterable[tuple[np.ndarray, np.ndarray]]]: ...


class SolverLike(Protocol):
    """One of `jaxlearn.solvers`, or any object with `init(problem, x)` and `step(problem, state)`."""

    @property
    def init(self) -> Callable[..., object]: ...

    @property
    def step(self) -> Callable[..., object]: ...


Number: TypeAlias = float | np.number | np.ndarray | jax.Array  # one number, which may be traced
Label: TypeAlias = str | bytes | float | np.generic
ArrayLike: TypeAlias = HasShape | float | Sequence["ArrayLike"]
TableLike: TypeAlias = HasShape | Sequence[ArrayLike]  # X, with a row for each sample
LabelsLike: TypeAlias = HasShape | Sequence[Label]
TargetsLike: TypeAlias = HasShape | Sequence["Label | TargetsLike"] | Mapping[str, "TargetsLike"]  # y, or its fields
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
Folds: TypeAlias = int | str | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]
ClassWeight: TypeAlias = str | Mapping[str, float] | Mapping[int, float] | Mapping[Label, float] | None

# `cross_validate(grid=...)` takes a constructor's argument that is None for a number if its annotation mentions float.
# These aliases expand to unions with float, so a constructor whose field may stay None puts them in quotes.

# A penalty's weights or bounds: a number, one for each feature, a dict by column name, or a pytree like x0.
PerFeature: TypeAlias = HasShape | float | eqx.Module | Sequence["PerFeature"] | Mapping[str, "PerFeature"] | None
# A size, a label for each feature, each group's columns, or a dict of either.
GroupsLike: TypeAlias = int | HasShape | Collection[Label | Collection[Label]] | None

# y once it has been read: arrays whose first axis is the rows, or one row of each.
Targets: TypeAlias = np.ndarray | jax.Array | tuple["Targets | None", ...] | Mapping[str, "Targets"]
