import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import numpy.typing as npt
from jaxtyping import Array

from jaxlearn.annotations import ArrayLike, SolverLike, TableLike, TargetsLike
from jaxlearn.api.minimize import choose_inner_solver, minimize, read_args, read_point
from jaxlearn.api.paths import fit_paths
from jaxlearn.api.reading import read_request
from jaxlearn.api.reporting import Report
from jaxlearn.engine.planning import with_features
from jaxlearn.engine.reductions import Reduced
from jaxlearn.engine.request import Arguments, Data
from jaxlearn.losses import HardMargin, Squared
from jaxlearn.losses.squared import SquaredOutputs
from jaxlearn.notices import convergence_warning
from jaxlearn.numerics.arrays import Numbers, Scalar, ScalarLike
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.programs import compiled, fetch, in_callers_precision, in_float64
from jaxlearn.numerics.trees import PyTree, as_pytree, floats_as_arrays, non_negative, positive
from jaxlearn.objective import Objective
from jaxlearn.penalties import Penalty
from jaxlearn.penalties.base import as_penalty
from jaxlearn.penalties.flat import Elastic
from jaxlearn.penalties.sums import is_smooth, split
from jaxlearn.problems.data import DataProblem
from jaxlearn.problems.task import Task
from jaxlearn.results import Fit, Solution
from jaxlearn.status import Status
from jaxlearn.tables import to_dense
from jaxlearn.theory.bounds import Bounds
from jaxlearn.theory.constants import Constants, constants_of
from jaxlearn.theory.convexity import require_convex_near, require_declared_convex
from jaxlearn.theory.flat import Posed, as_written, smallest_subgradient
from jaxlearn.theory.guarantees import Guarantee, guarantee_for

AIM, ENOUGH = 1e-14, 1e-9  # tolerances of the optimum

_flatten = compiled(as_written)


