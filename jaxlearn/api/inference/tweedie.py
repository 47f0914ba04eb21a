"""The Tweedie density, for a power p that is above 1 and not 2. It has no closed form.

For y > 0 its logarithm is h(log(phi y^(p - 2))) - log y - loss / phi, where h(log phi) is that at y = mean = 1. At
y = 0 it is -loss / phi. So one table of h serves all the rows, fits and dispersions phi.
"""

import numpy as np
import scipy

STEP = 0.005  # of the table, in log phi
REACH = 5.0  # the search covers this much of log phi on each side of the estimates from the deviance
SMALL = 1e-4  # below this phi, the corrected saddlepoint approximation has eight digits
AT_ONCE = 500  # entries of the table


def log_likelihoods(power: float, y: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """For each fit's total loss, the weighted sum of the log densities at the dispersion that maximizes it."""
    found, is_regular = np.where(totals == 0, np.inf, np.nan), np.isfinite(totals) & (totals > 0)
    is_positive = (y > 0) & (weights > 0)
    if not (is_regular.any() and is_positive.any()):
        return found
    log_y, weights = np.log(y[is_positive]), weights[is_positive]
    guesses = np.log(2 * totals[is_regular] / weights.sum())
    log_phi = np.arange(guesses.min() - REACH, guesses.max() + REACH, STEP)

    # Each row's weight goes to the three nearest entries of the table, as quadratic interpolation would have it.
    shifts = (power - 2) * log_y
    places = (shifts - shifts.min()) / STEP + 1
    nearest = np.rint(places).astype(int)
    rest, size = places - nearest, nearest.max() + 2
    shares = {-1: rest * (rest - 1) / 2, 0: 1 - rest**2, 1: rest * (rest + 1) / 2}
    binned = np.sum([np.bincount(nearest + side, weights * share, size) for side, share in shares.items()], axis=0)
    table = _at_the_mean(power, log_phi[0] + shifts.min() + STEP * np.arange(-1, len(log_phi) + size - 2))
    constants = np.correlate(table, binned) - weights @ log_y
    found[is_regular] = [_peak(constants - total * np.exp(-log_phi)) for total in totals[is_regular]]
    return found


def _peak(values: np.ndarray) -> float:
    """The top of the parabola through the largest value and its neighbours."""
    place = int(values.argmax())
    if place in (0, len(values) - 1):
        return values[place]
    left, top, right = values[place - 1 : place + 2]
    return top + (right - left) ** 2 / (8 * (2 * top - left - right))


def _at_the_mean(power: float, log_phi: np.ndarray) -> np.ndarray:
    """h: the log density at y = mean = 1."""
    phi, exact = np.exp(log_phi), _compound_poisson if power < 2 else _tilted_stable
    found = phi * power * (power - 3) / 24 - (np.log(2 * np.pi) + log_phi) / 2
    for first in range(np.searchsorted(phi, SMALL), len(phi), AT_ONCE):
        found[first : first + AT_ONCE] = exact(power, phi[first : first + AT_ONCE, None])
    return found


def _compound_poisson(power: float, phi: np.ndarray) -> np.ndarray:
    """The sum over the number of gamma claims. Its terms form a bell, and of a wide one every few are enough."""
    rate, shape, scale = 1 / ((2 - power) * phi), (2 - power) / (power - 1), (power - 1) * phi
    stride = np.maximum(np.floor(np.sqrt(rate * (power - 1)) / 2), 1)
    counts = np.rint(rate) + stride * np.arange(-40, 41)
    is_count, counts = counts >= 1, np.maximum(counts, 1)
    poisson = counts * np.log(rate) - rate - scipy.special.gammaln(counts + 1)
    gamma = -counts * shape * np.log(scale) - 1 / scale - scipy.special.gammaln(counts * shape)
    return scipy.special.logsumexp(poisson + gamma, axis=1, b=stride * is_count)


def _tilted_stable(power: float, phi: np.ndarray) -> np.ndarray:
    """Zolotarev's integral over the angles from 0 to pi. Its nodes crowd at both ends, where the mass may be."""
    alpha, rate = (power - 2) / (power - 1), 1 / ((power - 1) * (power - 2) * phi)
    nodes, width = np.linspace(0, 8.5, 1500, endpoint=False, retstep=True)
    stretched = 0.01 * np.sinh(nodes + width / 2)
    angles = np.pi * np.tanh(stretched)
    widths = width * 0.01 * np.cosh(nodes + width / 2) / np.cosh(stretched) ** 2
    sines = np.sin(np.minimum(angles, 2 * np.pi * scipy.special.expit(-2 * stretched)))
    logs = (power - 2) * np.log(np.sin(alpha * angles) / (alpha * sines))
    logs += np.log(np.sin((1 - alpha) * angles) / ((1 - alpha) * sines))
    with np.errstate(over="ignore"):
        return scipy.special.logsumexp(np.log((power - 2) * rate * widths) + logs - rate * np.expm1(logs), axis=1)
