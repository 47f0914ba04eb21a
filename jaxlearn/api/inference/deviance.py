"""Deviances and log-likelihoods, with the constants of R's glm, coxph and rq."""

import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array

from jaxlearn import losses
from jaxlearn.annotations import Targets
from jaxlearn.api.inference import tweedie
from jaxlearn.api.inference.rows import Observations, n_intercepts
from jaxlearn.losses.negative_binomial import half_deviance
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.losses.risk_sets import Survival
from jaxlearn.numerics.arrays import Weights
from jaxlearn.numerics.programs import compiled, fetch
from jaxlearn.numerics.trees import floats_as_arrays
from jaxlearn.problems.build import risk_of

DISPERSED = losses.Squared, losses.Gamma, losses.Tweedie  # their likelihoods have a variance that the fit leaves open


def deviances(rows: Observations, z: np.ndarray, parameters: dict[str, np.ndarray] | None) -> dict[str, np.ndarray]:
    """The deviance statistics of each fit, from its predictions z. It must run with x64 on."""
    loss, count = rows.objective.loss, len(z)
    totals = np.array([_total(rows, loss, predictions)[0] for predictions in z])
    if isinstance(loss, losses.NegativeBinomial):  # as in glm.nb, the null model has the fit's dispersion
        held = [loss] * count
        if parameters:
            held = [losses.NegativeBinomial(value) if value > 0 else loss for value in parameters["dispersion"]]
        halves = np.array([_total(rows, half_deviance(of_fit), z[index])[0] for index, of_fit in enumerate(held)])
        nulls = [_null_total(rows, half_deviance(of_fit), z) for of_fit in held[: count if parameters else 1]]
    else:
        halves, nulls = totals, [_null_total(rows, loss, z)]
    fitted = sum(values[0].size for values in (parameters or {}).values())
    found = {
        "deviance": 2 * halves,
        "null_deviance": 2 * np.array(nulls),
        "log_likelihood": _log_likelihood(rows, totals),
        "n_unpenalized": n_intercepts(rows.objective) + fitted + isinstance(_family(loss), DISPERSED),
        "n_observations": np.count_nonzero(rows.weights * Survival(*rows.y).event)
        if isinstance(loss, losses.Cox)
        else rows.n_used,
    }
    return {name: value + np.zeros(count) for name, value in found.items()}


def _total(rows: Observations, loss: losses.Loss, z: np.ndarray) -> tuple[float, np.ndarray]:
    """The total loss of one fit, and its derivative in the intercept."""
    mean, slope = fetch(_mean(floats_as_arrays(loss), rows.y, rows.weights / rows.weights.sum(), rows.offset, z))
    return rows.weights.sum() * float(mean), rows.weights.sum() * slope


@compiled
def _mean(loss: losses.Loss, y: object, weights: Weights, offset: Array, z: Array) -> tuple[Array, Array]:
    value, slopes = risk_of(loss, y, weights, offset).value_and_slopes(z.T.astype(weights.dtype))
    return value, slopes.sum(axis=-1)


def _null_total(rows: Observations, loss: losses.Loss, z: np.ndarray) -> float:
    """The total loss of the null model: the offset, and the best intercept if the model has one."""

    def at(level: float | np.ndarray) -> tuple[float, np.ndarray]:
        return _total(rows, loss, level + np.zeros(z.shape[1:]))

    if not rows.objective.intercept:
        return at(0.0)[0]
    start = np.nan_to_num(np.average(z[0], axis=0, weights=rows.weights))
    if loss.outputs:
        return scipy.optimize.minimize(at, start, jac=True, options={"gtol": 0}).fun
    bracket = start, start + 1e-3 * (abs(start) or 1)
    return scipy.optimize.minimize_scalar(lambda level: np.nan_to_num(at(level)[0], nan=np.inf), bracket, tol=1e-13).fun


def is_likelihood(loss: losses.Loss) -> bool | None:
    """Whether the loss is minus a log-likelihood, up to its dispersion and a constant. None for a user's loss."""
    if isinstance(loss, losses.Custom) or not type(loss).__module__.startswith("jaxlearn."):
        return None
    is_quantile = type(loss) in (losses.Absolute, losses.Pinball)
    return is_quantile or not isinstance(loss, losses.Huber | losses.SquaredHinge | Piecewise)


def _family(loss: losses.Loss) -> losses.Loss:
    """`Poisson` or `Gamma` for a `Tweedie` that has their density, and otherwise the loss itself."""
    if isinstance(loss, losses.Tweedie) and loss.power in (1, 2):
        return losses.Poisson() if loss.power == 1 else losses.Gamma()
    return loss


def _log_likelihood(rows: Observations, totals: np.ndarray) -> np.ndarray:
    loss, y, weights, n = _family(rows.objective.loss), rows.y, rows.weights, rows.n_used
    if is_likelihood(loss) is False:
        return np.full_like(totals, np.nan)
    match loss:
        case losses.Tweedie():
            return tweedie.log_likelihoods(float(loss.power), y, weights, totals)
        case losses.Squared():
            outputs = loss.outputs or 1
            spread = -n * (np.log(4 * np.pi * totals / (n * outputs)) + 1)
            return outputs * (spread + np.log(weights[weights > 0]).sum()) / 2
        case losses.Gamma():
            shape = weights.sum() / (2 * totals)
            per_row = shape * np.log(shape) - shape - scipy.special.gammaln(shape) - 0.5
            return weights.sum() * per_row - weights @ np.log(y)
        case losses.Poisson():
            return weights @ (scipy.special.xlogy(y, y) - y - scipy.special.gammaln(y + 1)) - totals
        case losses.Binomial():
            trials = np.where(weights > 0, rows.trials, 1)
            ways = -np.log1p(trials) - scipy.special.betaln(trials * y + 1, trials * (1 - y) + 1)
            return weights @ (ways / trials - scipy.special.entr(y) - scipy.special.entr(1 - y)) - totals
        case losses.Absolute():
            return n * (np.log(n / (2 * totals)) - 1)
        case losses.Pinball():
            return n * (np.log(loss.quantile * (1 - loss.quantile) * n / totals) - 1)
        case losses.Cox():
            return -totals - float(_cox_infimum(loss, y, weights))
    return -totals


@compiled
def _cox_infimum(loss: losses.Cox, y: Targets, weights: Weights) -> Array:
    rows = loss._prepare(y, weights)
    return rows.infimum - (0 if rows.odds is None or rows.share is None else rows.share @ jnp.log1p(rows.odds))
