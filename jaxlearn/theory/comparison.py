import collections
import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxlearn.api.options import read_max_iter
from jaxlearn.engine.routes import choose_route
from jaxlearn.numerics import watch
from jaxlearn.numerics.programs import in_float64
from jaxlearn.numerics.trees import at_least_one, non_negative, positive
from jaxlearn.problems.task import Task
from jaxlearn.results.plots.rates import Curve, plot_rates
from jaxlearn.solvers import MM, Solver
from jaxlearn.solvers.base import as_solver
from jaxlearn.solvers.scheduled import Scheduled
from jaxlearn.theory.convex import ConvexProblem
from jaxlearn.theory.fitted_rates import Rate, fit_rate
from jaxlearn.theory.guarantees import NotCoveredError
from jaxlearn.theory.runs import Budget, has_key, measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

AXES = {"iterations": "iteration $k$", "passes": "passes over the data", "time": "seconds"}


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. It prints as a table. Each dict has an entry for each solver's name.

    Attributes:
        problem: the `ConvexProblem`.
        suboptimality: f(x_k) - min f at each recorded k, as a mean over the seeds.
        seconds: one seed's time up to each of those, with the setup, and without compilation or certificates.
        reached: whether the mean got to the tolerance.
        rates: `factor` and `order` are fitted as c factor^k and c / k^order to the last three quarters of the run.
            `regime` says which fits better, "linear" or "sublinear"; or else "superlinear", "stalls", "diverges" or
            "too short to fit".
        iterations: the recorded k.
        passes: the passes over the data up to each recorded k.
        runs: the suboptimality with a row for each seed. A solver that has no key has one row.
        solvers: as they were given.

    >>> from jaxlearn import solvers
    >>> problem = ConvexProblem.of_function(lambda x: x**2 / 2, 1.0)
    >>> round(compare([solvers.GradientDescent(0.5)], problem).rates["GradientDescent"].factor, 6)
    0.25
    """

    problem: ConvexProblem
    suboptimality: dict[str, np.ndarray]
    seconds: dict[str, np.ndarray]
    reached: dict[str, bool]
    rates: dict[str, Rate]
    iterations: dict[str, np.ndarray]
    passes: dict[str, np.ndarray]
    runs: dict[str, np.ndarray]
    solvers: dict[str, Solver]

    def to_frame(self, *, curves: bool = False) -> "DataFrame":
        """One row for each solver; or with `curves`, for each solver, seed and recorded iteration. Needs pandas."""
        import pandas as pd

        if curves:
            runs = [(name, *run) for name, by_seed in self.runs.items() for run in enumerate(by_seed)]
            bounds = {name: self._bound(name) for name in self.runs}
            parts = [
                {"solver": name, "seed": seed, **self._axes(name), "suboptimality": errors, "bound": bounds[name]}
                for name, seed, errors in runs
            ]
            return pd.concat(map(pd.DataFrame, parts), ignore_index=True).astype({"bound": float})
        rows = [
            {"iterations": self.iterations[name][-1], "seconds": self.seconds[name][-1], "suboptimality": errors[-1]}
            | {"reached": self.reached[name], **self.rates[name]._asdict(), "passes": self.passes[name][-1]}
            for name, errors in self.suboptimality.items()
        ]
        return pd.DataFrame(rows, pd.Index(self.suboptimality, name="solver"))

    def plot(self, ax: "Axes | None" = None, *, against: str = "iterations", bounds: bool = True) -> "Axes":
        """Draw the suboptimality against "iterations", "passes" or "time". Needs matplotlib.

        A line is the mean of the seeds, and its band holds the middle 80% of them. The `guarantee` of a stochastic,
        coordinate, subgradient or splitting method is dashed in its colour. If there is any other deterministic
        solver, the textbook `Bounds` are drawn in grey, at the cost per iteration of the cheapest solver.
        """
        if against not in AXES:
            raise ValueError(f"against must be 'iterations', 'passes' or 'time', not {against!r}")
        places = {name: self._axes(name)["seconds" if against == "time" else against] for name in self.runs}
        limits = {
            name: self._bound(name) for name, solver in self.solvers.items() if bounds and isinstance(solver, Scheduled)
        }
        curves = {name: Curve(places[name], errors, limits.get(name)) for name, errors in self.runs.items()}
        return plot_rates(curves, self._textbook_bounds(curves) if bounds else {}, AXES[against], ax)

    def _axes(self, name: str) -> dict[str, np.ndarray]:
        return {"iterations": self.iterations[name], "passes": self.passes[name], "seconds": self.seconds[name]}

    def _bound(self, name: str) -> np.ndarray | None:
        with contextlib.suppress(NotCoveredError):
            return self.problem.guarantee(self.solvers[name])(self.iterations[name])
        return None

    def _textbook_bounds(self, curves: dict[str, Curve]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        bounds = self.problem.bounds
        named: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
        ends = {name: k[-1] for name, k in self.iterations.items() if not has_key(self.solvers[name])}
        ends = {name: end for name, end in ends.items() if end and not np.ptp(self.passes[name]) < end / 2}
        if not ends:
            return {}
        if np.isfinite(bounds.smoothness) and not all(isinstance(self.solvers[name], Scheduled) for name in ends):
            named = {"$2LR^2/(k+2)$": bounds.gradient_descent, "$2LR^2/(k+1)^2$": bounds.nesterov}
            if not self.problem._has_prox:
                named |= {"$LR^2/(4k+2)$": bounds.gradient_descent_tight}
            if bounds.strong_convexity > 0:
                named |= {r"$\propto(1-m/L)^k$": bounds.gradient_descent_linear}
                named |= {r"$\propto(1-\sqrt{m/L})^k$": bounds.nesterov_linear}
        named |= {} if self.problem.lower_bound is None else {"lower bound": self.problem.lower_bound}
        pace, first = min((np.ptp(curves[name].places) / end, curves[name].places[0]) for name, end in ends.items())
        k = np.arange(1, max(ends.values()) + 1)
        return {name: (first + pace * k, bound(k)) for name, bound in named.items()}

    def __repr__(self) -> str:
        width = max(6, *map(len, self.rates))
        heading = f"  {'solver':<{width}} {'iterations':>11} {'passes':>9} {'seconds':>9} {'f - f*':>9}  fitted rate"
        lines = [repr(self.problem), heading]
        for name, errors in self.suboptimality.items():
            fitted = self.rates[name]
            factor, order, regime = fitted.factor, fitted.order, fitted.regime
            count = f"{'' if self.reached[name] else '> '}{self.iterations[name][-1]}"
            digits = 5 if not 0.999 < factor < 1 else 2 - int(np.log10(1 - factor))
            rate = {"linear": f"linear, {factor:.{max(digits, 5)}g}^k", "sublinear": f"sublinear, 1 / k^{order:.2f}"}
            figures = f"{count:>11} {self.passes[name][-1]:>9.1f} {self.seconds[name][-1]:>9.2e} {errors[-1]:>9.1e}"
            lines.append(f"  {name:<{width}} {figures}  {rate.get(regime, regime)}")
        return "\n".join(lines)


def compare(
    solvers: Sequence[object] | Mapping[str, object],
    problem: ConvexProblem,
    *,
    tol: float = 1e-10,
    max_iter: int | None = None,
    max_passes: float | None = None,
    seeds: int | None = None,
    trace_every: int | None = None,
) -> Comparison:
    """Run each solver until f(x_k) - min f <= tol * (f(x_0) - min f), count its passes over the data, and time it.

    Args:
        solvers: a list of built-in solvers or your own, or a dict that names them.
        problem: a `ConvexProblem`.
        tol: 0 goes on to the limit of the precision.
        max_iter, max_passes: for each solver. With neither, one that reads a few rows or columns at a time gets 100
            passes, and any other 1,000 iterations.
        seeds: run this many at once, under `vmap`. Seed i folds i into each JAX key among the solver's fields.
        trace_every: record one in this many iterations, and the last. The default is 1, or for a solver that reads a
            few rows or columns, enough to keep about 1,000 records. Without `max_iter`, it doubles when they fill up.

    >>> from jaxlearn import solvers, theory
    >>> methods = {"plain": solvers.GradientDescent(), "momentum": solvers.Nesterov()}
    >>> compare(methods, theory.worst_case_quadratic(10)).reached
    {'plain': False, 'momentum': True}
    """
    if not isinstance(problem, ConvexProblem) or not isinstance(solvers, Sequence | Mapping) or not solvers:
        raise TypeError("compare takes a list or a dict of at least one solver, and then a theory.ConvexProblem")
    named = {
        name: as_solver(solver)
        for name, solver in (solvers if isinstance(solvers, Mapping) else _named(solvers)).items()
    }
    watch.refresh(named)
    floor = 16 * np.finfo(float).eps * abs(problem.minimum)
    goal = problem.minimum + max(non_negative(tol, "tol") * problem.bounds.initial, floor)
    max_passes = None if max_passes is None else positive(max_passes, "max_passes")
    seeds = None if seeds is None else at_least_one(seeds, "seeds")
    every = None if trace_every is None else at_least_one(trace_every, "trace_every")
    limit = None if max_iter is None else read_max_iter(max_iter)
    result = Comparison(
        problem, suboptimality={}, seconds={}, reached={}, rates={}, iterations={}, passes={}, runs={}, solvers=named
    )
    for name, solver in named.items():
        if isinstance(problem._posed, Task):
            # This raises if the solver does not suit the objective.
            choose_route(problem._posed.objective, solver, np.asarray(problem._posed.lam))
        with in_float64():
            curves = measure(
                problem._posed, solver, Budget(goal=goal, max_iter=limit, max_passes=max_passes, every=every), seeds
            )
        result.iterations[name], result.passes[name] = curves.iterations, curves.passes
        result.seconds[name], result.runs[name] = curves.seconds, curves.values - problem.minimum
        result.suboptimality[name] = errors = result.runs[name].mean(axis=0)
        result.reached[name] = bool(curves.values[:, -1].mean() <= goal)
        result.rates[name] = fit_rate(curves.iterations, errors, floor)
    return result


def _named(solvers: Sequence[object]) -> dict[str, object]:
    named, seen = {}, collections.Counter[str]()
    for solver in solvers:
        name = type(solver).__name__
        if isinstance(solver, MM):
            name += f"({type(solver.surrogate).__name__.replace('_FunctionSurrogate', 'function')})"
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} {seen[name]}"] = solver
    return named
