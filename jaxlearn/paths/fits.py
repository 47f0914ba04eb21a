"""The host's books on a set of lambdas."""

import dataclasses
from typing import Any

import numpy as np

from jaxlearn.certificates.certificate import RUNNING, Certificate


@dataclasses.dataclass
class Fits:
    """Arrays that start with the axes (groups, lambdas). x is in the centred coordinates of the problem's design."""

    lam: np.ndarray
    x: np.ndarray
    value: np.ndarray
    gap: np.ndarray
    residual: np.ndarray
    error: np.ndarray
    status: np.ndarray
    n_iter: np.ndarray

    @classmethod
    def unsolved(cls, lams: np.ndarray, x: np.ndarray) -> "Fits":
        """Fits that start from x, which is one point for each group or for each lambda."""
        value, gap, residual, error = np.full((4, *lams.shape), np.nan)
        status, n_iter = np.full(lams.shape, RUNNING, np.int32), np.zeros(lams.shape, np.int32)
        starts = np.broadcast_to(x, (*lams.shape, x.shape[-1])).copy()
        return cls(lams.copy(), starts, value, gap, residual, error, status, n_iter)

    def __getitem__(self, lanes: Any) -> "Fits":
        return Fits(**{name: array[lanes] for name, array in vars(self).items()})

    def __setitem__(self, lanes: Any, other: "Fits") -> None:
        for name, array in vars(self).items():
            array[lanes] = getattr(other, name)

    @property
    def running(self) -> np.ndarray:
        return self.status == RUNNING

    def record(self, lanes: np.ndarray, x: np.ndarray, certificate: Certificate, status: np.ndarray) -> None:
        """Take these lanes of the arguments."""
        self.x[lanes], self.status[lanes] = x[lanes], status[lanes]
        for own, new in zip((self.value, self.gap, self.residual, self.error), certificate, strict=False):
            own[lanes] = new[lanes]

    def end(self, lanes: np.ndarray, status: int) -> None:
        self.status[lanes & self.running] = status
