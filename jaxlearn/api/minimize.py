from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import ArrayLike, Number, SolverLike
from jaxlearn.api.data import read_lams
from jaxlearn.api.declarations import require_separable
from jaxlearn.api.options import read_grid, read_iterations
from jaxlearn.engine import descent, runs
from jaxlearn.engine.algebra import function_algebra
from jaxlearn.engine.function_paths import fit_function_path
from jaxlearn.engine.implicit.functions import differentiable
from jaxlearn.engine.planning import stationary_solver
from jaxlearn.notices import convergence_warning, warn
from jaxlearn.numerics import watch
from jaxlearn.numerics.interrupts import interruptible
from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.programs import compiled, fetch, is_transformed, without_derivatives
from jaxlearn.numerics.trees import PyTree, as_pytree, floats_as_arrays, non_negative
from jaxlearn.penalties.base import Penalty, as_penalty
from jaxlearn.penalties.sums import located
from jaxlearn.problems.constrained import Constrained, Constraint
from jaxlearn.problems.function import MAX_DENSE_HESSIAN, Function, FunctionProblem
from jaxlearn.results import Solution, SolutionPath
from jaxlearn.solvers import ProximalLBFGS, ProximalNewton, Solver, loop
from jaxlearn.solvers.base import as_solver
from jaxlearn.solvers.multipliers import MethodOfMultipliers, MultipliersState
from jaxlearn.status import Status

ConstraintFunction = Callable[..., object]
ConstraintsLike = ConstraintFunction | Sequence[ConstraintFunction] | Mapping[str, ConstraintFunction]


def minimize(
    fn: Callable[..., Array],
    x0: PyTree,
    *,
    args: object = (),
    penalty: Penalty | Callable[[PyTree], Array] | None = None,
    eq: ConstraintsLike | None = None,
    ineq: ConstraintsLike | None = None,
    solver: SolverLike | None = None,
    tol: Number | None = None,
    max_iter: int | jax.Array | None = None,
    trace: bool | Callable[[PyTree], object] | Callable[[PyTree, PyTree], object] = False,
    trace_every: int | None = None,
) -> Solution:
    """Minimize fn(x, *args) + penalty(x) over a pytree x, from x0. It works under `jit`, `vmap` and `grad`.

    There is no gap. A run has converged when the decrease that a Newton step predicts, g' H^-1 g / 2, is at most
    `tol**2 * |value|`, or `tol * |value|` if the solver has stalled. That test does not depend on any units.
    For a function that is not convex, convergence means a stationary point. The residual is the largest violation of
    the optimality conditions, relative to its size at x0. A run that has not converged gives a ConvergenceWarning,
    unless it is traced.

    With constraints it runs the method of multipliers, and the residual covers feasibility and complementarity too.
    An iteration is then one update of the multipliers, after a run of `solver`. The status INFEASIBLE means that the
    violation has reached a stationary point, which for convex constraints is its minimum.

    Args:
        fn: a smooth function that returns one number.
        x0: any pytree. Its numbers are optimized, as floats; other leaves, such as functions, stay as they are.
        args: a tuple of further arguments of fn; anything else is one argument.
        penalty: scale it with `*`. A built-in penalty covers every leaf, and its weights or bounds may be a pytree
            like x0. `penalty.on(where)` covers only the leaves that `where` picks.
        eq, ineq: the smooth constraints eq(x) = 0 and ineq(x) <= 0. Each is a function that returns a number, an array
            or a pytree; or a list or dict of such functions. One that has parameters for `args` gets them too.
        solver, tol, max_iter, trace, trace_every: as in `solve`. The default solver is `LevenbergMarquardt` for few
            numbers, and `ProximalLBFGS` for many. With constraints on at most 512 numbers it is `ProximalNewton`. A
            function given as `trace` gets the pytree, and if it takes two arguments, the state too. With constraints
            that is the state of the method of multipliers, and not of `solver`.

    >>> import jaxlearn as jl
    >>> fn = lambda x: ((x["a"] - 3) ** 2 + (x["b"] - 0.5) ** 2) / 2
    >>> x = minimize(fn, {"a": 0.0, "b": 0.0}, penalty=jl.penalties.L1()).x
    >>> round(float(x["a"]), 3), float(x["b"])
    (2.0, 0.0)
    >>> solution = minimize(lambda x: x @ x, jnp.zeros(2), ineq=lambda x: 2 - x.sum())
    >>> [round(float(value), 2) for value in (*solution.x, solution.multipliers.ineq)]
    [1.0, 1.0, 2.0]
    """
    watch.refresh(fn, penalty, eq, ineq, trace, solver)
    function, constraints = read_function(fn, x0, args, penalty), (Constraint(eq, "eq"), Constraint(ineq, "ineq"))
    size = Layout(function.x0).size
    if not any(constraint.takes_args for constraint in constraints):
        solver = stationary_solver(size) if solver is None else as_solver(solver)
    else:
        solver = MethodOfMultipliers(choose_inner_solver(size) if solver is None else as_solver(solver), None)
    limit, tracing = read_iterations(max_iter, trace, trace_every)
    limit = np.int32(solver.default_max_iter) if limit is None else limit
    recording = loop.Recording() if tracing is None else tracing.recording(int(limit))
    options = runs.RunOptions(solver, None if tol is None else non_negative(tol, "tol"), limit, recording)
    found = _minimize(function, *floats_as_arrays((constraints, options)))
    if not is_transformed() and fetch(found.status) != Status.CONVERGED.value:
        warn(f"minimize did not converge: {found.message}.", convergence_warning())
    return found


