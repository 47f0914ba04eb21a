"""The shapes of the arrays in compiled code. Each belongs to one fit: `vmap` adds the axes of lambdas and folds."""

from typing import TypeVar

import numpy as np
from jaxtyping import Array, Bool, Float, Int

Scalar = Float[Array, ""]
Flag = Bool[Array, ""]
Count = Int[Array, ""]  # or a status code
Vector = Float[Array, " size"]  # the coefficients and then the intercepts, or a gradient in them
Mask = Bool[Array, " size"]
Indices = Int[Array, " count"]
Weights = Float[Array, " rows"]  # or any other one number for each row
Predictions = Float[Array, "*outputs rows"]  # or the loss's slopes in them
Matrix = Float[Array, "_ _"]

# Also allow a Python or NumPy constant.
ScalarLike = Scalar | float
FlagLike = Flag | bool | np.bool_
CountLike = Count | int | np.int32

Numbers = Array | np.ndarray  # NumPy on the host, and JAX in a program or after a traced call

Values = TypeVar("Values")


def unmasked(values: Values) -> Values | np.ndarray:
    """The masked entries of a masked array become NaN, like any other missing value."""
    array: object = values
    if isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values)):
        array = np.ma.stack(values)
    if not isinstance(array, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(array):
        return array.data
    return np.ma.filled(array.astype(float if array.dtype.kind in "biuf" else object), np.nan)
