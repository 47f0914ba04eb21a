"""Reductions over segments of the last axis, for each lane, in NumPy or JAX.

`ids` numbers each entry's segment, below the length of that axis. Every entry gets its segment's result.
"""

import numpy as np

from jaxlearn.trees import Array, namespace


def _across_lanes(ids: Array, values: Array) -> Array:
    starts = np.arange(0, values.size, values.shape[-1], dtype=np.int32).reshape(*values.shape[:-1], 1)
    return starts + ids


def segment_sums(values: Array, ids: Array) -> Array:
    xp, ids = namespace(values, ids), _across_lanes(ids, values)
    if xp is np:
        return np.bincount(ids.ravel(), values.ravel()).astype(values.dtype, copy=False)[ids]
    totals = xp.zeros(values.size, values.dtype).at[ids].add(values, mode="promise_in_bounds")
    return totals.at[ids].get(mode="promise_in_bounds")


def segment_maxima(values: Array, ids: Array) -> Array:
    xp, ids = namespace(values, ids), _across_lanes(ids, values)
    tops = xp.full(values.size, -np.inf, values.dtype)
    if xp is not np:
        return tops.at[ids].max(values)[ids]
    np.maximum.at(tops, ids.ravel(), values.ravel())
    return tops[ids]
