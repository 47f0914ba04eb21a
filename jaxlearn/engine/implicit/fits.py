"""The optimality conditions of `solve`."""

import dataclasses
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array

from jaxlearn.engine.embedding import ridge_weights
from jaxlearn.engine.features import exact_kernel
from jaxlearn.engine.implicit import models
from jaxlearn.engine.implicit.models import TermMultipliers
from jaxlearn.engine.implicit.pieces import Pieces
from jaxlearn.engine.implicit.rules import only_if, root, with_derivatives
from jaxlearn.engine.implicit.support import Support, exact_support
from jaxlearn.engine.state import Outcome
from jaxlearn.kernels import Linear, Nystrom
from jaxlearn.losses import HardMargin
from jaxlearn.losses.coupled import couples_rows
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.losses.profiled import ProfiledRisk
from jaxlearn.numerics.arrays import Predictions, Scalar, Vector
from jaxlearn.numerics.linalg import probes, product
from jaxlearn.numerics.programs import compiled, without_derivatives
from jaxlearn.numerics.trees import PyTree, constant
from jaxlearn.numerics.watch import holds_users_code
from jaxlearn.problems.build import risk_of
from jaxlearn.problems.certificates.dual import best_intercept
from jaxlearn.problems.dual import BoxProblem
from jaxlearn.problems.task import Start, Task
from jaxlearn.status import Status

MOVING = ("coef", "intercept", "value", "dual_coef", "row_coef", "margin", "loss_parameters")
ORDER = 2  # of the derivatives of a loss's fitted parameters


class Optimum(NamedTuple):
    w: Vector
    level: Array  # the intercept of the model's `times`
    multipliers: Array


def differentiable(fit: Outcome, task: Task, found: models.Found, max_rows: int) -> tuple[Scalar, Outcome]:
    """lam and the fit, with derivatives with respect to the task's arrays. With a radius, lam is its multiplier."""
    formula = Partial(_formula, fit, task._replace(start=Start()), found, max_rows)  # no fit depends on its start
    moving = with_derivatives(_moving(fit, task), formula, fit.status == Status.CONVERGED.value)
    return moving.pop("lam"), fit._replace(multipliers=None, squared_norm=None, **moving)


def _moving(fit: Outcome, task: Task) -> dict[str, PyTree]:
    """The fields that have derivatives."""
    return {name: getattr(fit, name) for name in MOVING if getattr(fit, name) is not None} | {"lam": task.lam}


@compiled
def _formula(fit: Outcome, task: Task, found: models.Found, max_rows: int) -> dict[str, PyTree]:
    """Those fields, as functions of the task that keep the optimality conditions."""
    objective, kernel = task.objective, task.objective.kernel and exact_kernel(task.objective.kernel)
    strength: Any = None
    has_kink = isinstance(objective.loss, Piecewise) and found.multipliers is None
    if kernel is not None or has_kink:
        strength = ridge_weights(objective, 1 if kernel else task.X.shape[1], task.X.dtype).max()
    model: models.Predictor
    if kernel is None or isinstance(kernel, Linear):
        model = models.LinearPredictor.of(objective, task.X, task.weights, found)
    elif found.whitening is None:
        model = models.Expansion.of(kernel, task.X, max_rows, strength)
    else:
        model = models.Features.of(kernel, task.X, found, strength)

    support = without_derivatives(lambda: exact_support(task, fit, model, found, max_rows)) if has_kink else None

    def optimum(lam: Scalar) -> Optimum:
        if found.multipliers is not None and not objective.loss.smooth:
            return _at_vertex(task, fit, model, found, lam)
        if support is None:
            return _stationary(task, fit, model, found.w, lam)
        return _at_kinks(task, support, model, lam, strength)

    lam = task.lam
    if (radius := task.radius) is not None:  # lam moves to keep the penalty at the radius, unless that is slack
        lam = root(lambda lam: jnp.where(task.lam > 0, model.penalty(optimum(lam).w, 1.0) - radius, 0), lam)
    at = optimum(jnp.where(isinstance(objective.loss, HardMargin), 1, lam))
    fields = _fields(task, model, found, at, lam, strength)
    fields = {name: fields[name] for name in _moving(fit, task)}
    if holds_users_code(objective.penalty):
        fields = only_if(without_derivatives(lambda: model.has_true_derivative(at.multipliers, lam)), fields)
    if found.multipliers is not None and found.multipliers.rows is not None:
        fields = only_if(jnp.isfinite(found.multipliers.rows).all(), fields)
    return fields if support is None else only_if(support.is_exact, fields)


