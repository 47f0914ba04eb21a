"""Naming what is wrong with an objective: before a fit, or after one that failed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from jaxlearn.engine.request import Data
from jaxlearn.losses import Loss
from jaxlearn.losses.coupled import couples_rows
from jaxlearn.models import ModelLike, layout_of, predictions_of
from jaxlearn.numerics.arrays import Flag, Matrix, Predictions, Vector
from jaxlearn.numerics.differences import has_jump
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.linalg import epsilon, inner, largest
from jaxlearn.numerics.programs import compiled, fetch, in_float64, is_transformed
from jaxlearn.numerics.trees import PyTree, Result, cast_floats, is_traced
from jaxlearn.numerics.watch import holds_users_code
from jaxlearn.objective import Objective
from jaxlearn.operators.base import or_one
from jaxlearn.penalties import Box, Custom, Generalized, Penalty
from jaxlearn.penalties.base import OnLeaves
from jaxlearn.penalties.lifted import Lifted
from jaxlearn.penalties.sums import terms_of
from jaxlearn.problems.build import risk_of
from jaxlearn.results import Fit

PROBED_ROWS = 32
NO_CONSTRAINT = "It is declared a constraint, but is not 0 on its set. Add the penalty and the constraint as two terms."

MODEL_HAS_KINKS = (
    "The model has kinks, as ReLU does. At its minima some rows sit on a kink, where the gradient does not vanish, so "
    "no test can confirm them. Such fits may still predict well. For fits that converge, use a smooth activation, such "
    "as tanh, softplus or gelu."
)


def require_feasible(objective: Objective, features: int) -> None:
    """Raise a ValueError if the linear constraints and the boxes have no point in common."""
    terms = terms_of(objective.penalty)
    linear: list[Any] = [term for term in terms if isinstance(term, Generalized) and isinstance(term.penalty, Box)]
    for term in linear:
        term._require_fit((features,))
    if not linear or is_traced(terms):
        return
    rows = [(term.map.to_scipy(), term.penalty) for term in linear]
    rows += [(scipy.sparse.eye_array(features), term) for term in terms if isinstance(term, Box)]
    rows = [(A, box) for A, box in rows if {np.shape(box.lower), np.shape(box.upper)} <= {(), A.shape[:1]}]
    if all(box.admits_zero for _, box in rows):
        return
    constraints = [scipy.optimize.LinearConstraint(A, box.lower, box.upper) for A, box in rows]
    if scipy.optimize.milp(np.zeros(features), constraints=constraints, bounds=(-np.inf, np.inf)).status == 2:
        raise ValueError("the penalty's linear constraints and boxes have no point in common")


def require_separable(penalty: Penalty | None, layout: Layout) -> None:
    """A prox that is found coordinate by coordinate would give any other function a false certificate."""
    for _, term in () if penalty is None else penalty._terms():
        if isinstance(term, OnLeaves):
            require_separable(term.penalty, term.picker.coordinates(layout)[1])
        elif isinstance(term, Generalized):
            require_separable(term.penalty, Layout(np.zeros((term.map.shape[0], *layout.shapes[0][1:]))))
        elif isinstance(term, Custom) and term._finds_prox:
            couples = _probed(couples_coordinates, term, layout)
            if couples:
                raise ValueError(
                    f"the penalty given by {name_of(term)} is declared separable, but is not a sum over the "
                    "coordinates. Give its prox, or use penalties.Generalized(D) or penalties.GroupLasso(groups)."
                )


def _probed(probe: Callable[[Lifted], Result], term: Penalty, layout: Layout) -> Result | None:
    """What the probe finds of a term, also under a trace. None if the term holds a tracer, even in a closure."""
    if is_traced(term):
        return None
    with jax.ensure_compile_time_eval() if is_transformed() else in_float64():
        found = fetch(probe(Lifted(1.0, cast_floats(term, jnp.result_type(float)), layout)))
    return None if is_traced(found) else found


@compiled
def couples_coordinates(penalty: Lifted) -> Flag:
    """If two points swap some coordinates, a sum over the coordinates keeps the total of their values."""
    rng, shape = np.random.default_rng(0), (6, penalty.layout.size)
    a, b = rng.standard_normal((2, *shape)) * np.geomspace(1e-2, 1e3, shape[0])[:, None]
    swaps = rng.random(shape) < 0.5
    points = jnp.asarray(np.concatenate([a, b, np.where(swaps, b, a), np.where(swaps, a, b)]))
    values = jax.lax.map(lambda x: penalty.value(x, 1.0), points).reshape(4, -1)
    change = values[2:].sum(axis=0) - values[:2].sum(axis=0)
    return (abs(change) > epsilon(values) ** 0.5 * abs(values).sum(axis=0)).any()


def check_constraints_for_standardizing(objective: Objective, features: int) -> None:
    """A user's penalty sees the standardized coefficients, and a user's constraint the original ones."""
    layout = Layout.of_linear(features, objective.loss.outputs)
    for term in terms_of(objective.penalty):
        if holds_users_code(term) and term._defines("prox") and not term._is_mapped:
            has_units, weighs = _probed(probe_set, term, layout) or (False, False)
            if term.constraint and weighs:
                raise ValueError(f"{name_of(term)} cannot be standardized. {NO_CONSTRAINT}")
            if has_units and not term.constraint:
                raise ValueError(
                    f"the prox of {name_of(term)} moves w even at lam = 0, so it holds a constraint, whose units "
                    "standardize=True leaves open. To bind coef itself, declare it "
                    f"{'as a term of its own, ' * bool(weighs)}with constraint=True. To bind the coefficients of the "
                    "standardized columns, standardize X yourself."
                )


@compiled
def probe_set(penalty: Lifted) -> tuple[Flag, Flag]:
    """Whether the prox projects onto a set that depends on the columns' units; and if the penalty is nonzero there."""
    rng = np.random.default_rng(0)
    inside = jax.lax.map(penalty.project, rng.standard_normal(penalty.layout.size) * np.array([[1.0], [1e4]]))
    rescaled, values = inside * rng.uniform(2, 20, inside.shape), jax.lax.map(lambda x: penalty.value(x, 1.0), inside)
    rounding = max(1e-6, 1e3 * np.finfo(inside.dtype).eps) * largest(rescaled)
    moves = largest(jax.lax.map(penalty.project, rescaled) - rescaled) > rounding
    return moves.any(), (values != 0).any()


