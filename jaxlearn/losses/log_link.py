"""Half deviances of the models whose mean is exp(z)."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.losses.base import Loss
from jaxlearn.numerics.arrays import Numbers, Scalar
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.numerics.trees import scalar


class LogLink(Loss):
    """Losses with a log link. They are written in `lead` = z - log y, which avoids cancellation when y is large."""

    convex = True
    real_target = True
    link = "log"
    lower_bound = 0.0
    _uninformative_message = "y is zero in every row of {}, so the logarithm of its mean has no finite optimum"

    @property
    def _domain_message(self) -> str:  # type: ignore[override]
        return "y >= 0" if self._in_domain(np.zeros(())) else "y > 0"

    def _in_domain(self, y: Numbers) -> Numbers:
        return y >= 0

    def _is_informative(self, y: Array) -> Array:
        return y > 0


class Poisson(LogLink):
    """exp(z) - y - y (z - log y), for counts or rates y >= 0. Give the logarithm of the exposure as `offset`.

    >>> float(Poisson()(0.0, 0.0)), float(Poisson()(1.0, 0.0))
    (1.0, 0.0)
    """

    def __call__(self, y: Array, z: Array) -> Array:
        size = jnp.where(y > 0, y, 1.0)
        lead = z - jnp.log(size)
        return jnp.where(y > 0, size * (jnp.expm1(lead) - lead), jnp.exp(lead))

    def fenchel_gap(self, y: Array, z: Array, u: Array) -> Array:
        return jnp.where(y + u >= -4 * jnp.finfo(z.dtype).eps * y, self(y + u, z), jnp.inf)


class Gamma(LogLink):
    """z - log y + y exp(-z) - 1, for y > 0.

    >>> round(float(Gamma()(2.0, 0.0)), 4)
    0.3069
    """

    def _in_domain(self, y: Numbers) -> Numbers:
        return y > 0

    def __call__(self, y: Array, z: Array) -> Array:
        lead = z - jnp.log(y)
        return jnp.expm1(-lead) + lead

    def fenchel_gap(self, y: Array, z: Array, u: Array) -> Array:
        return Poisson().fenchel_gap(jnp.ones_like(z), jnp.log(y) - z, -u)


class Tweedie(LogLink):
    """y^(2 - p) / ((1 - p) (2 - p)) - y m^(1 - p) / (1 - p) + m^(2 - p) / (2 - p), with the mean m = exp(z).

    Args:
        power: p, at least 1, so that the variance grows as m^p. It is `Poisson` at 1 and `Gamma` at 2. Below 2, y may
            be 0. Above 2, or if it is traced, the loss is not known to be convex, and gets no gap.

    >>> float(Tweedie(power=1.5)(4.0, 0.0))
    2.0
    """

    power: Scalar
    convex: bool = eqx.field(static=True, default=True, repr=False)

    def __init__(self, power: float = 1.5) -> None:
        self.power = scalar(power, "power", "finite and at least 1", lambda a: np.isfinite(a) & (a >= 1))
        self.convex = if_concrete(lambda power: bool(power <= 2), self.power, False)

    def _in_domain(self, y: Numbers) -> Numbers:
        return (y > 0) | ((y == 0) & (self.power < 2))

    def __call__(self, y: Array, z: Array) -> Array:
        size, rise = jnp.where(y > 0, y, 1.0), 2 - self.power
        lead = z - jnp.log(size)
        value = size**rise * (_growth(rise, lead) - _growth(rise - 1, lead))
        value = value - jax.lax.stop_gradient(jnp.minimum(value, 0))  # rounding must not make it negative
        return jnp.where(y > 0, value, jnp.exp(rise * lead) / jnp.where(rise > 0, rise, 1))


def _growth(rate: Array, lead: Array) -> Array:
    """(exp(rate * lead) - 1) / rate, with its limit and its slope in the rate at 0."""
    return jnp.where(rate == 0, lead + rate * lead**2 / 2, jnp.expm1(rate * lead) / jnp.where(rate == 0, 1, rate))
