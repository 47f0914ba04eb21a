"""Fitting a request: plan it, apply its reductions, run its batches under a driver, and undo the reductions."""

import contextlib
from collections.abc import Generator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.engine.batch import Batch
from jaxlearn.engine.drivers import Traced
from jaxlearn.engine.grid import Grid
from jaxlearn.engine.jobs import make_job
from jaxlearn.engine.perceptron import solve_perceptron
from jaxlearn.engine.plan import Plan, Scheduler
from jaxlearn.engine.planning import make_plan
from jaxlearn.engine.reductions import Solved
from jaxlearn.engine.request import Request
from jaxlearn.engine.routes import Route
from jaxlearn.engine.schedule import Schedule, solve_batch
from jaxlearn.losses import HardMargin
from jaxlearn.numerics.programs import apart_from_transformation, compiled, without_derivatives
from jaxlearn.numerics.trees import floats_as_arrays
from jaxlearn.status import Status


def fit(request: Request) -> Generator[Solved, None, None]:
    """The paths of the request's weightings, a batch at a time and in their order.

    Later batches may be under way, so close this if it is left unfinished.
    """
    with request.settings():
        plan, reduced = make_plan(request)
    with contextlib.closing(_run(plan, reduced.request)) as batches:
        for solved in batches:
            with request.settings():
                solved = reduced.back(solved)
            yield solved
    if plan.scheduler is Scheduler.SEPARATELY:
        del reduced  # and its table
        lams = cast(np.ndarray, solved.lam[0]) if isinstance(request.lams, Grid) else request.lams
        for index in range(1, plan.n_weightings):
            (solved,) = fit(request._replace(weightings=[request.weightings[index]], lams=lams))
            yield solved._replace(weightings=(index,))


def _run(plan: Plan, request: Request) -> Generator[Solved, None, None]:
    if plan.route is Route.PERCEPTRON:
        with request.settings():
            solved = solve_perceptron(plan, request)
        yield solved
    elif request.traced:
        yield apart_from_transformation(_in_one_program, plan._replace(solver=floats_as_arrays(plan.solver)), request)
    else:
        with contextlib.closing(Schedule(plan, request).batches()) as batches:
            yield from (_retried(request, solved) if plan.retries else solved for solved in batches)


@compiled
def _in_one_program(plan: Plan, request: Request) -> Solved:
    def find() -> Solved:
        weightings, valid = tuple(range(len(request.weightings))), jnp.asarray(request.valid)
        if plan.route is Route.DUAL and not isinstance(request.objective.loss, HardMargin):
            positive = request.lams if request.radius is None else request.radius
            valid &= True if isinstance(positive, Grid) else jnp.all(positive > 0)
        job, weights = make_job(plan, request, weightings)
        batch, lams = Batch.of(job, Traced(), weights, valid), request.task().lam
        if isinstance(request.lams, Grid):
            batch, tops = batch.with_lambda_max()
            lams = request.lams.lams(tops.lam[: request.grid_from], tops.zeroes[: request.grid_from])
        lams = jnp.broadcast_to(lams, (len(weightings), len(lams)))
        return solve_batch(request, weightings, batch.started(request.start, lams[0, 0]), lams)

    return without_derivatives(find)


def _retried(request: Request, solved: Solved) -> Solved:
    """Solve again, with no shortcut, the fits that a shortcut could not certify."""
    status = solved.fits.status
    is_left = (status != Status.CONVERGED.value) & (status != Status.INVALID_INPUT.value)
    fits = jax.tree.map(np.array, solved.fits) if is_left.any() else solved.fits
    for place in np.flatnonzero(is_left.any(axis=1)).tolist():
        left, weighting = is_left[place], request.weightings[solved.weightings[place]]
        plain = request._replace(shortcuts=False, summed=False, progress=False)
        (again,) = fit(plain._replace(weightings=[weighting], lams=np.asarray(solved.lam[place, left])))
        for old, new in zip(jax.tree.leaves(fits), jax.tree.leaves(again.fits), strict=True):
            old[place, left] = new[0]
    return solved._replace(fits=fits)
