"""Harrell's concordance index."""

import numpy as np
from scipy import stats


def discordance(y: tuple[np.ndarray, np.ndarray], z: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each lambda, the share of comparable pairs in which the earlier failure has the lower hazard.

    A pair is an event and a row that outlasts it, or is censored at its time. It weighs the product of their weights,
    and counts half if their z tie. Without such a pair the share is NaN.
    """
    time, event = y[0], y[1] != 0
    later = 2 * stats.rankdata(time, "dense").astype(int) + ~event
    order = np.argsort(later, kind="stable")
    later, failing, weights = later[order], (weights * event)[order], weights[order]

    def pairs(parts: np.ndarray, left: np.ndarray, right: np.ndarray) -> float:
        """The weight of the pairs within a part that have an earlier left row and a later right one."""
        rows = np.argsort(parts, kind="stable")
        new_part = np.append(True, np.diff(parts[rows]) != 0)
        new_time = new_part | np.append(True, np.diff(later[rows]) != 0)
        before = np.cumsum(left[rows]) - left[rows]
        return right[rows] @ (np.maximum.accumulate(before * new_time) - np.maximum.accumulate(before * new_part))

    def misordered(ranks: np.ndarray) -> float:
        # Two unequal ranks share their high bits, and then differ in one.
        bits = [(ranks >> (bit + 1), (ranks >> bit) & 1) for bit in range(int(ranks.max()).bit_length())]
        return pairs(ranks, failing, weights) / 2 + sum(
            pairs(high, failing * (1 - own), weights * own) for high, own in bits
        )

    ranks = stats.rankdata(np.nan_to_num(z[:, order]), "dense", axis=1).astype(np.min_scalar_type(len(order)))
    return np.array([misordered(own) for own in ranks]) / (pairs(0 * later, failing, weights) or np.nan)
