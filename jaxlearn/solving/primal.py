"""`solve` for a smooth loss on the columns of X."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from jaxlearn.certificates import linear as certificates
from jaxlearn.design.dense import traced_design
from jaxlearn.losses.coupled import is_shiftless
from jaxlearn.penalties.ball import Ball
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.sums import Split, is_ridge
from jaxlearn.problems.build import linear_problem
from jaxlearn.results import Fit
from jaxlearn.solvers.base import iterate_of
from jaxlearn.solving import driver
from jaxlearn.solving.task import Task
from jaxlearn.trees import PyTree


def solve_primal(task: Task, options: driver.Options) -> Fit:
    objective, X, y, weights, offset, lam, radius, start, valid = task
    design = traced_design(X, weights, objective.intercept, is_shiftless(objective.loss))
    problem = linear_problem(objective, design, y, weights, offset, lam)
    problem, ball = dataclasses.replace(problem, raw=not options.solver.centred), None
    if radius is not None:
        assert isinstance(problem.penalty.proximal, Elastic)
        ball = Ball(problem.penalty.proximal, radius, is_ridge(objective.penalty))
        changes: Any = {"description": f"{objective}, within a radius", "differentiable": False, "ridge": False}
        problem = dataclasses.replace(problem, penalty=Split((), ball), **changes)
    options.solver.check(problem)
    problem = certificates.with_baseline(problem.with_free_basis())[0].at(lam)
    x = jnp.zeros_like(problem.design.scale) if start.coef is None else problem.pack(start[:2])
    ended = driver.run(problem, x, valid, certify_state if ball is None else _certify_in_ball, options)
    x, fields = ended.x, driver.result_fields(ended)
    coef, intercept = problem.reported(x)
    if ball is not None:
        lam = ball.multiplier(x, problem.centred().grad(problem.centre(x))) + 0 * x[0]
    return Fit(coef=coef, intercept=intercept, lam=lam, **fields)


def certify_state(problem: Any, state: PyTree) -> certificates.Certificate:
    return certificates.certify(problem, iterate_of(state))


def _certify_in_ball(problem: Any, state: PyTree) -> certificates.Certificate:
    # Inside the ball the fit is one at lam = 0, where a gap would be its gradient's rounding times the radius.
    closes = problem.gap_closes & problem.penalty.proximal.touches(iterate_of(state))
    return certify_state(dataclasses.replace(problem, gap_closes=closes), state)
