"""Survival times that differ only by rounding, as 60.4 - 60.1 and 0.3 do, and so count as tied."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.numerics.arrays import Numbers
from jaxlearn.numerics.tracing import namespace

SHARE = 2.0**-26  # of a time. It is coxph's tolerance, and allows for a difference of two much larger numbers
SHARE_IN_FLOAT32 = 2.0**-22  # two units in the last place
LEAST_SHARE = 2.0**-42  # of a time, however close together all the times are
LARGEST_ROUNDING = 0.25  # so that different whole numbers never tie


def rounding_of(times: Numbers, among: Numbers) -> Numbers:
    """How far each of the `times` may be from one of `among` that is meant to be the same.

    coxph's tolerance is a share of the mean time, and at least 1.5e-8. This one does not depend on the unit, and does
    not grow with a far origin, as that of timestamps.
    """
    xp = namespace(times, among)
    among = xp.where(xp.isfinite(among), among, 0)
    with np.errstate(over="ignore"):
        was_float32 = (among.astype(np.float32) == among).all() | (times.dtype == np.float32)
    sizes = xp.maximum(abs(times), 1e-3 * xp.median(abs(among)))  # near zero, the rounding is that of larger numbers
    share = xp.where(was_float32, SHARE_IN_FLOAT32, SHARE)
    return xp.minimum(share * xp.minimum(sizes, xp.ptp(among)) + LEAST_SHARE * sizes, LARGEST_ROUNDING)


def tied(*columns: Numbers) -> list[Numbers]:
    """The columns, with each time replaced by the least of those that differ from it only by rounding."""
    if all(column.dtype.kind in "biu" for column in columns) or not all(column.size for column in columns):
        return list(columns)
    xp = namespace(columns)
    times, ends = xp.concatenate(columns), np.cumsum([len(column) for column in columns[:-1]], dtype=int)
    times = jax.lax.stop_gradient(times) if xp is jnp else times.astype(float)
    given, times = times, xp.sort(times)
    rounding = rounding_of(times, times)
    with np.errstate(invalid="ignore"):
        gaps = xp.diff(times, prepend=np.nan)
        if xp is np and not ((gaps > 0) & (gaps <= rounding)).any():
            return list(np.split(given, ends))
        starts = xp.where(gaps <= rounding, 0, xp.arange(len(times)))
        firsts = times[jax.lax.cummax(starts) if xp is jnp else np.maximum.accumulate(starts)]
        merged = xp.where(times - firsts <= 4 * rounding, firsts, times)  # dense times must not chain into one
    return xp.split(merged[xp.searchsorted(times, given)], ends)
