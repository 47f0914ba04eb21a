"""Paths under `jit`, `vmap` or `grad`: one program, whose derivatives come from each fit's optimality conditions."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn import costs
from jaxlearn.engine.prepare import Solution
from jaxlearn.lanes import take_lanes
from jaxlearn.paths.grid import Grid
from jaxlearn.paths.request import Request
from jaxlearn.programs import compiled
from jaxlearn.results import Fit, Path
from jaxlearn.solvers.splitting import Splitting
from jaxlearn.solving import driver
from jaxlearn.solving.implicit.fits import differentiable
from jaxlearn.solving.implicit.models import Found
from jaxlearn.solving.implicit.rules import without_derivatives
from jaxlearn.solving.linear import traced_batch, traced_matrix
from jaxlearn.solving.routes import Route, choose_solver
from jaxlearn.solving.task import Start, Task
from jaxlearn.trees import Array, floats_as_arrays, is_traced


class _Settings(NamedTuple):
    """What shapes the program. `grid` is None if the task has its own lambdas."""

    grid: Grid | None
    grid_from: int
    standardize: bool
    relax_is_zero: bool


def traced_paths(request: Request, counts: Array, grid_from: int = 1) -> Path:
    """One path for each row of `counts`, as `fit_paths` gives them, but stacked."""
    objective, data, lams = request.objective, request.data, request.lams
    if request.route not in (Route.PRIMAL, Route.SPLIT):
        raise ValueError(
            f"a path of '{objective}' cannot be traced, because a kernel or a kink with L2 is solved through its dual "
            "on the host; under jit, vmap or grad, use jax.vmap of solve over the lambdas"
        )
    X = traced_matrix(data.X, request.solver)
    solver = request.solver or (choose_solver(objective, None, X) if objective.loss.smooth else Splitting())
    options = driver.read_options(solver, request.tol, request.max_iter, False)
    grid, relax = lams if isinstance(lams, Grid) else None, request.relax if request.is_relaxed else None
    options = options._replace(each_iterate=False, n_zero=0 if grid or is_traced(lams) else int(np.sum(lams == 0)))
    settings = _Settings(grid, grid_from, request.standardize, not is_traced(relax) and relax == 0)
    task = Task(
        objective, X, objective.loss._narrowed(data.y), data.weights, data.offset, 0.0 if grid else lams, None, Start()
    )
    fields = _paths(*floats_as_arrays((task, counts, relax, options, settings)))
    return Path(labels=data.labels, feature_names=data.feature_names, **fields)


@compiled
def _paths(task: Task, counts: Array, relax: Array, options: driver.Options, settings: _Settings) -> dict[str, Array]:
    task = task.checked()
    relax = None if relax is None else relax.astype(task.lam.dtype)

    def weighted(counts: Array) -> tuple[Array, Array]:
        own = task._replace(weights=counts * task.weights).checked()
        return own.weights, own.valid & task.valid

    weights, valid = jax.vmap(weighted)(counts)
    lams, found = without_derivatives(lambda: _find(task, weights, valid, relax, options, settings))
    lams = lams if settings.grid else task.lam

    def of_fit(weights: Array, lam: Array, found: Solution) -> tuple[Array, ...]:
        fields, lam = found._asdict(), lam if relax is None else relax * lam
        how = Found(found.coef, None, None, fields.pop("multipliers"), settings.standardize, relax is not None)
        fit = differentiable(Fit(lam=lam, **fields), task._replace(weights=weights, lam=lam), how, 0)
        return fit.coef, fit.intercept, fit.value

    def of_weighting(own: tuple[Array, Solution]) -> tuple[Array, ...]:
        at_once = len(lams) if costs.differentiates_together(found.coef[0, 0].size, len(lams)) else None
        return jax.lax.map(lambda fit: of_fit(own[0], *fit), (lams, own[1]), batch_size=at_once)

    coef, intercept, value = jax.lax.map(of_weighting, (weights, found))
    fields = found._replace(coef=coef, intercept=intercept, value=value)._asdict()
    del fields["multipliers"]
    return fields | {"lam": jnp.broadcast_to(lams, value.shape)}


def _find(
    task: Task, weights: Array, valid: Array, relax: Array, options: driver.Options, settings: _Settings
) -> tuple[Array, Solution]:
    grid, lams = settings.grid, task.lam
    batch = traced_batch(task, options, weights, valid, grid.n_lams if grid else len(lams), settings.standardize)
    if grid:
        tops: Any = take_lanes(batch.lambda_max(), slice(settings.grid_from))
        lams = grid.lams(*tops, tall=jnp.count_nonzero(task.weights) > task.X.shape[1]).astype(weights.dtype)
    order = jnp.argsort(-lams, stable=True)
    falling = jnp.broadcast_to(lams[order], (len(weights), len(lams)))
    found = batch.solve(falling, options.n_zero, relax, settings.relax_is_zero)
    return lams, take_lanes(found, (slice(None), jnp.argsort(order)))
