"""The reduction of a traced call. Forward it checks the values, and back it gives each fit its derivatives.

The derivatives come from the optimality conditions, so nothing between the two is differentiated.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import sparse

from jaxlearn.engine.grid import Grid
from jaxlearn.engine.implicit.fits import differentiable
from jaxlearn.engine.implicit.models import Found
from jaxlearn.engine.reductions import Back, OnFeatures, Solved
from jaxlearn.engine.request import Request
from jaxlearn.engine.state import Outcome
from jaxlearn.numerics.arrays import Numbers, Scalar, Weights
from jaxlearn.numerics.lanes import take_lanes
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import PyTree, cast_floats
from jaxlearn.operators import SparseMatrix
from jaxlearn.problems.task import Start, Task
from jaxlearn.results import Fit
from jaxlearn.tables import to_dense


def check_and_differentiate(
    is_sparse: bool, max_rows: int, at_once: int | None, request: Request
) -> tuple[Request, Back]:
    """`at_once` lambdas are differentiated side by side, with no kernel matrix of more than `max_rows` a side."""
    checked = checked_in_program(is_sparse, request)

    def back(solved: Solved) -> Solved:
        lam, fits = _with_derivatives(checked, solved.lam, solved.fits, solved.on_features, max_rows, at_once)
        return solved._replace(lam=lam, fits=fits)

    return checked, back


def checked_in_program(is_sparse: bool, request: Request) -> Request:
    """The request as JAX arrays of one type, with `valid` set."""
    X, y = request.data.X, request.objective.loss._narrowed(request.data.y)
    X = SparseMatrix.of_scipy(sparse.csc_array(X), X.shape) if is_sparse and sparse.issparse(X) else to_dense(X)
    counts = request.counts(range(len(request.weightings)))
    return _checked(request._replace(data=request.data._replace(X=X, y=y), weightings=counts).for_program())


def task_of(request: Request) -> Task:
    data, lams = request.data, np.ones(1) if isinstance(request.lams, Grid) else request.lams
    start = request.start or Start()
    return Task(request.objective, data.X, data.y, data.weights, data.offset, lams, request.radius, start)


@compiled
def _checked(request: Request) -> Request:
    task = task_of(request).checked(request.dtype)
    counts, tol, aim, relax = cast_floats(
        (1.0 * request.weightings, request.tol, request.aim, request.relax), request.dtype
    )
    valid = jax.vmap(lambda counts: task._replace(weights=counts * task.weights).checked(request.dtype).valid)(counts)
    return request._replace(
        objective=task.objective,
        data=request.data._replace(X=task.X, y=task.y, weights=task.weights, offset=task.offset),
        lams=request.lams if isinstance(request.lams, Grid) else task.lam,
        weightings=counts,
        tol=tol,
        aim=aim,
        relax=relax,
        radius=task.radius,
        start=request.start and task.start,
        valid=valid & task.valid & (tol >= 0),
    )


@compiled
def _with_derivatives(
    request: Request, lams: Array, fits: Outcome, on_features: OnFeatures | None, max_rows: int, at_once: int | None
) -> tuple[Array, Outcome]:
    task, relax = task_of(request), request.relax
    coef, landmarks, whitening = on_features or (fits.w, None, None)
    if not isinstance(request.lams, Grid) and request.radius is None:
        lams = jnp.broadcast_to(request.lams, lams.shape)  # with their derivatives

    def of_fit(weights: Weights, lam: Scalar, outcome: Outcome, w: Array) -> tuple[Scalar, Outcome]:
        found = Found(w, landmarks, whitening, outcome.multipliers, request.standardize, relax is not None)
        posed = task._replace(weights=weights, lam=request.last_lam(lam))
        fit = differentiable(Fit(lam=posed.lam, **outcome.fields()), posed, found, max_rows)
        return fit.lam if relax is None else lam, Outcome(**{name: getattr(fit, name) for name in outcome.fields()})

    def of_path(counts: Weights, lams: Array, outcomes: Outcome, w: Array) -> tuple[Array, Outcome]:
        weights = counts * task.weights / (counts * task.weights).sum()
        return _each(lambda *fit: of_fit(weights, *fit), (lams, outcomes, w), at_once)

    return _each(of_path, (request.weightings, lams, fits, coef))


def _each(
    fn: Callable[..., tuple[Array, Outcome]], arguments: tuple[Numbers | PyTree, ...], at_once: int | None = None
) -> tuple[Array, Outcome]:
    if len(arguments[0]) == 1:  # the derivatives of a loop take longer to trace
        return take_lanes(fn(*take_lanes(arguments, 0)), None)
    return jax.lax.map(lambda lane: fn(*lane), arguments, batch_size=at_once)
