"""A kernel's space, with its matrix stored or computed in blocks."""

import abc
from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxlearn.iterative import conjugate_gradient
from jaxlearn.kernels import Kernel, tiles
from jaxlearn.lanes import each_lane, if_any, select, wide
from jaxlearn.linalg import epsilon, inner, product
from jaxlearn.programs import fetch
from jaxlearn.spaces.base import ELEMENTWISE, FLOP, READ, Bend, Space, multiply, placed
from jaxlearn.spaces.landmarks import draw_rows, whitening
from jaxlearn.trees import Array, namespace

CG_ACCURACY = 1e-6  # of a squared residual
FEWEST_CG_STEPS, MAX_CG_STEPS = 8, 300
MAX_RANK = 2048  # of a preconditioner


class Hilbert(Space):
    """w = sum_i w_i phi_i is kept as its n coefficients.

    Attributes:
        sizes: each |phi_i|.
    """

    sizes: Array

    def combine(self, beta: Array) -> Array:
        return beta

    def coefficients(self, w: Array, estimate: Array) -> Array:
        return w

    def dot(self, u: Array, w: Array, image: Array) -> Array:
        return inner(u, image)

    def blur(self, w: Array) -> Array:
        return 2 * epsilon(w) * self.sizes.max() * inner(w * self.sizes, w * self.sizes) ** 0.5

    def vanishes(self, beta: Array, w: Array, image: Array) -> Array:
        return abs(inner(w, image)) <= epsilon(w) ** 0.8 * inner(abs(beta), self.sizes) ** 2

    def newton(self, descent: Array, bend: Bend, slack: Array) -> Array:
        # Split off the part that the curvature cannot absorb, so that a large curvature cancels nothing.
        xp, curved = namespace(descent), bend.roots > 0
        ratios = xp.where(curved, descent / bend.roots, 0)
        flat = xp.where(curved, bend.roots * bend.unit * wide(inner(bend.unit, ratios)), descent)
        image = self.times(flat)
        rhs = bend.project(ratios) - bend.times(image)
        return flat + bend.transposed_times(self._solve(bend, rhs, slack))

    def _iterate(
        self, bend: Bend, rhs: Array, slack: Array, max_steps: Array, *precondition: Callable
    ) -> tuple[Array, Array]:
        def times(rows: Array) -> Array:
            return rows + bend.times(self.times(bend.transposed_times(rows)))

        # Half the squared residual bounds the model's error.
        enough = namespace(rhs).minimum(CG_ACCURACY * inner(rhs, rhs), np.inf if slack is None else 2 * slack)
        return conjugate_gradient(times, rhs, enough, max_steps, *precondition)

    @abc.abstractmethod
    def _solve(self, bend: Bend, rhs: Array, slack: Array) -> Array:
        """(I + B K B')^-1 rhs."""

    @abc.abstractmethod
    def part(self, rows: Array) -> "Stored":
        """The space of these rows alone."""

    @abc.abstractmethod
    def part_times(self, rows: Array, w: Array) -> Array:
        """`times` of a w that has coefficients for these rows alone."""


