import abc

from jaxlearn.trees import Array, Module


class Design(Module):
    """The matrix A with z = A x. With an intercept it is [X - mean, 1]; without one it is X.

    Attributes:
        mean: what was subtracted from each column (0 for the column of ones).
        scale: each column's weighted root mean square, or 1 for a column of zeros.
    """

    mean: Array
    scale: Array

    @abc.abstractmethod
    def times(self, x: Array) -> Array:
        """A x, for each lane. On the host, the result stays on the device."""

    @abc.abstractmethod
    def transposed_times(self, r: Array) -> Array:
        """A' r, likewise."""

    @abc.abstractmethod
    def gram(self, row_weights: Array) -> Array:
        """A' diag(row_weights) A, for weights that are not negative."""

    @abc.abstractmethod
    def gram_diagonal(self, row_weights: Array) -> Array:
        """The diagonal of `gram`."""

    @abc.abstractmethod
    def restrict(self, columns: Array) -> "Design":
        """The design of these columns alone."""

    @abc.abstractmethod
    def on_device(self) -> "Design":
        """The design with its large arrays on JAX's default device."""

    @abc.abstractmethod
    def to_array(self) -> Array:
        """A as a dense array."""
