import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp

from jaxlearn.numerics.arrays import Count, Flag, Scalar, Vector, Weights
from jaxlearn.numerics.linalg import inner
from jaxlearn.numerics.storage import Shape
from jaxlearn.numerics.trees import Module
from jaxlearn.problems.algebra import DualAlgebra


class RowCurvature(NamedTuple):
    """A loss's second derivatives D as B'B, with B = P sqrt(D). P is the identity, or removes the intercept's move."""

    roots: Weights
    unit: Weights  # the direction that P removes

    @classmethod
    def of(cls, curvatures: Weights, intercept: bool) -> "RowCurvature":
        roots, total = jnp.sqrt(curvatures), curvatures.sum()
        return cls(roots, roots * jnp.where(intercept & (total > 0), total**-0.5, 0))

    def project(self, rows: Weights) -> Weights:
        return rows - inner(self.unit, rows) * self.unit

    def mv(self, z: Weights) -> Weights:
        return self.project(self.roots * z)

    def rmv(self, rows: Weights) -> Weights:
        return self.roots * self.project(rows)


class Space(Module):
    """The rows' features phi_i, and the functions w that are sums of them. K is the matrix of phi_i . phi_j.

    Attributes:
        variance: about the mean of |phi_i|^2, less what an intercept explains. It is positive.
        algebra: how its Newton systems are solved.
    """

    variance: Scalar
    algebra: DualAlgebra = eqx.field(static=True, kw_only=True)

    @property
    @abc.abstractmethod
    def shape(self) -> Shape:
        """The shape of the matrix that `times` multiplies by."""

    @abc.abstractmethod
    def combine(self, beta: Weights) -> Vector:
        """w = sum_i beta_i phi_i."""

    @abc.abstractmethod
    def times(self, w: Vector) -> Weights:
        """w . phi_i for every row."""

    def approximate_gram_times(self, beta: Weights) -> Weights:
        """K beta, perhaps to only a few digits. No certificate may depend on it."""
        return self.times(self.combine(beta))

    @abc.abstractmethod
    def dot(self, u: Vector, w: Vector, image: Weights) -> Scalar:
        """u . w, where `image` is times(w)."""

    @abc.abstractmethod
    def rounding_error(self, w: Vector) -> Scalar:
        """The rounding in each entry of times(w)."""

    def intercept_error(self, w: Vector) -> Scalar:
        """What the reported intercept loses in cancelling any centring."""
        return jnp.zeros((), w.dtype)

    @abc.abstractmethod
    def vanishes(self, beta: Weights, w: Vector, image: Weights) -> Flag:
        """Whether w = combine(beta) is zero but for rounding, beside its terms."""

    @abc.abstractmethod
    def newton(self, descent: Vector, curvature: RowCurvature, slack: Scalar | None) -> Vector:
        """The move d of w with d + combine(B'B times(d)) = descent.

        Its quadratic model may end `slack` above its minimum. None says that iterations would be slow.
        """

    def newton_cost(self, curved: Count) -> Scalar:
        """What an exact `newton` costs when this many rows have curvature, in steps of dual ascent."""
        count = curved.astype(self.variance.dtype)
        return jnp.polyval(jnp.array(self.algebra.newton_cost[::-1], count.dtype), count)
