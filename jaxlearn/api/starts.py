"""Where a fit starts: from `init`, or for a textbook run at zero."""

from typing import Any

import numpy as np

from jaxlearn.alignment import in_order, names_of
from jaxlearn.api.data import read_numbers, require_finite
from jaxlearn.engine.request import Data, InitLike, Request
from jaxlearn.engine.routes import Route, route_of
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.objective import Objective
from jaxlearn.problems.task import Start
from jaxlearn.results import Fit, Path
from jaxlearn.tables import Names


def read_start(init: InitLike | Start | None, objective: Objective, data: Data) -> Start | None:
    """`init` is a `Fit`, a pair (coef, intercept) or coef alone. With a kernel it is a `Fit` or its `dual_coef`."""
    if init is None or isinstance(init, Start):
        return init
    coef, intercept, dual_coef, names = _parts_of(init, objective)
    (n, p), outputs = data.X.shape, (objective.loss.outputs,) if objective.loss.outputs else ()
    if (dual_coef is not None or objective.kernel) and np.shape(dual_coef) != (n, *outputs):
        shape = np.shape(dual_coef)
        raise ValueError(f"init must have a dual coefficient for each of the {n} rows, not the shape {shape}")
    start = Start(None, _read(intercept, "init's intercept"), None if dual_coef is None else _read(dual_coef, "init"))
    if objective.kernel is not None:
        return start

    coef = in_order(_read(coef, "init"), names or names_of(coef), data.feature_names, "init")
    if outputs and (coef.shape != (p, *outputs) or np.shape(intercept) not in ((), outputs)):
        raise ValueError(f"init must have coefficients of shape {(p, *outputs)} and {outputs[0]} intercepts")
    if not outputs and coef.shape != (p,):
        raise ValueError(f"init must have one coefficient for each of the {p} features, but has shape {coef.shape}")
    if not outputs and np.ndim(intercept):
        raise ValueError(f"init's intercept must be one number, but has shape {np.shape(intercept)}")
    return start._replace(coef=coef)


def _parts_of(init: Any, objective: Objective) -> tuple[Any, Any, Any, Names]:
    """Its coef, intercept, dual_coef and feature names, unchecked."""
    if isinstance(init, Path):
        raise ValueError("init must be one fit; choose one of the path's, as in path[-1]")
    if isinstance(init, Fit) and init._coef is None and (objective.kernel is None or init.model is not None):
        kind = "kernel" if init.model is None else "model"
        raise ValueError(f"init was fitted with a {kind}, so it has no coefficients for this objective to start from")
    if isinstance(init, Fit):
        has_dual = objective.kernel or isinstance(objective.loss, Piecewise)
        return init.coef, init.intercept, init.dual_coef if has_dual else None, init.feature_names
    if objective.kernel is not None:
        return None, 0.0, init, None
    coef, intercept = init if isinstance(init, tuple) and len(init) == 2 and np.ndim(init[0]) else (init, 0.0)
    return coef, intercept, None, None


def _read(values: object, name: str) -> np.ndarray:
    """As floats, and never the caller's array."""
    numbers = 1.0 * read_numbers(values, name)
    require_finite(numbers, name)
    return numbers


def default_start(request: Request, follows_jax: bool) -> Start | None:
    """The start of `solve` without `init`. None is the null model, from which a path starts.

    A run that the user studies, by its solver or its iterates, begins at zero as textbooks do, and so does one
    within a radius. In JAX's precision the first guess at the null model will do, since fitting that model would
    double the time to compile.
    """
    objective, (n, p) = request.objective, request.data.X.shape
    outputs = (objective.loss.outputs,) if objective.loss.outputs else ()
    if request.solver is not None or request.each_iterate or request.radius is not None:
        route = route_of(request)
        if route is Route.FEATURES:
            return Start(None, np.zeros(()), np.zeros((n, *outputs)))
        if route is Route.PRIMAL or (route is Route.MULTIPLIERS and request.solver is not None):
            return Start(np.zeros((p, *outputs)), np.zeros(()))
        return Start()
    return Start() if follows_jax else None
