"""Kernels as JSON, for saved fits. docs/saving.md describes the nodes."""

from typing import Any

import numpy as np

from jaxlearn.kernels.base import Constant, Kernel, Product, Standardized, Sum, as_kernel
from jaxlearn.kernels.nystrom import Nystrom
from jaxlearn.kernels.standard import RBF, Laplacian, Linear, Polynomial, Precomputed

KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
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


def to_record(kernel: Kernel) -> dict[str, Any] | None:
    """None for a kernel that holds a user's code."""
    kind, names = KINDS.get(type(kernel).__name__, (None, ()))
    if kind is not type(kernel):
        return None
    values = {name: getattr(kernel, name) for name in names}
    record = {
        name: to_record(own) if isinstance(own, Kernel) else np.asarray(own).tolist() for name, own in values.items()
    }
    return None if None in record.values() and kind is not Standardized else {"kind": kind.__name__} | record


def from_record(record: dict[str, Any] | None, own: Any) -> Kernel:
    """`own` takes the place of a kernel that has no record."""
    if record is None:
        if own is None:
            raise MissingKernelError
        kernel = as_kernel(own)
        return kernel.kernel if isinstance(kernel, Nystrom) else kernel
    kind, names = KINDS[record["kind"]]

    def read(value: Any) -> Any:
        return (
            from_record(value, own) if isinstance(value, dict | None) else np.array(value) if np.ndim(value) else value
        )

    return kind(*(read(record[name]) for name in names))
