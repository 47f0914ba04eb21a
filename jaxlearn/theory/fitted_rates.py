"""The rate that a run's errors show."""

from typing import NamedTuple

import numpy as np


class Rate(NamedTuple):
    factor: float = np.nan
    order: float = np.nan
    regime: str = "too short to fit"


def fit_rate(k: np.ndarray, errors: np.ndarray, floor: float) -> Rate:
    """Fit c factor^k and c / k^order to the last three quarters of the run, with an oscillation's dips filled in."""
    if not errors[-1] <= errors[0] * (1 + 1e-6) + floor:
        return Rate(regime="diverges")
    errors = np.maximum.accumulate(errors[::-1])[::-1]
    used = slice(max(len(errors) // 4, 1), np.count_nonzero(errors > floor))
    k, logs = k[used], np.log(errors[used])
    if len(k) < 3:
        return Rate()
    slope, linear = _fit_line(k, logs)
    power, sublinear = _fit_line(np.log(k), logs)
    regime = "stalls" if logs[0] - logs[-1] < 1e-6 else "linear" if linear <= sublinear else "sublinear"
    drops = -np.diff(logs) / np.diff(k)
    regime = "superlinear" if regime == "linear" and (drops[1:] > 1.3 * drops[:-1]).all() else regime
    return Rate(float(np.exp(slope)), float(-power), regime)


def _fit_line(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The slope of the least-squares line, and its sum of squared residuals."""
    fitted = np.polyfit(x, y, 1, full=True)
    return fitted[0][0], fitted[1].sum()
