"""The times, events and hazards that the concordance compares, under `Cox` or a survival loss of one's own."""

from collections.abc import Callable, Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.api.validation.concordance import discordance
from jaxlearn.engine.request import Data
from jaxlearn.losses import Coupled, Cox, Loss
from jaxlearn.losses.cox import place_of_events
from jaxlearn.losses.risk import Risk
from jaxlearn.losses.risk_sets import Survival
from jaxlearn.numerics.arrays import Numbers, Scalar, Weights
from jaxlearn.numerics.programs import compiled, fetch, in_float64, is_transformed
from jaxlearn.numerics.trees import PyTree, cast_floats, constant, floats_as_arrays, is_traced
from jaxlearn.problems.build import risk_of

NO_SURVIVAL = (
    "the metric 'concordance' needs Cox or a survival loss of your own with one prediction, whose y is a pair "
    "(time, event) or has the fields time and event"
)


def as_times_and_hazards(loss: Loss, data: Data) -> Callable[[PyTree, Numbers], tuple[PyTree, Numbers]]:
    """A function from some rows' y and z to the y of `Cox`, and a z that is higher for an earlier event."""
    if isinstance(loss, Cox):
        return lambda y, z: (loss._narrowed(y), z)
    if loss.outputs or data.labels:
        raise ValueError(NO_SURVIVAL)
    cox = Cox()

    def named(y: PyTree) -> PyTree:
        return y._asdict() if hasattr(y, "_asdict") else y

    names = _survival_names(whole) if isinstance(whole := named(data.y), Mapping) else None

    def survival_of(y: PyTree) -> PyTree:
        if names:
            y = Survival(*map(named(y).get, names))
        elif not (len(y) == 2 if isinstance(y, tuple) else y.shape[1:] == (2,)):
            raise ValueError(NO_SURVIVAL)
        return cox._narrowed(cox._read(y))

    survival = survival_of(data.y)
    if not is_traced(survival) and not (allowed := cox._in_domain(survival)).all():
        raise ValueError(f"the metric 'concordance' needs {cox._domain_message}, unlike y in row {np.argmin(allowed)}")
    arguments = floats_as_arrays(loss), data.y, survival, data.weights, data.offset
    if is_transformed():
        sign = _direction(*arguments)
    else:
        with in_float64():
            sign = fetch(_direction(*arguments))
    return lambda y, z: (survival_of(y), sign * z)


def _survival_names(y: Mapping[str, Numbers]) -> Sequence[str]:
    """The keys of the time, the event and any start and strata."""
    names = list(y)
    if {"time", "event"} <= set(names):
        return Survival._fields
    if len(names) != 2 or is_traced(y):
        raise ValueError(f"{NO_SURVIVAL}, but y has {names}")
    event = place_of_events(list(map(str, names)), list(y.values()))
    return names[1 - event], names[event]


@compiled
def _direction(loss: Loss, y: PyTree, survival: PyTree, weights: Weights, offset: Array) -> Scalar:
    """1 if a higher z means an earlier event, as a hazard does, and -1 if a later one, as a predicted time does.

    From z = 0, the loss pulls the z of early events up in the first case, and down in the second.
    """
    loss, y, weights, offset = constant(cast_floats((loss, y, weights, offset), weights.dtype))
    risk = risk_of(loss, y, weights, offset) if isinstance(loss, Coupled) else Risk(loss, y, weights, offset)
    pulls = -risk.value_and_slopes(jnp.zeros_like(weights))[1] / jnp.where(weights > 0, weights, 1)
    return jnp.where(discordance(survival, pulls[None], weights)[0] > 0.5, -1, 1).astype(jnp.int8)
