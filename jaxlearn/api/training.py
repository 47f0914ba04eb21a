"""What a result keeps of the call that made it, so that its statistics cost nothing until they are read."""

import copy
import dataclasses
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import jax
import numpy as np

from jaxlearn.alignment import check_indexes
from jaxlearn.api import statistics
from jaxlearn.api.placement import check_mesh, for_mesh
from jaxlearn.api.processes import in_each, spans_processes
from jaxlearn.api.reporting import Report
from jaxlearn.api.request import Request, read_request
from jaxlearn.api.trials import with_trials
from jaxlearn.api.weightings import fit_paths
from jaxlearn.frames import copy_of, is_frame, is_series
from jaxlearn.inputs import read_features
from jaxlearn.numerics import storage, watch
from jaxlearn.numerics.programs import is_transformed
from jaxlearn.numerics.trees import replace
from jaxlearn.objective import Objective
from jaxlearn.penalties.sums import terms_of
from jaxlearn.problems.build import check_objective
from jaxlearn.results import Path
from jaxlearn.results.linear import LinearResult
from jaxlearn.results.statistics import Statistics, UnavailableError
from jaxlearn.tables import Named, as_labels, one_per_row, sorted_labels

Result = TypeVar("Result", bound=LinearResult)
_copies: Any = weakref.WeakValueDictionary()  # so that many fits to one array share one copy of it


