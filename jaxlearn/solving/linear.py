"""The engine under a trace: for `solve`, which is a path of one lambda, and for traced paths."""

from typing import Any

import jax.numpy as jnp
from scipy import sparse

from jaxlearn import costs
from jaxlearn.engine.batch import Batch, Job
from jaxlearn.engine.drivers import Traced
from jaxlearn.engine.plan import make_plan
from jaxlearn.engine.prepare import Table, shape_of
from jaxlearn.engine.rounds import Recording
from jaxlearn.engine.state import Limits
from jaxlearn.lanes import take_lanes
from jaxlearn.operators import SparseMatrix
from jaxlearn.penalties.ball import Ball
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.sums import Split, is_ridge
from jaxlearn.problems.build import Model
from jaxlearn.results import Fit
from jaxlearn.solvers import ProximalNewton, Solver
from jaxlearn.solvers.splitting import Splitting
from jaxlearn.solving import driver
from jaxlearn.solving.task import Task
from jaxlearn.trees import Array, cast_floats


def traced_matrix(X: Any, solver: Solver | None) -> Any:
    """X in a form that a program can take. A small sparse one becomes dense, unless a solver was chosen for it."""
    if not sparse.issparse(X):
        return X
    if solver is None and not costs.stays_sparse(costs.Shape(X.shape[0], X.shape[1], entries=X.nnz)):
        return X.toarray()
    return SparseMatrix.of_scipy(X, X.shape)


def traced_batch(
    task: Task, options: driver.Options, weights: Array, valid: Array, n_lams: int, standardize: bool = False
) -> Batch:
    """For each row of `weights`, in place of the task's own."""
    objective, X, dtype = task.objective, task.X, weights.dtype
    whole = type(options.solver) not in (ProximalNewton, Splitting) or options.each_iterate or task.radius is not None
    model = Model.of(objective, X.shape[1], dtype)
    if task.radius is not None:
        assert isinstance(model.penalty.proximal, Elastic)
        ball = Ball(model.penalty.proximal, task.radius, is_ridge(objective.penalty))
        model = Model(model.loss, Split((), ball), model.intercept, f"{objective}, within a radius")
    plan = make_plan(objective, model, shape_of(X, model), n_lams, len(weights), whole=whole, traced=True)
    tol, solver = driver.tolerance(options, dtype), cast_floats(options.solver, dtype) if whole else None
    limits, recording = Limits(tol, tol, options.max_iter), Recording(options.trace_length, options.record)
    job = Job(plan, model, solver, Table(X, task.y, task.offset), jnp.asarray(standardize), limits, recording)
    return Batch(job, Traced(), weights, valid & (tol >= 0))


def solve_linear(task: Task, options: driver.Options) -> tuple[Fit, Array]:
    """Also return the rows' multipliers, if the loss has a kink."""
    (coef, intercept, _), lam = task.start, task.lam
    valid = task.valid if coef is None else task.valid & jnp.isfinite(coef).all() & jnp.isfinite(intercept).all()
    batch = traced_batch(task, options, task.weights[None], valid[None], 1)
    if coef is None and task.objective.loss.smooth:  # as the textbook iterations start
        outputs = task.objective.loss.outputs
        coef, intercept = jnp.zeros((task.X.shape[1], *[outputs] * bool(outputs)), lam.dtype), 0 * lam
    batch.start_at(coef, intercept)
    fields: dict[str, Any] = take_lanes(batch.solve(lam[None, None], options.n_zero), (0, 0))._asdict()
    multipliers, run = fields.pop("multipliers"), take_lanes(batch.state.runs, (0, 0))
    if task.radius is not None:
        problem: Any = batch.first().as_solved(lam)
        grad = problem.centred().grad(problem.centre(run.x))
        lam = problem.penalty.proximal.multiplier(run.x, grad) + 0 * fields["coef"].ravel()[0]
    return Fit(lam=lam, trace=run and run.trace, **fields), multipliers