def _fields(
    task: Task, model: models.Predictor, found: models.Found, at: Optimum, lam: Scalar, strength: Scalar
) -> dict[str, PyTree]:
    objective, w, level = task.objective, at.w, at.level
    is_hard_margin = isinstance(objective.loss, HardMargin)
    intercept = level - model.at_centre(w)
    if objective.loss._shift_invariant:  # as the fit is reported
        intercept = intercept - intercept.mean()
    value = 0.0 if is_hard_margin else risk_and_multipliers(task, model.times(w) + level[..., None])[0]
    fields: dict[str, object] = {"coef": w, "intercept": intercept, "lam": lam, "row_coef": w}
    fields["value"] = value + (model.penalty(w, lam) if task.radius is None else 0)
    if isinstance(risk := risk_of(objective.loss, task.y, task.weights, task.offset, ORDER), ProfiledRisk):
        fields["loss_parameters"] = risk.parameters(model.times(w) + level)
    if strength is not None:
        fields["dual_coef"] = at.multipliers.T / (strength * (1 if is_hard_margin else lam))
        if isinstance(model, models.Expansion):  # computing it from the multipliers would magnify rounding by K / lam
            fields["dual_coef"] = w
        fields["margin"] = jnp.sqrt(2 * strength / model.penalty(w, 1.0))
    if found.whitening is not None:
        fields["row_coef"] = product(w.T, found.whitening, 1).T
        if not isinstance(objective.kernel, Nystrom):
            fields["dual_coef"] = fields["row_coef"]
    return fields


def risk_and_multipliers(task: Task, z: Predictions) -> tuple[Array, Array]:
    """The risk and its multipliers. A zero weight has a derivative too, unless that row's loss overflows."""
    if couples_rows(task.objective.loss):
        value, slopes = risk_of(task.objective.loss, task.y, task.weights, task.offset, ORDER).value_and_slopes(z)
        return value, -slopes
    risk = risk_of(task.objective.loss, task.y, jnp.ones_like(task.weights), task.offset)
    counted = (task.weights > 0) | without_derivatives(lambda: jnp.isfinite(risk.samples(z) ** 2))
    risk = dataclasses.replace(risk, weights=counted.astype(z.dtype))
    value = jnp.sum(task.weights * jnp.where(counted, risk.samples(z), 0))
    return value, -task.weights * risk.value_and_slopes(z)[1]


def _stationary(task: Task, fit: Outcome, model: models.Predictor, found: Array, lam: Scalar) -> Optimum:
    objective, level = task.objective, constant(fit.intercept + model.at_centre(found))
    risk = risk_of(objective.loss, task.y, task.weights, task.offset)
    z = constant(model.times(found) + level[..., None])
    # Measure the curvature along one output, since shifting all of them may leave the loss unchanged.
    shift = probes(1, z)[0] if couples_rows(objective.loss) else jnp.zeros_like(z).at[0 if z.ndim > 1 else ...].set(1)
    curvature = without_derivatives(lambda: abs(risk.hessian_times(z, shift)).sum())

    def at(unknowns: tuple[Array, Array, TermMultipliers]) -> Optimum:
        w, level = model.on_face(unknowns[0], lam), objective.intercept * unknowns[1]
        return Optimum(w, level, risk_and_multipliers(task, model.times(w) + level[..., None])[1])

    def conditions(unknowns: tuple[Array, Array, TermMultipliers]) -> tuple[Array, Array, TermMultipliers]:
        optimum, term_multipliers = at(unknowns), unknowns[2]
        w, multipliers = optimum.w, optimum.multipliers
        balance = -multipliers.sum(axis=-1) * objective.intercept
        return (
            model.imbalance(w, multipliers, lam, curvature, term_multipliers),
            balance,
            model.slackness(w, term_multipliers, lam, curvature),
        )

    return at(root(conditions, (found, level, model.term_multipliers())))