def name_of(term: object) -> str:
    fn = getattr(term, "fn", term)
    name = getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__)
    return "a lambda function" if name == "<lambda>" else name


def undeclared_kink(objective: Objective, data: Data, fit: Fit) -> str | None:
    """Why this fit did not converge, if a function that counts as smooth has a kink near it."""
    if fit.model is not None:
        return MODEL_HAS_KINKS if _model_has_kink(objective, data, fit) else None
    if fit.coef is None:
        return None
    coef, loss = np.nan_to_num(fit.coef, posinf=0, neginf=0), objective.loss
    with in_float64():
        for term in terms_of(objective.penalty):
            if (
                holds_users_code(term)
                and not term._defines("prox")
                and fetch(penalty_has_kink(cast_floats(term, float), coef))
            ):
                return (
                    f"The penalty given by {name_of(getattr(term, 'penalty', term))} has a kink, and a function "
                    "without a prox counts as smooth. Use a built-in penalty, such as penalties.L1() or "
                    "penalties.Generalized(D), or give its prox with penalties.Custom(fn, prox=...). If it is convex "
                    "and a sum over the coordinates, penalties.Custom(fn, convex=True, separable=True) finds the prox."
                )
        if not (holds_users_code(loss) and loss.smooth) or couples_rows(loss):
            return None
        rows = np.resize(np.flatnonzero(data.weights), PROBED_ROWS)
        z = np.nan_to_num(data.predictions(fit)[rows].T, posinf=0, neginf=0)
        if fetch(loss_has_kink(cast_floats(loss, float), data.targets(rows), z)):
            return (
                f"The loss given by {name_of(loss)} has a kink, but counts as smooth. If it is convex, declare it "
                "with losses.Custom(fn, convex=True, smooth=False)."
            )
    return None


def _model_has_kink(objective: Objective, data: Data, fit: Fit) -> bool:
    if not isinstance(data.X, np.ndarray):
        return False
    X = data.X[np.resize(np.flatnonzero(data.weights), PROBED_ROWS)].astype(float)
    with in_float64():
        X = X if fit.scaling is None else fit.scaling.apply(X)
        return bool(fetch(model_has_kink(cast_floats(fit.model, float), X, objective.loss.outputs)))


@compiled
def model_has_kink(model: ModelLike, X: Matrix, outputs: int | None) -> Flag:
    """Whether the slope of its predictions jumps along a random line through its parameters."""
    layout, rng = layout_of(model), np.random.default_rng(0)
    x = layout.pack(model)
    direction, mixture = x * rng.uniform(-0.5, 0.5, x.size), rng.uniform(1, 2, (outputs or 1, len(X)))
    return has_jump(jax.grad(lambda t: (mixture * predictions_of(layout.unpack(x + t * direction), X, outputs)).sum()))


@compiled
def penalty_has_kink(penalty: Penalty, w: Array) -> Flag:
    """Whether the penalty's slope jumps along a random line through zero or through w."""
    flat = Lifted(1.0, penalty, Layout(w))
    direction = or_one(largest(w.ravel())) * np.random.default_rng(0).standard_normal(w.size)

    def along(origin: Vector) -> Flag:
        return has_jump(lambda t: inner(jax.grad(flat.value)(origin + t * direction, 1.0), direction))

    return jax.lax.map(along, jnp.stack([0 * w.ravel(), w.ravel()])).any()


@compiled
def loss_has_kink(loss: Loss, y: PyTree, z: Predictions) -> Flag:
    """Whether the loss's slope jumps near these predictions."""
    risk = risk_of(loss, y, jnp.ones(z.shape[-1]), jnp.zeros(()))
    direction = np.random.default_rng(0).uniform(1, 2, z.shape) * (1 + largest(z.ravel()))
    return has_jump(lambda t: (risk.value_and_slopes(z + t * direction)[1] * direction).sum())
