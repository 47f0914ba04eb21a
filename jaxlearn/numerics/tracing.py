"""What differs between concrete and traced arrays, for code that runs on both."""

from collections.abc import Callable
from types import ModuleType

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.programs import is_transformed
from jaxlearn.numerics.trees import Result, Tree, is_traced


def namespace(*trees: object) -> ModuleType:
    """NumPy, which compiles nothing, unless an array is traced and needs `jax.numpy`."""
    return jnp if is_traced(trees) else np


def is_on_host(*trees: object) -> bool:
    """Whether a call is made on NumPy data and outside any trace, so that it can work in float64 and return NumPy."""
    return not (is_transformed() or any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)))


def if_concrete(read: Callable[[Tree], Result], tree: Tree, otherwise: Result) -> Result:
    """read(tree), which may check the values or branch on them. Traced values are unknown, and give `otherwise`."""
    return otherwise if is_traced(tree) else read(tree)


def is_printable(result: object, example: object) -> bool:
    """Whether a result holds concrete numbers. After `jax.tree.map`, its leaf `example` may be no array at all."""
    return eqx.is_array(example) and not is_traced(result)
