"""The coefficients of a wide path, without the features that none of its fits uses."""

import math
import mmap
import sys
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.trees import Module, PyTree

MAP_NORESERVE = 0x4000  # which Python names only from 3.13


class CompactCoef(Module):
    """It stands for an array of the shape (*fits, width), or (*fits, width, outputs), that is zero outside `features`.

    As a pytree its one leaf is `values`, so whatever picks or reorders fits works on it as on that array.
    """

    values: Numbers
    packed_features: bytes = eqx.field(static=True, repr=False)  # a static field must be hashable
    width: int = eqx.field(static=True)
    has_outputs: bool = eqx.field(static=True)

    @classmethod
    def on(cls, features: np.ndarray, values: Numbers, width: int, has_outputs: bool) -> Self:
        """`features` must be increasing."""
        return cls(values, features.astype("<i8").tobytes(), width, has_outputs)

    @classmethod
    def of(cls, coef: np.ndarray, has_outputs: bool) -> Self:
        axis = coef.ndim - 1 - has_outputs
        features = np.flatnonzero(coef.any(axis=tuple(np.delete(range(coef.ndim), axis))))
        return cls.on(features, coef.take(features, axis), coef.shape[axis], has_outputs)

    @property
    def features(self) -> np.ndarray:
        return np.frombuffer(self.packed_features, "<i8")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape_with(self.width)

    def expanded(self) -> Numbers:
        """The array itself."""
        if isinstance(self.values, jax.Array):
            return jnp.zeros(self.shape, self.values.dtype).at[self._at(self.features)].set(self.values)
        coef, nonzero = unwritten_zeros(self.shape, self.values.dtype), list(np.nonzero(self.values))
        entries, axis = self.values[*nonzero], -1 - self.has_outputs
        nonzero[axis] = self.features[nonzero[axis]]
        coef[*nonzero] = entries
        return coef

    def moved(self, places: np.ndarray, width: int) -> Self:
        """In an array of this width, with feature j added to `places[j]`, or dropped if that is beyond the width."""
        features, slots = np.unique(places[self.features], return_inverse=True)
        values = np.zeros(self._shape_with(len(features)), self.values.dtype)
        np.add.at(values, self._at(slots), np.asarray(self.values))
        return self.on(features[features < width], values[self._at(features < width)], width, self.has_outputs)

    def _covering(self, features: np.ndarray) -> Self:
        values = np.zeros(self._shape_with(len(features)), self.values.dtype)
        values[self._at(np.searchsorted(features, self.features))] = self.values
        return self.on(features, values, self.width, self.has_outputs)

    def _shape_with(self, n_features: int) -> tuple[int, ...]:
        shape = list(self.values.shape)
        shape[-1 - self.has_outputs] = n_features
        return tuple(shape)

    def _at(self, features: np.ndarray) -> tuple:
        return (..., features, slice(None)) if self.has_outputs else (..., features)


def aligned(coefs: Sequence[PyTree]) -> list[PyTree]:
    """Coefficients that can be joined as pytrees: all compact on the same features, or else all arrays."""
    if not all(isinstance(coef, CompactCoef) for coef in coefs):
        return list(map(expanded, coefs))
    features = np.unique(np.concatenate([coef.features for coef in coefs]))
    return [coef._covering(features) for coef in coefs]


def expanded(coef: PyTree) -> PyTree:
    return coef.expanded() if isinstance(coef, CompactCoef) else coef


def unwritten_zeros(shape: tuple[int, ...], dtype: np.dtype | type = float) -> np.ndarray:
    """Zeros that take memory only in the pages that are written to.

    `np.zeros` asks for huge pages, so scattered writes would touch all of them.
    """
    if sys.platform != "linux" or not math.prod(shape):
        return np.zeros(shape, dtype)
    pages = mmap.mmap(-1, np.dtype(dtype).itemsize * math.prod(shape), flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
    return np.frombuffer(pages, dtype).reshape(shape)
