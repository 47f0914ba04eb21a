"""Kernels as JSON, for saved fits. docs/saving.md describes the nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Array

from jaxlearn.kernels.base import Constant, Kernel, Product, Standardized, Sum, as_kernel
from jaxlearn.kernels.nystrom import Nystrom
from jaxlearn.kernels.standard import RBF, Laplacian, Linear, Polynomial, Precomputed

KINDS: dict[str, tuple[type[Kernel], tuple[str, ...]]] = {
    "Constant": (Constant, ("value",)),
    "Laplacian": (Laplacian, ("gamma",)),
    "Linear": (Linear, ()),
    "Polynomial": (Polynomial, ("degree", "gamma", "coef0")),
    "Precomputed": (Precomputed, ()),
    "Product": (Product, ("left", "right")),
    "RBF": (RBF, ("gamma",)),
    "Standardized": (Standardized, ("kernel", "mean", "scale")),
    "Sum": (Sum, ("left", "right")),
}


class MissingKernelError(Exception):
    pass


def to_record(kernel: Kernel) -> dict[str, object] | None:
    """None for a kernel that holds a user's code."""
    kind, names = KINDS.get(type(kernel).__name__, (None, ()))
    if kind is not type(kernel):
        return None
    values = {name: getattr(kernel, name) for name in names}
    record = {
        name: to_record(value) if isinstance(value, Kernel) else np.asarray(value).tolist()
        for name, value in values.items()
    }
    return None if None in record.values() and kind is not Standardized else {"kind": kind.__name__} | record


def from_record(record: dict[str, Any] | None, users_kernel: Callable[[Array, Array], Array] | None) -> Kernel:
    """`users_kernel` takes the place of a kernel that has no record."""
    if record is None:
        if users_kernel is None:
            raise MissingKernelError
        kernel = as_kernel(users_kernel)
        return kernel.kernel if isinstance(kernel, Nystrom) else kernel
    kind, names = KINDS[record["kind"]]

    def read(value: dict[str, object] | list[float] | float | None) -> object:
        if isinstance(value, dict | None):
            return from_record(value, users_kernel)
        return np.array(value) if np.ndim(value) else value

    return kind(*(read(record[name]) for name in names))
