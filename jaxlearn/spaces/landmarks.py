"""Explicit features of a kernel, from its values at some of the training rows."""

import numpy as np

from jaxlearn.linalg import epsilon
from jaxlearn.trees import Array, namespace


def draw_rows(weights: Array, count: int, seed: int) -> Array:
    """Up to `count` random rows, in their order. Those without a weight are drawn last."""
    xp, order = namespace(weights), np.random.default_rng(seed).permutation(len(weights))
    return xp.sort(xp.asarray(order)[xp.argsort(weights[order] == 0, stable=True)[:count]])


def whitening(gram: Array) -> tuple[Array, Array]:
    """T such that k(x, L) T are orthonormal coordinates on the landmarks' span, and the largest eigenvalue left out.

    Those that are negative or only rounding are left out: on the host as columns, and under a trace as zeros.
    """
    xp = namespace(gram)
    values, vectors = xp.linalg.eigh(gram)
    kept = values > 8 * epsilon(gram) * abs(values).max()
    columns = vectors * xp.where(kept, xp.where(kept, values, 1) ** -0.5, 0)
    left_out = xp.where(kept, 0, values).max(initial=0)
    return (columns[:, kept | (np.arange(len(kept)) == len(kept) - 1)] if xp is np else columns), left_out
