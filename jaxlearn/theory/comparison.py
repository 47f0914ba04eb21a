import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlearn.api.options import read_max_iter
from jaxlearn.api.routes import choose_route
from jaxlearn.numerics.programs import in_float64
from jaxlearn.numerics.trees import non_negative
from jaxlearn.plots.rates import plot_rates
from jaxlearn.problems.task import Task
from jaxlearn.solvers import MM, Solver
from jaxlearn.solvers.base import as_solver
from jaxlearn.theory.convex import ConvexProblem
from jaxlearn.theory.runs import fit_rate, measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. It prints as a table. Each dict has an entry for each solver's name.

    Attributes:
        problem: the `ConvexProblem`.
        suboptimality: f(x_k) - min f, for k = 0, 1, ... up to the last step.
        seconds: the time up to each of those steps, with the setup, and without compilation or certificates.
        reached: whether the solver got to the tolerance.
        rates: `factor` and `order` are fitted as c factor^k and c / k^order to the last three quarters of the run.
            `regime` says which fits better, "linear" or "sublinear"; or else "superlinear", "stalls", "diverges" or
            "too short to fit".

    >>> from jaxlearn import solvers
    >>> problem = ConvexProblem.of_function(lambda x: x**2 / 2, 1.0)
    >>> round(compare([solvers.GradientDescent(0.5)], problem).rates["GradientDescent"].factor, 6)
    0.25
    """

    problem: ConvexProblem
    suboptimality: dict[str, np.ndarray]
    seconds: dict[str, np.ndarray]
    reached: dict[str, bool]
    rates: dict[str, Any]

    def to_frame(self) -> "DataFrame":
        """One row for each solver. Needs pandas."""
        import pandas as pd

        rows = [
            {"iterations": len(errors) - 1, "seconds": self.seconds[name][-1], "suboptimality": errors[-1]}
            | {"reached": self.reached[name]}
            | self.rates[name]._asdict()
            for name, errors in self.suboptimality.items()
        ]
        return pd.DataFrame(rows, pd.Index(self.suboptimality, name="solver"))

    def plot(self, ax: "Axes | None" = None, *, against: str = "iterations", bounds: bool = True) -> "Axes":
        """Draw the suboptimality against "iterations" or "time". Needs matplotlib.

        The bounds count iterations. Against time, an iteration takes as long as the quickest solver's.
        """
        if against not in ("iterations", "time"):
            raise ValueError(f"against must be 'iterations' or 'time', not {against!r}")
        k = np.arange(max(map(len, self.suboptimality.values())))
        places, pace = {name: k[: len(errors)] for name, errors in self.suboptimality.items()}, k
        if against == "time":
            quickest = min(self.seconds.values(), key=lambda times: times[-1] / len(times))
            places, pace = self.seconds, quickest[0] + k * np.ptp(quickest) / max(len(quickest) - 1, 1)
        curves = {name: (places[name], errors) for name, errors in self.suboptimality.items()}
        limits = {name: (pace[1:], bound(k[1:])) for name, bound in self._bounds().items()} if bounds else {}
        return plot_rates(curves, limits, "seconds" if against == "time" else "iteration $k$", ax)

    def _bounds(self) -> dict[str, Any]:
        own, named = self.problem.bounds, {}
        if np.isfinite(own.smoothness):
            named = {"$2LR^2/(k+2)$": own.gradient_descent, "$2LR^2/(k+1)^2$": own.nesterov}
            if own.strong_convexity > 0:
                named |= {r"$\propto(1-m/L)^k$": own.gradient_descent_linear}
                named |= {r"$\propto(1-\sqrt{m/L})^k$": own.nesterov_linear}
        return named | ({} if self.problem.lower_bound is None else {"lower bound": self.problem.lower_bound})

    def __repr__(self) -> str:
        width = max(6, *map(len, self.rates))
        lines = [
            repr(self.problem),
            f"  {'solver':<{width}} {'iterations':>11} {'seconds':>9} {'f - f*':>9}  fitted rate",
        ]
        for name, errors in self.suboptimality.items():
            factor, order, regime = self.rates[name]
            count = f"{'' if self.reached[name] else '> '}{len(errors) - 1}"
            rate = {"linear": f"linear, {factor:.5g}^k", "sublinear": f"sublinear, 1 / k^{order:.2f}"}.get(
                regime, regime
            )
            lines.append(f"  {name:<{width}} {count:>11} {self.seconds[name][-1]:>9.2e} {errors[-1]:>9.1e}  {rate}")
        return "\n".join(lines)


def compare(
    solvers: Sequence[Any] | Mapping[str, Any], problem: ConvexProblem, *, tol: float = 1e-10, max_iter: int = 1000
) -> Comparison:
    """Run each solver until f(x_k) - min f <= tol * (f(x_0) - min f), and time it.

    Args:
        solvers: a list of built-in solvers or your own, or a dict that names them.
        problem: a `ConvexProblem`.
        tol: 0 goes on to the limit of the precision.
        max_iter: for each solver.

    >>> from jaxlearn import solvers, theory
    >>> methods = {"plain": solvers.GradientDescent(), "momentum": solvers.Nesterov()}
    >>> compare(methods, theory.worst_case_quadratic(10)).reached
    {'plain': False, 'momentum': True}
    """
    if not isinstance(problem, ConvexProblem) or not isinstance(solvers, Sequence | Mapping) or not solvers:
        raise TypeError("compare takes a list or a dict of at least one solver, and then a theory.ConvexProblem")
    named = {
        name: as_solver(own) for name, own in (solvers if isinstance(solvers, Mapping) else _named(solvers)).items()
    }
    floor = 16 * np.finfo(float).eps * abs(problem.minimum)
    enough, result = max(non_negative(tol, "tol") * problem.bounds.initial, floor), Comparison(problem, {}, {}, {}, {})
    for name, solver in named.items():
        if isinstance(problem._posed, Task):
            choose_route(problem._posed.objective, solver, problem._posed.lam)  # which says why a pair cannot work
        with in_float64():
            steps = read_max_iter(max_iter, solver)
            values, result.seconds[name] = measure(problem._posed, solver, steps, problem.minimum + enough)
        errors = result.suboptimality[name] = values - problem.minimum
        result.reached[name], result.rates[name] = bool(values[-1] <= problem.minimum + enough), fit_rate(errors, floor)
    return result


def _named(solvers: Sequence[Any]) -> dict[str, Solver]:
    named, seen = {}, collections.Counter[str]()
    for solver in solvers:
        name = type(solver).__name__
        if isinstance(solver, MM):
            name += f"({type(solver.surrogate).__name__.replace('_FunctionSurrogate', 'function')})"
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} {seen[name]}"] = solver
    return named
