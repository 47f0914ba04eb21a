"""The function on which a solver does worst, as far as a search can tell."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxlearn.annotations import SolverLike
from jaxlearn.numerics import watch
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.numerics.trees import at_least_one, cast_floats, non_negative, positive
from jaxlearn.results.plots.functions import plot_iterates
from jaxlearn.solvers.base import as_solver, iterate_of
from jaxlearn.theory.convex import ConvexProblem
from jaxlearn.theory.quantities import read_record
from jaxlearn.theory.runs import Budget, Runner, Wanted
from jaxlearn.theory.search import Metric, Setting, search
from jaxlearn.theory.splines import Candidate, spline_value
from jaxlearn.theory.worst_case import with_known_optimum

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FORMULAS = {"suboptimality": "f(x_k) - f*", "gradient_norm": "|grad f(x_k)|", "distance": "|x_k - x*|"}
OVERFLOW = 1e290  # a search that gets this far is limited by float64, and not by the solver
TIE = 1e-3  # among errors that agree to this share, the one in the fewest dimensions is reported

_realized = compiled(Candidate.realized)


class WorstCase(ConvexProblem):
    """The result of `find_worst_case`: a `ConvexProblem` whose minimum is f(0) = 0.

    Attributes:
        metric: what was maximized.
        error: that metric after the solver's last step, not divided by R. The true worst case is at least as large.
        iterates: the solver's x_0, ..., x_k on this function, as rows.

    >>> from jaxlearn import solvers
    >>> worst = find_worst_case(solvers.GradientDescent(), 2, dimensions=[1])
    >>> abs(worst.iterates).round(2).tolist(), round(float(worst.value(worst.iterates[-1])), 3)
    ([[1.0], [0.8], [0.6]], 0.1)
    """

    metric: Metric
    error: float
    iterates: np.ndarray

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the function with the solver's iterates on it. Needs matplotlib.

        In more than one dimension it draws the contours in the plane through the minimum that is nearest the iterates.
        """
        return plot_iterates(self.value, self.iterates, ax)

    def __repr__(self) -> str:
        n_steps, dimension = len(self.iterates) - 1, self.iterates.shape[1]
        return (
            f"WorstCase in {dimension} dimension{'s' * (dimension > 1)}: L {self.smoothness:.4g}, "
            f"m {self.strong_convexity:.4g}, R {self.distance:.4g}, {FORMULAS[self.metric]} = {self.error:.6g} at "
            f"k = {n_steps}. This is a lower bound on the worst case, and proves no upper one."
        )


def find_worst_case(
    solver: SolverLike,
    n_steps: int,
    smoothness: float = 1.0,
    strong_convexity: float = 0.0,
    *,
    metric: Metric = "suboptimality",
    distance: float = 1.0,
    dimensions: Sequence[int] = (1, 2),
    seed: int = 0,
) -> WorstCase:
    """Search the L-smooth, m-strongly convex f with |x_0 - x*| = R for the largest f(x_k) - f* at k = n_steps.

    It differentiates through the solver's own `init` and `step`, from many random functions at once. The result is a
    counterexample: it refutes any bound below its `error`. It is a lower bound on the worst case, and never a proof
    of an upper one. For a random solver, it is hard for the draws of its own key, and maybe not on average.

    Args:
        solver: any solver that works in `minimize`. Its problem's `curvature_bound()` is L.
        smoothness, strong_convexity: L and m.
        metric: "suboptimality", "gradient_norm" for |grad f(x_k)|, or "distance" for |x_k - x*|.
        distance: R. If the steps are linear in the gradients, f(x_k) - f* grows as R^2, and the norms as R.
        dimensions: each is searched in turn. More than two have seldom given more.
        seed: of the random functions. Another may find a worse one.

    >>> from jaxlearn import solvers
    >>> worst = find_worst_case(solvers.GradientDescent(), 2, dimensions=[1])
    >>> round(worst.error, 4)  # L R^2 / (4 k + 2)
    0.1
    """
    solver, n_steps = as_solver(solver), at_least_one(n_steps, "n_steps")
    L, R = positive(smoothness, "smoothness"), positive(distance, "distance")
    if (m := non_negative(strong_convexity, "strong_convexity")) > L:
        raise ValueError(f"strong_convexity must be at most smoothness, but got {m:g} and {L:g}")
    if metric not in FORMULAS:
        raise ValueError(f"metric must be 'suboptimality', 'gradient_norm' or 'distance', not {metric!r}")
    if not (sizes := sorted({at_least_one(size, "a dimension") for size in np.ravel(dimensions)})):
        raise ValueError("dimensions is empty")
    watch.refresh(solver)
    with in_float64():
        solver, setting = cast_floats((solver, Setting(L, m, R, np.int32(n_steps), metric)), float)
        found = [search(solver, setting, size, np.random.default_rng(seed)) for size in sizes]
        largest = max(scored.log_error for scored in found)
        simplest = next(scored for scored in found if scored.log_error >= largest - TIE)
        spline, start = fetch(_realized(simplest.candidate, setting.distance))
        optimum = np.zeros_like(start)
        worst = with_known_optimum(
            WorstCase, spline_value, (spline, L, m), start, optimum, smoothness=L, strong_convexity=m
        )
        # Report what `compare` will show, since the search rounds in other ways.
        runner = Runner(worst._posed, solver, Budget(goal=-np.inf, max_iter=n_steps, max_passes=None, every=1))
        curves = runner.curves(None, Wanted(read_record({"x": iterate_of}, [metric], worst._posed), optimum))
    errors = curves.values - worst.minimum if metric == "suboptimality" else curves.quantities[metric]
    if not np.max([curves.values, errors]) < OVERFLOW:
        raise ValueError(
            f"the solver overflows or gives NaN by step {curves.iterations[-1]}. If it diverges, fewer steps show how."
        )
    worst.metric, worst.iterates, worst.error = metric, curves.quantities["x"][0], float(errors[0, -1])
    return worst
