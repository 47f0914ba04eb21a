from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Vector
from jaxlearn.problems.base import PenalizedProblem, Problem
from jaxlearn.solvers.base import Solver

if TYPE_CHECKING:
    import optax


class OptaxState(NamedTuple):
    x: Vector
    inner: "optax.OptState"


class Optax(Solver[Problem, OptaxState]):
    """x <- x + update, from any optax transformation of the whole objective's gradient.

    The transformation sees the user's pytree in `minimize`, and `(coef, intercept)` in `solve` and `path`. Line
    searches get the value function, so `optax.lbfgs()` works. The penalty must be smooth: `L2` or a plain function.

    >>> import jaxlearn as jl, optax
    >>> round(float(jl.minimize(lambda x: (x - 3) ** 2, 0.0, solver=Optax(optax.lbfgs())).x), 3)
    3.0
    """

    transformation: "optax.GradientTransformation" = eqx.field(static=True)

    needs_smooth_loss = True

    def __init__(self, transformation: "optax.GradientTransformation") -> None:
        import optax

        if not isinstance(transformation, optax.GradientTransformation):
            raise TypeError(f"Optax takes an optax transformation, such as optax.lbfgs(), not {transformation!r}")
        self.transformation = transformation

    def check(self, problem: Problem) -> None:
        if isinstance(problem, PenalizedProblem) and not problem.differentiable:
            raise ValueError(
                f"Optax needs a smooth objective, but the penalty in '{problem.description}' has a kink or a "
                "constraint. Use ProximalNewton, Nesterov, GradientDescent or MM, which apply its prox."
            )

    def init(self, problem: Problem, x: Vector) -> OptaxState:
        state = OptaxState(x, self.transformation.init(_arrays(problem, x)))
        # Some transformations start with other dtypes than they go on with, which a compiled loop refuses.
        later = jax.eval_shape(lambda: self.step(problem, state))
        return jax.tree.map(lambda leaf, like: jnp.asarray(leaf, like.dtype), state, later)

    def step(self, problem: Problem, state: OptaxState) -> OptaxState:
        import optax

        def objective(parameters: "optax.Params") -> Array:
            return problem.value(problem.pack(parameters).astype(state.x.dtype))

        parameters = _arrays(problem, state.x)
        value, grad = jax.value_and_grad(objective)(parameters)
        update = optax.with_extra_args_support(self.transformation).update
        updates, inner = update(grad, state.inner, parameters, value=value, grad=grad, value_fn=objective)
        return OptaxState(problem.pack(optax.apply_updates(parameters, updates)), inner)


def _arrays(problem: Problem, x: Vector) -> "optax.Params":
    return eqx.filter(problem.unpack(x), eqx.is_inexact_array)
