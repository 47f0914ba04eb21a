"""What a gap is measured against."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlearn.losses import Logistic, Squared
from jaxlearn.losses.coupled import couples_rows
from jaxlearn.losses.log_link import LogLink
from jaxlearn.losses.risk import Risk
from jaxlearn.numerics.arrays import Predictions, Scalar, ScalarLike
from jaxlearn.numerics.linalg import epsilon, inner, total
from jaxlearn.numerics.quantiles import weighted_median
from jaxlearn.problems.kinks import KinkedRows
from jaxlearn.problems.rows import Rows

OUTLYING = 10  # a mean loss this many times the typical row's is taken to come from outliers


class GapScale(NamedTuple):
    """The sizes of an objective before any fitting.

    Attributes:
        null: the null model's value.
        null_error: the rounding error of `null`, if `null` is nothing but rounding, as for a constant y. Otherwise 0.
        ceiling: the most that `null` could be without outliers. None for a loss that is not robust to them.
    """

    null: Scalar
    null_error: Scalar
    ceiling: Scalar | None = None

    @classmethod
    def of_risk(
        cls, risk: Risk, z: Predictions, value: Scalar, slopes: Predictions, curvature: ScalarLike, error: Scalar
    ) -> "GapScale":
        """At the null model's predictions, which have this error and at most this mean curvature."""
        loss = risk.loss
        if isinstance(loss, Logistic | LogLink):  # the link has its own rounding
            error = 4 * (error + epsilon(z))
        null_error = jnp.where(abs(value) <= 8 * curvature * error**2, 16 * curvature * error**2, 0)
        if loss.margin or loss.outputs or couples_rows(loss) or isinstance(loss, Squared | Logistic | LogLink):
            return cls(abs(value), null_error)
        # Where a loss is quadratic, it is a fixed multiple of its squared slope. For an outlier the multiple is far
        # larger, so the median multiple estimates the mean loss without outliers.
        squared_slopes = jnp.where(risk.weights > 0, slopes * (slopes / risk.weights), 0)
        losses = risk.weights * abs(risk.samples(z) - (0 if loss.lower_bound is None else loss.lower_bound))
        multiples = jnp.where(squared_slopes > 0, losses / squared_slopes, 0)
        typical = total(squared_slopes) * weighted_median(multiples, squared_slopes)
        return cls(abs(value), null_error, jnp.where(typical > 0, jnp.fmin(OUTLYING * typical, abs(value)), abs(value)))

    @classmethod
    def of_kinks(cls, rows: Rows, intercept: bool, margin: bool) -> "GapScale":
        """The median of the targets stands in for the null model."""
        if margin:
            return cls(inner(rows.weights, rows.losses(rows.target)), 0 * rows.slope())
        centre = weighted_median(rows.target, rows.weights) if intercept else 0 * rows.slope()
        distances, rounding = abs(rows.target - centre), 4 * epsilon(centre) * abs(centre)
        null = inner(rows.weights, rows.losses(rows.target - centre))
        typical = rows.slope() * weighted_median(distances, rows.weights * (distances > rounding))
        null_error = jnp.where(inner(rows.weights, distances) <= rounding, 4 * rows.slope() * rounding, 0)
        return cls(null, null_error, OUTLYING * typical)

    @classmethod
    def of_users_kinks(cls, rows: KinkedRows) -> "GapScale":
        """`rows.target` must be the null model's predictions."""
        null, rounding = abs(rows.risk(rows.target)), 4 * rows.slope() * inner(rows.weights, rows.reach())
        return cls(null, jnp.where(null <= rounding, 4 * rounding, 0), OUTLYING * rows.slope() * rows.spread())

    def without_outliers(self) -> Scalar:
        """The null model's value, capped at `ceiling`."""
        return self.null if self.ceiling is None else jnp.minimum(self.null, self.ceiling)

    def reference(self, value: Scalar) -> Scalar:
        """|value|, unless outliers make up nearly all of it. They would loosen the tolerance for the other rows."""
        if self.ceiling is None:
            return abs(value)
        limit = jnp.where(self.ceiling < self.null, jnp.maximum(self.ceiling, self.null - abs(value)), jnp.inf)
        return jnp.minimum(abs(value), limit)
