"""Which form of an objective is solved."""

import enum
from typing import Any

import jax
import numpy as np
from scipy import sparse

from jaxlearn import losses
from jaxlearn.engine.features import without_kernel
from jaxlearn.kernels import Linear, Nystrom, Precomputed
from jaxlearn.losses.coupled import couples_rows
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.numerics import costs
from jaxlearn.numerics.trees import is_traced
from jaxlearn.objective import Objective
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.penalties import Penalty
from jaxlearn.penalties.sums import gains_from_multipliers, has_exact_prox, is_ridge, terms_of
from jaxlearn.problems.build import is_least_squares, needs_multipliers
from jaxlearn.solvers import Direct, Perceptron, ProximalNewton, Solver
from jaxlearn.solvers.decomposition import Decomposition
from jaxlearn.solvers.dual_finish import AscentThenNewton
from jaxlearn.solvers.dual_loop import DualSolver
from jaxlearn.solvers.dual_newton import KernelNewton
from jaxlearn.solvers.splitting import Splitting


class Route(enum.Enum):
    PRIMAL = enum.auto()  # a smooth loss on the columns of X
    DUAL = enum.auto()
    SPLIT = enum.auto()  # by the method of multipliers
    PERCEPTRON = enum.auto()
    FEATURES = enum.auto()  # the kernel becomes explicit columns, and one of the others follows


def choose_route(objective: Objective, solver: Solver | None, lams: Any) -> Route:
    """Raise a ValueError for what no route solves. `lams` is None if they are not known yet, or under a radius."""
    loss, kernel, has_kink = objective.loss, objective.kernel, isinstance(objective.loss, Piecewise)
    if isinstance(loss, losses.Perceptron) or isinstance(solver, Perceptron):
        if (
            not isinstance(loss, losses.Perceptron)
            or not isinstance(solver, Perceptron | None)
            or objective.penalty
            or kernel
        ):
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
        return Route.SPLIT
    if is_primal and needs_multipliers(objective):
        return Route.SPLIT
    if not has_kink and kernel is None:
        is_provable = solver is None and loss.convex and gains_from_multipliers(objective.penalty)
        return Route.SPLIT if is_provable else Route.PRIMAL
    has_zero = lams is not None and not is_traced(lams) and bool(np.any(np.asarray(lams) == 0))
    if is_primal and solver is None and (has_zero or not _is_strict_ridge(objective.penalty)):
        return Route.SPLIT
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
    leaves = [leaf for leaf in jax.tree.leaves(penalty) if not is_traced(leaf)]
    return penalty is not None and is_ridge(penalty) and all(np.all(np.asarray(leaf) > 0) for leaf in leaves)


def _check_penalty(objective: Objective, solver: Solver | None) -> None:
    if objective.penalty is None or not is_ridge(objective.penalty):
        why = "a kernel" if objective.kernel else type(solver or objective.loss).__name__
        raise ValueError(f"'{objective}' cannot be solved: {why} needs the penalty L2()")
    if objective.kernel and any(np.ndim(leaf) for leaf in jax.tree.leaves(terms_of(objective.penalty))):
        raise ValueError("with a kernel, w has no coordinates, so L2 cannot have a weight for each feature")


def check_table(objective: Objective, X: Any) -> None:
    shape = X.shape
    if isinstance(X, matrix_free.Operator) and (objective.kernel or isinstance(objective.loss, losses.Perceptron)):
        raise ValueError(f"'{objective}' needs the rows of X, which an Operator does not give")
    if isinstance(objective.kernel, Precomputed) and shape[0] != shape[1]:
        raise ValueError(f"with kernels.Precomputed, X must be the kernel's square matrix, but has shape {shape}")


def is_stiff_ridge(objective: Objective, X: Any, lams: Any, standardize: bool = False) -> bool:
    """Whether this is ridge on a sparse X, and too ill-conditioned to iterate on.

    The guess at its condition number is the mean eigenvalue of the rows' Gram matrix, over the least lam.
    """
    if not sparse.issparse(X) or is_traced(lams) or not is_ridge(objective.penalty):
        return False
    n, p = X.shape
    condition = (p if standardize else X.data @ X.data / n) / n / max(float(np.asarray(lams).min()), 1e-100)
    return bool(costs.outlasts_components(costs.Shape(n, p, entries=X.nnz), condition))


def choose_solver(objective: Objective, route: Route, solver: Solver | None, X: Any, n_fits: int) -> Solver:
    """Choose the solver for `solve` and traced paths, which cannot try one solver and then another."""
    if solver is not None:
        return solver
    if route is Route.PERCEPTRON:
        return Perceptron()
    if route is Route.SPLIT:
        return Splitting()
    if route is Route.DUAL or not objective.loss.smooth:
        solved = objective if route is Route.DUAL else without_kernel(objective)
        return choose_dual_solver(solved, None, X.shape[0], n_fits, costs.max_kernel_rows())
    is_dense = not isinstance(X, SparseMatrix | matrix_free.Operator) or not isinstance(objective.kernel, Linear | None)
    return Direct() if is_least_squares(objective) and is_dense else ProximalNewton()


def choose_dual_solver(objective: Objective, solver: Solver | None, n: int, n_fits: int, max_rows: int) -> Solver:
    """`max_rows` is the side of the largest matrix that the memory budget allows."""
    if solver is not None:
        return solver
    if not isinstance(objective.loss, Piecewise):
        return KernelNewton()
    if objective.kernel and costs.decomposes(n, n_fits, max_rows):
        return Decomposition(max(min(costs.PART_ROWS, max_rows // 2), 4))
    return AscentThenNewton(objective.kernel is not None and costs.inverts_kernel(n, n_fits, max_rows))
