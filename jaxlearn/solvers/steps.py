"""The step-size rules of the first-order methods."""

from collections.abc import Callable
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxlearn.numerics.arrays import Count, Flag, Scalar, ScalarLike, Vector
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.trees import as_pytree, positive
from jaxlearn.numerics.watch import watched
from jaxlearn.problems.base import Problem
from jaxlearn.problems.function import Evaluated

StepArgument = float | Callable[[Array], Array] | Literal["backtracking"] | None

GROWTH = 1.1
MAX_HALVINGS = 100
ARMIJO = 1e-4  # the share of the linear model's decrease that a step must reach


class StepRule(eqx.Module):
    """A fixed step, a schedule, backtracking, or with none of them 1/L where L is known and backtracking elsewhere."""

    fixed: ScalarLike | None = None
    schedule: Callable[[Array], Array] | None = None
    backtracking: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, step: StepArgument, name: str = "step") -> "StepRule":
        if step is None:
            return cls()
        if callable(step):
            return cls(schedule=as_pytree(step, name))
        if not isinstance(step, str):
            return cls(fixed=positive(step, name))
        if step != "backtracking":
            raise ValueError(f"step must be a number, a schedule, 'backtracking' or None, but got {step!r}")
        return cls(backtracking=True)

    @property
    def is_given(self) -> bool:
        return self.fixed is not None or self.schedule is not None

    def given(self, count: Count, dtype: DTypeLike) -> Array:
        return jnp.asarray(self.fixed if self.schedule is None else watched(self.schedule, "__call__", count), dtype)

    def searches(self, problem: Problem) -> bool:
        return not self.is_given and (self.backtracking or not problem.has_curvature_bound())

    def first(self, problem: Problem, x: Vector) -> Array:
        if self.searches(problem):
            return secant_step(problem, x)
        if self.is_given:
            return self.given(jnp.zeros((), jnp.int32), x.dtype)
        bound = problem.curvature_bound()
        assert bound is not None
        return 1 / jnp.where(bound > 0, bound, 1)

    def descend(self, problem: Problem, x: Vector, step: Array, count: Count, grow: bool) -> tuple[Array, Array]:
        """One proximal gradient step from x, and the step size that it used."""
        if self.searches(problem):
            return _backtrack(problem, x, jnp.minimum(GROWTH * step, 1e30) if grow else step)
        if self.schedule is not None:
            step = self.given(count, x.dtype)
        return problem.prox(x - step * problem.grad(x), step), step


def secant_step(problem: Problem, x: Vector) -> Array:
    """A first step to try: the inverse curvature along the gradient, which is never below 1/L."""
    grad = problem.grad(x)
    probe = 1e-3 * (1 + largest(x)) / largest(grad)
    step = probe * jnp.linalg.norm(grad) / jnp.linalg.norm(problem.grad(x - probe * grad) - grad)
    step = jnp.where(jnp.isfinite(step), step, 1e6 * probe)
    return jnp.where(jnp.isfinite(step) & (step > 0), step, 1)


def _backtrack(problem: Problem, x: Vector, step: Array) -> tuple[Array, Array]:
    """Halve the step until the quadratic with curvature 1/step lies above f at the new point."""
    value, grad = problem.smooth_value_and_grad(x)

    def attempt(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        _, step, _, count = carry
        step = step / 2
        new = problem.prox(x - step * grad, step)
        new_value, new_grad = problem.smooth_value_and_grad(new)
        move = new - x
        # Near the optimum, rounding swamps differences of values long before it swamps differences of gradients.
        level = jnp.abs(new_value - value) <= epsilon(x) ** 0.5 * jnp.abs(value)
        excess = jnp.where(level, inner(new_grad - grad, move) / 2, new_value - value - inner(grad, move))
        return new, step, excess <= inner(move, move) / (2 * step), count + 1

    def unfinished(carry: tuple[Array, Array, Array, Array]) -> Flag:
        return ~carry[2] & (carry[3] < MAX_HALVINGS) & (jnp.isfinite(value) | (carry[3] == 0))

    new, found, accepted, _ = jax.lax.while_loop(unfinished, attempt, (x, 2 * step, jnp.array(False), jnp.int32(0)))
    return jnp.where(accepted, new, jnp.nan), jnp.where(accepted, found, step)


def judge_step(old: Evaluated, new: Evaluated) -> tuple[Flag, Scalar]:
    """Whether the objective has fallen by enough, and its change. A step out of its domain fails."""
    eps, move, of_penalty = epsilon(old.x), new.x - old.x, new.penalty - old.penalty
    # Near the optimum, rounding swamps differences of values long before it swamps differences of gradients.
    is_level = abs(new.value - old.value) <= eps**0.75 * abs(old.value)
    change = jnp.where(is_level, inner(old.grad + new.grad, move) / 2, new.value - old.value) + of_penalty
    promised = jnp.minimum(inner(old.grad, move) + of_penalty, 0)
    is_finite = jnp.isfinite(new.value) & jnp.isfinite(new.grad).all()
    return is_finite & (change <= ARMIJO * promised + 4 * eps * abs(old.penalty)), change