def minimize_path(
    fn: Callable[..., Array],
    x0: PyTree,
    lams: ArrayLike | None = None,
    *,
    penalty: Penalty | Callable[[PyTree], Array],
    args: object = (),
    n_lams: int = 100,
    lam_min_ratio: float | None = None,
    solver: SolverLike | None = None,
    tol: Number | None = None,
    max_iter: int | jax.Array | None = None,
) -> SolutionPath:
    """Minimize fn(x, *args) + lam * penalty(x) at every lam of a grid. It works under `jit`, `vmap` and `grad`.

    Each lam starts from the last one's solution. If the penalty is 0 at x0, the path runs from the largest lam down.
    Otherwise it runs from the smallest up, as a network needs. A step that leaves the domain of fn, where that is NaN
    or infinite, is shortened. Precision is that of `minimize`. A fit has converged when the decrease that a Newton
    step predicts is at most `tol * |value|`.

    Args:
        fn, x0, penalty, args, solver, tol: as for `minimize`.
        lams: kept in their order. None gives `n_lams` values that fall geometrically from a lam at which the penalty
            has set to zero all that it can. Rough fits find that lam.
        lam_min_ratio: the default grid's last lam over its first. The default is 1e-2, and 1e-6 for a penalty that
            zeroes nothing.
        max_iter: for each lam.

    >>> import jax.numpy as jnp, jaxlearn as jl
    >>> distance = lambda x: jnp.sum((x - jnp.array([3.0, 1.0])) ** 2) / 2
    >>> found = minimize_path(distance, jnp.zeros(2), [2.0, 0.5], penalty=jl.penalties.L1())
    >>> [[round(float(u), 3) for u in x] for x in found.x], bool(found.converged.all())
    ([[1.0, 0.0], [2.5, 0.5]], True)
    """
    if penalty is None:
        raise ValueError("a path needs a penalty for lam to weigh; without one, use minimize")
    watch.refresh(fn, penalty, solver)
    grid, traced = read_grid(n_lams, lam_min_ratio, sparse_ratio=1e-2), is_transformed()
    found = fit_function_path(
        read_function(fn, x0, args, penalty),
        grid if lams is None else read_lams(lams),
        None if solver is None else as_solver(solver),
        None if tol is None else non_negative(tol, "tol"),
        read_iterations(max_iter, False, None)[0],
        traced,
    )
    if not traced and not np.all(found.converged):
        warn(f"minimize_path did not converge at every lam: {found.message}.", convergence_warning())
    return found


def read_point(x: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: np.asarray(float(leaf)) if type(leaf) in (int, float) else leaf, x)


def read_args(args: object) -> tuple[object, ...]:
    return args if isinstance(args, tuple) else (args,)


def read_function(
    fn: Callable[..., Array], x0: PyTree, args: object, penalty: Penalty | Callable[[PyTree], Array] | None
) -> Function:
    x0 = read_point(x0)
    if not Layout(x0).size:
        raise ValueError("x0 holds no numbers to optimize")
    penalty = None if penalty is None else located(as_penalty(penalty), Layout(x0))
    require_separable(penalty, Layout(x0))
    return floats_as_arrays(Function(as_pytree(fn, "fn"), x0, read_args(args), penalty))


def choose_inner_solver(size: int) -> Solver:
    """Stiff constraints make a problem ill-conditioned, which Newton's method does not mind."""
    return ProximalNewton() if size <= MAX_DENSE_HESSIAN else ProximalLBFGS()


def function_problem(
    fn: Callable[..., Array], x0: PyTree, args: tuple[object, ...], penalty: Penalty | None
) -> tuple[FunctionProblem, Array]:
    """The problem, and x0 as its flat vector."""
    return read_function(fn, x0, args, penalty).posed(function_algebra(Layout(x0).size))


_pose = compiled(Function.posed)


@interruptible
def _minimize(function: Function, constraints: tuple[Constraint, Constraint], options: runs.RunOptions) -> Solution:
    objective, x = _pose(function, function_algebra(Layout(function.x0).size))
    problem = Constrained(objective, *constraints)
    find = descent.find_within if isinstance(options.solver, MethodOfMultipliers) else descent.find
    return _solution(problem, without_derivatives(lambda: find(problem, x, options)), is_transformed())


@compiled
def _solution(problem: Constrained, run: loop.Run, has_derivatives: bool) -> Solution:
    x, multipliers, value, status = run.x, run.x[:0], run.certificate.value, run.status
    if isinstance(run.state, MultipliersState):
        multipliers = jnp.where(run.state.infeasible, jnp.nan, run.state.multipliers + 0 * x[0])
        status = jnp.where(run.state.infeasible, Status.INFEASIBLE.value, status)
    if has_derivatives:
        x, multipliers, value = differentiable(problem, x, multipliers, value, status == Status.CONVERGED.value)
    fields: dict[str, PyTree] = runs.result_fields(run) | {"value": value, "status": status}
    return Solution(x=problem.unpack(x), multipliers=problem.like_parts(x, multipliers), trace=run.trace, **fields)
