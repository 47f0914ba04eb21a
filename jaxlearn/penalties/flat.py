"""Penalties as solvers see them: on one flat vector x that ends with the intercepts, if there are any."""

import abc

import numpy as np

from jaxlearn.trees import Array, Module, namespace


class FlatPenalty(Module):
    """The part of an objective that is handled by its prox.

    Its methods take lanes, in NumPy or JAX. `pull` is minus the gradient of the rest. The methods after
    `stationarity` serve the duality gap.
    """

    @property
    @abc.abstractmethod
    def separable(self) -> bool:
        """The prox accepts one step per coordinate."""

    @property
    @abc.abstractmethod
    def has_dual(self) -> bool:
        """The methods for the duality gap work."""

    @property
    @abc.abstractmethod
    def max_free(self) -> int:
        """A bound on how many coordinates are free. It sizes arrays, so it is static."""

    @abc.abstractmethod
    def value(self, x: Array, lam: Array) -> Array: ...

    @abc.abstractmethod
    def prox(self, x: Array, step: Array, lam: Array) -> Array: ...

    @abc.abstractmethod
    def project(self, x: Array) -> Array:
        """The nearest point that meets the constraints."""

    @abc.abstractmethod
    def prox_jacobian(self, x: Array, step: Array, lam: Array) -> Array:
        """The derivative of the prox in x: its diagonal if the penalty is separable, and otherwise the matrix."""

    def metric(self, diagonal: Array) -> Array:
        """The smallest diagonal at least this large whose inverse the prox accepts as its steps."""
        return diagonal

    @abc.abstractmethod
    def is_free(self) -> Array:
        """Which coordinates the penalty does not touch."""

    def group(self, index: Array) -> "FlatPenalty":
        return self

    def is_valid(self) -> Array:
        """False for parameters that a constructor would have refused, had they not been traced."""
        return np.True_

    def is_feasible(self) -> Array:
        return np.True_

    @abc.abstractmethod
    def violations(self, x: Array, grad: Array, lam: Array, scale: Array, grad_size: Array) -> Array:
        """How far each coordinate is from optimal, divided by its `scale`. `grad_size` is a typical such quotient."""

    def on_face(self, x: Array, optimum: Array, lam: Array) -> Array:
        """For derivatives: x near the optimum, with the coordinates that the penalty holds there held."""
        return x + np.finfo(x.dtype).tiny ** 0.4  # which keeps a norm from its NaN derivative at zero

    def stationarity(self, x: Array, grad: Array, optimum: Array, lam: Array, curvatures: Array) -> Array:
        """For derivatives: a function that is smooth near the optimum, and zero where x is optimal."""
        metric = self.metric(curvatures)
        metric = namespace(x).where(metric > 0, metric, 1)
        return metric * (x - self.prox(x - grad / metric, 1 / metric, lam))

    @abc.abstractmethod
    def gap_closes(self, lam: Array) -> Array:
        """Whether the dual bound is tight at the optimum."""

    def has_finite_conjugate(self) -> Array:
        """Whether no pull on the penalized coordinates needs shrinking."""
        return np.False_

    @abc.abstractmethod
    def dual_shrinks(self, pull: Array, lam: Array) -> tuple[Array, ...]:
        """Factors in [0, 1] worth trying on `pull`, each of which makes the conjugate finite."""

    @abc.abstractmethod
    def conjugate(self, pull: Array, lam: Array) -> Array:
        """The largest pull . x - value(x, lam), at a pull that one of `dual_shrinks` has shrunk."""
