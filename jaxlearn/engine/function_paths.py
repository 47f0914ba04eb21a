"""The path of `minimize_path`. A function has no rows, so it needs no request, and is a batch of one weighting."""

from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import Number
from jaxlearn.engine.algebra import function_algebra
from jaxlearn.engine.batch import Batch, each_weighting
from jaxlearn.engine.drivers import Concrete, Driver, Traced
from jaxlearn.engine.grid import Grid
from jaxlearn.engine.implicit.functions import with_path_derivatives
from jaxlearn.engine.jobs import Job
from jaxlearn.engine.plan import Plan
from jaxlearn.engine.planning import function_plan
from jaxlearn.engine.prepare import Table
from jaxlearn.engine.state import Limits, Outcome
from jaxlearn.engine.stationary import StartedFunction
from jaxlearn.engine.thinning import starts_empty
from jaxlearn.numerics.arrays import CountLike, Numbers
from jaxlearn.numerics.lanes import take_lanes
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.programs import compiled, fetch, without_derivatives
from jaxlearn.numerics.tracing import namespace
from jaxlearn.numerics.trees import PyTree, cast_floats, floats_as_arrays
from jaxlearn.problems.certificates.certificate import default_tol
from jaxlearn.problems.function import Function
from jaxlearn.results import SolutionPath
from jaxlearn.solvers import Solver
from jaxlearn.solvers.loop import Recording

_pose = compiled(Function.posed)
_starts_empty = each_weighting(starts_empty)


def fit_function_path(
    function: Function,
    lams: np.ndarray | Grid,
    solver: Solver | None,
    tol: Number | None,
    max_iter: CountLike | None,
    traced: bool,
) -> SolutionPath:
    size = Layout(function.x0).size
    problem, start = _pose(function, function_algebra(size))
    plan = function_plan(size, lams.n_lams if isinstance(lams, Grid) else len(lams), solver, traced)
    tol, limit = default_tol(start.dtype) if tol is None else tol, np.int32(plan.solver.default_max_iter)
    limits = cast_floats(Limits(tol, tol**2, limit if max_iter is None else max_iter), start.dtype)  # type: ignore[arg-type]
    plan, lams = plan._replace(solver=floats_as_arrays(plan.solver)), cast_floats(lams, start.dtype)
    started, driver = StartedFunction(problem, start), Concrete(plan.budget, lambda finished: None)
    if traced:
        found, fits = _in_one_program(plan, started, lams, limits)
    else:
        found, fits = jax.device_put(_follow(plan, driver, started, lams, limits))
    fields: dict[str, PyTree] = {name: getattr(fits, name) for name in ("value", "gap", "residual", "status", "n_iter")}
    return SolutionPath(x=problem.layout.unpack(fits.w), lams=cast(np.ndarray, found), **fields)


@compiled
def _in_one_program(plan: Plan, function: StartedFunction, lams: Array | Grid, limits: Limits) -> tuple[Array, Outcome]:
    found, fits = without_derivatives(lambda: _follow(plan, Traced(), function, lams, limits))
    moving = jnp.asarray(found) if isinstance(lams, Grid) else lams  # a default grid has no derivatives
    return moving, with_path_derivatives(function.problem, moving, fits)


def _follow(
    plan: Plan, driver: Driver, function: StartedFunction, lams: Numbers | Grid, limits: Limits
) -> tuple[Numbers, Outcome]:
    solver, one = cast_floats(plan.solver, function.start.dtype), np.ones((1, 1), function.start.dtype)
    job = Job(
        plan,
        function,
        solver,
        Table(X=None),
        standardize=np.False_,
        limits=limits,
        recording=Recording(),
        relax=None,
        lowest_lam=one[0, 0],
    )
    is_valid = limits.tol >= 0 if isinstance(lams, Grid) else (limits.tol >= 0) & (lams >= 0).all()
    batch = Batch.of(job, driver, one, is_valid[None]).specialized()
    if isinstance(lams, Grid):
        batch, top = batch.with_lambda_max()
        lams = lams.lams(*fetch(top))
    falls = fetch(_starts_empty(batch.prepared))[0]  # the path begins at the end that x0 is nearer to
    order = namespace(lams, falls).where(falls, -lams, lams).argsort(stable=True)
    fits, _ = batch.solve(lams[order][None])
    return lams, take_lanes(take_lanes(fits, 0), order.argsort())
