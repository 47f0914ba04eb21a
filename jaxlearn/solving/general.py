from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlearn.certificates import function as certificates
from jaxlearn.layout import Layout
from jaxlearn.penalties.base import Penalty, as_penalty
from jaxlearn.penalties.sums import describe, is_smooth, split
from jaxlearn.problems.function import FunctionProblem
from jaxlearn.results import Solution
from jaxlearn.solvers import Nesterov, Optax
from jaxlearn.solvers.base import as_solver, iterate_of
from jaxlearn.solving import driver
from jaxlearn.trees import Array, PyTree, as_pytree, floats_as_arrays, is_number

_LBFGS = Optax(optax.lbfgs())  # one instance, because each new one would compile again


def minimize(
    fn: Callable[..., Array],
    x0: PyTree,
    *,
    args: Any = (),
    penalty: Penalty | Callable[[PyTree], Array] | None = None,
    solver: Any = None,
    tol: Any = None,
    max_iter: Any = None,
    trace: Any = False,
) -> Solution:
    """Minimize fn(x, *args) + penalty(x) over a pytree x, from x0. It works under `jit` and `vmap`.

    There is no gap. The residual is the largest violation of the optimality conditions, relative to its size at x0.
    For a function that is not convex, convergence means a stationary point.

    Args:
        fn: a smooth function that returns one number.
        x0: any pytree. Its numbers are optimized, as floats; other leaves, such as functions, stay as they are.
        args: a tuple of further arguments of fn; anything else is one argument.
        penalty: scale it with `*`. A built-in penalty covers every leaf, and its weights or bounds may be a pytree
            like x0.
        solver, tol, max_iter, trace: as in `solve`. The default solver is L-BFGS, or Nesterov's method with
            backtracking if the penalty needs its prox. A function given as `trace` gets the pytree.

    >>> import jaxlearn as jl
    >>> fn = lambda x: ((x["a"] - 3) ** 2 + (x["b"] - 0.5) ** 2) / 2
    >>> x = minimize(fn, {"a": 0.0, "b": 0.0}, penalty=jl.penalties.L1()).x
    >>> round(float(x["a"]), 3), float(x["b"])
    (2.0, 0.0)
    """
    penalty = None if penalty is None else as_penalty(penalty)
    if solver is None:
        solver = _LBFGS if is_smooth(penalty) else Nesterov()
    options = driver.read_options(as_solver(solver), tol, max_iter, trace)
    x0 = jax.tree.map(lambda leaf: np.asarray(float(leaf)) if type(leaf) in (int, float) else leaf, x0)
    args = args if isinstance(args, tuple) else (args,)
    return _minimize(*floats_as_arrays((as_pytree(fn, "fn"), x0, args, penalty, options)))


@eqx.filter_jit
def _minimize(
    fn: Callable[..., Array], x0: PyTree, args: tuple[Any, ...], penalty: Penalty | None, options: driver.Options
) -> Solution:
    layout = Layout(x0)
    if not layout.size:
        raise ValueError("x0 holds no numbers to optimize")
    dtype = jnp.result_type(float, *jax.tree.leaves(eqx.filter(x0, is_number)))
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"x0 must hold real numbers, but its type is {dtype}")
    x = layout.pack(x0).astype(jnp.promote_types(dtype, jnp.float32))
    parts, one = split(penalty, layout, x.dtype), jnp.ones((), x.dtype)
    problem = FunctionProblem(parts, one, f"a function, {describe(penalty)}", is_smooth(penalty), fn, args, layout)
    options.solver.check(problem)
    problem = certificates.with_baseline(problem, problem.feasible(x))
    x, fields = driver.run(problem, x, jnp.array(True), _certify_state, options)
    return Solution(x=layout.unpack(x), **fields)


def _certify_state(problem: Any, state: PyTree) -> certificates.Certificate:
    return certificates.certify(problem, iterate_of(state))
