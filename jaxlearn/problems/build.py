"""From an objective and checked arrays to a problem."""

import jax
import numpy as np

from jaxlearn.design import Design
from jaxlearn.layout import Layout
from jaxlearn.losses import Squared
from jaxlearn.losses.risk import Risk
from jaxlearn.objective import Objective
from jaxlearn.penalties.sums import is_ridge, is_smooth, split
from jaxlearn.problems.linear import Baseline, LinearProblem
from jaxlearn.tables import one_per_row
from jaxlearn.trees import Array, PyTree, cast_floats, namespace


def check_objective(objective: Objective) -> None:
    if not isinstance(objective, Objective):
        raise TypeError(f"the first argument must be an Objective(loss, penalty), not {type(objective).__name__}")
    if not objective.loss.smooth:
        raise ValueError(
            f"every solver needs a smooth loss, and the one in '{objective}' is declared to have a kink. Smooth it, as "
            "losses.Huber does; or if it has a continuous derivative already, pass losses.Custom(..., smooth=True)."
        )


def is_least_squares(objective: Objective) -> bool:
    """With or without a ridge penalty."""
    return type(objective.loss) is Squared and is_ridge(objective.penalty)


def linear_problem(
    objective: Objective, design: Design, y: PyTree, weights: Array, offset: Array, lam: Array
) -> LinearProblem:
    """The problem on centred columns, with its baseline still to be measured. `weights` sum to 1."""
    dtype, size, xp = weights.dtype, design.scale.size, namespace(weights)
    layout = Layout(np.zeros(size - objective.intercept), objective.intercept)
    one = xp.ones((), dtype)
    return LinearProblem(
        design=design,
        risk=Risk(cast_floats(objective.loss, dtype, xp), cast_floats(y, dtype, xp), weights, offset),
        penalty=split(objective.penalty, layout, dtype),
        lam=lam,
        baseline=Baseline(xp.zeros(size, dtype), one, one, one),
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
    if not jax.tree.leaves(y):
        raise ValueError("y is empty")
    for leaf in jax.tree.leaves(y):
        if leaf.shape[:1] != (n,):
            raise ValueError(f"y must have one entry for each of the {n} rows of X, but has shape {leaf.shape}")
    return y


def takes_numbers(objective: Objective) -> bool:
    """Whether y is one real number per row. Otherwise it is passed to the loss untouched."""
    return objective.loss.margin or objective.loss.real_target
