"""A large kernel problem with a kink, solved a working set of rows at a time."""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import numpy as np

from jaxlearn.certificates.dual import Point, certify_box
from jaxlearn.lanes import select, wide
from jaxlearn.linalg import inner, largest
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.solvers.dual_finish import AscentThenNewton
from jaxlearn.solvers.dual_loop import DualSolver, finish
from jaxlearn.solvers.dual_newton import better
from jaxlearn.spaces.hilbert import Hilbert
from jaxlearn.trees import Array, is_traced, namespace

FEWEST_ROWS, MOST_ROWS = 1024, 4096
REDUCTION = 0.03  # of a working set's own gap
MAX_INNER_STEPS = 200


class State(NamedTuple):
    point: Point  # the best so far
    beta: Array
    image: Array
    intercept: Array
    reduction: Array
    gained: Array  # the last round raised the dual by more than rounding

    @property
    def x(self) -> Array:
        return self.point.x


class Decomposition(DualSolver):
    """Block coordinate ascent. The lanes share a working set, its matrix, and one product with the rows that moved.

    Attributes:
        room: the most rows whose matrix the memory budget allows.
    """

    room: int = eqx.field(static=True)

    default_max_iter = 1000
    patience = 5

    def begin(self, problem: BoxProblem, beta: Array, w: Array) -> State:
        image = problem.space.times(beta)
        point = certify_box(problem, beta, beta, image, beta)
        return State(point, beta, image, point.intercept, REDUCTION + 0 * point.gap, point.norm == point.norm)

    def step(self, problem: BoxProblem, state: State) -> State:  # type: ignore[override]
        assert isinstance(problem.space, Hilbert)
        xp, residuals = namespace(state.beta), problem.target - state.image - wide(state.intercept)
        rows = self._choose(problem, state.beta, residuals)
        old, slopes = state.beta[..., rows], residuals[..., rows]
        new = _solve_part(problem, rows, old, slopes, state.reduction)
        change = problem.space.part_times(rows, new - old)
        gain = inner(new - old, slopes - change[..., rows] / 2)
        if problem.tube is not None:
            gain = gain - problem.tube * (abs(new) - abs(old)).sum(axis=-1)
        noise = problem.space.blur(state.beta) * abs(new - old).sum(axis=-1)

        if is_traced(new):
            beta = state.beta.at[rows].set(new)
        else:
            beta = state.beta.copy()
            beta[:, rows] = new
        beta, image = select(gain >= -noise, (beta, state.image + change), (state.beta, state.image))
        point = certify_box(problem, beta, beta, image, beta)
        intercept = point.intercept * xp.where(point.x.any(axis=-1), largest(beta) / largest(point.x), 1)
        reduction = xp.where(gain > noise, xp.minimum(2 * state.reduction, REDUCTION), state.reduction / 30)
        return State(better(point, state.point), beta, image, intercept, reduction, gain > noise)

    def _tried_in_earnest(self, state: State) -> Array:
        return ~state.gained

    def _choose(self, problem: BoxProblem, beta: Array, residuals: Array) -> Array:
        """Half free rows, and a quarter each of those that press hardest up and down: the equality needs both."""
        xp, n = namespace(beta), beta.shape[-1]
        free, (rising, falling) = problem.is_free(beta), problem.violations(beta, residuals)

        def ranks(scores: Array) -> Array:
            """Each row's best place in any lane, so that no lane starves."""
            return xp.where(scores > -np.inf, xp.argsort(xp.argsort(-scores)), 2 * n).reshape(-1, n).min(axis=0)

        turns = xp.minimum(ranks(xp.where(free, xp.maximum(rising, falling), -np.inf)), 2 * ranks(rising))
        free = free.reshape(-1, n).any(axis=0)
        wanted = 2 * FEWEST_ROWS if is_traced(beta) else np.clip(1.5 * free.sum(), FEWEST_ROWS, MOST_ROWS)
        return xp.sort(xp.argsort(xp.minimum(turns, 2 * ranks(falling)))[: min(int(wanted), self.room)])


def _solve_part(problem: BoxProblem, rows: Array, beta: Array, residuals: Array, reduction: Array) -> Array:
    """Raise the dual through these rows alone."""
    xp, solver, part = namespace(beta), AscentThenNewton(), problem.among(rows, beta, residuals)
    unit = reduction * solver.init(part, beta).point.gap + np.finfo(beta.dtype).tiny
    part = dataclasses.replace(part, unit=unit)
    tol = xp.where(problem.definite, 1, 1e-8).astype(beta.dtype)  # an indefinite part has only its residual
    return finish(solver, part, solver.init(part, beta), tol, MAX_INNER_STEPS)[0].x
