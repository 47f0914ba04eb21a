"""Helpers for pytrees whose leaves may be NumPy arrays, JAX arrays or tracers."""

import dataclasses
import hashlib
import numbers
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxlearn.numerics.arrays import Numbers, unmasked

PyTree = Any
_ARRAYS = jax.Array, np.ndarray, np.generic, jax.ShapeDtypeStruct
AnyModule = TypeVar("AnyModule", bound=eqx.Module)
Tree = TypeVar("Tree")
Carry = TypeVar("Carry")
Result = TypeVar("Result")
Rule = Callable[[np.ndarray], np.ndarray | np.bool_ | bool]  # whether each entry of a parameter is allowed


class Module(eqx.Module):
    """An `eqx.Module` with plain bound methods.

    equinox wraps each bound method in a pytree, which takes 100 microseconds and which `jax.jit` cannot hash.
    """

    __getattribute__ = object.__getattribute__


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Static(Generic[Tree]):
    """A pytree without its arrays."""

    structure: jax.tree_util.PyTreeDef
    others: tuple[object, ...]  # the leaves, with None for each array

    @staticmethod
    def split(tree: Result) -> tuple["Static[Result]", list[Array]]:
        leaves, structure = jax.tree.flatten(tree)
        others = tuple(None if isinstance(leaf, _ARRAYS) else leaf for leaf in leaves)
        return Static(structure, others), [leaf for leaf, other in zip(leaves, others, strict=True) if other is None]

    def join(self, arrays: Iterable[object]) -> Tree:
        left = iter(arrays)
        return self.structure.unflatten([next(left) if other is None else other for other in self.others])


def replace(module: AnyModule, **changes: object) -> AnyModule:
    """`dataclasses.replace` without equinox's checks, which take a hundred times as long as the copy."""
    copy = object.__new__(type(module))
    vars(copy).update(vars(module), **changes)
    return copy


def concatenate(parameters: Sequence[Numbers]) -> Any:
    """A user's numbers stay in NumPy unless one is a JAX array, so that a plan can read them under `jit` too."""
    return (jnp if any(isinstance(part, jax.Array) for part in parameters) else np).concatenate(parameters)


def tracers(tree: object) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer)]


def is_traced(tree: object) -> bool:
    return bool(tracers(tree))


def device_arrays(tree: object) -> list[Array]:
    """The JAX arrays that have values, and so lie on some devices."""
    leaves = jax.tree.leaves(tree)
    return [leaf for leaf in leaves if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)]


def digest(array: Array) -> Hashable:
    """Equal for arrays with equal contents. A tracer has none, and equals only itself."""
    if is_traced(array):
        return id(array)
    is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    contents = np.asarray(jax.random.key_data(array) if is_key else array)
    return contents.shape, contents.dtype, hashlib.sha256(contents.tobytes()).digest()


def blank(fn: Callable[..., Tree], *args: object) -> Tree:
    """Zeros in the shape of fn's result, without computing it."""
    return jax.tree.map(lambda like: jnp.zeros(like.shape, like.dtype), jax.eval_shape(fn, *args))


def is_number(leaf: Any) -> bool:
    """Whether the leaf is a number or an array of numbers. Booleans are not."""
    return type(leaf) in (int, float, complex) or (eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.number))


def cast_floats(tree: Tree, dtype: DTypeLike) -> Tree:
    """Make every floating leaf an array of one dtype. Python floats become arrays, so new values compile nothing."""
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if eqx.is_inexact_array(leaf) else leaf, floats_as_arrays(tree))


def floats_as_arrays(tree: Tree) -> Tree:
    """Turn Python floats into arrays, which `eqx.filter_jit` traces instead of compiling for each value."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, float) else leaf, tree)


def as_pytree(fn: Callable[..., Result], what: str) -> Callable[..., Result]:
    """Wrap a plain function so that it passes through `jit`. A callable pytree keeps its parameters as leaves."""
    if isinstance(fn, type):
        raise TypeError(f"{what} is the class {fn.__name__}; pass an instance, as in {fn.__name__}()")
    if not callable(fn):
        raise TypeError(f"{what} must be a function, not {fn!r}")
    return jax.tree_util.Partial(fn) if jax.tree_util.all_leaves([fn]) else fn


def parameter(value: object, name: str, rule: str, holds: Rule) -> Any:
    """A numeric parameter as a float or a private array, checked against its rule unless it is being traced."""
    if is_traced(value):
        return value
    array = np.array(unmasked(value), dtype=float)
    if not np.all(holds(array)):
        raise ValueError(f"{name} must be {rule}, but got {value}")
    return array if array.ndim else float(array)


def scalar(value: Any, name: str, rule: str, holds: Rule) -> Any:
    """A `parameter` that is one number."""
    if np.ndim(value):
        raise ValueError(f"{name} must be one number, but has shape {np.shape(value)}")
    return parameter(value, name, rule, holds)


def positive(value: object, name: str) -> Any:
    return scalar(value, name, "positive and finite", lambda a: np.isfinite(a) & (a > 0))


def non_negative(value: object, name: str) -> Any:
    return scalar(value, name, "finite and not negative", lambda a: np.isfinite(a) & (a >= 0))


def at_least_one(value: object, name: str) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, but got {value!r}")
    return int(value)


def constant(tree: Tree) -> Tree:
    """The same values, with no derivatives."""
    return jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf) if isinstance(leaf, jax.Array) else leaf, tree)
