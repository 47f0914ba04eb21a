"""From scikit-learn's `kernel`, `gamma`, `degree` and `coef0` to a kernel."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn import kernels
from jaxlearn.estimators.parameters import number
from jaxlearn.numerics.arrays import ScalarLike
from jaxlearn.tables import Matrix, is_sparse

KernelLike = str | kernels.Kernel | Callable[..., object]  # a name, a kernel, or a function as scikit-learn takes it
NAMES = ("linear", "poly", "rbf", "laplacian", "sigmoid", "precomputed")


class Sigmoid(eqx.Module):
    """tanh(gamma * x . z + coef0), which is seldom positive semi-definite."""

    gamma: ScalarLike
    coef0: ScalarLike

    def __call__(self, x: Array, z: Array) -> Array:
        return jnp.tanh(self.gamma * x @ z + self.coef0)


def read_gamma(gamma: float | str, X: Matrix) -> float:
    if not isinstance(gamma, str):
        return number(gamma, "gamma", "finite and not negative")
    if gamma not in ("scale", "auto"):
        raise ValueError(f"gamma must be 'scale', 'auto' or a number, but got {gamma!r}")
    X = X.astype(float, copy=False)
    variance = X.multiply(X).mean() - X.mean() ** 2 if is_sparse(X) else X.var()
    return 1 / X.shape[1] if gamma == "auto" else 1 / (X.shape[1] * variance) if variance > 0 else 1.0


def named_kernel(name: str, gamma: float, degree: float, coef0: float) -> kernels.Kernel:
    if name not in NAMES:
        raise ValueError(f"kernel must be one of {NAMES}, a function or a jaxlearn kernel, but got {name!r}")
    if name in ("linear", "precomputed"):
        return kernels.Linear() if name == "linear" else kernels.Precomputed()
    if name in ("rbf", "laplacian"):  # scikit-learn allows a gamma of 0
        return (kernels.RBF if name == "rbf" else kernels.Laplacian)(max(gamma, np.finfo(float).tiny))
    coef0 = number(coef0, "coef0", "finite")
    return kernels.Polynomial(degree, gamma, coef0) if name == "poly" else kernels.Custom(Sigmoid(gamma, coef0))
