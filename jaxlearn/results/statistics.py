"""The statistics of a result, which are computed when they are first read."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import jax
import numpy as np

from jaxlearn import migrations
from jaxlearn.annotations import LabelsLike, TableLike
from jaxlearn.notices import warn

# Each group is computed together. Its arrays have an entry for each fit, except those in SHARED.
GROUPS = {
    "deviance": ("deviance", "null_deviance", "log_likelihood", "n_unpenalized", "n_observations"),
    "freedom": ("df",),
    "errors": ("se", "residual_df", "is_likelihood", "n_clusters", "covariance_index"),
    "hazard": ("log_hazard",),
}
SHARED = "event_times", "event_strata", "strata"
NO_DATA = (
    "this result has neither its data nor this statistic. It lacks them if it was fitted under jit, vmap or grad or "
    "passed through one, was fitted across processes, or came from a file of format version 1"
)


class UnavailableError(ValueError):
    """This kind of fit has no such statistic."""


class Fits(Protocol):
    """What its statistics need of a `Fit` or a `Path`."""

    @property
    def lam(self) -> np.ndarray: ...

    def _as_path(self) -> Any: ...


class Source(Protocol):
    """The training data of a result. `fits`, and what `refit` returns, are a `Path`."""

    def compute(self, group: str, fits: Any, weighting: int, only_quick: bool) -> dict[str, Any]: ...

    def refit(self, lams: np.ndarray, grid: np.ndarray, weighting: int) -> Any: ...

    def clustered_by(self, labels: LabelsLike, name: str) -> "Source": ...

    def indexed_like(self, X: TableLike) -> "Source": ...


@jax.tree_util.register_pytree_node_class
class Statistics:
    """A result's statistics. To JAX this is a node with no leaves, so they are lost on passing through a trace.

    A result thus has the same structure in and out of a trace.

    Attributes:
        known: the arrays of the groups that have been computed, and the `weighting` that each fit had.
        shared: the arrays that all fits share. The unpenalized fits of a weighting share one of the `covariances`.
        reasons: why a group is not available.
        source: the data, while the result has them.
    """

    def __init__(
        self,
        known: dict[str, np.ndarray] | None = None,
        shared: dict[str, Any] | None = None,
        reasons: dict[str, str] | None = None,
        source: Source | None = None,
    ) -> None:
        self.known, self.shared, self.reasons, self.source = known or {}, shared or {}, reasons or {}, source

    def tree_flatten(self) -> tuple[tuple[()], None]:
        return (), None

    @classmethod
    def tree_unflatten(cls, static: None, children: tuple[()]) -> Self:
        return cls()

    def __repr__(self) -> str:
        return "Statistics()"

    __setstate__ = migrations.restore

    def __deepcopy__(self, memo: dict[int, object]) -> "Statistics":
        return self.map(np.copy)

    def map(self, fn: Callable[[np.ndarray], np.ndarray]) -> "Statistics":
        known = {name: fn(array) for name, array in self.known.items()}
        return Statistics(known, self.shared, self.reasons, self.source)

    def read(self, group: str, result: Fits, only_quick: bool = False) -> dict[str, Any]:
        """A group of statistics, computed if need be. Raises a ValueError that says why, if it is unavailable."""
        if GROUPS[group][0] not in self.known:
            if self.source is None:
                raise UnavailableError(self.reasons.get(group, NO_DATA))
            shape, weightings = np.shape(result.lam), np.ravel(self.known["weighting"])
            fits = result._as_path()
            known: dict[str, np.ndarray] = {}
            covariances = []
            for index, weighting in enumerate(np.unique(weightings)):
                places = np.flatnonzero(weightings == weighting)
                part = fits if len(places) == len(fits) else fits[places]
                found = self.source.compute(group, part, weighting, only_quick)
                self.shared = self.shared | {name: found[name] for name in SHARED if name in found}
                if "covariances" in found:
                    covariances.append(found["covariances"])
                    found["covariance_index"] = np.full(len(places), index)
                for name in GROUPS[group]:
                    known.setdefault(name, np.zeros((len(fits), *found[name].shape[1:])))[places] = found[name]
            self.shared = self.shared | ({"covariances": np.array(covariances)} if covariances else {})
            self.known = self.known | {name: array.reshape(shape + array.shape[1:]) for name, array in known.items()}
        return self.shared | {name: self.known[name][()] for name in GROUPS[group] if name in self.known}

    def clustered_by(self, labels: LabelsLike, name: str = "cluster") -> "Statistics":
        """Statistics of the same fits, whose robust errors allow for dependence among the rows that share a label."""
        if self.source is None:
            raise ValueError(
                "cluster= needs the training data, which a result loses when it is saved, pickled or traced. To keep "
                "clustered errors, give the clusters to the fit as groups=."
            )
        return Statistics({"weighting": self.known["weighting"]}, source=self.source.clustered_by(labels, name))

    def indexed_like(self, X: TableLike) -> "Statistics":
        """The same statistics, with the index of the frame X, against which `cluster=` is then checked."""
        return Statistics(self.known, self.shared, self.reasons, self.source and self.source.indexed_like(X))

    def detached(self, result: Fits) -> "Statistics":
        """A copy without the data, after computing every statistic that is quick."""
        reasons, failures = dict(self.reasons), set()
        for group in GROUPS if self.source is not None else ():
            try:
                self.read(group, result, only_quick=True)
            except ValueError as error:
                reasons[group] = str(error)
                if not isinstance(error, UnavailableError):
                    failures.add(str(error))
        for failure in failures:
            warn(f"the statistics are left out: {failure}")
        known = {name: array for name, array in self.known.items() if name != "weighting"}
        return Statistics(known, self.shared, reasons)
