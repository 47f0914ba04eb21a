"""What the user passed to an entry point, and the checked request that `api/reading.py` makes of it."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, cast

import jax
import numpy as np
from jax.sharding import Mesh

from jaxlearn.annotations import ArrayLike, HasShape, Label, LabelsLike, Number, SolverLike, TableLike, TargetsLike
from jaxlearn.engine.grid import Grid, Lams
from jaxlearn.kernels.tiles import Rows
from jaxlearn.losses import Loss
from jaxlearn.numerics.arrays import FlagLike, Scalar
from jaxlearn.numerics.programs import fetch, in_float64
from jaxlearn.numerics.trees import PyTree, cast_floats, floats_as_arrays, is_traced
from jaxlearn.objective import Objective
from jaxlearn.operators import SparseMatrix, matrix_free
from jaxlearn.operators.sharded import ShardedTable
from jaxlearn.problems.linear import Parameters
from jaxlearn.problems.task import Start, Task
from jaxlearn.results import Fit
from jaxlearn.results.linear import LinearResult
from jaxlearn.solvers import Solver
from jaxlearn.solvers.loop import Record, Recording
from jaxlearn.tables import Matrix, Named, Names

StoredTable: TypeAlias = Matrix | jax.Array | SparseMatrix | matrix_free.Operator | ShardedTable
InitLike: TypeAlias = Fit | tuple[ArrayLike, ArrayLike] | ArrayLike
TraceLike: TypeAlias = bool | Callable[[Parameters], object] | Callable[[Parameters, PyTree], object]


@dataclasses.dataclass(frozen=True)
class Arguments:
    """The arguments of `solve`, `path`, `cross_validate` or `stability`, unchecked. Those functions explain them.

    Attributes:
        is_one_fit: the call is `solve`, whose `lams` is one number, and which returns JAX arrays for JAX arrays.
        has_weightings: `sample_weight` may hold several weightings, as for `path`.
        needs_host: a JAX array X must come to the host, even from an accelerator, since NumPy will index it.
        index: an empty frame with the index of a pandas X, kept once X has become a matrix.
    """

    objective: Objective
    X: TableLike | Named
    y: TargetsLike
    lams: ArrayLike | None = None
    _: dataclasses.KW_ONLY
    n_lams: int = 100
    lam_min_ratio: float | None = None
    sample_weight: ArrayLike | None = None
    offset: ArrayLike | None = None
    groups: LabelsLike | None = None
    standardize: bool = False
    relax: Number | None = None
    radius: Number | None = None
    solver: SolverLike | None = None
    init: InitLike | Start | None = None
    tol: Number | None = None
    max_iter: int | jax.Array | None = None
    trace: TraceLike = False
    trace_every: int | None = None
    progress: bool | None = None
    mesh: Mesh | None = None
    is_one_fit: bool = False
    has_weightings: bool = False
    needs_host: bool = False
    index: HasShape | None = None

    @property
    def table(self) -> Named:
        """X as a matrix and the names of its columns, once `read_request` has encoded it."""
        assert isinstance(self.X, Named)
        return self.X


class Data(NamedTuple):
    """Checked data. The arrays may be the caller's, so nothing writes to them.

    The arrays are declared as NumPy's, and are JAX's under a trace and within a program. Only the shape of a traced
    array is checked: the engine reports its wrong values in `status`.

    Attributes:
        y: labels are encoded as -1 and +1, or 0 to K - 1.
        weights: sum to 1.
        sample_weight: the weights in the user's units.
        offset: has the shape of the predictions.
        needs: the loss, if every fit needs a row that is informative to it, such as an event.
        needs_every_class: every fit needs a row of each class, as an intercept does.
        precision: the epsilon of the type that a precomputed kernel came in, and otherwise 0.
        given_y, groups: as the user gave them, joined across processes.
        trials: each row's number of trials, if y was counts of successes and failures.
    """

    X: StoredTable
    y: PyTree
    weights: np.ndarray
    sample_weight: np.ndarray
    offset: np.ndarray
    labels: tuple[Label, ...] | None = None
    feature_names: Names = None
    has_offset: bool = False
    link: str | None = None
    needs: Loss | None = None
    needs_every_class: bool = False
    precision: float = 0.0
    given_y: TargetsLike | None = None
    groups: LabelsLike | None = None
    trials: np.ndarray | None = None

    @property
    def matrix(self) -> Matrix:
        """X, where it is known to be an array or a SciPy matrix, and so can be indexed."""
        return cast(Matrix, self.X)

    @property
    def placed(self) -> Rows:
        """X within a program."""
        return cast(Rows, self.X)

    def known(self) -> "Data":
        """The data without tracers, to draw folds from. Traced weights count as equal, and traced targets as absent."""
        data, n = self, len(self.weights)
        if is_traced(self.weights):
            data = data._replace(weights=np.full(n, 1 / n))
        if is_traced(self.y):
            data = data._replace(y=None, labels=None, needs=None, needs_every_class=False)
        return data._replace(X=np.broadcast_to(np.nan, self.X.shape)) if is_traced(self.X) else data

    def targets(self, rows: np.ndarray) -> PyTree:
        return jax.tree.map(lambda leaf: leaf[rows], self.y)

    def predictions(self, result: LinearResult, rows: np.ndarray | None = None) -> np.ndarray:
        """The result's z for these rows, or for all rows."""
        offset = self.offset if rows is None else self.offset[rows]
        if isinstance(self.X, SparseMatrix | matrix_free.Operator):
            z = result._predictions(self.X, self.offset)
            return z if rows is None else z[:, rows]
        if not isinstance(self.X, ShardedTable):
            return result._predictions(self.X if rows is None else self.X[rows], offset)
        if result.fitted_model is None:
            z = self.X.times(result.coef.mT if result._outputs else result.coef)
        else:
            with in_float64():
                in_slots = fetch(result.fitted_model.times(self.X.array, np.shape(result.lam), result._outputs))
            z = np.asarray(in_slots)[..., self.X.slots]
        z = z + np.asarray(result.intercept)[..., None]
        z = z if rows is None else z[..., rows]
        return (z.mT if result._outputs else z) + offset


