"""Which form of an objective is solved."""

import enum

import jax
import numpy as np

from jaxlearn import losses
from jaxlearn.annotations import HasShape
from jaxlearn.engine.request import Request
from jaxlearn.kernels import Linear, Nystrom, Precomputed
from jaxlearn.losses.coupled import couples_rows
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.objective import Objective
from jaxlearn.operators import matrix_free
from jaxlearn.penalties import Penalty
from jaxlearn.penalties.sums import gains_from_multipliers, has_exact_prox, is_ridge, terms_of
from jaxlearn.problems.build import needs_multipliers
from jaxlearn.solvers import Perceptron, Solver
from jaxlearn.solvers.dual_loop import DualSolver


class Route(enum.Enum):
    PRIMAL = "primal: a smooth loss, on the coefficients"
    DUAL = "dual: on a coefficient for each row"
    MULTIPLIERS = "the method of multipliers"
    MODEL = "a model's parameters, to a stationary point"
    PERCEPTRON = "the perceptron"
    FEATURES = "a kernel's explicit features, on which the primal or the dual route follows"


def route_of(request: Request) -> Route:
    """With a radius, a smooth loss is solved at lam = 0, and a loss with a kink by a search over positive lambdas."""
    searches = request.radius is not None and not request.objective.loss.smooth
    route = choose_route(request.objective, request.solver, None if searches else request.known_lams)
    if route is Route.MULTIPLIERS and request.radius is not None:
        raise ValueError("with a kink in the loss, radius needs the penalty L2 with positive weights, and its dual")
    return route


def choose_route(objective: Objective, solver: Solver | None, lams: np.ndarray | None) -> Route:
    """Raise a ValueError for what no route solves. `lams` is None if they are not known."""
    loss, kernel, has_kink = objective.loss, objective.kernel, isinstance(objective.loss, Piecewise)
    if objective.model is not None and not isinstance(solver, Perceptron):
        return Route.MODEL
    if isinstance(loss, losses.Perceptron) or isinstance(solver, Perceptron):
        are_paired = isinstance(loss, losses.Perceptron) and isinstance(solver, Perceptron | None)
        if not are_paired or objective.penalty or kernel:
            raise ValueError(
                "solvers.Perceptron and Objective(losses.Perceptron()) need each other, and no penalty or kernel"
            )
        return Route.PERCEPTRON
    if solver is not None and kernel is None and not has_exact_prox(objective.penalty):
        raise ValueError(
            f"{type(solver).__name__} cannot solve '{objective}', because the penalty has no exact prox. "
            "Use solver=None."
        )
    is_primal = kernel is None and not isinstance(loss, losses.HardMargin)  # it can be solved without its dual
    if solver is not None and not loss.smooth and not (has_kink and isinstance(solver, DualSolver)):
        _check_takes_kinks(objective, solver, is_primal)
        return Route.MULTIPLIERS
    if is_primal and needs_multipliers(objective):
        return Route.MULTIPLIERS
    if not has_kink and kernel is None:
        is_provable = solver is None and loss.convex and gains_from_multipliers(objective.penalty)
        return Route.MULTIPLIERS if is_provable else Route.PRIMAL
    has_zero = lams is not None and not np.all(lams)
    if is_primal and solver is None and (has_zero or not _is_strict_ridge(objective.penalty)):
        return Route.MULTIPLIERS
    _check_penalty(objective, solver)
    if has_kink and has_zero and not isinstance(loss, losses.HardMargin):
        hint = "; losses.HardMargin is the limit of large C" if loss.margin else ""
        raise ValueError(f"'{objective}' needs a positive lam, because it is solved through its dual{hint}")
    if isinstance(kernel, Linear | Nystrom):
        return Route.FEATURES
    suits_newton = solver is None and loss.convex and not (loss.outputs or has_zero or couples_rows(loss))
    return Route.DUAL if has_kink or suits_newton else Route.FEATURES


def _check_takes_kinks(objective: Objective, solver: Solver, is_primal: bool) -> None:
    name = type(solver).__name__
    if isinstance(solver, DualSolver):
        raise ValueError(f"{name} needs a built-in loss with a kink, unlike that in '{objective}'. Use solver=None.")
    if solver.needs_smooth_loss:
        raise ValueError(
            f"{name} needs a smooth loss, and the one in '{objective}' has a kink. Use solver=None; ADMM(), "
            "PrimalDual() or Subgradient(); with L2, ProjectedDualAscent(); or for Absolute and Pinball, "
            "MM(ReweightedLeastSquares())."
        )
    if not is_primal:
        raise ValueError(
            f"{name} cannot solve '{objective}', which is solved through its dual. Use solver=None or "
            "ProjectedDualAscent()."
        )


def _is_strict_ridge(penalty: Penalty | None) -> bool:
    """L2 with no weight that is known to be zero."""
    is_positive = (
        if_concrete(lambda weights: bool(np.all(np.asarray(weights) > 0)), leaf, True)
        for leaf in jax.tree.leaves(penalty)
    )
    return penalty is not None and is_ridge(penalty) and all(is_positive)


def _check_penalty(objective: Objective, solver: Solver | None) -> None:
    if objective.penalty is None or not is_ridge(objective.penalty):
        why = "a kernel" if objective.kernel else type(solver or objective.loss).__name__
        raise ValueError(f"'{objective}' cannot be solved: {why} needs the penalty L2()")
    if objective.kernel and any(np.ndim(leaf) for leaf in jax.tree.leaves(terms_of(objective.penalty))):
        raise ValueError("with a kernel, w has no coordinates, so L2 cannot have a weight for each feature")


def check_table(objective: Objective, X: HasShape) -> None:
    shape = X.shape
    needs_rows = objective.kernel or objective.model is not None or isinstance(objective.loss, losses.Perceptron)
    if isinstance(X, matrix_free.Operator) and needs_rows:
        raise ValueError(f"'{objective}' needs the rows of X, which an Operator does not give")
    if isinstance(objective.kernel, Precomputed) and shape[0] != shape[1]:
        raise ValueError(f"with kernels.Precomputed, X must be the kernel's square matrix, but has shape {shape}")
