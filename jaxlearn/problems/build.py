"""From an objective and checked arrays to a problem."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array

from jaxlearn.losses import Loss, Multinomial, Perceptron, Squared, ZeroOne
from jaxlearn.losses.coupled import Coupled, CoupledRisk, couples_rows, is_shiftless
from jaxlearn.losses.ordinal import Ordinal
from jaxlearn.losses.outputs import SeparateRisk, SoftmaxRisk, VectorRisk
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.losses.profiled import ProfiledRisk
from jaxlearn.losses.risk import Risk
from jaxlearn.losses.squared import SquaredOutputs
from jaxlearn.numerics import watch
from jaxlearn.numerics.arrays import Weights
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.trees import PyTree, cast_floats
from jaxlearn.objective import Objective
from jaxlearn.operators import Design, Stacked
from jaxlearn.penalties.sums import Split, has_exact_prox, is_ridge, is_smooth, picks_leaves, split, terms_of
from jaxlearn.problems.gap_scale import GapScale
from jaxlearn.problems.linear import Baseline, CoupledProblem, LinearProblem
from jaxlearn.problems.nonsmooth import NonsmoothProblem
from jaxlearn.problems.vector import VectorProblem
from jaxlearn.tables import one_per_row


def check_objective(objective: Objective) -> None:
    if not isinstance(objective, Objective):
        raise TypeError(f"the first argument must be an Objective(loss, penalty), not {type(objective).__name__}")
    watch.refresh(objective)
    if isinstance(objective.loss, ZeroOne):
        raise ValueError(
            "ZeroOne is a metric: it is flat almost everywhere, so no solver can minimize it. Fit Hinge or Logistic, "
            "and pass metric=ZeroOne() to cross_validate."
        )
    loss = objective.loss
    if objective.model is not None and not loss.smooth:
        raise ValueError(f"a model needs a smooth loss, unlike that in '{objective}'. Use Huber or SquaredHinge.")
    if objective.model is None and picks_leaves(objective.penalty):
        raise ValueError("penalty.on(where) picks leaves of a model=. To penalize some columns alone, use weights.")
    if objective.model is None and any(getattr(term, "axis", 0) for term in terms_of(objective.penalty)):
        raise ValueError("GroupLasso's axis is for the leaves of a model=. A linear model's groups are of features.")
    if loss.fitted and (loss.outputs or isinstance(loss, Coupled)):
        raise ValueError(
            f"a loss with fitted parameters must be a function of one prediction, unlike that in '{objective}'"
        )
    if not (loss.smooth or isinstance(loss, Piecewise | Perceptron)):
        if not loss.convex:
            raise ValueError(
                f"the loss in '{objective}' is declared to have a kink, so it must be convex: pass convex=True if it "
                "is. If its derivative is continuous, pass smooth=True."
            )
        if loss.outputs or couples_rows(loss) or objective.kernel is not None:
            raise ValueError(
                "a loss of your own with a kink must be a function of one prediction, without fitted parameters or a "
                f"kernel, but the objective is '{objective}'. Smooth it, as losses.Huber does."
            )


def is_least_squares(objective: Objective) -> bool:
    """With or without a ridge penalty."""
    return type(objective.loss) is Squared and is_ridge(objective.penalty) and objective.model is None


def risk_of(loss: Loss, y: PyTree, weights: Weights, offset: Array, order: int = 0) -> Risk:
    """The weighted mean loss. If the loss fits parameters, they can be differentiated `order` times."""
    loss, y = cast_floats((loss, y), weights.dtype)
    if loss.fitted:
        return ProfiledRisk(loss, y, weights, offset, order)  # type: ignore[arg-type]
    if isinstance(loss, Coupled):
        return CoupledRisk(loss, loss._prepare(y, weights), weights, offset)
    if loss.outputs:
        kind = SeparateRisk if loss._separate else SoftmaxRisk if type(loss) is Multinomial else VectorRisk
        return kind(loss, y, weights, offset.T)
    return Risk(loss, y, weights, offset)


def _kind_of(loss: Loss) -> type[LinearProblem]:
    if not loss.smooth:
        return NonsmoothProblem
    return VectorProblem if loss.outputs else CoupledProblem if couples_rows(loss) else LinearProblem


class Formulation(NamedTuple):
    """An objective with its penalty spread over the coordinates. Objectives of one form share their compiled code.

    `description`, `differentiable` and `ridge` are for a solver's `check`, and would stop that sharing. So `of` sets
    them only if `described`.
    """

    loss: Loss
    penalty: Split
    intercept: bool
    description: str = ""
    differentiable: bool = False
    ridge: bool = False
    by_multipliers: bool = False

    @classmethod
    def of(
        cls, objective: Objective, features: int, dtype: DTypeLike, padding: int = 0, described: bool = True
    ) -> "Formulation":
        """`padding` counts further columns of zeros, which the penalty does not know of."""
        outputs = objective.loss.outputs
        layout = Layout.of_linear(features, outputs, objective.intercept)
        penalty = split(objective.penalty, layout, dtype, padding * (outputs or 1))
        model = cls(cast_floats(objective.loss, dtype), penalty, objective.intercept)
        if not described:
            return model
        differentiable, ridge = is_smooth(objective.penalty), is_least_squares(objective)
        return model._replace(description=str(objective), differentiable=differentiable, ridge=ridge)

    @property
    def centres(self) -> bool:
        """Whether centring the columns changes no fit."""
        return self.intercept or is_shiftless(self.loss)

    def problem(self, design: Design, y: object, weights: Weights, offset: Array) -> LinearProblem:
        """The problem, before its lam, linear algebra, free basis and baseline are set. `weights` sum to 1."""
        design = Stacked.of(design, self.loss.outputs) if self.loss.outputs else design
        one = jnp.ones((), weights.dtype)
        baseline = Baseline(
            start_grad=jnp.zeros_like(design.scale),
            null_grad_size=one,
            null_slope_size=one,
            null_curvature=one,
            offset_size=0 * one,
            gap_scale=GapScale(one, 0 * one),
        )
        return _kind_of(self.loss)(
            design=design,
            risk=risk_of(self.loss, y, weights, offset),
            penalty=self.penalty,
            lam=0 * one,
            baseline=baseline,
            start_violation=one,
            gap_closes=one < 0,
            intercept=self.intercept,
            description=self.description,
            differentiable=self.differentiable,
            ridge=self.ridge,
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
    for name, leaf in named_targets(objective.loss, y):
        if leaf.shape[:1] != (n,):
            raise ValueError(f"{name} must have one entry for each of the {n} rows of X, but has shape {leaf.shape}")
    return y


def named_targets(loss: Loss, y: PyTree) -> list[tuple[str, np.ndarray]]:
    """Each array of y, with its name in an error."""
    if not loss._target_names:
        return [("y", leaf) for leaf in jax.tree.leaves(y)]
    return [(f"y's {name}", array) for name, array in zip(loss._target_names, y, strict=False) if array is not None]


def takes_numbers(objective: Objective) -> bool:
    """Whether y is one real number per row. Otherwise it is passed to the loss untouched."""
    return takes_labels(objective) or objective.loss.real_target


def needs_multipliers(objective: Objective) -> bool:
    """Whether it has neither a gradient and an exact prox, nor a dual in closed form."""
    return not has_exact_prox(objective.penalty) or not (objective.loss.smooth or isinstance(objective.loss, Piecewise))


def needs_a_row(objective: Objective) -> bool:
    """Whether a fit needs an informative row, such as a nonzero count. Without an intercept, counts may all be zero."""
    return bool(objective.loss._uninformative_message) and (objective.intercept or objective.loss._shift_invariant)


def takes_labels(objective: Objective) -> bool:
    return objective.loss.margin or isinstance(objective.loss, Multinomial | Ordinal)


def with_outputs_of(objective: Objective, y: object) -> Objective:
    """A squared loss learns its number of outputs from the data."""
    shape: tuple[int, ...] = getattr(y, "shape", ())
    if type(objective.loss) is not Squared or len(shape) != 2 or shape[1] < 2:
        return objective
    return with_loss(objective, SquaredOutputs(shape[1]))


def with_loss(objective: Objective, loss: Loss) -> Objective:
    return Objective(
        loss, objective.penalty, kernel=objective.kernel, model=objective.model, intercept=objective.intercept
    )


def class_count(loss: Loss) -> int | None:
    """K, for a loss whose labels are 0 to K - 1. None if K has yet to be read from the data."""
    return loss.n_classes if isinstance(loss, Ordinal) else loss.outputs


def lacks_classes(loss: Loss) -> bool:
    return isinstance(loss, Multinomial | Ordinal) and not class_count(loss)


def require_known_classes(loss: Loss) -> None:
    """Raise unless the loss states its number of classes, which a traced y cannot show."""
    if lacks_classes(loss):
        name = type(loss).__name__
        raise ValueError(f"the number of classes cannot be read from a traced y; pass losses.{name}(n_classes)")


def with_classes(objective: Objective, count: int) -> Objective:
    return with_loss(objective, Ordinal(count) if isinstance(objective.loss, Ordinal) else Multinomial(count))
