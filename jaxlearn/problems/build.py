"""From an objective and checked arrays to a problem."""

from typing import Any

import jax
import numpy as np

from jaxlearn.design import Design, Stacked
from jaxlearn.layout import Layout
from jaxlearn.losses import Loss, Multinomial, Perceptron, Squared, ZeroOne
from jaxlearn.losses.coupled import Coupled, CoupledRisk
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.losses.risk import Risk, VectorRisk
from jaxlearn.losses.squared import SquaredOutputs
from jaxlearn.objective import Objective
from jaxlearn.penalties.sums import is_ridge, is_smooth, require_a_prox, split
from jaxlearn.problems.coupled import CoupledProblem
from jaxlearn.problems.kinked import KinkedProblem
from jaxlearn.problems.linear import Baseline, LinearProblem
from jaxlearn.problems.vector import VectorProblem
from jaxlearn.tables import one_per_row
from jaxlearn.trees import Array, PyTree, cast_floats, namespace


def check_objective(objective: Objective) -> None:
    if not isinstance(objective, Objective):
        raise TypeError(f"the first argument must be an Objective(loss, penalty), not {type(objective).__name__}")
    require_a_prox(objective.penalty)
    if isinstance(objective.loss, ZeroOne):
        raise ValueError(
            "ZeroOne is a metric: it is flat almost everywhere, so no solver can minimize it. Fit Hinge or Logistic, "
            "and pass metric=ZeroOne() to cross_validate."
        )
    if not (objective.loss.smooth or isinstance(objective.loss, Piecewise | Perceptron)):
        raise ValueError(
            f"every solver needs a smooth loss or a built-in one, and the one in '{objective}' is declared to have a "
            "kink. Smooth it, as losses.Huber does; or if its derivative is continuous, pass Custom(..., smooth=True)."
        )


def is_least_squares(objective: Objective) -> bool:
    """With or without a ridge penalty."""
    return type(objective.loss) is Squared and is_ridge(objective.penalty)


def risk_of(objective: Objective, y: PyTree, weights: Array, offset: Array) -> Risk:
    loss, y = cast_floats((objective.loss, y), weights.dtype, namespace(weights))
    if isinstance(loss, Coupled):
        return CoupledRisk(loss, loss._prepare(y), weights, offset)
    return VectorRisk(loss, y, weights, offset.T) if loss.outputs else Risk(loss, y, weights, offset)


def _kind_of(loss: Loss) -> type[LinearProblem]:
    if isinstance(loss, Piecewise):
        return KinkedProblem
    return VectorProblem if loss.outputs else CoupledProblem if isinstance(loss, Coupled) else LinearProblem


def linear_problem(
    objective: Objective, design: Design, y: PyTree, weights: Array, offset: Array, lam: Array, padding: int = 0
) -> LinearProblem:
    """The problem on centred columns, with its free basis and baseline still to come.

    `weights` sum to 1. The last `padding` features are columns of zeros that the penalty does not know of.
    """
    dtype, xp, outputs = weights.dtype, namespace(weights), objective.loss.outputs
    features = design.size - objective.intercept - padding
    layout = Layout(np.zeros((features, outputs) if outputs else features), objective.intercept, outputs)
    if outputs:
        design = Stacked.of(design, outputs)
    one, size = xp.ones((), dtype), design.size
    kind: Any = _kind_of(objective.loss)
    return kind(
        design=design,
        risk=risk_of(objective, y, weights, offset),
        penalty=split(objective.penalty, layout, dtype, padding * (outputs or 1)),
        lam=lam,
        baseline=Baseline(xp.zeros(size, dtype), one, one, one, one),
        start_violation=one,
        gap_closes=one < 0,
        intercept=objective.intercept,
        description=str(objective),
        differentiable=is_smooth(objective.penalty),
        ridge=is_least_squares(objective),
    )


def shape_targets(objective: Objective, y: PyTree, n: int) -> PyTree:
    """Check that y has one entry per row. A user's loss may take any pytree of arrays with n rows."""
    if takes_numbers(objective):
        if not hasattr(y, "shape"):
            raise ValueError(f"{type(objective.loss).__name__} takes y as one array, not a {type(y).__name__}")
        return one_per_row(y, n, "y")
    y = objective.loss._read(y)
    if not jax.tree.leaves(y):
        raise ValueError("y is empty")
    for leaf in jax.tree.leaves(y):
        if leaf.shape[:1] != (n,):
            raise ValueError(f"y must have one entry for each of the {n} rows of X, but has shape {leaf.shape}")
    return y


def takes_numbers(objective: Objective) -> bool:
    """Whether y is one real number per row. Otherwise it is passed to the loss untouched."""
    return takes_labels(objective) or objective.loss.real_target


def needs_a_row(objective: Objective) -> bool:
    """Whether a fit needs some row that `_informs` the loss. Without an intercept, counts may all be zero."""
    return bool(objective.loss._lacking) and (objective.intercept or objective.loss._shift_invariant)


def takes_labels(objective: Objective) -> bool:
    return objective.loss.margin or isinstance(objective.loss, Multinomial)


def with_outputs_of(objective: Objective, y: PyTree) -> Objective:
    """A squared loss learns its number of outputs from the data."""
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if type(objective.loss) is not Squared or len(shape) != 2 or shape[1] < 2:
        return objective
    return _with_loss(objective, SquaredOutputs(shape[1]))


def _with_loss(objective: Objective, loss: Loss) -> Objective:
    return Objective(loss, objective.penalty, kernel=objective.kernel, intercept=objective.intercept)


def with_classes(objective: Objective, count: int) -> Objective:
    """A multinomial loss learns its number of classes from the data."""
    return _with_loss(objective, Multinomial(count))
