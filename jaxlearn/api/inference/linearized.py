"""A problem linearized at its fits, with their zeros and bounds fixed, for leverages and degrees of freedom."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.engine.prepare import Prepared
from jaxlearn.engine.subproblems import RowSpace
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Indices, Mask, Matrix, Scalar, Vector
from jaxlearn.numerics.linalg import epsilon
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.penalties.flat import Elastic
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.results import Path

MAX_MATRIX = 6000  # the side of the largest dense matrix that is inverted


class Linearized:
    """`require_room` gets the Hessian's side as soon as that is known, and may raise. Use this class with x64 on."""

    def __init__(self, prepared: Prepared, is_ridge: bool, require_room: Callable[[int], None]) -> None:
        self.prepared, self.require_room, problem = prepared, require_room, prepared.problem
        self.in_row_space = is_ridge and problem.algebra.prefers_row_space
        self.problem = _in_row_space(problem) if self.in_row_space else problem
        self.selects = problem.penalty.selects and not self.in_row_space
        if elastic := self.selects and fetch(prepared.penalty).elastic_part():
            require_room(int(np.sum((elastic.l1 == 0) & (elastic.lower < elastic.upper))))
        else:
            require_room(self.problem.design.size)

    def along(self, path: Path) -> tuple[LinearProblem, np.ndarray, np.ndarray]:
        """The problem on the features that some fit uses; each fit's x there; and which of its coordinates can move."""
        problem, outputs = self.problem, self.problem.design.shape.outputs
        x = np.zeros((len(path), problem.design.size))
        moves = np.ones(x.shape, bool)
        if not self.in_row_space:  # a ridge penalty's Hessian is the same everywhere
            x[:, : path.coef[0].size] = path.coef.reshape(len(path), -1)
            x, moves = map(np.asarray, fetch(_coordinates(self.prepared, x, path.lams)))
        if not self.selects:
            return problem, x, moves
        ever = np.asarray(moves.reshape(len(path), -1, outputs).any(axis=(0, 2)))
        ever[-1] = True
        self.require_room(ever.sum() * outputs)
        features = np.sort(np.argsort(~ever, kind="stable")[: storage.bucket(int(ever.sum()))])
        columns = (features[:, None] * outputs + np.arange(outputs)).ravel()
        return _restrict(problem, columns), x[:, columns], moves[:, columns]

    def padded(self, z: np.ndarray) -> np.ndarray:
        """One fit's predictions, as the problem takes them."""
        return np.pad(z.T, [(0, 0)] * (z.ndim - 1) + [(0, self.problem.design.shape.rows - len(z))])


@compiled
def _in_row_space(problem: LinearProblem) -> LinearProblem:
    return RowSpace.of(problem).problem(problem)


@compiled
def _restrict(problem: LinearProblem, columns: Indices) -> LinearProblem:
    return problem.restrict(columns, jnp.ones(len(columns), bool))


@compiled
def _coordinates(prepared: Prepared, coef: Matrix, lams: Vector) -> tuple[Matrix, Mask]:
    """Each fit's x, and which of its coordinates can move."""
    penalty = prepared.penalty

    def moves(x: Vector, lam: Scalar) -> Mask:
        if isinstance(penalty, Elastic):
            return penalty.moves(x, lam)
        return penalty.in_use(x) | penalty.is_free() | (lam == 0) | (not prepared.problem.penalty.selects)

    return coef * prepared.divisor, jax.vmap(moves)(coef, lams)


def inverse_root(problem: LinearProblem, lam: Scalar, x: Vector, moves: Mask, grad: Vector, hessian: Matrix) -> Matrix:
    """R with R'R = H^-1 along the directions that the penalty lets x move in. H may be singular."""
    penalty, basis = problem.penalty.proximal, None
    if problem.penalty.smooth:
        hessian = hessian + problem.penalty.smooth_hessian(x, lam)
        grad = grad + problem.penalty.smooth_value_and_grad(x, lam)[1]
    if isinstance(penalty, Elastic):
        system = hessian + jnp.diag(lam * penalty.l2)
    else:
        # Along a direction in which the penalty has curvature c, its prox has the derivative 1 / (1 + step c).
        step = 1 / jnp.diag(hessian).max()
        jacobian = penalty.prox_jacobian(x - step * grad, jnp.full_like(x, step), lam)
        if not penalty.separable:
            jacobian, basis = jnp.linalg.eigh(jacobian)
            hessian = basis.T @ hessian @ basis
        moves = jacobian > 1e-9
        system = hessian + jnp.diag(jnp.where(moves, 1 / jacobian - 1, 0) / step)
    units = jnp.where(moves & (jnp.diag(system) > 0), jnp.diag(system) ** -0.5, 0)
    values, vectors = jnp.linalg.eigh(system * jnp.outer(units, units))
    root = (vectors * jnp.where(values <= 64 * moves.sum() * epsilon(values), 0, values**-0.5)).T * units
    return root if basis is None else root @ basis.T
