"""A problem on a flat vector, as a solver is given it, so that its steps can run with no certificate between them."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.api.minimize import function_problem
from jaxlearn.engine.algebra import linear_algebra
from jaxlearn.engine.embedding import Embedding
from jaxlearn.engine.families import Nonsmooth, Smooth
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.operators import Dense
from jaxlearn.penalties.sums import has_exact_prox
from jaxlearn.problems.build import Formulation, risk_of
from jaxlearn.problems.certificates import function
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.problems.task import Task
from jaxlearn.solvers import Solver
from jaxlearn.solvers.base import iterate_of
from jaxlearn.solvers.dual_loop import DualSolver


def flatten(posed: Task | tuple[Any, ...], solver: Solver) -> tuple[Any, Array]:
    """The problem and its start, traced: from a task of `solve`, or the arguments of `function_problem` and L."""
    problem: Any
    if not isinstance(posed, Task):
        problem, x = function_problem(*posed[:-1])
        problem = function.with_baseline(dataclasses.replace(problem, smoothness=posed[-1]), problem.feasible(x))
    else:
        task = posed.checked(float)
        objective, X, y, weights, offset, lam = task.objective, task.X, task.y, task.weights, task.offset, task.lam
        if not has_exact_prox(objective.penalty):
            raise ValueError(f"the textbook methods need an exact prox, which '{objective}' lacks")
        if isinstance(solver, DualSolver):
            space, strength, health, _ = Embedding.of_task(task, solver, False, 0, 0 * lam)
            problem = BoxProblem.of(
                space, health.definite, risk_of(objective.loss, y, weights, offset), objective.intercept
            )
            return problem.at(lam * strength), jnp.zeros_like(weights)
        model, design = (
            Formulation.of(objective, X.shape[1], X.dtype),
            Dense.of(X, weights, *[objective.intercept] * 2)[0],
        )
        problem = model.problem(design, y, weights, offset)
        problem = replace(problem, algebra=linear_algebra(problem.design.shape, objective.loss, X.dtype))
        problem = problem.indexed().with_free_basis()
        problem = (Smooth if objective.loss.smooth else Nonsmooth).of(problem)[0]
        problem = dataclasses.replace(problem, raw=not solver.centred).at(lam)
        x = (
            jnp.zeros_like(problem.design.scale)
            if task.start.coef is None
            else problem.pack((task.start.coef, task.start.intercept))
        )
    return problem, problem.feasible(x)


def value_of(problem: Any, state: PyTree) -> Array:
    return problem.value(iterate_of(state)) if hasattr(problem, "value") else state.point.certificate.value
