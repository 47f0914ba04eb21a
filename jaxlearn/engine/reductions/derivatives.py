"""The reduction of a traced call. Forward it checks the values, and back it gives each fit its derivatives.

The derivatives come from the optimality conditions, so nothing between the two is differentiated.
"""

from collections.abc import Callable
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from jaxlearn import tables
from jaxlearn.engine.grid import Grid
from jaxlearn.engine.implicit.fits import differentiable
from jaxlearn.engine.implicit.functions import with_model_derivatives
from jaxlearn.engine.implicit.models import Found
from jaxlearn.engine.reductions import Back, OnFeatures, Solved
from jaxlearn.engine.request import Request
from jaxlearn.engine.state import Outcome
from jaxlearn.numerics.arrays import Scalar, Weights
from jaxlearn.numerics.lanes import take_lanes
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import PyTree, cast_floats
from jaxlearn.operators import SparseMatrix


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
    if tables.is_sparse(X):
        X = SparseMatrix.of_scipy(scipy.sparse.csc_array(X), X.shape) if is_sparse else X.toarray()
    counts = request.counts(range(len(request.weightings)))
    return _checked(request._replace(data=request.data._replace(X=X, y=y), weightings=counts).for_program())


@compiled
def _checked(request: Request) -> Request:
    task = request.task().checked(request.dtype)
    counts, tol = jnp.asarray(request.weightings, request.dtype), request.scalar(request.tol)
    valid = jax.vmap(lambda counts: task._replace(weights=counts * task.weights).checked(request.dtype).valid)(counts)
    weights, offset, lams, weightings = cast(tuple[np.ndarray, ...], (task.weights, task.offset, task.lam, counts))
    return request._replace(
        objective=task.objective,
        data=request.data._replace(X=task.X, y=task.y, weights=weights, offset=offset),
        lams=request.lams if isinstance(request.lams, Grid) else lams,
        weightings=weightings,
        tol=tol,
        aim=request.scalar(request.aim),
        relax=cast_floats(request.relax, request.dtype),
        radius=task.radius,
        start=request.start and task.start,
        valid=(tol >= 0) & valid & task.valid,
    )


@compiled
def _with_derivatives(
    request: Request, lams: Array, fits: Outcome, on_features: OnFeatures | None, max_rows: int, at_once: int | None
) -> tuple[Array, Outcome]:
    task, relax, linear = request.task(), request.relax, on_features or OnFeatures(fits.w)
    if not isinstance(request.lams, Grid) and request.radius is None:
        lams = jnp.broadcast_to(request.lams, lams.shape)  # with their derivatives

    def of_fit(weights: Weights, lam: Scalar, outcome: Outcome, w: Array) -> tuple[Scalar, Outcome]:
        found = Found(
            w, linear.landmarks, linear.whitening, outcome.multipliers, request.standardize, relax is not None
        )
        posed = task._replace(weights=weights, lam=request.last_lam(lam))
        if task.objective.model is not None:
            return lam, with_model_derivatives(outcome, posed, request.standardize)
        moving_lam, fit = differentiable(outcome, posed, found, max_rows)
        return moving_lam if relax is None else lam, fit

    def of_path(counts: Weights, lams: Array, outcomes: Outcome, w: Array) -> tuple[Array, Outcome]:
        weights = counts * task.weights / (counts * task.weights).sum()
        return _each(lambda *fit: of_fit(weights, *fit), (lams, outcomes, w), at_once)

    return _each(of_path, (request.weightings, lams, fits, linear.coef))


def _each(
    fn: Callable[..., tuple[Array, Outcome]], arguments: tuple[PyTree, ...], at_once: int | None = None
) -> tuple[Array, Outcome]:
    if len(arguments[0]) == 1:  # the derivatives of a loop take longer to trace
        return take_lanes(fn(*take_lanes(arguments, 0)), None)
    return jax.lax.map(lambda lane: fn(*lane), arguments, batch_size=at_once)
