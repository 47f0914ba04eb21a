import numbers

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit
from jaxtyping import Array

from jaxlearn.annotations import Label, LabelsLike
from jaxlearn.losses.base import Loss, read_outputs


class Ordinal(Loss):
    """-log P(y) in the proportional odds model P(y <= k) = sigmoid(thresholds_k - z), for K ordered classes.

    The K - 1 thresholds are fitted, as `fit.loss_parameters["thresholds"]`, and take the place of the intercept.

    Args:
        levels: the labels from lowest to highest, or their number K. By default `path` sorts numbers, and takes the
            order of an ordered pandas categorical. Without labels here, `solve` takes y as 0 to K - 1.

    >>> import jaxlearn as jl
    >>> grades = jl.Objective(Ordinal(["low", "mid", "high"]))
    >>> fit = jl.path(grades, np.zeros((4, 1)), ["mid", "low", "high", "mid"], [0])[0]
    >>> fit.loss_parameters["thresholds"].round(3).tolist()  # the logits of 1 / 4 and 3 / 4
    [-1.099, 1.099]
    """

    thresholds: np.ndarray | None
    labels: tuple[Label, ...] | None = eqx.field(static=True)

    convex = True
    lower_bound = 0.0
    fitted = ("thresholds",)
    link = "ordinal"

    _shift_invariant = True

    def __init__(self, levels: LabelsLike | int | None = None) -> None:
        is_count = levels is None or isinstance(levels, numbers.Number | str)
        self.labels = None if is_count else tuple(np.asarray(levels, object).tolist())
        if self.labels is not None and len(set(self.labels)) < len(self.labels):
            raise ValueError(f"levels repeats a label: {self.labels}")
        count = read_outputs(levels if self.labels is None else len(self.labels), "the number of levels", 2)
        self.thresholds = None if count is None else np.arange(count - 1) - (count - 2) / 2

    @property
    def n_classes(self) -> int | None:
        return None if self.thresholds is None else self.thresholds.shape[-1] + 1

    def _known_thresholds(self) -> np.ndarray:
        if self.thresholds is None:
            raise ValueError("the thresholds are not known yet; pass Ordinal(levels), or fit the loss first")
        return self.thresholds

    def __call__(self, y: Array, z: Array) -> Array:
        thresholds = self._known_thresholds()
        places = np.arange(len(thresholds))
        low, high = ((thresholds * (places == y - side)).sum() for side in (1, 0))
        has_low, has_high = y > 0, y < len(places)
        width = jnp.where(has_low & has_high, high - low, 1)
        tails = jnp.where(has_low, jnp.logaddexp(low - z, 0), 0) + jnp.where(has_high, jnp.logaddexp(z - high, 0), 0)
        return tails - jnp.where(has_low & has_high, jnp.log(-jnp.expm1(-width)), 0)

    def _first_parameters(self, y: Array, z: Array, weights: Array) -> dict[str, Array]:
        """Starting thresholds from the classes' shares. They are optimal if z is constant."""
        shares, places = weights / weights.sum(), np.arange(len(self._known_thresholds()))
        centre, below = (shares * z).sum(), (shares * (y <= places[:, None])).sum(axis=1)
        return {"thresholds": centre + logit(below) * jnp.sqrt(1 + 0.35 * (shares * (z - centre) ** 2).sum())}
