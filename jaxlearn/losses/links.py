"""From a prediction z to the mean of y, or to the probabilities of its classes."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxlearn.losses.base import Loss
from jaxlearn.tables import Values

PROBABILITIES = "logit", "probit", "cloglog"  # of the second of two classes
LINKS = "identity", "log", *PROBABILITIES, "softmax"
SCORES = "margin"  # in place of a link: z ranks the classes, and gives no probabilities


def link_of(loss: Loss) -> str | None:
    """The loss's link, `SCORES` for a margin loss that has none, or else None.

    `Loss` itself declares no `link`, so that a subclass may have a field of that name without a default.
    """
    link = getattr(loss, "link", None)
    return link if isinstance(link, str) and link in (*LINKS, "ordinal") else SCORES if loss.margin else None


def response(link: str | None, z: Values, thresholds: np.ndarray | None = None) -> Values:
    """The mean or the probabilities, from z. Classes are on the last axis, and so are the `thresholds`."""
    xp: ModuleType = jnp if isinstance(z, jax.Array) else np
    functions: ModuleType = jax.scipy.special if xp is jnp else scipy.special
    match link:
        case "identity":
            return z
        case "log":
            return xp.exp(z)
        case "logit":
            return functions.expit(z)
        case "probit":
            return functions.ndtr(z)
        case "cloglog":
            return -xp.expm1(-xp.exp(xp.minimum(z, 50)))
        case "softmax":
            return functions.softmax(z, axis=-1)
        case "ordinal" if thresholds is not None:
            return xp.diff(functions.expit(thresholds - z[..., None]), prepend=0.0, append=1.0)
    if link == SCORES:
        raise ValueError("this loss gives classes, but no probabilities. If a loss of your own does, declare its link.")
    raise ValueError(
        "the link from z to the response is not known. Declare it for a loss of your own, as in "
        "losses.Custom(fn, link='log'). A file of format version 1 holds none."
    )
