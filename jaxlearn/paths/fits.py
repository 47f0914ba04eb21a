"""The host's books on a set of lambdas."""

import dataclasses
from typing import Any

import numpy as np

from jaxlearn.certificates.certificate import RUNNING, Certificate
from jaxlearn.status import Status


@dataclasses.dataclass
class Fits:
    """One row per lambda. x is in the centred coordinates of the problem's design."""

    lam: np.ndarray
    x: np.ndarray
    value: np.ndarray
    gap: np.ndarray
    residual: np.ndarray
    status: np.ndarray
    n_iter: np.ndarray

    @classmethod
    def unsolved(cls, lams: np.ndarray, x: np.ndarray) -> "Fits":
        """Fits that start from x, which is one point or one for each lambda."""
        value, gap, residual = np.full((3, len(lams)), np.nan, x.dtype)
        status, n_iter = np.full(len(lams), RUNNING, np.int32), np.zeros(len(lams), np.int32)
        starts = np.broadcast_to(x, (len(lams), x.shape[-1])).copy()
        return cls(lams.astype(x.dtype), starts, value, gap, residual, status, n_iter)

    def __len__(self) -> int:
        return len(self.lam)

    def __getitem__(self, rows: Any) -> "Fits":
        return Fits(**{name: array[rows] for name, array in vars(self).items()})

    def __setitem__(self, rows: Any, other: "Fits") -> None:
        for name, array in vars(self).items():
            array[rows] = getattr(other, name)

    @property
    def running(self) -> np.ndarray:
        return self.status == RUNNING

    @property
    def converged(self) -> np.ndarray:
        return self.status == Status.CONVERGED

    def record(self, rows: np.ndarray, x: np.ndarray, certificate: Certificate, status: np.ndarray) -> None:
        """Take these rows of the arguments, which have one row per lambda."""
        self.x[rows], self.status[rows] = x[rows], status[rows]
        self.value[rows], self.gap[rows], self.residual[rows] = (array[rows] for array in certificate[:3])

    def end(self, rows: np.ndarray, status: int) -> None:
        self.status[rows & self.running] = status
