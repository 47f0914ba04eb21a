"""Models that are not linear: any callable pytree that gives z for one row."""

from collections.abc import Callable
from typing import TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.numerics.arrays import Matrix, Predictions, Vector
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.trees import PyTree, as_pytree, is_number
from jaxlearn.numerics.watch import watched

ModelLike: TypeAlias = Callable[[Array], Array]


class Model(eqx.Module):
    """z = fn(params, x) for one row x, as the `model` of an `Objective`. Any Equinox module can be one too.

    Args:
        fn: a pure JAX function, which gives one number, or with K outputs a vector of K.
        params: any pytree. Its numbers are fitted, and start where they are.

    >>> import jax.numpy as jnp, jaxlearn as jl
    >>> decay = Model(lambda p, x: p["size"] * jnp.exp(-p["rate"] * x[0]), {"size": 1, "rate": 1})
    >>> objective = jl.Objective(jl.losses.Squared(), model=decay, intercept=False)
    >>> fit = jl.solve(objective, [[0.0], [1.0], [2.0]], [8.0, 4.0, 2.0])
    >>> {name: round(float(value), 3) for name, value in fit.model.params.items()}
    {'rate': 0.693, 'size': 8.0}
    """

    fn: Callable[[PyTree, Array], Array]
    params: PyTree

    def __init__(self, fn: Callable[[PyTree, Array], Array], params: PyTree) -> None:
        self.fn, self.params = as_pytree(fn, "fn"), jax.tree.map(_as_floats, params)

    def __call__(self, x: Array) -> Array:
        return self.fn(self.params, x)


def _as_floats(leaf: PyTree) -> PyTree:
    """Numbers become floats, and never stay the caller's NumPy array."""
    if not is_number(leaf):
        return leaf
    floats = 1.0 * leaf  # a float keeps its precision
    return floats if isinstance(leaf, jax.Array) else np.array(floats)


def layout_of(model: object) -> Layout:
    """Where a model's floats lie in the flat vector of its parameters."""
    return Layout(model, only_floats=True)


def check_model(model: ModelLike) -> None:
    if not callable(model) or not layout_of(model).size:
        raise TypeError(
            "model must be a callable pytree with floats to fit, such as an Equinox module. "
            "For a function, pass jaxlearn.Model(fn, params)."
        )
    if any(jnp.iscomplexobj(leaf) for leaf in jax.tree.leaves(model) if is_number(leaf)):
        raise ValueError("a model's parameters must be real, but some are complex")


def predictions_of(model: ModelLike, X: Matrix, outputs: int | None) -> Predictions:
    """model(x) for each row, in the shape (rows,) or (outputs, rows)."""

    def of_row(row: Vector) -> Array:
        z = jnp.asarray(watched(model, "__call__", row), X.dtype)
        if z.size != (outputs or 1):
            wanted = f"{outputs} numbers, one for each output or class" if outputs else "one number"
            raise ValueError(f"for one row the model must give {wanted}, but it gave shape {z.shape}")
        return z.reshape((outputs,) if outputs else ())

    return jax.vmap(of_row, out_axes=-1)(X)
