"""Approximate leave-one-out predictions: one Newton step from the fit on all rows, with its zeros and bounds held.

Let H be the objective's Hessian on the coordinates that can move, and Q_i = a_i' H^-1 a_i for row a_i. With that row's
weight v, slope g and curvature W, its prediction moves by (I - v Q_i W)^-1 v (Q_i g - a_i' H^-1 grad). The risk's
gradient `grad` enters because the other rows' weights grow to sum to 1 again, against the same lam.
"""

import dataclasses

import numpy as np

from jaxlearn.lanes import fetch
from jaxlearn.linalg import epsilon, solve_on
from jaxlearn.losses import Squared
from jaxlearn.paths import rotation
from jaxlearn.paths.prepare import Prepared, ready
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.results import Path
from jaxlearn.trees import Array
from jaxlearn.validation.limits import COMPONENT_CHUNK, require_room

SATURATED = 0.02  # with less of 1 - v Q W left, a row all but determines its own prediction, and the step means little
MAX_REFITS = 256


class OneStepShortcut:
    """`prepared` has one group."""

    def __init__(self, prepared: Prepared) -> None:
        self.prepared, problem = prepared, prepared.problem
        self.outputs = problem.risk.loss.outputs or 1
        self.rotated = rotation.is_worthwhile(problem)
        if self.rotated:
            baseline = problem.baseline._replace(start_grad=problem.baseline.start_grad[None, None])
            problem = fetch(rotation.Rotation(ready(dataclasses.replace(problem, baseline=baseline))).problem)
        self.problem, penalty = problem.group(0), problem.penalty.proximal
        self.selects, outline = problem.penalty.selects and not self.rotated, penalty.outline()
        require_room(np.sum(outline.l1 == 0) if outline is not None and self.selects else problem.design.size)

    def __call__(self, path: Path) -> tuple[np.ndarray, np.ndarray, bool]:
        """The predictions, shaped as `path.predict` gives them; which to refit; and that they are not exact.

        A saturated row's prediction is NaN. It is refitted unless its lambda has too many of those.
        """
        data, problem = self.prepared.request.data, self.problem
        x = np.zeros((len(path), problem.design.size))
        moves = np.ones(x.shape, bool)
        if not self.rotated:  # a ridge penalty's Hessian is the same everywhere
            x[:, : path.coef[0].size] = path.coef.reshape(len(path), -1)
            if isinstance(self.prepared.penalty, Elastic):
                moves = self.prepared.penalty.prox_jacobian(x, 0, path.lams) > 0
            elif self.selects:
                moves = (
                    problem.penalty.proximal.in_use(x) | problem.penalty.proximal.is_free() | (path.lams == 0)[:, None]
                )
            x *= self.prepared.divisor.ravel()
        if self.selects:
            ever: Array = moves.reshape(len(path), -1, self.outputs).any(axis=(0, 2))
            ever[-1] = True
            columns = np.flatnonzero(ever.repeat(self.outputs))
            require_room(len(columns))
            problem, x, moves = problem.restrict(columns), x[:, columns], moves[:, columns]
        problem = dataclasses.replace(problem, design=problem.design.on_device(), description="")

        predictions, hessian = path._predictions(data.X, np.zeros(())), None
        for index in range(len(path)):
            z = np.ascontiguousarray(predictions[index].T)
            if hessian is None or type(problem.risk.loss) is not Squared:
                hessian = fetch(problem.risk_hessian(z))
            usable = np.isfinite(hessian).all() and np.isfinite(x[index]).all()
            change = self._change(problem, path.lam[index], x[index], moves[index], z, hessian) if usable else np.nan
            predictions[index] += change + data.offset
        unsure = np.isnan(predictions).reshape(*predictions.shape[:2], -1).any(axis=-1) & (data.weights > 0)
        falling = np.argsort(-path.lams)
        unsure[falling] &= np.logical_or.accumulate(unsure[falling]).sum(axis=1, keepdims=True) <= MAX_REFITS
        return predictions, unsure, False

    def _change(
        self,
        problem: LinearProblem,
        lam: np.ndarray,
        x: np.ndarray,
        moves: np.ndarray,
        z: np.ndarray,
        hessian: np.ndarray,
    ) -> np.ndarray:
        risk, n, outputs = problem.risk, z.shape[-1], self.outputs
        slopes = fetch(risk.value_and_slopes(z)[1])
        grad = fetch(problem.design.transposed_times(slopes))
        root = _inverse_root(problem, lam, x, moves, grad, hessian)
        spread, drift = np.zeros((n, outputs, outputs)), np.zeros((outputs, n))
        for first in range(0, len(root), COMPONENT_CHUNK):
            chunk = root[first : first + COMPONENT_CHUNK]
            chunk = np.pad(chunk, ((0, COMPONENT_CHUNK - len(chunk)), (0, 0)))
            images = fetch(problem.design.times(chunk)).reshape(-1, outputs, n)
            spread += np.einsum("cki,cli->ikl", images, images, optimize=outputs > 1)
            drift += np.tensordot(chunk @ grad, images, 1)

        # The slopes and the curvatures carry their rows' weights.
        units = np.eye(outputs)[..., None].repeat(n, axis=-1)
        bends = risk.bend(z, units.reshape(outputs, *z.shape)).reshape(units.shape).T
        pull = np.einsum("ikl,li->ik", spread, slopes.reshape(outputs, n)) - (risk.weights * drift).T
        system = np.eye(outputs) - spread @ bends
        change = solve_on(np.ones(pull.shape, bool), system, 0 * pull, pull)
        change[np.linalg.eigvals(system).real.min(axis=1) < SATURATED] = np.nan
        return change.reshape(z.T.shape)


def _inverse_root(
    problem: LinearProblem, lam: np.ndarray, x: np.ndarray, moves: np.ndarray, grad: np.ndarray, hessian: np.ndarray
) -> np.ndarray:
    """R with R'R = H^-1 along the directions that the penalty lets x move in, where H is singular too."""
    penalty = problem.penalty.proximal
    if problem.penalty.smooth:
        hessian = hessian + problem.penalty.smooth_hessian(x, lam)
        grad = grad + problem.penalty.smooth_value_and_grad(x, lam)[1]
    if isinstance(penalty, Elastic):
        basis, system = None, hessian[np.ix_(moves, moves)] + np.diag(lam * penalty.l2[moves])
    else:
        # Along a direction in which the penalty has curvature c, its prox has the derivative 1 / (1 + step c).
        step = 1 / np.diag(hessian).max()
        jacobian = penalty.prox_jacobian(x - step * grad, np.full_like(x, step), lam)
        passes, basis = (jacobian, np.eye(len(x))) if penalty.separable else np.linalg.eigh(jacobian)
        basis, passes = basis[:, passes > 1e-9], passes[passes > 1e-9]
        system = basis.T @ hessian @ basis + np.diag((1 / passes - 1) / step)
    units = np.where(np.diag(system) > 0, np.diag(system) ** -0.5, 0)
    values, vectors = np.linalg.eigh(system * np.outer(units, units))
    kept = values > 64 * len(values) * epsilon(values)
    root = (vectors[:, kept] / np.sqrt(values[kept])).T * units
    if basis is not None:
        return root @ basis.T
    full = np.zeros((len(root), len(x)))
    full[:, moves] = root
    return full