@dataclasses.dataclass(frozen=True)
class Training:
    """The arguments of a fit, with a frame encoded and any counts of trials as weights.

    Attributes:
        settings: the other arguments of `read_request`.
        checksum: of an X that is too large to copy, and that the caller might change.
        fingerprints: of a user's functions, whose global variables might change.
        indexed: a pandas object with the index of the rows, if X had one.
        clusters: each row's number among the groups of rows that may depend on each other.
    """

    objective: Objective
    X: Named
    y: Any
    sample_weight: Any
    trials: Any
    offset: Any
    settings: Mapping[str, Any]
    is_spread: bool = False  # over processes, of which each has some rows
    checksum: np.ndarray | None = None
    fingerprints: Sequence[Any] = ()
    indexed: Any = None
    clusters: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        objective: Objective,
        X: Any,
        y: Any,
        sample_weight: Any,
        offset: Any,
        settings: Mapping[str, Any],
        mesh: Any = None,
    ) -> Self:
        def read() -> Any:
            check_objective(objective)
            table = read_features(X) if mesh is None else for_mesh(objective, read_features(X), settings["solver"])
            own, targets, weights, trials = with_trials(objective, table.matrix.shape[0], y, sample_weight)
            return cls(own, table, targets, weights, trials, offset, settings, spans_processes(mesh)).indexed_like(X)

        check_mesh(mesh)
        return in_each(read) if spans_processes(mesh) else read()

    def indexed_like(self, X: Any) -> Self:
        return dataclasses.replace(self, indexed=X.iloc[:, :0].copy()) if hasattr(X, "iloc") and is_frame(X) else self

    def clustered_by(self, labels: Any, name: str) -> Self:
        """The same data, in which rows that share a label are not independent. `name` is the labels' argument."""
        if labels is None or self.is_spread:
            return self
        check_indexes(X=self.indexed, y=self.y, **{name: labels})
        labels = one_per_row(as_labels(labels), self.X.matrix.shape[0], name)
        if labels.dtype.kind in "mM" and np.isnat(labels).any():
            raise ValueError(f"{name} has a missing label in row {np.isnat(labels).argmax()}")
        return dataclasses.replace(self, clusters=sorted_labels(labels, name)[1])

    def given_to(self, result: Result) -> Result:
        """Attach the data to the result, except under a trace or across processes, where they cannot be kept."""
        if is_transformed() or self.is_spread:
            return result
        weightings = np.arange(len(result.lam))[:, None] if np.ndim(result.lam) > 1 else 0
        known = {"weighting": np.broadcast_to(weightings, np.shape(result.lam))}
        return replace(result, _statistics=Statistics(known, source=self._private()))

    def _private(self) -> Self:
        X, checksum = self.X, None
        if isinstance(X.matrix, np.ndarray) and storage.copies_training_data(X.matrix.size):
            X = X._replace(matrix=_copied("X", X.matrix))
        elif isinstance(X.matrix, np.ndarray):
            checksum = _checksum(X.matrix)
        rows = {name: _copied(name, getattr(self, name)) for name in ("y", "sample_weight", "offset")}
        settings = {**self.settings, "lams": _copied("lams", self.settings["lams"])}
        guards: Any = {"checksum": checksum, "fingerprints": watch.fingerprints_of(self.objective)}
        return dataclasses.replace(self, X=X, settings=settings, **rows, **guards)

    def _of_weighting(self, weighting: int) -> Self:
        is_many = np.ndim(self.sample_weight) == 2 and np.shape(self.sample_weight)[1] > 1
        return dataclasses.replace(self, sample_weight=np.asarray(self.sample_weight)[weighting]) if is_many else self

    def _request(self, **changes: Any) -> Request:
        if self.checksum is not None and not np.array_equal(_checksum(self.X.matrix), self.checksum, equal_nan=True):
            raise ValueError("X has changed since this was fitted, and was too large to copy; fit it again")
        if watch.have_changed(self.fingerprints):
            raise ValueError(
                "the loss or the penalty reads a variable that has changed since this was fitted; fit it again"
            )
        rows = {"sample_weight": self.sample_weight, "offset": self.offset}
        with warnings.catch_warnings(action="ignore"):  # the fit has already given these warnings
            try:
                return read_request(self.objective, self.X, self.y, **rows, **{**self.settings, **changes})
            except ValueError as error:
                raise UnavailableError(str(error)) from error

    def compute(self, group: str, fits: Path, weighting: int, only_quick: bool) -> dict[str, Any]:
        """A group of statistics, for fits of one weighting."""
        own = self._of_weighting(weighting)
        with jax.core.eval_context():  # they may be read under the user's trace
            fitted = statistics.Fitted.of(own._request(), own.y, own.sample_weight, own.trials, fits, only_quick)
            return statistics.GROUPS[group](fitted._replace(clusters=self.clusters))

    def refit(self, lams: np.ndarray, grid: np.ndarray, weighting: int) -> Path:
        """Fit lambdas that are off the grid. A nonconvex fit depends on its start, so it follows the grid down."""
        is_convex = self.objective.loss.convex and all(term.convex for term in terms_of(self.objective.penalty))
        every = lams if is_convex else np.append(lams, grid[grid > lams.min()])
        own = dataclasses.replace(self._of_weighting(weighting), settings={**self.settings, "lams": every})
        request, report = own._request(), Report()
        (path,) = fit_paths(request, [np.ones(len(request.data.weights))])
        path = report.add(path[: len(lams)], request)
        report.warn()
        return own.given_to(path)


def _copied(role: str, value: Any) -> Any:
    if type(value) is not np.ndarray or value.dtype.kind not in "biuf":
        return jax.tree.map(_copied_leaf, value, is_leaf=lambda node: isinstance(node, list))
    key = role, value.shape, value.dtype
    if (kept := _copies.get(key)) is None or not np.array_equal(kept, value):
        kept = _copies[key] = value.copy()
    return kept


def _copied_leaf(leaf: Any) -> Any:
    if is_frame(leaf) or is_series(leaf):
        return copy_of(leaf)
    return leaf if isinstance(leaf, jax.Array) else copy.deepcopy(leaf)


def _checksum(X: np.ndarray) -> np.ndarray:
    """A weighted sum of each column. It avoids BLAS, whose idle threads would spin and compete with XLA's."""
    return np.einsum("i,ij->j", np.linspace(1, 2, len(X), dtype=np.result_type(X, np.float32)), X)
