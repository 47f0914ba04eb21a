from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from jaxlearn.api.minimize import choose_inner_solver, function_problem, read_args, read_point
from jaxlearn.numerics import watch
from jaxlearn.numerics.arrays import Scalar
from jaxlearn.numerics.linalg import inner, largest
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import as_pytree, floats_as_arrays, replace
from jaxlearn.penalties.base import Penalty, as_penalty
from jaxlearn.problems.certificates.certificate import RUNNING, Certificate, default_tol, relative
from jaxlearn.problems.certificates.constrained import gradient_change, kkt_errors
from jaxlearn.problems.constrained import Constrained, Constraint
from jaxlearn.problems.function import FunctionProblem
from jaxlearn.results.base import Multipliers
from jaxlearn.solvers import loop
from jaxlearn.solvers.base import iterate_of
from jaxlearn.status import Status
from jaxlearn.theory.kkt import CONDITIONS, KKT

FAR = 1e9  # times the start's size: a descent that gets this far counts as unbounded


class Lagrangian(eqx.Module):
    """L(x, multipliers) = fn(x) + penalty(x) + multipliers.eq . eq(x) + multipliers.ineq . ineq(x).

    The arguments are those of `minimize`. Multipliers are a `Solution`'s, or a pair (eq, ineq) shaped like the
    constraints' values. Every method works under `jit` and `vmap`.

    >>> import jaxlearn as jl
    >>> problem = dict(fn=lambda x: x**2, ineq=lambda x: 1 - x)
    >>> solution, lagrangian = jl.minimize(x0=0.0, **problem), Lagrangian(**problem)
    >>> round(float(lagrangian.dual(Multipliers(ineq=1.0), x0=0.0)), 3)
    0.75
    >>> abs(float(lagrangian.gap(solution.x, solution.multipliers))) < 1e-3
    True
    >>> bool(lagrangian.kkt(solution.x, solution.multipliers).satisfied)
    True
    """

    fn: Callable[..., Array]
    eq: Constraint
    ineq: Constraint
    args: tuple[object, ...]
    penalty: Penalty | None

    def __init__(
        self,
        fn: Callable[..., Array],
        *,
        eq: Callable[..., object] | None = None,
        ineq: Callable[..., object] | None = None,
        args: object = (),
        penalty: Penalty | Callable[..., Array] | None = None,
    ) -> None:
        self.fn, self.args = as_pytree(fn, "fn"), read_args(args)
        self.eq, self.ineq = Constraint(eq, "eq"), Constraint(ineq, "ineq")
        self.penalty = None if penalty is None else as_penalty(penalty)
        watch.refresh(self.fn, self.eq, self.ineq, self.penalty)

    def __call__(self, x: object, multipliers: tuple[object, object]) -> Array:
        problem, flat, weights = self._at(read_point(x), multipliers)
        return problem.objective.value(flat) + inner(weights, problem.values(flat))

    def dual(self, multipliers: tuple[object, object], x0: object, *, n_starts: int = 8) -> Array:
        """The dual function q, the infimum of L over x. It is never above the constrained minimum.

        It is -inf where L has no lower bound, or an inequality's multiplier is negative; and NaN if no descent ends.
        Descents start at x0 and at `n_starts - 1` points around it. So q is exact where L is convex in x, and
        otherwise only if one of them finds the lowest minimum.
        """
        if not (isinstance(n_starts, int) and n_starts >= 1):
            raise ValueError(f"n_starts must be a whole number of at least 1, but got {n_starts!r}")
        lagrangian, multipliers, x0 = floats_as_arrays((self, multipliers, read_point(x0)))
        return _dual(lagrangian, multipliers, x0, n_starts)

    def gap(self, x: object, multipliers: tuple[object, object], *, n_starts: int = 8) -> Array:
        """The objective at x, less `dual`. For a feasible x, it bounds how far both are from their optima."""
        problem, flat, _ = self._at(read_point(x), multipliers)
        return problem.objective.value(flat) - self.dual(multipliers, x, n_starts=n_starts)

    def kkt(self, x: object, multipliers: tuple[object, object], *, tol: float | None = None) -> KKT:
        """A report of the optimality conditions. `tol` defaults to ten times that of `minimize`."""
        return _kkt(*floats_as_arrays((self, read_point(x), multipliers, tol)))

    def _at(self, x: object, multipliers: tuple[object, object]) -> tuple[Constrained, Array, Array]:
        objective, flat = function_problem(self.fn, x, self.args, self.penalty)
        problem = Constrained(objective, self.eq, self.ineq)
        if not (isinstance(multipliers, tuple) and len(multipliers) == 2):
            raise TypeError("multipliers must be a pair (eq, ineq), such as Multipliers(ineq=...)")
        given, wanted = [ravel_pytree(part)[0] for part in multipliers], problem.is_inequality(flat)
        for name, part, count in zip(Multipliers._fields, given, ((~wanted).sum(), wanted.sum()), strict=True):
            if part.size != count:
                raise ValueError(f"{name} gives {count} values, but has {part.size} multipliers")
        return problem, flat, jnp.concatenate([part.astype(flat.dtype) for part in given])


