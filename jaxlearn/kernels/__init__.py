"""Kernels: functions `k(x, z)` of two rows, which combine with `+` and `*`."""

from jaxlearn.kernels.base import Custom, Kernel
from jaxlearn.kernels.nystrom import Nystrom
from jaxlearn.kernels.standard import RBF, Laplacian, Linear, Polynomial, Precomputed

__all__ = ["RBF", "Custom", "Kernel", "Laplacian", "Linear", "Nystrom", "Polynomial", "Precomputed"]
