"""The space of a linear model. It never builds the n x n matrix X X'."""

import numpy as np
from scipy import sparse

from jaxlearn.iterative import conjugate_gradient
from jaxlearn.lanes import each_lane, wide
from jaxlearn.linalg import contract, epsilon, inner, largest, product
from jaxlearn.programs import compiled, fetched
from jaxlearn.spaces.base import ELEMENTWISE, FLOP, READ, Bend, Space, multiply, shifted_solve
from jaxlearn.tables import to_dense
from jaxlearn.trees import Array, namespace

SMALL, MAX_SYSTEM = 256, 3072  # a system of the first size is always cheap, and one above the second is never formed
MAX_CG_STEPS = 200
CHUNK_CELLS = 1 << 22


class Columns(Space):
    """phi_i is row i of the matrix, and w has one number for each column.

    Attributes:
        matrix: traced, `placed`, or in SciPy's CSR format.
        scale: each column's root mean square.
    """

    matrix: Array
    scale: Array

    @property
    def prefers_primal(self) -> bool:
        n, p = self.matrix.shape
        cells = self.matrix.nnz if sparse.issparse(self.matrix) else n * p
        return p <= SMALL or (p <= MAX_SYSTEM and p**3 <= 200 * cells and 2 * p <= n)

    def combine(self, beta: Array) -> Array:
        if sparse.issparse(self.matrix):
            return np.ascontiguousarray((self.matrix.T @ beta.T).T)
        return multiply(beta, self.matrix)

    def coefficients(self, w: Array, estimate: Array) -> Array:
        return estimate

    def times(self, w: Array) -> Array:
        if sparse.issparse(self.matrix):
            return np.ascontiguousarray((self.matrix @ w.T).T)
        return multiply(w, self.matrix, 1)

    def dot(self, u: Array, w: Array, image: Array) -> Array:
        return inner(u, w)

    def blur(self, w: Array) -> Array:
        return 2 * epsilon(w) * inner(w * self.scale, w * self.scale) ** 0.5

    def vanishes(self, beta: Array, w: Array, image: Array) -> Array:
        return largest(w / self.scale) <= epsilon(w) ** 0.75 * abs(beta).sum(axis=-1)

    def newton(self, descent: Array, bend: Bend, slack: Array) -> Array:
        n, p = self.matrix.shape
        if namespace(descent, self.matrix) is not np:  # the rows that have curvature cannot be picked out
            if p > max(SMALL, min(n, MAX_SYSTEM)):
                return self._iterate(descent, bend)
            return each_lane(lambda own, *rows: _by_columns(_gram(self.matrix, Bend(*rows)), own), descent, *bend)
        formed = np.minimum(np.count_nonzero(bend.roots, axis=-1), p) <= MAX_SYSTEM
        move = np.zeros_like(descent)
        if formed.any():
            move[formed] = each_lane(self._on_curved_rows, descent[formed], bend.roots[formed], bend.unit[formed])
        if not formed.all():
            move[~formed] = self._iterate(descent[~formed], Bend(bend.roots[~formed], bend.unit[~formed]))
        return move

    def newton_price(self, free: Array) -> Array:
        xp, (n, p) = namespace(free), self.matrix.shape
        cells = 5 * self.matrix.nnz if sparse.issparse(self.matrix) else n * p
        step, side = ELEMENTWISE * n + cells * (4 * FLOP + 2 * READ / free.size), xp.minimum(free, p)
        forming = side * cells * free / n
        return 3 + xp.where(side <= MAX_SYSTEM, FLOP * (forming + side**3) / step, MAX_CG_STEPS / 4)

    def _on_curved_rows(self, descent: np.ndarray, roots: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """Through the smaller of their two Gram matrices."""
        curved = np.flatnonzero(roots)
        if len(descent) <= max(len(curved), SMALL):
            return _by_columns(_host_gram(self.matrix, Bend(roots, unit), curved), descent)
        rows, bend = self.matrix[curved], Bend(roots[curved], unit[curved])
        return descent - bend.transposed_times(bend.solve(to_dense(rows @ rows.T), bend.times(rows @ descent))) @ rows

    def _iterate(self, descent: Array, bend: Bend) -> Array:
        """Conjugate gradients on w, which descend wherever they are cut off."""

        def times(d: Array) -> Array:
            return d + self.combine(bend.transposed_times(bend.times(self.times(d))))

        inverse = 1 / (1 + wide(inner(bend.roots, bend.roots)) * self.scale**2)
        enough = 1e-3 * inner(descent, descent)
        return conjugate_gradient(times, descent, enough, MAX_CG_STEPS, lambda left: inverse * left)[0]


def _by_columns(gram: Array, descent: Array) -> Array:
    """(I + gram)^-1 descent. Raw columns differ in scale by more than pivoting can bear."""
    units = (1 + gram.diagonal()) ** -0.5
    identity = namespace(gram).diag(units**2 - 1)
    return units * shifted_solve(gram * units * units[:, None] + identity, units * descent)


@fetched
@compiled
def _gram(matrix: Array, bend: Bend) -> Array:
    """(B X)'(B X)."""
    rows = bend.roots[:, None] * matrix
    rows = rows - bend.unit[:, None] * product(bend.unit, rows)
    return contract(rows, rows, 0, 0)


def _host_gram(matrix: Array, bend: Bend, curved: np.ndarray) -> np.ndarray:
    """(B X)'(B X), from the curved rows alone."""
    p = matrix.shape[1]
    if sparse.issparse(matrix):
        rows = sparse.diags_array(bend.roots[curved]) @ matrix[curved]
        return (rows.T @ rows).toarray() - np.outer(*[bend.unit[curved] @ rows] * 2)
    parts = np.array_split(curved, len(curved) * p // CHUNK_CELLS + 1)
    total, gram = inner(bend.unit, bend.roots), np.zeros((p, p))
    centre = sum((bend.unit * bend.roots)[part] @ matrix[part] for part in parts) / total if total else 0.0
    for part in parts:
        rows = matrix[part]
        rows -= centre
        rows *= bend.roots[part, None]
        gram += rows.T @ rows
    return gram
