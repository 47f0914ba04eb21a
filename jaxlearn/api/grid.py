"""The default grid of lambdas."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from jaxlearn.numerics.arrays import AnyArray
from jaxlearn.numerics.trees import scalar


class Grid(NamedTuple):
    n_lams: int
    min_ratio: float | None

    @classmethod
    def read(cls, n_lams: Any, min_ratio: Any) -> "Grid":
        if not isinstance(n_lams, numbers.Integral) or int(n_lams) < 1:
            raise ValueError(f"n_lams must be a whole number of at least 1, but got {n_lams!r}")
        if min_ratio is not None:
            min_ratio = scalar(min_ratio, "lam_min_ratio", "above 0 and at most 1", lambda a: (a > 0) & (a <= 1))
        return cls(int(n_lams), min_ratio)

    def lams(self, tops: AnyArray, zeroes: AnyArray, *, tall: AnyArray) -> AnyArray:
        """One grid for several weightings of the rows, from the fields of their `LambdaMax`."""
        top, zeroes = tops.max(), zeroes.all()
        ratio = zeroes * 1e-2 ** (1 + tall) + ~zeroes * 1e-6 if self.min_ratio is None else self.min_ratio
        return (top + (top == 0)) * ratio ** np.linspace(0, 1, self.n_lams, dtype=top.dtype)
