"""The subproblem of proximal Newton and of MM: a quadratic model of f, plus g."""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxlearn.linalg import contract, epsilon, estimate_top_eigenvalue, inner, largest
from jaxlearn.problems.base import Operator, PenalizedProblem, Problem
from jaxlearn.solvers.nesterov import Nesterov, NesterovState
from jaxlearn.solvers.semismooth import newton_steps
from jaxlearn.solvers.steps import StepRule
from jaxlearn.trees import Array

EIGENVALUE_MARGIN = 1.1  # FISTA stays stable up to a step of 4 / (3 L), which leaves more room still


class DenseCurvature(NamedTuple):
    """A matrix H, with H <= top * diag(H)."""

    matrix: Array
    diagonal: Array
    top: Array
    coarse: Array  # in float32, with a unit diagonal

    @classmethod
    def of(cls, matrix: Array) -> "DenseCurvature":
        diagonal = jnp.abs(jnp.diagonal(matrix))
        units = _inverse_root(diagonal)
        coarse = (matrix * units * units[:, None]).astype(jnp.float32)
        top = estimate_top_eigenvalue(lambda v: contract(coarse, v, 1, 0), coarse[0]).astype(matrix.dtype)
        return cls(matrix, diagonal, EIGENVALUE_MARGIN * top, coarse)

    def times(self, d: Array) -> Array:
        return contract(d, self.matrix, 0, 0)

    def roughly_times(self, d: Array, size: Array) -> Array:
        """Two to three times faster. d is a correction to x, so its seven digits add to those that x has already."""
        roots = jnp.sqrt(self.diagonal)
        return contract((d * roots * (1 / size)).astype(jnp.float32), self.coarse, 0, 0).astype(d.dtype) * roots * size


class ImplicitCurvature(NamedTuple):
    """A matrix that is too large to form."""

    times: Callable[[Array], Array]
    diagonal: Array
    top: Array

    @classmethod
    def of(cls, operator: Operator) -> "ImplicitCurvature":
        times, diagonal = operator
        units = _inverse_root(diagonal)
        return cls(times, diagonal, EIGENVALUE_MARGIN * estimate_top_eigenvalue(lambda v: units * times(units * v), units))

    def roughly_times(self, d: Array, size: Array) -> Array:
        return self.times(d)


Curvature = DenseCurvature | ImplicitCurvature


def _inverse_root(diagonal: Array) -> Array:
    return jnp.where(diagonal > 0, jax.lax.rsqrt(diagonal), 0)


class Model(Problem):
    """slope . d + d' (stretch * H + diag(damping)) d / 2 + g(x), with d = x - anchor."""

    outer: PenalizedProblem
    anchor: Array
    slope: Array
    curvature: Curvature
    stretch: Array
    damping: Array
    size: Array = None  # of a typical move; given, it allows rough products

    def times(self, d: Array) -> Array:
        product = self.curvature.times(d) if self.size is None else self.curvature.roughly_times(d, self.size)
        return self.stretch * product + self.damping * d

    def smooth_value(self, x: Array) -> Array:
        return inner(self.slope + self.times(x - self.anchor) / 2, x - self.anchor)

    def grad(self, x: Array) -> Array:
        return self.slope + self.times(x - self.anchor)

    def prox_value(self, x: Array) -> Array:
        return self.outer.prox_value(x)

    def prox(self, x: Array, step: Array) -> Array:
        return self.outer.prox(x, step)


def minimize_model(model: Model, reduction: Array) -> Array:
    """Cut the model's optimality violation by the factor `reduction`, or get as far as a bounded effort allows.

    Restarted FISTA, scaled by the diagonal, does the work. Where that is slow, Newton steps finish.
    """
    outer, anchor, curvature = model.outer, model.anchor, model.curvature
    lanes, scale, eps = outer.lanes, outer.scale(anchor), epsilon(anchor)
    steps = 1 / outer.penalty.proximal.metric(model.stretch * curvature.top * curvature.diagonal + model.damping)

    def violation(before: Array, after: Array) -> Array:
        """Of a proximal gradient step, less what rounding explains."""
        return largest(jnp.maximum(jnp.abs(after - before) - 2 * eps * jnp.abs(after), 0) / (steps * scale))

    first = model.prox(anchor - steps * model.slope, steps)
    target = reduction * violation(anchor, first)
    size = largest((first - anchor) * jnp.sqrt(curvature.diagonal))
    rough = eqx.tree_at(lambda m: m.size, model, jnp.where(size > 0, size, 1), is_leaf=lambda leaf: leaf is None)
    nesterov = eqx.tree_at(lambda solver: solver.rule, Nesterov(), StepRule(fixed=steps))
    dense = isinstance(curvature, DenseCurvature)
    budget = 100 + 2 * anchor.size if dense else 500  # about the price of a few Newton steps

    def iterate(carry: tuple[NesterovState, Array]) -> tuple[NesterovState, Array]:
        state = nesterov.step(rough, carry[0])
        return state, violation(carry[0].ahead, state.x)

    def unfinished(carry: tuple[NesterovState, Array]) -> Array:
        state, left = carry
        return lanes.any((left > target) & ((left < jnp.inf) | (state.count == 0))) & (state.count < budget)

    state, left = jax.lax.while_loop(unfinished, iterate, (nesterov.init(rough, first), jnp.full_like(target, jnp.inf)))
    if not isinstance(curvature, DenseCurvature):
        return state.x
    matrix = lambda: model.stretch * curvature.matrix + jnp.diag(model.damping)  # noqa: E731
    # Below this reduction, the rough products' own error would pass for convergence.
    left = jnp.where(reduction < 1e-6, jnp.inf, left)
    return newton_steps(model, matrix, outer.penalty.proximal.separable, steps / 2, state.x, left, target, violation, lanes)