@compiled
def _dual(lagrangian: Lagrangian, multipliers: tuple[object, object], x0: object, n_starts: int) -> Array:
    problem, x, weights = lagrangian._at(x0, multipliers)
    objective, length, tol = problem.objective, jnp.maximum(largest(x), 1), 10 * default_tol(x.dtype)

    typical = gradient_change(problem, x)

    def fn(parameters: object, *args: object) -> Array:
        value = objective.fn(parameters, *args)
        return value + inner(weights, problem.values(objective.pack(parameters).astype(x.dtype)))

    def certify(relaxed: FunctionProblem, state: object) -> Certificate:
        # Terms that cancel to within tol count as balanced, or a linear program's dual would always be -inf.
        at = iterate_of(state)
        value, error = relaxed.value(at), kkt_errors(problem, at, weights, 1.0, typical).stationarity
        gain = relative(relaxed.violation(at, relaxed.grad(at)) * largest(at), 1 + jnp.abs(value))
        error, has_run_away = jnp.maximum(error, gain**2), largest(at) > FAR * length
        return Certificate(value, jnp.nan * value, error, jnp.where(has_run_away, 0, error), value == value)

    relaxed, solver = replace(objective, fn=fn), choose_inner_solver(x.size)

    def descend(start: Array) -> Array:
        run = loop.start(solver.init(relaxed, relaxed.feasible(start)), jnp.int32(RUNNING))
        run = loop.iterate_until(solver, relaxed, run, certify, tol, solver.default_max_iter)
        ended = (run.status == Status.CONVERGED.value) | (run.status == Status.PRECISION.value)
        endless = (largest(run.x) > FAR * length) | (run.certificate.value == -jnp.inf)
        sunk = run.certificate.value < relaxed.value(relaxed.feasible(start)) - jnp.abs(objective.value(x)) - 1e3
        return jnp.where(endless & sunk, -jnp.inf, jnp.where(ended, run.certificate.value, jnp.nan))

    # The starts come in pairs on opposite sides of x0, each pair further out.
    directions = np.random.default_rng(0).standard_normal((n_starts, x.size)).repeat(2, axis=0)
    reaches = np.resize([1, -1], 2 * n_starts) * (1 + np.arange(2 * n_starts) // 2)
    offsets = reaches[:, None] * directions / np.abs(directions).max(axis=1, keepdims=True)
    offsets = np.vstack([np.zeros(x.size), offsets])
    lowest = jnp.nanmin(jax.lax.map(descend, x + length * offsets[:n_starts].astype(x.dtype)))
    return jnp.where(jnp.any(problem.is_inequality(x) & (weights < 0)), -jnp.inf, lowest)


@compiled
def _kkt(lagrangian: Lagrangian, point: object, multipliers: tuple[object, object], tol: Scalar) -> KKT:
    problem, x, weights = lagrangian._at(point, multipliers)
    objective, is_inequality, lengths = problem.objective, problem.is_inequality(x), jnp.maximum(jnp.abs(x), 1)
    tol, values, norms = 10 * default_tol(x.dtype) if tol is None else tol, problem.values(x), problem.gradient_norms(x)
    errors = kkt_errors(problem, x, weights, 1.0, gradient_change(problem, x))
    negative, products = jnp.where(is_inequality, jnp.minimum(weights, 0), 0), is_inequality * weights * values
    outside, reach = x - objective.feasible(x), problem.gradient_norms(x, lengths)
    feasibility = jnp.maximum(errors.feasibility, largest(outside / lengths))
    dual_error = relative(largest(negative * norms), errors.force)
    relative_errors = errors.stationarity, feasibility, dual_error, errors.complementarity
    return KKT(
        stationarity=objective.violation(x, objective.grad(x) + problem.push(x, weights)),
        primal_feasibility=jnp.maximum(largest(problem.excess(x)), largest(outside)),
        dual_feasibility=largest(negative),
        complementary_slackness=largest(products),
        products=problem.like_parts(x, products).ineq,
        active=jax.tree.map(lambda slack: slack <= 0, problem.like_parts(x, -values - tol * reach).ineq),
        holds={name: error <= tol for name, error in zip(CONDITIONS, relative_errors, strict=True)},
    )
