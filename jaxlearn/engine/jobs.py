"""From a planned request to what the engine's programs take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlearn.annotations import Number
from jaxlearn.engine import gram
from jaxlearn.engine.embedding import Embedding, ridge_weights
from jaxlearn.engine.grid import Grid
from jaxlearn.engine.method import Scope
from jaxlearn.engine.plan import Plan
from jaxlearn.engine.prepare import Table
from jaxlearn.engine.refusals import require_in_range, require_sound
from jaxlearn.engine.request import Request
from jaxlearn.engine.routes import Route
from jaxlearn.engine.state import Limits
from jaxlearn.engine.stationary import StartedFunction
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import CountLike, FlagLike, Scalar
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.trees import Tree, cast_floats, concatenate
from jaxlearn.operators.sharded import beside_rows
from jaxlearn.penalties.ball import Ball
from jaxlearn.penalties.flat import Elastic
from jaxlearn.penalties.sums import Split, is_ridge
from jaxlearn.problems.build import Formulation
from jaxlearn.problems.nonlinear import ModelFormulation
from jaxlearn.problems.spaces.columns import Columns
from jaxlearn.problems.spaces.hilbert import Hilbert
from jaxlearn.solvers import LevenbergMarquardt, Solver
from jaxlearn.solvers.loop import Recording

_embed_columns = compiled(Embedding.of_columns)
_embed_kernel = compiled(
    Embedding.of_kernel, lambda choices, kernel, X, *rest: not storage.fits_in_cache(X.shape[0] ** 2)
)


class Job(NamedTuple):
    """What the batches of some weightings share.

    Attributes:
        solver: one that sees the whole problem, or None for those that the engine runs on its subproblems.
        lowest_lam: the least weight that the penalty will have. For a default grid it only has to be positive.
    """

    plan: Plan
    formulation: Formulation | ModelFormulation | StartedFunction
    solver: Solver | None
    table: Table
    standardize: FlagLike
    limits: Limits
    recording: Recording
    relax: Scalar | None
    lowest_lam: Scalar


def make_job(plan: Plan, request: Request, weightings: Sequence[int]) -> tuple[Job, np.ndarray]:
    """The job of these weightings, and for each a row of the engine's weights."""
    data, counts = request.data, request.counts(weightings)
    if plan.on_gram:
        moments, weights = gram.moments_of_parts(data.matrix, data.y - data.offset, data.weights, counts)
        table = Table(moments)
    else:
        weights = counts * data.weights
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(request.dtype)
        X = _embedding(plan, request, weights[0]) if plan.route is Route.DUAL else data.X
        targets = cast_floats((request.objective.loss._narrowed(data.y), data.offset), request.dtype)
        table = Table(X, *at_rows(request, targets, 0))

    lowest_lam = request.last_lam(np.ones(()) if isinstance(request.lams, Grid) else request.lams.min())
    job = Job(
        plan=plan,
        formulation=_formulation(plan, request),
        solver=cast_floats(plan.solver, request.dtype) if plan.method.scope is Scope.WHOLE else None,
        table=table,
        standardize=np.bool_(request.standardize),
        limits=Limits(request.scalar(request.tol), request.scalar(_aim(plan, request)), max_iter_of(plan, request)),
        recording=plan.recording,
        relax=None if request.relax is None else request.scalar(request.relax),
        lowest_lam=request.scalar(lowest_lam),
    )
    return job, weights


def at_rows(request: Request, tree: Tree, axis: int) -> Tree:
    """On a mesh, move arrays that have the rows on this axis to where those rows of X are."""
    return tree if request.mesh is None else beside_rows(request.data.X, tree, axis)


def _aim(plan: Plan, request: Request) -> Number:
    """A Gauss-Newton step gains digits cheaply, so it goes on until the parameters are within about tol."""
    return request.aim**2 if isinstance(plan.solver, LevenbergMarquardt) else request.aim


def max_iter_of(plan: Plan, request: Request) -> CountLike:
    default = np.int32(plan.solver.default_max_iter)
    if request.max_iter is None:
        return default
    is_shortcut = plan.retries and plan.method.scope is Scope.WHOLE  # whose failure leaves the rest to Newton's method
    return min(request.max_iter, default) if is_shortcut else request.max_iter


def _formulation(plan: Plan, request: Request) -> Formulation | ModelFormulation:
    objective, padding = request.objective, request.spare_columns
    if plan.route is Route.MODEL:
        return ModelFormulation.of(objective, request.dtype)
    if plan.route is Route.DUAL:  # its penalty is in the embedding
        return Formulation(cast_floats(objective.loss, request.dtype), None, objective.intercept)  # type: ignore[arg-type]
    features, is_whole = request.data.X.shape[1] - padding, plan.method.scope is Scope.WHOLE
    formulation = Formulation.of(objective, features, request.dtype, padding, described=is_whole)
    proximal = formulation.penalty.proximal
    if not (request.traced or proximal.is_feasible()):
        raise ValueError("the penalty's boxes have no point in common")
    if request.radius is None:
        return formulation._replace(by_multipliers=plan.route is Route.MULTIPLIERS)
    assert isinstance(proximal, Elastic)
    ball = Ball(proximal, request.scalar(request.radius), is_ridge(objective.penalty))
    return Formulation(formulation.loss, Split((), ball), objective.intercept, f"{objective}, within a radius")


def _embedding(plan: Plan, request: Request, first_weights: np.ndarray) -> Embedding:
    """With `standardize`, the job has only one weighting."""
    objective, data = cast_floats(request.objective, request.dtype), request.data
    (n, p), spare_columns = data.X.shape, request.spare_columns
    l2 = ridge_weights(objective, 1 if objective.kernel else p - spare_columns, request.dtype)
    if not (request.traced or np.all(l2 > 0)):
        raise ValueError(f"'{objective}' is solved through its dual, so L2 needs positive weights")

    if objective.kernel is not None:
        count, precision = np.int32(n - request.spare_rows), request.scalar(data.precision)
        embedding = _embed_kernel(
            plan.space, objective.kernel, data.X, count, l2, objective.intercept, precision, request.mesh
        )
        if not request.traced:
            assert isinstance(embedding.space, Hilbert)
            sizes, variance, health = fetch((embedding.space.sizes, embedding.space.variance, embedding.health))
            require_sound(sizes**4 + variance, health)
        return embedding

    weights = at_rows(request, first_weights if request.standardize else data.weights.astype(request.dtype), 0)
    l2 = concatenate([l2, l2.max()[None].repeat(spare_columns)])
    is_sharded = request.mesh is not None and request.mesh.size > 1
    embedding = _embed_columns(
        plan.space, data.X, weights, l2, objective.intercept, np.bool_(request.standardize), is_sharded
    )
    if not request.traced:
        assert isinstance(embedding.space, Columns) and embedding.units is not None
        scale, units = fetch((embedding.space.design.scale, embedding.units))
        require_in_range((scale / units)[None], data.feature_names)
    return embedding