class Stored(Hilbert):
    matrix: Array
    rough: Array = None  # if `with_rough_matrix` made it: the matrix over the variance, in float32

    @classmethod
    def of(cls, matrix: Array, intercept: bool) -> "Stored":
        xp, diagonal, sample = namespace(matrix), abs(matrix.diagonal()), slice(None, None, len(matrix) // 256 + 1)
        size = xp.where(diagonal.any(), diagonal.mean(), 1)
        # Half the mean squared distance between rows, unless they are all alike.
        variance = (diagonal.mean() + diagonal[sample].mean()) / 2 - intercept * matrix[sample].mean()
        variance = xp.where(variance > 4 * epsilon(matrix) * size, variance, size)
        return cls(variance, xp.sqrt(diagonal), placed(matrix))

    def times(self, w: Array) -> Array:
        return multiply(w, self.matrix)

    def newton_price(self, free: Array) -> Array:
        n = len(self.sizes)
        side = 1.0 * free if namespace(free) is np else n + 0.0 * free  # compiled code has one shape
        return 3 + (FLOP * side + 10) * side**2 / (ELEMENTWISE * n + n * n * (2 * FLOP + READ / free.size))

    def _solve(self, bend: Bend, rhs: Array, slack: Array) -> Array:
        xp = namespace(rhs)
        found, done = xp.zeros_like(rhs), xp.zeros(rhs.shape[:-1], bool)
        if (
            slack is not None
        ):  # iterations share their products among the lanes, and may cost as much as a factorization
            price = self.newton_price((bend.roots > 0).sum(axis=-1))
            found, done = self._iterate(bend, rhs, slack, xp.where(price > FEWEST_CG_STEPS, price, 0))
        if xp is jnp:
            return if_any(~done, lambda: select(done, found, bend.solve(self.matrix, rhs)), found)
        matrix = fetch(self.matrix)
        for lane in np.flatnonzero(~done):
            own = Bend(bend.roots[lane], bend.unit[lane])
            found[lane] = own.solve_on_support(lambda rows: matrix[np.ix_(rows, rows)], rhs[lane])
        return found

    def part(self, rows: Array) -> "Stored":
        matrix = self.matrix if namespace(rows) is jnp else fetch(self.matrix)
        return Stored(self.variance, self.sizes[rows], matrix[rows[:, None], rows])

    def part_times(self, rows: Array, w: Array) -> Array:
        if namespace(w) is jnp:
            return product(w, self.matrix[rows])
        moved = np.flatnonzero(w.any(axis=0))
        return w[:, moved] @ fetch(self.matrix)[rows[moved]]


class Blockwise(Hilbert):
    """Each product computes the kernel again, a tile at a time. `room` is the side of the largest matrix to form."""

    kernel: Kernel
    rows: Array
    room: int = eqx.field(static=True)

    @classmethod
    def of(cls, kernel: Kernel, rows: Array, intercept: bool, room: int) -> "Blockwise":
        n, xp = rows.shape[0], namespace(kernel, rows)
        sample = rows[:: n // 256 + 1]
        variance = Stored.of(tiles.matrix(kernel, sample, sample), intercept).variance
        return cls(variance, xp.sqrt(abs(tiles.diagonal(kernel, rows))), kernel, rows, room)

    def times(self, w: Array) -> Array:
        return tiles.times(self.kernel, w, self.rows, self.rows)

    def newton_price(self, free: Array) -> Array:
        return MAX_CG_STEPS / 4 + 0 * free

    def _solve(self, bend: Bend, rhs: Array, slack: Array) -> Array:
        """Conjugate gradients, preconditioned by the same system for a Nystrom approximation of K."""
        xp, n, lanes = namespace(rhs), rhs.shape[-1], rhs.size // rhs.shape[-1]
        rank = max(min(int(MAX_RANK / lanes**0.5), self.room**2 // (2 * n), n), 1)
        landmarks = self.rows[draw_rows(np.ones(n), rank, 0)]
        features = product(
            tiles.matrix(self.kernel, self.rows, landmarks),
            whitening(tiles.matrix(self.kernel, landmarks, landmarks))[0],
        )

        def small_inverse(roots: Array, unit: Array) -> Array:
            rows = roots[:, None] * features
            gram = product(rows.T, rows) - xp.outer(*[product(unit, rows)] * 2)
            return xp.linalg.inv(gram + xp.eye(len(gram), dtype=gram.dtype))

        inverses = each_lane(small_inverse, *bend)

        def precondition(left: Array) -> Array:
            small = (inverses * product(bend.transposed_times(left), features)[..., None, :]).sum(axis=-1)
            return left - bend.times(product(small, features, 1))

        return self._iterate(bend, rhs, slack, MAX_CG_STEPS, precondition)[0]

    def part(self, rows: Array) -> Stored:
        own = self.rows[rows]
        matrix = tiles.matrix(self.kernel, own, own)
        return Stored(self.variance, self.sizes[rows], placed(matrix))

    def part_times(self, rows: Array, w: Array) -> Array:
        return tiles.times(self.kernel, w, self.rows[rows], self.rows)
