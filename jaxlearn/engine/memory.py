"""The memory that a plan is expected to need."""

import math

import numpy as np

from jaxlearn.engine.method import Scope
from jaxlearn.engine.plan import Plan
from jaxlearn.engine.request import Request
from jaxlearn.engine.routes import Route
from jaxlearn.numerics.costs import HESSIAN_COPIES, MODEL_LANES, design_numbers, lane_numbers
from jaxlearn.solvers import Direct
from jaxlearn.solvers.lbfgs import MEMORY

SVD_COPIES = 2
SVD_WORKSPACE = 4  # LAPACK's, in squares of the shorter side
FEATURE_COPIES = 2  # while they are made, on the device and on the host


def expected_bytes(plan: Plan, request: Request) -> int:
    """A rough count of the arrays that exist at once: those that the weightings share, their own, and the results."""
    shape, space, lanes = plan.shape, plan.space, plan.method.lanes
    at_once = min(plan.n_weightings, plan.batch_size * (2 * plan.streams if plan.streams > 1 else 1))
    each, n_results = lane_numbers(shape, lanes), shape.size
    if plan.route is Route.MODEL:  # each row may keep about as many numbers for the gradient as X has
        shared = math.prod(request.data.X.shape)
        each += shared + lane_numbers(shape, MODEL_LANES) + (plan.method.segment + 4 * MEMORY) * shape.size
    elif space is None:
        part = shape._replace(features=plan.subproblems[0].features or shape.features)
        table = request.data.X.shape[0] * shape.features if plan.on_gram else design_numbers(shape)
        shared = table + plan.on_gram * plan.n_weightings * shape.features**2
        each += design_numbers(shape) + (part != shape) * design_numbers(part) + plan.method.segment * shape.size
        if plan.subproblems[0].algebra.forms_hessian and plan.method.scope is not Scope.WHOLE:
            each += HESSIAN_COPIES * part.size**2
        if isinstance(plan.solver, Direct) or plan.method.scope is Scope.ROW_SPACE:
            rank = min(shape.rows, shape.features)
            each += SVD_COPIES * shape.rows * rank + SVD_WORKSPACE * rank**2
    elif request.objective.kernel is None:
        shared = 2 * design_numbers(shape) + (space.algebra.system == "rows") * shape.rows**2
        n_results += shape.rows
    else:
        copies = space.is_stored * (1 + space.inverts + space.copies_in_float32 / 2)
        shared = copies * shape.rows**2 + 2 * space.preconditioner_rank * shape.rows
    shared += ("explicit features" in plan.reductions) * FEATURE_COPIES * math.prod(request.data.X.shape)
    n_results = min(n_results, shape.rows * shape.outputs) if plan.is_compact else n_results
    results = 2 * plan.n_lams * n_results * min(plan.n_weightings, at_once + 1)
    return int(np.dtype(request.dtype).itemsize * (shared + at_once * each + results))
