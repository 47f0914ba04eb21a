"""A sparse design. Its products are SciPy's, on the host: they need no compiling, whatever the number of entries."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlearn.design.base import SMALLEST_SQUARE, Design
from jaxlearn.threads import over_rows
from jaxlearn.trees import Array

# A column whose variance is below this share of its mean square loses too many digits if it is centred after a product.
FLAT = 1e-4


class Sparse(Design):
    """The columns are not centred, bar a few. `Recentred` does that."""

    matrix: sparse.csc_array

    is_sparse = True

    @property
    def largest_useful_gram(self) -> int:
        return int((4 * self.matrix.nnz) ** 0.5)

    def times(self, x: Array) -> Array:
        return _product(self.matrix, x)

    def transposed_times(self, r: Array) -> Array:
        return _product(self.matrix.T, r)

    def _with_entries(self, entries: np.ndarray) -> sparse.csc_array:
        return sparse.csc_array((entries, self.matrix.indices, self.matrix.indptr), self.matrix.shape)

    def gram(self, row_weights: Array) -> Array:
        return (self._with_entries(self.matrix.data * row_weights[self.matrix.indices]).T @ self.matrix).toarray()

    def gram_diagonal(self, row_weights: Array) -> Array:
        return row_weights @ self._with_entries(self.matrix.data**2)

    def restrict(self, columns: Array) -> "Sparse":
        return Sparse(self.mean[columns], self.scale[columns], self.matrix[:, columns])

    def traceable(self) -> "Entries":
        entries = self.matrix.tocoo()
        values, rows, columns = jax.device_put((entries.data, *entries.coords))
        return Entries(self.mean, self.scale, values, rows, columns, entries.shape[0])

    def to_array(self) -> Array:
        return self.matrix.toarray()


def _product(matrix: sparse.sparray, lanes: Array) -> np.ndarray:
    lanes = np.asarray(lanes)
    vectors = lanes.reshape(-1, lanes.shape[-1])
    images = np.empty((len(vectors), matrix.shape[0]), np.result_type(matrix.dtype, lanes))

    def fill(share: slice) -> None:
        images[share] = (matrix @ vectors[share].T).T

    over_rows(fill, len(vectors), matrix.nnz // 32, 4)  # a product of a few milliseconds gains nothing from threads
    return images.reshape(*lanes.shape[:-1], -1)


class Entries(Design):
    """The same matrix as JAX arrays, for solvers that run under `jit`."""

    values: Array
    rows: Array
    columns: Array
    n_rows: int

    is_sparse = True

    @property
    def largest_useful_gram(self) -> int:
        return 0  # forming one takes two products for each column

    def times(self, x: Array) -> Array:
        return _sum_into(self.rows, x[..., self.columns] * self.values, self.n_rows)

    def transposed_times(self, r: Array) -> Array:
        return _sum_into(self.columns, r[..., self.rows] * self.values, self.size)

    def gram_diagonal(self, row_weights: Array) -> Array:
        return _sum_into(self.columns, row_weights[self.rows] * self.values**2, self.size)

    def restrict(self, columns: Array) -> Design:
        raise NotImplementedError("compiled code cannot select the columns of a sparse X")

    def to_array(self) -> Array:
        raise NotImplementedError("a sparse X is never made dense")


def _sum_into(places: Array, terms: Array, size: int) -> Array:
    return jnp.zeros((*terms.shape[:-1], size), terms.dtype).at[..., places].add(terms)


def sparse_design(X: sparse.csc_array, weights: np.ndarray, intercept: bool, centre: bool = False) -> Sparse:
    """Build the design from a copy of X. A column whose squares overflow or underflow gets a scale that is not finite.

    Nearly constant columns are centred here. They have an entry in nearly every row already.
    """
    (n, p), used = X.shape, weights > 0
    matrix = sparse.csc_array((X.data * used[X.indices], X.indices, X.indptr), X.shape, dtype=float, copy=True)
    mean = np.zeros(p + intercept)
    if intercept or centre:
        first, second = weights @ matrix, weights @ matrix.power(2)
        flat = np.flatnonzero(second - first**2 < FLAT * second)
        mean[flat] = matrix[:, flat][[np.argmax(weights)]].toarray()[0]  # one row's value makes a constant exactly zero
        ones = sparse.csc_array(used[:, None].astype(float))
        matrix = matrix - ones @ sparse.csc_array(mean[None, :p]) if flat.size else matrix
    if intercept:
        matrix = sparse.hstack([matrix, sparse.csc_array(np.ones((n, 1)))], format="csc")
    matrix.eliminate_zeros()
    squares = weights @ matrix.power(2)
    squares = np.where(squares < SMALLEST_SQUARE, np.where(np.diff(matrix.indptr) > 0, np.nan, 1), squares)
    return Sparse(mean, np.sqrt(squares), matrix)
