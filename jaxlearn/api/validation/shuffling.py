"""Dealing rows into folds at random. A seed gives the folds of scikit-learn's shuffled splitters, which load slowly."""

import numbers

import numpy as np

from jaxlearn.annotations import Seed


def as_random_state(seed: Seed) -> np.random.RandomState:
    """A source of random numbers. A generator is advanced in place, and None stands for NumPy's global one."""
    if isinstance(seed, np.random.RandomState):
        return seed
    if isinstance(seed, np.random.Generator):
        return np.random.RandomState(seed.bit_generator)
    if seed is None or seed is np.random:
        return np.random.mtrand._rand
    if not isinstance(seed, numbers.Integral):
        raise ValueError(f"random_state must be a whole number, a NumPy generator or None, but got {seed!r}")
    return np.random.RandomState(seed)


def fold_of_each_row(
    count: int, n: int, strata: np.ndarray | None, groups: np.ndarray | None, rng: np.random.RandomState
) -> np.ndarray:
    """The fold that holds out each of n rows. Folds share each stratum evenly, and keep each group whole."""
    if groups is None:
        return _dealt(count, n, rng) if strata is None else _dealt_by_stratum(count, strata, rng)
    names, group = np.unique(groups, return_inverse=True)
    if strata is None:
        return _dealt(count, len(names), rng)[group]
    kinds, stratum = np.unique(strata, return_inverse=True)
    contents = np.zeros((len(names), len(kinds)))
    np.add.at(contents, (group, stratum), 1)
    return _balanced(count, contents, rng)[group]


def _dealt(count: int, n: int, rng: np.random.RandomState) -> np.ndarray:
    folds = np.empty(n, int)
    folds[rng.permutation(n)] = np.sort(np.arange(n) % count)
    return folds


def _dealt_by_stratum(count: int, strata: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """Each stratum's deal goes on where the last one's stopped, so the folds' sizes differ by at most one."""
    folds, dealt = np.empty(len(strata), int), 0
    for first_row in np.sort(np.unique(strata, return_index=True)[1]):
        rows = np.flatnonzero(strata == strata[first_row])
        folds[rows] = rng.permutation(np.sort((dealt + np.arange(len(rows))) % count))
        dealt += len(rows)
    return folds


def _balanced(count: int, contents: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
    """The fold of each group, given its rows in each stratum. The most lopsided groups are placed first."""
    folds, held, totals = np.empty(len(contents), int), np.zeros((count, contents.shape[1])), contents.sum(axis=0)
    shuffled = rng.permutation(len(contents))
    for group in shuffled[np.argsort(-contents[shuffled].std(axis=1), kind="stable")]:
        # trials[k, fold, stratum] is the rows that each fold would hold, if fold k took the group.
        trials = held + np.eye(count)[:, :, None] * contents[group]
        folds[group] = _most_even((trials / totals).std(axis=1).mean(axis=1), held.sum(axis=1))
        held[folds[group]] += contents[group]
    return folds


def _most_even(spreads: np.ndarray, sizes: np.ndarray) -> int:
    """The fold of the least spread. Of two that nearly tie, the later one also wins if it is smaller."""
    best = 0
    for fold in range(1, len(spreads)):
        if spreads[fold] < spreads[best] or (sizes[fold] < sizes[best] and np.isclose(spreads[fold], spreads[best])):
            best = fold
    return best
