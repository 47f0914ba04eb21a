"""The baseline hazard of a Cox model, as R's survfit estimates it."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import Targets
from jaxlearn.api.inference.rows import Observations
from jaxlearn.losses import Cox
from jaxlearn.losses.risk_sets import Survival
from jaxlearn.numerics.arrays import Indices, Weights
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.segments import segment_sums


def baseline(rows: Observations, z: np.ndarray) -> dict[str, np.ndarray]:
    """The logarithm of the hazard's jump at each event time in each stratum, for the fits that predict z."""
    order, jumps = map(np.asarray, fetch(_log_jumps(rows.objective.loss, rows.y, rows.weights, z + rows.offset)))
    y = Survival(*rows.y)
    keys = np.column_stack([np.zeros(len(y.time)) if y.strata is None else y.strata, y.time])[order]
    places = np.flatnonzero(y.event[order])[::-1]  # so that the last of some tied events comes first
    keys, first = np.unique(keys[places], axis=0, return_index=True)
    return {"log_hazard": jumps[:, places[first]], "event_strata": keys[:, 0].astype(int), "event_times": keys[:, 1]}


@compiled
def _log_jumps(loss: Cox, y: Targets, weights: Weights, z: Array) -> tuple[Indices, Array]:
    rows = loss._prepare(y, weights)

    def of_fit(z: Array) -> Array:
        at_risk, survivors = rows.at_risk(z[rows.order])
        events = rows.ending
        if not (rows.share is None or rows.odds is None or rows.first is None or survivors is None):  # Efron's rule
            events = segment_sums(rows.share * (1 + rows.odds) / (1 + rows.odds * survivors), rows.first)
        return jnp.where(rows.ending > 0, jnp.log(events) - at_risk, -jnp.inf)

    return rows.order, jax.lax.map(of_fit, z)
