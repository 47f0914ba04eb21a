import numbers
from collections.abc import Callable

import equinox as eqx
from jaxtyping import Array

from jaxlearn.kernels.base import Kernel, Whole, as_kernel


class Nystrom(Whole):
    """k(x, L) k(L, L)^+ k(L, z): the kernel k, projected on the features of a few random training rows L.

    A fit is then a linear model on `n_landmarks` features, so its time and memory are linear in the rows. Its gap is
    that of the projected kernel. All folds share the landmarks, which do not depend on y.

    Args:
        kernel: k.
        n_landmarks: the number of rows in L, or all of them if there are fewer.
        random_state: the seed that draws them.

    >>> import numpy as np, jaxlearn as jl
    >>> X = np.linspace(0, 6, 1000)[:, None]
    >>> ridge = jl.Objective(jl.losses.Squared(), jl.penalties.L2(), kernel=Nystrom(jl.kernels.RBF(0.5), 30))
    >>> jl.path(ridge, X, np.sin(X), [1e-8])[0].predict([[np.pi / 2]]).round(3).tolist()
    [1.0]
    """

    kernel: Kernel
    n_landmarks: int = eqx.field(static=True)
    random_state: int = eqx.field(static=True)

    def __init__(
        self, kernel: Kernel | Callable[[Array, Array], Array], n_landmarks: int = 500, *, random_state: int = 0
    ) -> None:
        self.kernel = as_kernel(kernel)
        if isinstance(self.kernel, Whole):
            raise TypeError(f"Nystrom needs a function of two rows, which {self.kernel} is not")
        for name, value, least in (("n_landmarks", n_landmarks, 1), ("random_state", random_state, 0)):
            if not (isinstance(value, numbers.Integral) and value >= least):
                raise ValueError(f"{name} must be a whole number of at least {least}, but got {value!r}")
        self.n_landmarks, self.random_state = int(n_landmarks), int(random_state)
