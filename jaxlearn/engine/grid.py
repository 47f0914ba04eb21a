"""The default grid of lambdas."""

from typing import NamedTuple, TypeVar

import jax
import numpy as np

from jaxlearn.annotations import Number

Lams = TypeVar("Lams", np.ndarray, jax.Array)


class Grid(NamedTuple):
    n_lams: int
    min_ratio: Number | None
    sparse_ratio: Number  # the default `min_ratio`, if the penalty sets coefficients to zero
    rises: bool = False

    def lams(self, tops: Lams, zeroes: Lams) -> Lams:
        """One grid for several weightings of the rows, from the fields of their `LambdaMax`."""
        top, is_sparse = tops.max(), zeroes.all()
        default_ratio = is_sparse * self.sparse_ratio + ~is_sparse * 1e-6
        ratio = default_ratio if self.min_ratio is None else self.min_ratio
        lams = (top + (top == 0)) * ratio ** np.linspace(0, 1, self.n_lams, dtype=top.dtype)
        return lams[:: -1 if self.rises else 1].astype(top.dtype)
