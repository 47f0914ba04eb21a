"""A function with constraints eq(x) = 0 and ineq(x) <= 0."""

import inspect
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.trees import Module, PyTree, as_pytree
from jaxlearn.numerics.watch import watched
from jaxlearn.problems.function import FunctionProblem
from jaxlearn.results.base import Multipliers

MAX_EXACT_NORMS = 64  # beyond this many variables and constraints, the gradients' norms are estimated


class Constraint(Module):
    """A user's function, or a list or dict of them. Each gets `args` too if it has parameters for them."""

    functions: PyTree
    takes_args: tuple[bool, ...] = eqx.field(static=True)

    def __init__(self, functions: object, name: str) -> None:
        leaves, structure = jax.tree.flatten(functions, is_leaf=callable)
        self.functions = jax.tree.unflatten(structure, [as_pytree(fn, name) for fn in leaves])
        self.takes_args = tuple(map(_takes_more_than_one, leaves))

    def __call__(self, x: object, args: tuple[object, ...]) -> PyTree:
        leaves, structure = jax.tree.flatten(self.functions, is_leaf=callable)
        values = [
            watched(fn, "__call__", x, *(args if takes_args else ()))
            for fn, takes_args in zip(leaves, self.takes_args, strict=True)
        ]
        return jax.tree.unflatten(structure, values)


def _takes_more_than_one(fn: Callable[..., object]) -> bool:
    parameters = list(inspect.signature(fn).parameters.values())
    needed = [p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return len(needed) > 1 or any(p.kind is p.VAR_POSITIONAL for p in parameters)


class Constrained(Module):
    """The constraints' values are one flat vector: the equalities, and then the inequalities."""

    objective: FunctionProblem
    eq: Constraint
    ineq: Constraint

    def unpack(self, x: Vector) -> PyTree:
        return self.objective.unpack(x)

    def parts(self, x: Vector) -> Multipliers:
        """The constraints' values, shaped as the user's functions give them."""
        given = Multipliers(*(constraint(self.unpack(x), self.objective.args) for constraint in (self.eq, self.ineq)))
        if any(jnp.result_type(leaf) == jnp.bool_ for leaf in jax.tree.leaves(given)):
            raise ValueError("a constraint must give numbers, not a comparison: for a <= b, pass ineq = a - b")
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, x.dtype), given)

    def values(self, x: Vector) -> Array:
        return ravel_pytree(self.parts(x))[0].astype(x.dtype)

    def like_parts(self, x: Vector, flat: Array) -> Multipliers:
        return ravel_pytree(self.parts(x))[1](flat)

    def is_inequality(self, x: Vector) -> np.ndarray:
        counts = [sum(leaf.size for leaf in jax.tree.leaves(part)) for part in jax.eval_shape(self.parts, x)]
        return np.repeat([False, True], counts)

    def excess(self, x: Vector) -> Array:
        """The values, with 0 for an inequality that holds."""
        values = self.values(x)
        return jnp.where(self.is_inequality(x), jnp.maximum(values, 0), values)

    def push(self, x: Vector, multipliers: Array) -> Array:
        """The constraints' part of the Lagrangian's gradient."""
        return jax.grad(lambda x: inner(multipliers, self.values(x)))(x)

    def gradient_norms(self, x: Vector, lengths: Array | float = 1.0) -> Array:
        """The norm of each constraint's gradient, with each coordinate in units of its length."""
        count = len(self.is_inequality(x))
        if min(x.size, count) <= MAX_EXACT_NORMS:
            norms = jnp.linalg.norm((jax.jacfwd if x.size <= count else jax.jacrev)(self.values)(x) * lengths, axis=1)
        else:
            directions = np.random.default_rng(0).standard_normal((16, x.size)).astype(x.dtype) * lengths
            norms = (jax.vmap(lambda d: jax.jvp(self.values, (x,), (d,))[1])(directions) ** 2).mean(axis=0) ** 0.5
        return jnp.where(jnp.isfinite(norms), norms, 0)


class AugmentedFunction(Module):
    """f plus the augmented Lagrangian's terms, whose gradient is `Constrained.push` at the next multipliers."""

    problem: Constrained
    multipliers: Array
    rho: Array

    def _shift(self, x: Vector) -> tuple[Array, Array]:
        """The values, held at the point where an inequality's next multiplier would fall below zero."""
        values, lowest = self.problem.values(x), -self.multipliers / self.rho
        slack = self.problem.is_inequality(x) & (values < lowest)
        return jnp.where(slack, lowest, values), slack

    def next_multipliers(self, x: Vector) -> Array:
        values, slack = self._shift(x)
        new = self.multipliers + self.rho * values
        return jnp.where(self.problem.is_inequality(x), jnp.where(slack, 0, jnp.maximum(new, 0)), new)

    def __call__(self, parameters: object, *args: object) -> Array:
        objective = self.problem.objective
        values = self._shift(objective.pack(parameters).astype(self.rho.dtype))[0]
        return objective.fn(parameters, *args) + inner(self.multipliers + self.rho * values / 2, values)
