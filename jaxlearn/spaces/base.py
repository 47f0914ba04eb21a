import abc
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from scipy import sparse
from sklearn import get_config

from jaxlearn import hardware
from jaxlearn.lanes import wide
from jaxlearn.linalg import inner, product
from jaxlearn.programs import compiled, fetch, to_device
from jaxlearn.trees import Array, Module, namespace

# The dual solvers weigh their methods in nanoseconds of a CPU. Only the ratios matter.
FLOP, READ, ELEMENTWISE = 0.02, 0.3, 20.0


def largest_matrix() -> int:
    """The side of the largest kernel matrix in float64 that the memory budget allows."""
    return int((hardware.memory_factor() * get_config()["working_memory"] * 2**20 / 8) ** 0.5)


class Bend(NamedTuple):
    """A loss's curvatures D as B'B, with B = P sqrt(D). P is the identity, or projects out the intercept's move."""

    roots: Array
    unit: Array  # the direction that P removes

    @classmethod
    def of(cls, curvatures: Array, intercept: bool) -> "Bend":
        xp = namespace(curvatures)
        roots, total = xp.sqrt(curvatures), curvatures.sum(axis=-1)
        return cls(roots, roots * wide(xp.where(intercept & (total > 0), total**-0.5, 0)))

    def project(self, rows: Array) -> Array:
        return rows - wide(inner(self.unit, rows)) * self.unit

    def times(self, z: Array) -> Array:
        return self.project(self.roots * z)

    def transposed_times(self, rows: Array) -> Array:
        return self.roots * self.project(rows)

    def solve(self, gram: Array, rhs: Array) -> Array:
        """(I + B gram B')^-1 rhs, for one lane. On the host, `gram` is overwritten."""
        xp = namespace(gram, rhs)
        gram *= self.roots
        gram *= self.roots[:, None]
        overlap = product(self.unit, gram)
        overlap = overlap - inner(overlap, self.unit) / 2 * self.unit
        gram -= product(xp.stack([overlap, self.unit], axis=1), xp.stack([self.unit, overlap]))
        return shifted_solve(gram, rhs)

    def solve_on_support(self, gram_of: Callable[[np.ndarray], np.ndarray], rhs: np.ndarray) -> np.ndarray:
        """On the host, the same from the Gram matrix of the rows that have any curvature."""
        rows, solution = np.flatnonzero(self.roots), np.zeros_like(rhs)
        solution[rows] = Bend(self.roots[rows], self.unit[rows]).solve(gram_of(rows), rhs[rows])
        return solution


def shifted_solve(matrix: Array, rhs: Array) -> Array:
    """(I + matrix)^-1 rhs, or NaN if rounding has made that singular. On the host, `matrix` is overwritten."""
    if namespace(matrix) is not np:
        return jax.numpy.linalg.solve(matrix + jax.numpy.eye(len(matrix), dtype=matrix.dtype), rhs)
    matrix[np.diag_indices_from(matrix)] += 1
    try:
        return np.linalg.solve(matrix, rhs)
    except np.linalg.LinAlgError:
        return np.nan * rhs


class Space(Module):
    """The rows' features phi_i, and the functions w that are sums of them.

    Attributes:
        variance: about the mean of |phi_i|^2, less what an intercept explains. It is positive.
    """

    variance: Array

    @property
    def prefers_primal(self) -> bool:
        """Whether Newton steps on w are so cheap that dual ascent would only delay them."""
        return False

    @abc.abstractmethod
    def combine(self, beta: Array) -> Array:
        """w = sum_i beta_i phi_i."""

    @abc.abstractmethod
    def coefficients(self, w: Array, estimate: Array) -> Array:
        """A beta that combines to w, given an estimate of one."""

    @abc.abstractmethod
    def times(self, w: Array) -> Array:
        """w . phi_i for every row."""

    @abc.abstractmethod
    def dot(self, u: Array, w: Array, image: Array) -> Array:
        """u . w, where `image` is times(w)."""

    @abc.abstractmethod
    def blur(self, w: Array) -> Array:
        """The rounding error of each entry of times(w)."""

    @abc.abstractmethod
    def vanishes(self, beta: Array, w: Array, image: Array) -> Array:
        """Whether w = combine(beta) is zero but for rounding, beside its terms."""

    @abc.abstractmethod
    def newton(self, descent: Array, bend: Bend, slack: Array) -> Array:
        """The move d of w with d + combine(B'B times(d)) = descent.

        Its quadratic model may end `slack` above its minimum. None says that iterations would be slow.
        """

    @abc.abstractmethod
    def newton_price(self, free: Array) -> Array:
        """What an exact `newton` with this many curved rows costs, in steps of dual ascent, for each lane."""


def placed(matrix: Array) -> Array:
    """The matrix, where its products are fastest. On a CPU they are NumPy's, which take any number of lanes."""
    if sparse.issparse(matrix):
        return sparse.csr_array(matrix)
    return to_device(matrix) if hardware.on_accelerator() else matrix


def multiply(lanes: Array, matrix: Array, axis: int = 0) -> Array:
    """`linalg.product` with a `placed` or a traced matrix. On the host, lanes of zeros cost nothing."""
    if namespace(lanes) is not np:
        return product(lanes, matrix, axis)
    live = np.flatnonzero(lanes.any(axis=-1))
    if isinstance(matrix, np.ndarray) and len(live) == len(lanes):
        return product(lanes, matrix, axis)
    image = np.zeros((len(lanes), matrix.shape[1 - axis]))
    if isinstance(matrix, np.ndarray):
        image[live] = product(lanes[live], matrix, axis)
    elif len(live):  # a few shapes serve all counts
        padded = lanes[np.resize(live, 1 << (len(live) - 1).bit_length())]
        image[live] = fetch(_product(padded, matrix, axis))[: len(live)]
    return image


_product = compiled(product)
