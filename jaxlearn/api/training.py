"""What a result keeps of the call that made it, so that its statistics cost nothing until they are read."""

import copy
import dataclasses
import warnings
import weakref
from collections.abc import Sequence
from typing import Self, TypeVar

import jax
import numpy as np

from jaxlearn.alignment import check_indexes
from jaxlearn.annotations import LabelsLike
from jaxlearn.api import statistics
from jaxlearn.api.options import holds_weightings
from jaxlearn.api.paths import fit_paths
from jaxlearn.api.processes import spans_processes
from jaxlearn.api.reading import index_of, read_request
from jaxlearn.api.reporting import Report
from jaxlearn.engine.request import Arguments, Request
from jaxlearn.frames import copy_of, is_frame, is_series
from jaxlearn.numerics import storage, watch
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.penalties.sums import terms_of
from jaxlearn.results import Path
from jaxlearn.results.linear import LinearResult
from jaxlearn.results.statistics import Statistics, UnavailableError
from jaxlearn.tables import as_labels, one_per_row, sorted_labels

Result = TypeVar("Result", bound=LinearResult)
# So that many fits to one array share one copy of it.
_copies: weakref.WeakValueDictionary[tuple[object, ...], np.ndarray] = weakref.WeakValueDictionary()


def with_statistics(result: Result, request: Request, clusters: np.ndarray | None = None) -> Result:
    """Give the result its arguments, except under a trace or across processes, where they cannot be kept."""
    arguments = request.arguments
    assert arguments is not None
    if request.traced or spans_processes(arguments.mesh):
        return result
    weightings = np.arange(len(result.lam))[:, None] if np.ndim(result.lam) > 1 else 0
    known = {"weighting": np.broadcast_to(weightings, np.shape(result.lam))}
    if arguments.is_one_fit:  # its statistics are those of a path of one lambda, or with a radius of any path
        lams = request.known_lams if request.radius is None else None
        arguments = dataclasses.replace(
            arguments, lams=lams, radius=None, trace=False, trace_every=None, is_one_fit=False
        )
    training = Training.of(arguments, clusters).clustered_by(arguments.groups, "groups")
    return replace(result, _statistics=Statistics(known, source=training))


@dataclasses.dataclass(frozen=True)
class Training:
    """The arguments of a fit, safe from what the caller may do to them later.

    Attributes:
        checksum: of an X that is too large to copy.
        fingerprints: of a user's functions, whose global variables might change.
        clusters: each row's number among the groups of rows that may depend on each other.
    """

    arguments: Arguments
    checksum: np.ndarray | None
    fingerprints: Sequence[tuple[watch.Call, watch.Fingerprint]]
    clusters: np.ndarray | None

    @classmethod
    def of(cls, arguments: Arguments, clusters: np.ndarray | None) -> Self:
        X, checksum = arguments.table, None
        if isinstance(X.matrix, np.ndarray) and storage.copies_training_data(X.matrix.size):
            X = X._replace(matrix=_copied("X", X.matrix))
        elif isinstance(X.matrix, np.ndarray):
            checksum = _checksum(X.matrix)
        copies = {name: _copied(name, getattr(arguments, name)) for name in ("y", "sample_weight", "offset", "lams")}
        arguments = dataclasses.replace(
            arguments, X=X, groups=None, mesh=None, progress=None, needs_host=True, **copies
        )
        return cls(arguments, checksum, watch.fingerprints_of(arguments.objective), clusters)

    def indexed_like(self, X: object) -> Self:
        return dataclasses.replace(self, arguments=dataclasses.replace(self.arguments, index=index_of(X)))

    def clustered_by(self, labels: LabelsLike | None, name: str) -> Self:
        """The same data, in which rows that share a label are not independent. `name` is the labels' argument."""
        if labels is None:
            return self
        check_indexes(X=self.arguments.index, y=self.arguments.y, **{name: labels})
        labels = one_per_row(as_labels(labels), self.arguments.table.matrix.shape[0], name)
        if labels.dtype.kind in "mM" and np.isnat(labels).any():
            raise ValueError(f"{name} has a missing label in row {np.isnat(labels).argmax()}")
        return dataclasses.replace(self, clusters=sorted_labels(labels, name)[1])

    def compute(self, group: str, fits: Path, weighting: int, only_quick: bool) -> statistics.Group:
        """A group of statistics, for fits of one weighting."""
        with jax.core.eval_context():  # they may be read under the user's trace
            request = self._request(self.arguments, weighting)
            return statistics.GROUPS[group](statistics.Fitted.of(request, fits, only_quick, self.clusters))

    def refit(self, lams: np.ndarray, grid: np.ndarray, weighting: int) -> Path:
        """Fit lambdas that are off the grid. A nonconvex fit depends on its start, so it follows the grid."""
        objective = self.arguments.objective
        is_convex = objective.loss.convex and all(term.convex for term in terms_of(objective.penalty))
        earlier = grid > lams.min() if objective.model is None else grid < lams.max()
        every = lams if is_convex and objective.model is None else np.append(lams, grid[earlier])
        request, report = self._request(dataclasses.replace(self.arguments, lams=every), weighting), Report()
        (path,) = fit_paths(request)
        path = report.add(path[: len(lams)], request)
        report.warn()
        return with_statistics(path, request, self.clusters)

    def _request(self, arguments: Arguments, weighting: int) -> Request:
        X = arguments.table.matrix
        if self.checksum is not None and not np.array_equal(_checksum(X), self.checksum, equal_nan=True):
            raise ValueError("X has changed since this was fitted, and was too large to copy; fit it again")
        if watch.have_changed(self.fingerprints):
            raise ValueError("the objective reads a variable that has changed since this was fitted; fit it again")
        if holds_weightings(arguments.sample_weight):
            arguments = dataclasses.replace(arguments, sample_weight=np.asarray(arguments.sample_weight)[weighting])
        with warnings.catch_warnings(action="ignore"):  # the fit has already given these warnings
            try:
                return read_request(arguments)
            except ValueError as error:
                raise UnavailableError(str(error)) from error


def _copied(role: str, value: PyTree) -> PyTree:
    if type(value) is not np.ndarray or value.dtype.kind not in "biuf":
        return jax.tree.map(_copied_leaf, value, is_leaf=lambda node: isinstance(node, list))
    key = role, value.shape, value.dtype
    if (kept := _copies.get(key)) is None or not np.array_equal(kept, value):
        kept = _copies[key] = value.copy()
    return kept


def _copied_leaf(leaf: object) -> object:
    if is_frame(leaf) or is_series(leaf):
        return copy_of(leaf)
    return leaf if isinstance(leaf, jax.Array) else copy.deepcopy(leaf)


def _checksum(X: np.ndarray) -> np.ndarray:
    """A weighted sum of each column. It avoids BLAS, whose idle threads would spin and compete with XLA's."""
    return np.einsum("i,ij->j", np.linspace(1, 2, len(X), dtype=np.result_type(X, np.float32)), X)