def _at_kinks(task: Task, fit: Support, model: models.Predictor, lam: Scalar, strength: Scalar) -> Optimum:
    """A free row stays on its kink, and its multiplier is unknown. The other multipliers are slopes of the loss."""
    objective, loss, weights, found = task.objective, task.objective.loss, task.weights, fit.w
    level, is_hard_margin = constant(fit.intercept + model.at_centre(found)), isinstance(loss, HardMargin)
    assert isinstance(loss, Piecewise)
    (lower, upper), tube, target = loss._slopes(task.y), loss._tube(), task.y - task.offset
    width, beta, free = 0.0 if tube is None else tube, fit.dual_coef, fit.free
    beyond = constant(target - model.times(found) - level)
    side = jnp.where(weights > 0, jnp.sign(beta), jnp.sign(beyond) * (abs(beyond) > width) * (not is_hard_margin))
    held = weights * jnp.where(side > 0, upper, jnp.where(side < 0, lower, 0))
    unit = lam * strength

    def at(unknowns: tuple[Array, Array, Array]) -> Optimum:
        multipliers = jnp.where(free, unit * unknowns[2], held)
        w = multipliers / unit if isinstance(model, models.Expansion) else unknowns[0]
        return Optimum(w, objective.intercept * unknowns[1], multipliers)

    def conditions(unknowns: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        w, level, multipliers = at(unknowns)
        residuals = target - model.times(w)
        # With no free row, the intercept is the middle of its interval.
        risk, no_space = risk_of(loss, task.y, weights, task.offset), cast(Any, None)
        box = constant(BoxProblem.of(no_space, jnp.array(True), risk, True))
        middle = 0.0 if is_hard_margin else best_intercept(dataclasses.replace(box, tube=tube), residuals)
        balance = jnp.where(free.any(), -multipliers.sum() / unit, level - middle) * objective.intercept
        imbalance = 0 * w if isinstance(model, models.Expansion) else model.imbalance(w, multipliers, lam, 1.0) / unit
        return imbalance, balance, jnp.where(free, residuals - level - side * width, 0)

    return at(root(conditions, (found, level, beta)))


def _at_vertex(task: Task, fit: Outcome, model: models.Predictor, found: models.Found, lam: Scalar) -> Optimum:
    """`_at_kinks` for any penalty, with the free rows that the solver's multipliers show."""
    assert found.multipliers is not None and found.multipliers.rows is not None
    level, intercept = constant(fit.intercept + model.at_centre(found.w)), task.objective.intercept
    of_loss = Pieces.of_piecewise if found.multipliers.anchors is None else Pieces.of_users
    pieces = of_loss(task, found.multipliers, constant(model.times(found.w)) + level)

    def at(unknowns: tuple[Array, Array, Array, TermMultipliers]) -> Optimum:
        w, level = model.on_face(unknowns[0], lam), intercept * unknowns[1]
        return Optimum(
            w, level, task.weights * jnp.where(pieces.free, unknowns[2], pieces.held(model.times(w) + level))
        )

    def conditions(
        unknowns: tuple[Array, Array, Array, TermMultipliers],
    ) -> tuple[Array, Array, Array, TermMultipliers]:
        (w, level, multipliers), term_multipliers = at(unknowns), unknowns[3]
        return (
            model.imbalance(w, multipliers, lam, pieces.curvature, term_multipliers),
            -multipliers.sum() * intercept,
            jnp.where(pieces.free, pieces.off_kink(model.times(w) + level) * constant(task.weights), 0),
            model.slackness(w, term_multipliers, lam, pieces.curvature),
        )

    return at(root(conditions, (found.w, level, found.multipliers.rows, model.term_multipliers())))
