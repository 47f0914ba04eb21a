"""Ridge's leave-one-out predictions, exactly, from one singular value decomposition.

Take the rows times the roots of their weights v, with the free columns projected out. Leaving out row i at the same lam
puts a = lam (1 - v_i) on the penalty, and its residual is then r_i(a) / (1 - h_ii(a)), where r and h are the residuals
and the hat matrix of the fit on all rows.
"""

from collections.abc import Iterator

import numpy as np

from jaxlearn.linalg import epsilon, thin_svd
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.results import Path
from jaxlearn.solvers import direct
from jaxlearn.validation.limits import COMPONENT_CHUNK, require_room

UNSURE = 1e-7  # a divisor 1 - h_ii below this has lost too many digits

Components = Iterator[tuple[np.ndarray, np.ndarray]]  # chunks of left singular vectors as rows, and their values


class RidgeShortcut:
    """`problem` is in NumPy, and has one group."""

    def __init__(self, problem: LinearProblem, summed: bool) -> None:
        self.problem, self.summed = problem.group(0).with_free_basis(), summed
        assert self.problem.free is not None and isinstance(problem.penalty.proximal, Elastic)
        self.roots, l2 = np.sqrt(self.problem.risk.weights), problem.penalty.proximal.l2
        self.free = self.roots[:, None] * self.problem.free.columns
        self.penalized = bool(l2.any())
        self.units = ~problem.penalty.proximal.is_free() / np.sqrt(np.where(l2 > 0, l2, 1))
        if not self.penalized:
            self.units = np.arange(l2.size) < l2.size - problem.intercept
        if problem.design.is_sparse:
            require_room(min(len(self.roots), l2.size))

    def __call__(self, path: Path) -> tuple[np.ndarray, np.ndarray, bool]:
        """The predictions of shape (lambdas, rows); those that need a real refit; and whether the rest are exact."""
        risk, lams = self.problem.risk, path.lams[:, None] * self.penalized
        used, weights = risk.weights > 0, risk.weights
        even = self.summed or np.ptp(weights[used]) == 0
        a = lams if self.summed else lams * (1 - (weights.max() if even else weights))
        targets = self._project(self._project(np.where(used, self.roots * (risk.y - risk.offset), 0)))

        # What lies outside the span of the components is neither fitted nor shrunk.
        residual, room, reach = targets.copy(), 1 - np.square(self.free).sum(axis=1), np.zeros(len(used))
        shrunk, slack, value = *np.zeros((2, len(lams), len(used))), np.zeros(len(lams))
        rank = round(np.square(self.free).sum())
        for u, s in self._components():
            loads, squares = u @ targets, u * u
            residual, reach, rank = residual - loads @ u, reach + squares.sum(axis=0), rank + len(s)
            value += lams / (s * s + lams) @ loads**2 / 2
            if even:
                shrunk, slack = shrunk + loads / (s * s + a) @ u, slack + 1 / (s * s + a) @ squares
            else:
                for index, own in enumerate(a):
                    inverse = 1 / (np.square(s)[:, None] + own)
                    shrunk[index] += loads @ (u * inverse)
                    slack[index] += np.einsum("ki,ki->i", squares, inverse)

        if rank >= used.sum():  # nothing lies outside, and a cancels: so lam = 0 gives the fit of least norm
            errors, unsure, residual = shrunk / slack, reach < UNSURE, 0 * residual
        else:
            divisors = room - reach + a * slack
            errors, unsure = (residual + a * shrunk) / divisors, divisors < UNSURE
        # A sparse X is decomposed through a Gram matrix, which can lose components. The certified values show that.
        exact = np.allclose(value + residual @ residual / 2, path.value, rtol=1e-4, atol=1e-9 * targets @ targets)
        # Its refits are iterative, which leaves the part of w that the rows hardly see undetermined.
        unsure = np.broadcast_to(unsure & used, errors.shape)
        return risk.y - errors / self.roots, unsure, (exact and not unsure.any()) or not self.problem.design.is_sparse

    def _project(self, rows: np.ndarray) -> np.ndarray:
        return rows - rows @ self.free @ self.free.T

    def _times(self, x: np.ndarray) -> np.ndarray:
        return self._project(self.roots * self.problem.design.times(x * self.units))

    def _components(self) -> Components:
        design = self.problem.design
        if design.is_sparse:
            yield from self._from_columns() if design.size <= len(self.roots) else self._from_rows()
        else:
            u, s, *_ = direct.factorize(self.problem)
            yield u.T[s > 0], s[s > 0]

    def _from_columns(self) -> Components:
        """The left vectors together would be as large as a dense X, so they come a few at a time."""
        design = self.problem.design
        overlaps, sizes = design.transposed_times(self.free.T * self.roots), design.scale * (self.units > 0)
        gram = (design.gram(self.roots**2) - overlaps.T @ overlaps) * np.outer(*[(sizes > 0) / design.scale] * 2)
        values, vectors = np.linalg.eigh(gram)  # on columns of unit scale, so that small ones keep their digits
        kept, order = values > 64 * len(values) * epsilon(values), np.argsort(-sizes * self.units)
        _, s, vt = thin_svd(((vectors[:, kept] * np.sqrt(values[kept])).T * sizes * self.units)[:, order])
        for first in range(0, len(s), COMPONENT_CHUNK):
            part = slice(first, first + COMPONENT_CHUNK)
            yield self._times(vt[part][:, np.argsort(order)]) / s[part, None], s[part]

    def _from_rows(self) -> Components:
        n, design = len(self.roots), self.problem.design

        def kernel_rows(first: int) -> np.ndarray:
            unit_rows = self._project(np.eye(min(COMPONENT_CHUNK, n - first), n, first))
            return self._times(design.transposed_times(unit_rows * self.roots) * self.units)

        values, vectors = np.linalg.eigh(np.concatenate([kernel_rows(i) for i in range(0, n, COMPONENT_CHUNK)]))
        kept = values > 4 * n * epsilon(values) * values[-1]
        yield vectors.T[kept], np.sqrt(values[kept])
