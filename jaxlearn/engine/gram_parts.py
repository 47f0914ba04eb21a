"""Splitting the rows into parts that every weighting counts alike, so that X is read once for all Gram matrices."""

from collections.abc import Sequence

import numpy as np

from jaxlearn.engine import gram
from jaxlearn.engine.request import Data
from jaxlearn.numerics import storage

CHUNK = 1024  # rows


def summed(data: Data, counts: np.ndarray) -> tuple[gram.Moments, np.ndarray]:
    """The moments of each part, and how often each weighting counts each part."""
    parts, part_counts = _parts(counts, data.weights)
    used = np.flatnonzero(np.any(parts, axis=0))
    sample = used[np.linspace(0, len(used) - 1, gram.SAMPLE).astype(int)]
    return gram.moments(data.X, data.y - data.offset, _chunks(parts), sample, len(parts)), part_counts


def _parts(counts: np.ndarray, weights: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Each part's weights of the rows, and its count in each weighting. There are no more parts than weightings."""
    used = np.flatnonzero(weights * counts.any(axis=0))
    patterns = np.ascontiguousarray(counts.T[used]).view(f"V{counts.itemsize * len(counts)}").ravel()
    _, firsts, part_of_row = np.unique(patterns, return_index=True, return_inverse=True)
    if len(firsts) > len(counts):  # as in the bootstrap. Each weighting is then a part by itself.
        return list(counts * weights), np.eye(len(counts))
    members = (np.bincount(used[part_of_row == part], minlength=len(weights)) for part in range(len(firsts)))
    return [weights * is_member for is_member in members], counts[:, used[firsts]]


def _chunks(parts: Sequence[np.ndarray]) -> gram.RowChunks:
    """Each part is cut evenly, so that little is padding."""
    rows = [np.flatnonzero(part) for part in parts]
    sizes = np.array([len(of_part) for of_part in rows])
    n_chunks = -(-sizes // CHUNK)
    length = storage.bucket(int(max(-(-sizes // n_chunks))), 64)
    indices, weights = np.zeros((2, n_chunks.sum() * length))
    for of_part, part, first in zip(rows, parts, length * (n_chunks.cumsum() - n_chunks), strict=True):
        indices[first : first + len(of_part)], weights[first : first + len(of_part)] = of_part, part[of_part]
    owners = np.arange(len(parts), dtype=np.int32).repeat(n_chunks)
    return gram.RowChunks(indices.astype(np.int32).reshape(-1, length), weights.reshape(-1, length), owners)