class ConvexProblem:
    """One problem with its constants and its optimum, for `compare` and `check_surrogate`. All of it is in float64.

    The arguments are those of `path`, with one lam. Solvers start from zero. A kernel is made explicit columns.
    A loss or a penalty that is not declared convex is refused.

    Attributes:
        smoothness: L, the loss's curvature bound times the top eigenvalue of A'VA, plus lam times the largest `L2`
            weight. A is X with its column of ones, and V has the weights over their sum. It is NaN with no such bound.
        strong_convexity: m. For `Squared`, the lowest eigenvalue of the Hessian. Other losses flatten out, so only
            `L2` counts, and an intercept makes it 0.
        optimum: the `Fit` or `Solution`, to the limit of the precision.
        minimum: its value.
        gap: a proven bound on the error of `minimum`, from duality or from strong convexity. NaN without either.
        distance: R, from the start to the optimum.
        bounds: the `Bounds` of these constants.
        lower_bound: for `worst_case_quadratic`, a function of k; otherwise None.

    >>> import jaxlearn as jl
    >>> ridge = jl.Objective(jl.losses.Squared(), jl.penalties.L2(), intercept=False)
    >>> print(ConvexProblem(ridge, [[4.0, 0.0], [0.0, 2.0]], [9.0, 0.0], lam=1.0))  # doctest: +ELLIPSIS
    ConvexProblem: L 9, m 3, R 2, minimum 2.25 with gap ...
    """

    optimum: Fit | Solution
    lower_bound: Callable[[npt.ArrayLike], np.ndarray] | None = None

    def __init__(
        self,
        objective: Objective,
        X: TableLike,
        y: TargetsLike,
        lam: float = 0.0,
        *,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> None:
        lam, report = non_negative(lam, "lam"), Report()
        arguments = Arguments(
            objective, X, y, [lam], sample_weight=sample_weight, offset=offset, tol=ENOUGH, needs_host=True
        )
        request = read_request(arguments)._replace(aim=AIM)
        if objective.model is not None:
            raise ValueError(f"rates need a problem that is known to be convex, unlike '{objective}'")
        require_declared_convex(request.objective.loss, request.objective.penalty)
        with in_float64():
            request = with_features(Reduced(request)).request if objective.kernel else request
        (path,) = fit_paths(request)
        fit, objective, data = report.add(path, request)[0], request.objective, request.data
        if fit.status == Status.INDEFINITE:
            raise ValueError("the problem is not convex: the kernel's matrix is not positive semi-definite")
        report.warn()
        if isinstance(objective.loss, HardMargin) or not np.isfinite(fit.value):
            raise ValueError(
                f"rates need an objective that is finite at the start and at its optimum, not '{objective}'"
            )
        data = data._replace(X=np.array(to_dense(data.matrix), float), y=jax.tree.map(np.array, data.y))
        posed = request._replace(data=data, lams=np.asarray(lam)).task()
        distance = np.hypot(np.linalg.norm(fit.coef), np.linalg.norm(fit.intercept))
        self._study(posed, fit, *_curvatures(objective, data, lam), distance)

    @classmethod
    def of_function(
        cls,
        fn: Callable[..., Array],
        x0: PyTree,
        *,
        args: object = (),
        penalty: Penalty | Callable[[PyTree], Array] | None = None,
        smoothness: float | None = None,
        strong_convexity: float = 0.0,
    ) -> "ConvexProblem":
        """The problem of `minimize`. No finite test gives a function's L or m, so they are yours to state.

        L and m are those of fn plus any penalty without a prox. Solvers get L as their `curvature_bound()`. A
        function is refused if points around the start and the optimum contradict its convexity, or m.
        """
        L = np.nan if smoothness is None else positive(smoothness, "smoothness")
        x0, args, penalty = read_point(x0), read_args(args), None if penalty is None else as_penalty(penalty)
        require_declared_convex(None, penalty)
        # Here a failure to converge is an error.
        with in_float64(), warnings.catch_warnings(action="ignore", category=convergence_warning()):
            solver = choose_inner_solver(Layout(x0).size)
            found = fetch(minimize(fn, x0, args=args, penalty=penalty, solver=solver, tol=ENOUGH))
            if not found.converged:
                raise ValueError(f"the optimum was not found: {found.message}")
            ends = [np.asarray(Layout(x).pack(x)) for x in (x0, found.x)]
        problem, m = cls.__new__(cls), non_negative(strong_convexity, "strong_convexity")
        posed = as_pytree(fn, "fn"), x0, args, penalty, None if smoothness is None else L
        require_convex_near(floats_as_arrays(posed), found.x, m)
        problem._study(posed, found, L, m, np.linalg.norm(ends[1] - ends[0]))
        return problem

    @property
    def row_smoothness(self) -> float:
        """L_max, the largest of the rows' c |a_i|^2, which sets a stochastic method's steps. NaN if there is none."""
        largest = np.inf if self._constants is None else self._constants.row_smoothness
        return float(largest) if largest < np.inf else np.nan

    @property
    def minimizer(self) -> np.ndarray:
        """x*, as the flat vector that a textbook solver has in its state."""
        with jax.core.eval_context(), in_float64():  # a function in `record=` may ask for it under a trace
            return np.asarray(self._flat[0].pack(self._parameters()))

    def value(self, x: ArrayLike) -> Numbers:
        """The objective at such a flat vector, or along an array's last axis. It works in `record=` too."""
        points = x if isinstance(x, jax.Array) else np.asarray(x, float)
        return in_callers_precision(lambda points: _values(self._posed, points), points)

    def guarantee(self, solver: SolverLike) -> Guarantee:
        """The proven bound for a built-in solver with these steps and options, as a function of its iterations.

        If no theorem covers it, a ValueError says which condition fails.
        """
        return guarantee_for(self, solver)

    @functools.cached_property
    def _flat(self) -> tuple[Any, Array]:
        with in_float64():
            return _flatten(self._posed)

    @functools.cached_property
    def _constants(self) -> Constants | None:
        flat, start = self._flat
        if not isinstance(flat, DataProblem) or flat.has_smooth_penalty:
            return None
        with in_float64():
            return fetch(constants_of(flat, start, self._parameters()))

    @property
    def _penalty(self) -> Penalty | None:
        if isinstance(self._posed, Task):
            return self._posed.objective.penalty
        _fn, _x0, _args, penalty, _smoothness = self._posed
        return penalty

    @property
    def _has_prox(self) -> bool:
        return self._penalty is not None and not self._flat[0].penalty.only_smooth

    @property
    def _is_smooth(self) -> bool:
        return is_smooth(self._penalty)

    def _study(self, posed: Posed, optimum: Fit | Solution, L: float, m: float, distance: float | np.floating) -> None:
        self._posed, self.optimum, self.minimum = floats_as_arrays(posed), optimum, float(optimum.value)
        self.smoothness, self.strong_convexity, self.distance, self.gap = L, m, float(distance), float(optimum.gap)
        with in_float64():
            initial, slope = fetch(_ends(self._posed, self._parameters()))
        if np.isnan(self.gap) and m > 0:
            self.gap = float(slope / (2 * m))
        self.bounds = Bounds(L, self.distance, m, max(float(initial) - self.minimum, 0.0))

    def _parameters(self) -> PyTree:
        return (self.optimum.coef, self.optimum.intercept) if isinstance(self.optimum, Fit) else self.optimum.x

    def __repr__(self) -> str:
        return (
            f"ConvexProblem: L {self.smoothness:.4g}, m {self.strong_convexity:.4g}, R {self.distance:.4g}, "
            f"minimum {self.minimum:.10g} with gap {self.gap:.1e}"
        )


def _curvatures(objective: Objective, data: Data, lam: float) -> tuple[float, float]:
    (n, p), outputs = data.X.shape, objective.loss.outputs
    with in_float64():
        parts = fetch(
            split(objective.penalty, Layout(np.zeros((p, outputs) if outputs else p), outputs=outputs), float)
        )
    l2 = lam * parts.proximal.l2 if isinstance(parts.proximal, Elastic) else np.zeros(p)
    ridge = np.append(l2.reshape(p, -1).min(axis=1), [0.0] * objective.intercept)
    A = np.sqrt(data.weights)[:, None] * np.c_[data.matrix, np.ones((n, int(objective.intercept)))]
    curvature = np.nan if parts.smooth or objective.loss.curvature is None else objective.loss.curvature
    L, m = float(curvature * np.linalg.norm(A, 2) ** 2 + l2.max()), ridge.min()
    if type(objective.loss) in (Squared, SquaredOutputs) and np.count_nonzero(ridge == 0) <= n:
        singular = np.linalg.svd(np.vstack([A, np.diag(np.sqrt(ridge))]), compute_uv=False)
        m = max(m, max(singular[-1] - len(singular) * np.finfo(float).eps * singular[0], 0) ** 2)
    return L, float(m)


@compiled
def _values(posed: Posed, points: Array) -> Array:
    problem, start = as_written(posed)
    if points.shape[-1:] != start.shape:
        raise ValueError(f"the last axis of x must have the length {start.size}, but its shape is {points.shape}")
    return jax.vmap(problem.value)(points.reshape(-1, start.size)).reshape(points.shape[:-1])


@compiled
def _ends(posed: Posed, optimum: PyTree) -> tuple[Scalar, ScalarLike]:
    """The value at the start, and the squared norm of the smallest subgradient at the optimum."""
    problem, x = as_written(posed)
    if isinstance(posed, Task) and not posed.objective.loss.smooth:
        return problem.value(x), np.nan
    slope = smallest_subgradient(problem, problem.pack(optimum))
    return problem.value(x), slope @ slope