class Weightings(Sequence[np.ndarray]):
    """Weightings that are made on demand, since all together they may not fit in memory."""

    def __init__(self, length: int, make: Callable[[int], np.ndarray]) -> None:
        self._length, self._make = length, make

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> np.ndarray:  # type: ignore[override]
        return self._make(range(self._length)[index])


class Tracing(NamedTuple):
    """What `trace=` and `trace_every=` ask for."""

    record: Record | None
    every: int

    def recording(self, max_iter: int) -> Recording:
        return Recording(-(-max_iter // self.every) + 1, self.record, self.every)


class Request(NamedTuple):
    """What to fit: a path of lambdas for each weighting of the rows. Its arrays may be JAX's, as those of `Data` may.

    Attributes:
        weightings: each multiplies the data's weights, as a fold does with 0 and 1.
        dtype: of the computation.
        traced: the call is under `jit`, `vmap` or `grad`.
        tol: decides the status.
        aim: the tolerance to iterate to, where there is a gap. It is at most `tol`.
        max_iter: None for the solver's default.
        relax: None unless each fit is followed by a refit.
        start: None begins at the null model. `Start()` begins at a cheap estimate of it, and does not fit it.
        each_iterate: every iterate must be certified on the whole problem, as for a trace.
        is_stacked: the weightings are the rows of `sample_weight`, so the result has an axis for them.
        summed: each weighting keeps lam times its total weight, as if the loss were summed and not averaged.
        shortcuts: False to solve on the columns of X as they are.
        spare_rows, spare_columns: the padding at the end of X, which the objective does not know of.
        sibling_rows: the most rows among other fits that should share this one's programs, as pairs of classes do.
        valid: under a trace, whether each weighting's inputs passed their checks. Otherwise a failure has raised.
        arguments: with a frame encoded. A result keeps them, to compute its statistics later.
    """

    objective: Objective
    data: Data
    lams: np.ndarray | Grid
    weightings: Sequence[np.ndarray] | np.ndarray
    dtype: np.dtype
    traced: bool
    tol: Number
    aim: Number
    max_iter: np.int32 | jax.Array | None = None
    standardize: bool = False
    relax: Number | None = None
    radius: Number | None = None
    solver: Solver | None = None
    start: Start | None = None
    tracing: Tracing | None = None
    each_iterate: bool = False
    mesh: Mesh | None = None
    progress: bool | None = None
    is_stacked: bool = False
    summed: bool = False
    shortcuts: bool = True
    spare_rows: int = 0
    spare_columns: int = 0
    sibling_rows: int = 0
    valid: FlagLike = True
    arguments: Arguments | None = None

    @property
    def n_lams(self) -> int:
        return self.lams.n_lams if isinstance(self.lams, Grid) else len(self.lams)

    @property
    def grid_from(self) -> int:
        """A default grid suits this many of the first weightings. Folds take the grid of the fit on all rows."""
        return len(self.weightings) if self.is_stacked else 1

    @property
    def known_lams(self) -> np.ndarray | None:
        """The lambdas, unless they are traced or are yet to come from the default grid."""
        return self.lams if isinstance(self.lams, np.ndarray) else None

    @property
    def refits_at_zero(self) -> bool:
        return isinstance(self.relax, float) and self.relax == 0

    @property
    def may_reach_zero(self) -> bool:
        """Whether some fit may be at lam = 0."""
        if is_traced((self.lams, self.relax)):
            return True
        return self.refits_at_zero or (self.known_lams is not None and not self.known_lams.all())

    def last_lam(self, lam: Lams) -> Lams:
        """The weight that the penalty has in the end, after any refit."""
        return lam if self.relax is None else cast(Lams, self.relax * lam)

    def scalar(self, value: Number) -> Scalar:
        """A number in the computation's type, for a program. Until it enters one, it may be NumPy's."""
        return cast(Scalar, cast_floats(value, self.dtype))

    def settings(self) -> contextlib.AbstractContextManager[object]:
        """The settings of JAX and NumPy for work on this request. Only a concrete one in float64 changes JAX's."""
        return in_float64() if self.dtype == np.float64 and not self.traced else np.errstate(all="ignore")

    def counts(self, indices: Sequence[int]) -> np.ndarray:
        """These weightings, as the rows of a matrix."""
        if isinstance(self.weightings, np.ndarray | jax.Array):
            return self.weightings[np.array(indices)]
        return np.array([self.weightings[index] for index in indices], float)

    def for_program(self) -> "Request":
        """The request as a pytree of arrays, without the names and labels, each of which would compile anew."""
        data = self.data
        bare = Data(data.X, data.y, data.weights, data.weights, data.offset, precision=data.precision)
        return floats_as_arrays(self._replace(data=bare, progress=None, arguments=None))

    def task(self) -> Task:
        """The numbers that the fits depend on, for a program. A default grid stands as one lam of 1."""
        data, lams = self.data, np.ones(1) if isinstance(self.lams, Grid) else self.lams
        weights, offset, lam, radius = cast(tuple[jax.Array, ...], (data.weights, data.offset, lams, self.radius))
        return Task(self.objective, data.placed, data.y, weights, offset, lam, radius, self.start or Start())
