"""The types of what users pass, as the public signatures name them."""

from collections.abc import Mapping, Sequence
from typing import Protocol, TypeAlias

import jax
import numpy as np


class HasShape(Protocol):
    """An array, a sparse matrix, a frame, a series or an `Operator`."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Number: TypeAlias = float | np.number | np.ndarray | jax.Array  # one number, which may be traced
Label: TypeAlias = str | bytes | float | np.generic
ArrayLike: TypeAlias = "HasShape | float | Sequence[ArrayLike]"
TableLike: TypeAlias = "HasShape | Sequence[ArrayLike]"  # X, with a row for each sample
LabelsLike: TypeAlias = HasShape | Sequence[Label]
TargetsLike: TypeAlias = "HasShape | Sequence[Label | TargetsLike] | Mapping[str, TargetsLike]"  # y, or its fields
Seed: TypeAlias = int | np.random.RandomState | np.random.Generator | None
