"""The derivative rules. Each takes a closure, so that a user's function may close over what is differentiated."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlearn.engine.implicit.krylov import solve_linear
from jaxlearn.numerics.arrays import FlagLike, Vector
from jaxlearn.numerics.lanes import batched_like
from jaxlearn.numerics.programs import may_hide_tracers, tracing_settings
from jaxlearn.numerics.trees import Result, Tree, constant


def with_derivatives(values: Tree, formula: Callable[[], Tree], exist: FlagLike) -> Tree:
    """The values, with the derivatives of a formula for them, or with NaN. Only a derivative runs the formula.

    A closure is traced at once, to find the arrays that it reads. A `Partial` shows them, so its trace can wait too.
    """
    shows_its_arrays = isinstance(formula, jax.tree_util.Partial) and not may_hide_tracers(formula.args)
    return _carry(values, formula if shows_its_arrays else eqx.filter_closure_convert(formula), exist)


@eqx.filter_custom_jvp
def _carry(values: Tree, formula: Callable[[], Tree], exist: FlagLike) -> Tree:
    return batched_like((values, formula, exist), values)  # a rule and its function must be batched alike


@_carry.def_jvp
@tracing_settings()  # a rule is traced later, outside the program that it belongs to
def _(primals: tuple[Tree, Callable[[], Tree], FlagLike], tangents: tuple[object, ...]) -> tuple[Tree, Tree]:
    _, formula, exist = primals
    # The formula of a failed fit may hold NaN. Masking its tangents keeps that from other lanes in reverse mode.
    masked = jax.tree.map(lambda tangent: jnp.where(exist, tangent, 0), tangents[1])
    changes = _change(lambda formula: formula(), formula, masked)
    # Where no derivative exists, NaN must link every moving input to every output, even if the formula is flat.
    spoiled = sum(_nan_unless(exist, jnp.where(exist, 0, tangent)).sum() for tangent in jax.tree.leaves(tangents[1]))

    def or_nan(change: Array) -> Array:
        return _nan_unless(exist, jnp.where(exist, change, jnp.asarray(spoiled, change.dtype)))

    return _carry(*primals), jax.tree.map(or_nan, changes)


def _nan_unless(exist: FlagLike, change: Array) -> Array:
    """Where no derivative exists, make every nonzero change NaN. It acts alike in forward and in reverse mode."""

    def scale(_: object, change: Array) -> Vector:
        return jnp.where(exist | (change == 0), change, jnp.nan)

    return jax.lax.custom_linear_solve(lambda change: change, change, scale, symmetric=True)


def only_if(exist: FlagLike, values: Tree) -> Tree:
    """The values, with their own derivatives where those exist."""
    return with_derivatives(constant(values), lambda: values, exist)


def root(conditions: Callable[[Tree], Tree], found: Tree) -> Tree:
    """`found`, with the derivatives that keep `conditions` at zero.

    The conditions have the shape of `found`. Entries that they ignore have zero derivatives.
    """
    flat, unravel = ravel_pytree(found)
    return unravel(_root(flat, eqx.filter_closure_convert(lambda x: ravel_pytree(conditions(unravel(x)))[0], flat)))


@eqx.filter_custom_jvp
def _root(x: Vector, conditions: Callable[[Array], Array]) -> Array:
    return batched_like(conditions, x)


@_root.def_jvp
@tracing_settings()
def _(primals: tuple[Vector, Callable[[Array], Array]], tangents: tuple[object, ...]) -> tuple[Array, Array]:
    x, conditions = _root(*primals), primals[1]  # through the rule again, for higher derivatives
    drift = _change(lambda conditions: conditions(x), conditions, tangents[1])
    return x, jax.lax.custom_linear_solve(jax.linearize(conditions, x)[1], -drift, solve_linear, solve_linear)


def _change(fn: Callable[[Tree], Result], tree: Tree, tangent: object) -> Result:
    """The JVP of fn. Leaves whose tangent is None are left out, since zero times an infinite bound is NaN."""
    moving, still = eqx.partition(
        tree, jax.tree.map(lambda leaf: leaf is not None, tangent, is_leaf=lambda a: a is None)
    )
    return jax.jvp(lambda moving: fn(eqx.combine(moving, still)), (moving,), (tangent,))[1]
