import collections
import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxlearn import migrations
from jaxlearn.api.options import read_max_iter
from jaxlearn.engine.routes import choose_route
from jaxlearn.numerics import watch
from jaxlearn.numerics.programs import in_float64
from jaxlearn.numerics.trees import at_least_one, non_negative, positive
from jaxlearn.problems.task import Task
from jaxlearn.results.plots.rates import Curve, OwnBound, plot_quantity, plot_rates
from jaxlearn.solvers import MM, Solver
from jaxlearn.solvers.base import as_solver
from jaxlearn.solvers.scheduled import Scheduled
from jaxlearn.theory.claims import SEEDS, Bound, BoundKey, Verdict, judge, read_bounds
from jaxlearn.theory.convex import ConvexProblem
from jaxlearn.theory.fitted_rates import Rate, fit_rate
from jaxlearn.theory.guarantees import NotCoveredError
from jaxlearn.theory.quantities import RecordLike, read_record
from jaxlearn.theory.runs import Budget, Curves, Runner, Wanted, has_key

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
        quantity_runs: by quantity and solver, what `record=` asked for, with a row for each seed. `records` has
            the means.
        verdicts: your `bounds`, each with its values at the recorded k. `first_violation` sums them up.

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
    quantity_runs: dict[str, dict[str, np.ndarray]] = dataclasses.field(default_factory=dict)
    verdicts: dict[BoundKey, Verdict] = dataclasses.field(default_factory=dict)

    __setstate__ = migrations.restore

    @property
    def records(self) -> dict[str, dict[str, np.ndarray]]:
        """`records[quantity][solver]` is the mean over the seeds at each recorded k, also for "suboptimality"."""
        quantities = ["suboptimality", *self.quantity_runs]
        return {label: {name: runs.mean(axis=0) for name, runs in self._runs(label).items()} for label in quantities}

    @property
    def first_violation(self) -> dict[BoundKey, int | None]:
        """For each of your bounds, the first recorded k at which it fails, or None."""
        return {key: verdict.first_violation for key, verdict in self.verdicts.items()}

    def to_frame(self, *, curves: bool = False, quantity: str = "suboptimality") -> "DataFrame":
        """One row for each solver; or with `curves`, for each solver, seed and recorded iteration. Needs pandas.

        Each quantity that is one number has a column. Any other `quantity` gets a column for each entry. The curves'
        `bound` is on `quantity`: the least of your own, or else the proven one.
        """
        import pandas as pd

        chosen = self._runs(quantity)
        if curves:
            bounds = {name: self._least_bound(name, quantity) for name in chosen}
            parts = [
                {"solver": name, "seed": seed, **self._axes(name)}
                | {label: runs[seed] for label, runs in self._columns(name, quantity).items()}
                | {"bound": bounds[name]}
                for name in chosen
                for seed in range(len(chosen[name]))
            ]
            return pd.concat(map(pd.DataFrame, parts), ignore_index=True).astype({"bound": float})
        rows = [
            {"iterations": self.iterations[name][-1], "seconds": self.seconds[name][-1]}
            | {label: runs[:, -1].mean() for label, runs in self._columns(name, quantity).items()}
            | {"reached": self.reached[name], **self.rates[name]._asdict(), "passes": self.passes[name][-1]}
            for name in chosen
        ]
        return pd.DataFrame(rows, pd.Index(chosen, name="solver"))

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        quantity: str = "suboptimality",
        against: str = "iterations",
        bounds: bool = True,
    ) -> "Axes":
        """Draw any of the `records` against "iterations", "passes" or "time". Needs matplotlib.

        A line is the mean of the seeds, and its band holds the middle 80% of them. A bound of your own has its
        solver's colour, and a cross where it first fails. Beside the suboptimality, the `guarantee` of a stochastic,
        coordinate, subgradient or splitting method is dashed in its colour. If there is any other deterministic
        solver, the textbook `Bounds` are drawn in grey, at the cost per iteration of the cheapest solver.
        """
        if against not in AXES:
            raise ValueError(f"against must be 'iterations', 'passes' or 'time', not {against!r}")
        is_error, curves = quantity == "suboptimality", {}
        for name, runs in self._runs(quantity).items():
            places = self._axes(name)["seconds" if against == "time" else against]
            proven = self._proven(name) if bounds and is_error and isinstance(self.solvers[name], Scheduled) else None
            own = [
                OwnBound(f"bound: {verdict.label}", verdict.bound, self.iterations[name] == verdict.first_violation)
                for verdict in self._verdicts(name, quantity)
            ]
            curves[name] = Curve(places, runs, proven, own if bounds else [])
        if not is_error:
            return plot_quantity(curves, quantity, AXES[against], ax)
        return plot_rates(curves, self._textbook_bounds(curves) if bounds else {}, AXES[against], ax)

    def _runs(self, quantity: str) -> dict[str, np.ndarray]:
        recorded = {"suboptimality": self.runs} | self.quantity_runs
        if quantity not in recorded:
            raise ValueError(f"{quantity!r} is not among {', '.join(map(repr, recorded))}; ask for it with record=")
        return recorded[quantity]

    def _columns(self, name: str, quantity: str) -> dict[str, np.ndarray]:
        columns = {"suboptimality": self.runs[name]}
        for label, by_solver in self.quantity_runs.items():
            if name in by_solver and (label == quantity or by_solver[name].ndim == 2):
                for entry in np.ndindex(by_solver[name].shape[2:]):
                    columns[f"{label}{list(entry)}" if entry else label] = by_solver[name][:, :, *entry]
        return columns

    def _axes(self, name: str) -> dict[str, np.ndarray]:
        return {"iterations": self.iterations[name], "passes": self.passes[name], "seconds": self.seconds[name]}

    def _verdicts(self, name: str, quantity: str) -> list[Verdict]:
        return [verdict for verdict in self.verdicts.values() if (verdict.solver, verdict.quantity) == (name, quantity)]

    def _least_bound(self, name: str, quantity: str) -> np.ndarray | None:
        if verdicts := self._verdicts(name, quantity):
            return np.min([verdict.bound for verdict in verdicts], axis=0)
        return self._proven(name) if quantity == "suboptimality" else None

    def _proven(self, name: str) -> np.ndarray | None:
        with contextlib.suppress(NotCoveredError):
            return self.problem.guarantee(self.solvers[name])(self.iterations[name])
        return None

    def _textbook_bounds(self, curves: dict[str, Curve]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        bounds = self.problem.bounds
        named: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
        ends = {name: k[-1] for name, k in self.iterations.items() if not has_key(self.solvers[name])}
        # These bounds count whole gradients, so leave out the solvers that take under half a pass for an iteration.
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
        # The least cost of an iteration in the units of the axis, and where that solver starts.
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
        return "\n".join([*lines, *(f"  {verdict.message}" for verdict in self.verdicts.values())])


def compare(
    solvers: Sequence[object] | Mapping[str, object],
    problem: ConvexProblem,
    *,
    tol: float = 1e-10,
    max_iter: int | None = None,
    max_passes: float | None = None,
    seeds: int | None = None,
    trace_every: int | None = None,
    record: RecordLike = None,
    bounds: Mapping[BoundKey, Bound] | None = None,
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
        record: a dict that labels functions of a solver's state. One that reads a field that a state lacks is left
            out for that solver. "distance", "gradient_norm" and "support_size" are known by name, also in a list.
        bounds: a dict from a solver's name to a function of k that should bound f(x_k) - min f, or from
            `(name, quantity)` to one that should bound that quantity. A random solver runs 20 seeds unless you give
            `seeds`, and breaks a bound only where its mean is above it by more than chance explains.

    >>> from jaxlearn import solvers, theory
    >>> methods = {"plain": solvers.GradientDescent(), "momentum": solvers.Nesterov()}
    >>> compare(methods, theory.worst_case_quadratic(10)).reached
    {'plain': False, 'momentum': True}
    >>> result = compare(methods, theory.worst_case_huber(10), record="distance", bounds={"plain": lambda k: 1 / k**2})
    >>> result.first_violation, float(result.records["distance"]["plain"][0])
    ({'plain': 6}, 1.0)
    """
    if not isinstance(problem, ConvexProblem) or not isinstance(solvers, Sequence | Mapping) or not solvers:
        raise TypeError("compare takes a list or a dict of at least one solver, and then a theory.ConvexProblem")
    named = {
        name: as_solver(solver)
        for name, solver in (solvers if isinstance(solvers, Mapping) else _named(solvers)).items()
    }
    floor = 16 * np.finfo(float).eps * abs(problem.minimum)
    goal = problem.minimum + max(non_negative(tol, "tol") * problem.bounds.initial, floor)
    max_passes = None if max_passes is None else positive(max_passes, "max_passes")
    seeds = None if seeds is None else at_least_one(seeds, "seeds")
    every = None if trace_every is None else at_least_one(trace_every, "trace_every")
    limit = None if max_iter is None else read_max_iter(max_iter)
    claims = read_bounds({} if bounds is None else bounds, named)
    quantities = read_record(record, [claim.quantity for claim in claims.values()], problem._posed)
    watch.refresh(named, quantities)
    budget, curves, seconds = Budget(goal=goal, max_iter=limit, max_passes=max_passes, every=every), {}, {}
    wanted = Wanted(quantities, problem._parameters()) if quantities else None
    for name, solver in named.items():
        if isinstance(problem._posed, Task):
            # This raises if the solver does not suit the objective.
            choose_route(problem._posed.objective, solver, np.asarray(problem._posed.lam))
        is_judged = any(claim.solver == name for claim in claims.values())
        with in_float64():
            runner = Runner(problem._posed, solver, budget)
            curves[name] = runner.curves(SEEDS if seeds is None and is_judged else seeds, wanted)
            seconds[name] = runner.seconds(curves[name].iterations)
    runs = {name: found.values - problem.minimum for name, found in curves.items()}
    errors = {name: by_seed.mean(axis=0) for name, by_seed in runs.items()}
    result = Comparison(
        problem,
        suboptimality=errors,
        seconds=seconds,
        reached={name: bool(found.values[:, -1].mean() <= goal) for name, found in curves.items()},
        rates={name: fit_rate(found.iterations, errors[name], floor) for name, found in curves.items()},
        iterations={name: found.iterations for name, found in curves.items()},
        passes={name: found.passes for name, found in curves.items()},
        runs=runs,
        solvers=named,
        quantity_runs={label: _by_solver(label, curves) for label in quantities},
    )
    for key, claim in claims.items():
        found = curves[claim.solver]
        if claim.quantity in found.lacking:
            raise ValueError(f"the bound {key!r} has nothing to hold: {found.lacking[claim.quantity]}")
        with in_float64():
            result.verdicts[key] = judge(
                claim,
                result._runs(claim.quantity)[claim.solver],
                found.iterations,
                minimum=problem.minimum,
                is_distance=quantities.get(claim.quantity) == "distance",
                is_random=found.is_random,
            )
    return result


def _by_solver(label: str, curves: dict[str, Curves]) -> dict[str, np.ndarray]:
    if all(label in found.lacking for found in curves.values()):
        reasons = "; ".join(dict.fromkeys(found.lacking[label] for found in curves.values()))
        raise AttributeError(f"record[{label!r}] suits no solver's state: {reasons}")
    return {name: found.quantities[label] for name, found in curves.items() if label in found.quantities}


def _named(solvers: Sequence[object]) -> dict[str, object]:
    named, seen = {}, collections.Counter[str]()
    for solver in solvers:
        name = type(solver).__name__
        if isinstance(solver, MM):
            name += f"({type(solver.surrogate).__name__.replace('_FunctionSurrogate', 'function')})"
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} {seen[name]}"] = solver
    return named
