"""Bad input that shows only once the engine has prepared the data. Under a trace it sets a status instead."""

import numpy as np

from jaxlearn.kernels.health import Health
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.tables import Names, column_name


def require_in_range(sizes: Numbers, names: Names) -> None:
    """Refuse a column whose squares would lose their digits. `sizes` has a row for each weighting."""
    limits = np.finfo(sizes.dtype)
    in_range = ((sizes > np.sqrt(limits.tiny / limits.eps)) & (sizes < np.sqrt(limits.max))).all(axis=0)
    if not in_range.all():
        column = column_name(int(np.argmin(in_range)), names)
        raise ValueError(f"the scale of {column} of X is too large or too small to square; rescale it")


def require_finite_start(is_finite: Numbers, has_model: bool) -> None:
    if has_model and not is_finite.all():
        raise ValueError(
            "the loss or its gradient is not finite at the model's start. Check that the model's parameters are "
            "finite, and that it and its derivatives are defined at every row of X."
        )
    if not is_finite.all():
        raise ValueError(
            "the loss or its derivative is not finite at the start, where every coefficient is zero. "
            "Check the scale of y and of the offset, and that the loss is defined at z = offset."
        )


def require_sound(values: Numbers, health: Health) -> None:
    if not (health.finite and np.isfinite(values).all()):
        raise ValueError("the kernel is NaN or overflows on these rows; check it, and the scale of X")
    if not health.symmetric:
        raise ValueError("the kernel is not symmetric: k(x, z) and k(z, x) differ on these rows")
