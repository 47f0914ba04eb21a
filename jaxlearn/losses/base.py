"""What solvers and certificates may ask of a loss."""

import abc
import numbers
from collections.abc import Mapping
from typing import ClassVar, cast

import equinox as eqx
from jaxtyping import Array

from jaxlearn import migrations
from jaxlearn.annotations import Number, Targets
from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.trees import PyTree, replace


class Loss(eqx.Module):
    """Base class of losses. A subclass defines `__call__(y, z)` for one sample and sets the attributes that hold.

    Attributes:
        smooth: the derivative in z is continuous.
        convex: the loss is convex in z. A duality gap needs this.
        lower_bound: a number that the loss never goes below, or None.
        curvature: an upper bound on the second derivative in z, or None.
        margin: y is a label, which `path` encodes: as -1 and +1, or with K outputs as 0 to K - 1.
        real_target: y is one real number. Unless this or `margin` is set, y is passed to the loss untouched.
        link: how z gives the response, as for `Custom`. A subclass need not have one.
        outputs: K if z is a vector of K predictions, and `coef` a matrix of features by outputs. None for a number.
        fitted: the names of its fields that are fitted too, from their present values and with no penalty. `convex` and
            `lower_bound` then describe the mean loss, minimized over those fields.
        fitted_positive: the fitted fields that must stay positive.

    >>> import jax.numpy as jnp
    >>> class LogCosh(Loss):
    ...     convex, lower_bound, curvature = True, 0.0, 1.0
    ...     def __call__(self, y, z):
    ...         return jnp.logaddexp(y - z, z - y) - jnp.log(2.0)
    >>> round(float(LogCosh()(1.0, 0.0)), 4)
    0.4338
    """

    smooth = True
    convex = False
    margin = False
    real_target = False
    # Typed by a cast, since an annotation would make each a field of every subclass.
    lower_bound = cast(float | None, None)
    curvature = cast(float | None, None)
    outputs = cast(int | None, None)
    fitted = cast(tuple[str, ...], ())
    fitted_positive = cast(tuple[str, ...], ())
    _shift_invariant = False  # adding one number to all the outputs, or to all of a coupled loss's z, changes nothing
    _separate = False  # it is a sum over its outputs
    _domain_message = ""  # the targets that `_in_domain` accepts, in words
    _target_names: ClassVar[tuple[str, ...]] = ()  # of the arrays in y, if it is a tuple
    _uninformative_message = ""  # the error if `_is_informative` marks no row; {} stands for the rows' name

    @abc.abstractmethod
    def __call__(self, y: PyTree, z: Array) -> Array:
        """The loss of one sample."""

    __setstate__ = migrations.restore

    def fenchel_gap(self, y: PyTree, z: Array, u: Array) -> Array:
        """loss(y, z) + loss*(u) - u z, where loss* is the conjugate in z. Optional: it tightens the duality gap."""
        raise NotImplementedError

    def _first_parameters(self, y: PyTree, z: Array, weights: Array) -> Mapping[str, Number]:
        """The starting values of the fitted parameters, given all the rows."""
        return {name: getattr(self, name) for name in self.fitted}

    def _with_parameters(self, parameters: Mapping[str, Number]) -> "Loss":
        return replace(self, **parameters)

    def _unpacked(self, y: object) -> object:
        """y as the user gave it, with any records taken apart into arrays."""
        return y

    def _read(self, y: PyTree) -> PyTree:
        """All the targets, in the form that the loss takes."""
        return y

    def _narrowed(self, y: Targets) -> PyTree:
        """Targets that give the same loss, and are exact in float32."""
        return y

    def _in_domain(self, y: PyTree) -> Numbers | None:
        """A mask of the rows whose target is in the loss's domain, or None if any target is."""
        return None

    def _is_informative(self, y: PyTree) -> Numbers | None:
        """A mask of rows, such as events, of which a fit needs at least one. None if there is no such need."""
        return None


def is_binary(loss: Loss) -> bool:
    return loss.margin and not loss.outputs


def read_outputs(count: object, name: str, least: int) -> int | None:
    if count is None:
        return None
    if not (isinstance(count, numbers.Integral) and int(count) >= least):
        raise ValueError(f"{name} must be a whole number of at least {least}, or None, but got {count!r}")
    return int(count)


def has_conjugate(loss: Loss) -> bool:
    return type(loss).fenchel_gap is not Loss.fenchel_gap
