"""The arguments that `path` and `cross_validate` share, checked."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxlearn.api.data import Data, read_data, read_lams, read_numbers
from jaxlearn.api.declarations import check_constraints_for_standardizing, require_feasible
from jaxlearn.api.empty_columns import Narrowed
from jaxlearn.api.grid import Grid
from jaxlearn.api.labels import with_proportions
from jaxlearn.api.latent import Copied
from jaxlearn.api.relaxed import read_relax
from jaxlearn.api.room import require_room
from jaxlearn.api.unpenalized import aliased_columns, without_columns
from jaxlearn.engine.routes import Route, check_table, choose_route, is_stiff_ridge
from jaxlearn.frames import with_undetermined
from jaxlearn.kernels import Precomputed
from jaxlearn.losses import HardMargin, Perceptron, Squared
from jaxlearn.notices import warn
from jaxlearn.numerics import watch
from jaxlearn.numerics.programs import is_transformed
from jaxlearn.numerics.trees import is_traced, non_negative, replace
from jaxlearn.objective import Objective
from jaxlearn.operators import matrix_free
from jaxlearn.operators.sharded import row_mesh
from jaxlearn.problems.build import check_objective, lacks_classes, with_classes, with_outputs_of
from jaxlearn.problems.certificates.certificate import default_tol
from jaxlearn.problems.task import Start
from jaxlearn.solvers import Solver
from jaxlearn.solvers.base import as_solver
from jaxlearn.tables import listed_columns, map_targets


@dataclasses.dataclass(frozen=True)
class Request:
    """What to fit.

    Attributes:
        aim: the tolerance to iterate to, where there is a gap. It is at most `tol`, which decides the status.
        summed: each weighting keeps lam times its total weight, as if the loss were summed and not averaged.
        start: for a smooth loss on the columns of X as they are, in place of the null model.
        traced: the call is under `jit`, `vmap` or `grad`. `tol` may then be None, for the default of its type.
        mesh: for a kernel, whose rows every process has. Any other X is on its mesh already.
    """

    objective: Objective
    data: Data
    lams: np.ndarray | Grid
    standardize: bool
    solver: Solver | None
    tol: Any
    aim: Any
    max_iter: Any
    progress: bool | None
    summed: bool = False
    relax: float = 1.0
    traced: bool = False
    start: Start | None = None
    mesh: Mesh | None = None

    @property
    def is_relaxed(self) -> bool:
        return is_traced(self.relax) or self.relax < 1

    @property
    def n_lams(self) -> int:
        return self.lams.n_lams if isinstance(self.lams, Grid) else len(self.lams)

    @property
    def has_zero(self) -> bool:
        """Whether some fit may be at lam = 0."""
        if is_traced((self.lams, self.relax)):
            return True
        return bool(self.relax == 0) or not (isinstance(self.lams, Grid) or self.lams.all())

    @property
    def route(self) -> Route:
        return choose_route(self.objective, self.solver, None if isinstance(self.lams, Grid) else self.lams)

    def lams_of(self, weightings: Sequence[np.ndarray], lams: np.ndarray) -> np.ndarray:
        """A row of lambdas for each weighting."""
        return lams / np.array([[counts @ self.data.weights if self.summed else 1.0] for counts in weightings])

    @functools.cached_property
    def narrowed(self) -> Copied | Narrowed | None:
        """The problem with columns copied for latent groups, or without its empty columns unless `solver` is given."""
        copied = Copied.of(self.objective, self.data.X)
        return copied or (Narrowed.of(self.objective, self.data.X) if self.solver is None else None)

    def within(self, narrow: Copied | Narrowed) -> "Request":
        data = dataclasses.replace(self.data, X=narrow.X, feature_names=None)
        start = self.start and self.start._replace(coef=narrow.inward(self.start.coef))
        return dataclasses.replace(self, objective=narrow.objective, data=data, start=start)

    def require_room(self, paths: int = 1, folds: int = 0) -> None:
        X = self.narrowed.X if self.narrowed and not self.traced else self.data.X
        require_room(self.objective, X.shape, self.n_lams, paths, folds)

    @property
    def is_stiff(self) -> bool:
        """Whether this is an ill-conditioned sparse ridge. A default grid counts as well conditioned."""
        return not isinstance(self.lams, Grid) and is_stiff_ridge(
            self.objective, self.data.X, self.lams, self.standardize
        )


def read_request(
    objective: Objective,
    X: Any,
    y: Any,
    lams: Any = None,
    *,
    n_lams: int = 100,
    lam_min_ratio: float | None = None,
    sample_weight: Any = None,
    offset: Any = None,
    standardize: bool = False,
    relax: float | None = None,
    solver: Any = None,
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> Request:
    check_objective(objective)
    if isinstance(objective.loss, Perceptron):
        raise ValueError("the perceptron has no lambda, so it has no path; use solve or estimators.Perceptron")
    if type(objective.loss) is Squared and y is not None:
        objective = with_outputs_of(objective, map_targets(lambda leaf: read_numbers(leaf, "y"), y))
    objective = with_proportions(objective, y, sample_weight)
    data = read_data(objective, X, y, sample_weight, offset)
    objective = objective._matched(data.feature_names)
    if lacks_classes(objective.loss) and data.labels:
        objective = with_classes(objective, len(data.labels))
    check_table(objective, data.X)
    require_feasible(objective, data.X.shape[1])
    if standardize:
        check_constraints_for_standardizing(objective, data.X.shape[1])
    if standardize and isinstance(data.X, matrix_free.Operator):
        data = dataclasses.replace(data, X=replace(data.X, has_exact_scales=True))
    if standardize and isinstance(objective.kernel, Precomputed):
        raise ValueError("a precomputed kernel has no columns to standardize")
    grid = Grid.read(n_lams, lam_min_ratio)
    lams = read_lams(lams) if lams is not None else np.ones(1) if isinstance(objective.loss, HardMargin) else grid
    names = data.feature_names
    aliased = aliased_columns(objective, data.X, names, data.y, data.weights, None if lams is grid else lams)
    data = dataclasses.replace(
        data, X=without_columns(data.X, aliased.all), feature_names=with_undetermined(names, aliased.empty)
    )
    if aliased.of_strata:
        warn(
            f"{listed_columns(aliased.of_strata, names)} of X: constant within each stratum, so the baseline hazards "
            "absorb the effect, and the coefficient is 0."
        )
    tol = None if tol is None else non_negative(tol, "tol")
    solver = None if solver is None else as_solver(solver)
    watch.refresh(solver)
    relax = read_relax(relax, objective)
    traced = is_transformed()  # the arguments may not show it: a tracer can hide in the closure of a loss
    tol = default_tol(np.dtype(float)) if tol is None and not traced else tol
    mesh = None if mesh is None or objective.kernel is None else row_mesh(mesh.devices.ravel())
    request = Request(
        objective,
        data,
        lams,
        bool(standardize),
        solver,
        tol,
        tol,
        max_iter,
        progress,
        relax=relax,
        traced=traced,
        mesh=mesh,
    )
    request.require_room()
    return request
