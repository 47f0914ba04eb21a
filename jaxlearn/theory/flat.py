"""A problem on a flat vector, as a solver is given it, so that its steps can run with no certificate between them."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.api.minimize import function_problem
from jaxlearn.engine.algebra import linear_algebra
from jaxlearn.engine.embedding import Embedding
from jaxlearn.engine.families import Nonsmooth, Smooth
from jaxlearn.engine.prepare import design_of
from jaxlearn.numerics.arrays import Vector
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.penalties.sums import has_exact_prox
from jaxlearn.problems.base import PenalizedProblem
from jaxlearn.problems.build import Formulation, risk_of
from jaxlearn.problems.certificates import function
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.problems.linear import LinearProblem, Parameters
from jaxlearn.problems.spaces.columns import Columns
from jaxlearn.problems.task import Task
from jaxlearn.solvers import Nesterov, Solver
from jaxlearn.solvers.base import iterate_of
from jaxlearn.solvers.dual_loop import DualSolver

Posed: TypeAlias = Task | tuple[Any, ...]  # a task with no kernel, or the arguments of `function_problem` and L


def flatten(posed: Posed, solver: Solver) -> tuple[Any, Array]:
    """The problem and its start, traced."""
    if isinstance(posed, Task):
        return _of_task(posed.checked(float), solver)
    fn, x0, args, penalty, smoothness = posed
    problem, x = function_problem(fn, x0, args, penalty)
    problem = function.with_baseline(dataclasses.replace(problem, smoothness=smoothness), problem.feasible(x))
    return problem, problem.feasible(x)


def as_written(posed: Posed) -> tuple[Any, Array]:
    """`flatten` for a textbook solver, whose x is the parameters themselves: neither centred, nor the dual's."""
    return flatten(posed, Nesterov())


def _of_task(task: Task, solver: Solver) -> tuple[LinearProblem | BoxProblem, Array]:
    objective, X, weights = task.objective, task.X, task.weights
    if not has_exact_prox(objective.penalty):
        raise ValueError(f"the textbook methods need an exact prox, which '{objective}' lacks")
    if isinstance(solver, DualSolver):
        embedding, risk = Embedding.of_task(task), risk_of(objective.loss, task.y, weights, task.offset)
        dual = BoxProblem.of(embedding.space, embedding.health.definite, risk, objective.intercept)
        return dual.at(task.lam * embedding.strength), jnp.zeros_like(weights)
    design = design_of(X, weights, objective.intercept, objective.intercept)[0]
    problem = Formulation.of(objective, X.shape[1], X.dtype).problem(design, task.y, weights, task.offset)
    problem = replace(problem, algebra=linear_algebra(problem.design.shape, objective.loss, X.dtype))
    problem = (Smooth if objective.loss.smooth else Nonsmooth).of(problem.indexed().with_free_basis())[0]
    problem = dataclasses.replace(problem, raw=not solver.centred).at(task.lam)
    return problem, problem.feasible(jnp.zeros_like(problem.design.scale))


def parameters_reader(posed: Posed, solver: Solver) -> Callable[[PyTree], PyTree]:
    """A function from the solver's state to the parameters that a fit would report."""
    problem = flatten(posed, solver)[0]
    if not isinstance(posed, Task):
        return lambda state: problem.unpack(iterate_of(state))
    if not isinstance(solver, DualSolver):
        return lambda state: problem.reported(iterate_of(state))
    embedding = Embedding.of_task(posed.checked(float))
    assert isinstance(embedding.space, Columns)
    units, mean = embedding.units, embedding.space.design.mean
    return lambda state: Parameters(state.point.w * units, state.point.intercept - inner(state.point.w, mean))


def smallest_subgradient(problem: PenalizedProblem, x: Vector) -> Vector:
    """Its entries, up to their signs. With no prox it is the gradient."""
    ones = jnp.ones_like(x)
    return problem.penalty.proximal.violations(x, problem.grad(x), problem.lam, ones, ones[0])


def value_of(problem: Any, state: PyTree) -> Array:
    return problem.value(iterate_of(state)) if hasattr(problem, "value") else state.point.certificate.value
