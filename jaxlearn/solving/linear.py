import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from jaxlearn.certificates import linear as certificates
from jaxlearn.design.dense import traced_design
from jaxlearn.losses import Multinomial
from jaxlearn.losses.base import is_binary
from jaxlearn.objective import Objective
from jaxlearn.problems.build import (
    check_objective,
    is_least_squares,
    linear_problem,
    shape_targets,
    takes_labels,
    takes_numbers,
    with_classes,
)
from jaxlearn.results import Fit
from jaxlearn.solvers import Direct, ProximalNewton, Solver
from jaxlearn.solvers.base import as_solver, iterate_of
from jaxlearn.solving import driver
from jaxlearn.tables import as_numbers, check_matrix_shape, map_targets, one_per_row, read_matrix, read_offset
from jaxlearn.trees import Array, PyTree, floats_as_arrays, is_traced


def solve(
    objective: Objective,
    X: Any,
    y: Any,
    lam: Any = None,
    *,
    sample_weight: Any = None,
    offset: Any = None,
    solver: Any = None,
    init: Any = None,
    tol: Any = None,
    max_iter: Any = None,
    trace: Any = False,
) -> Fit:
    """Minimize sum_i v_i * loss(y_i, x_i . w + b + offset_i) / sum_i v_i + lam * penalty(w) for one lam.

    It works under `jit` and `vmap` and follows JAX's dtype setting. Wrong shapes raise a ValueError; wrong values, such
    as NaN, give the status INVALID_INPUT and NaN coefficients. Check `converged`: nothing warns.

    Args:
        objective: the loss and the penalty.
        X: shape (n, p).
        y: one target per row. A margin loss takes labels -1 and +1, and `Multinomial` takes 0 to K - 1.
        lam: the weight of the penalty; None means 0.
        sample_weight: v, not negative.
        offset: added to each prediction.
        solver: one of `jaxlearn.solvers`, or your own. None chooses.
        init: where to start: a `Fit`, a pair (coef, intercept), or coef alone. The default is zero.
        tol: converge at gap <= tol * value, or without a gap at residual <= tol. The default is 1e-6 in float64 and
            1e-4 in float32; 0 runs every iteration.
        max_iter: the default depends on the solver.
        trace: True records the value, gap and residual of each iterate. A function of `(coef, intercept)`, as one
            named pair, is recorded as well.

    >>> import jaxlearn as jl
    >>> X, y = jnp.array([[-1.0], [1.0]]), jnp.array([-2.0, 2.0])
    >>> lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())
    >>> fits = jax.vmap(lambda lam: solve(lasso, X, y, lam))(jnp.array([2.0, 1.5, 0.5]))
    >>> [round(float(w), 3) for w in fits.coef[:, 0]], bool(fits.converged.all())
    ([0.0, 0.5, 1.5], True)
    """
    check_objective(objective)
    X, names = (_array(X, "X"), None) if isinstance(X, jax.Array) or is_traced(X) else read_matrix(X)
    if sparse.issparse(X):
        raise ValueError("solve takes a dense X; for a sparse one use path(objective, X, y, [lam])")
    check_matrix_shape(X.shape)
    n, p = X.shape
    if not n or not p:
        raise ValueError(f"X needs at least one row and one feature, but has shape {X.shape}")
    y = shape_targets(objective, map_targets(lambda leaf: _array(leaf, "y"), y), n)
    if sample_weight is not None:
        sample_weight = one_per_row(_array(sample_weight, "sample_weight"), n, "sample_weight")
    if isinstance(objective.loss, Multinomial) and not objective.loss.outputs:
        objective = with_classes(objective, _count_classes(y))
    offset = read_offset(_array(0 if offset is None else offset, "offset"), n, objective.loss.outputs)
    lam = driver.one_number(0.0 if lam is None else lam, "lam")
    options = driver.read_options(choose_solver(objective, solver), tol, max_iter, trace)
    init = _read_init(init, p, objective.loss.outputs)
    fit = _solve(*floats_as_arrays((objective, X, y, lam, sample_weight, offset, init, options)))
    return dataclasses.replace(fit, feature_names=names)


def choose_solver(objective: Objective, solver: Any) -> Solver:
    if solver is not None:
        return as_solver(solver)
    return Direct() if is_least_squares(objective) else ProximalNewton()


def _array(values: Any, name: str) -> Array:
    if not (isinstance(values, jax.Array) or is_traced(values)):
        return as_numbers(values, name)
    values = jnp.asarray(values)
    if jnp.iscomplexobj(values):
        raise ValueError(f"{name} must hold real numbers, but its type is {values.dtype}")
    return values


def _count_classes(y: Array) -> int:
    if is_traced(y):
        raise ValueError("the number of classes cannot be read from a traced y; pass losses.Multinomial(n_classes)")
    return max(int(np.nan_to_num(y, posinf=0).max()) + 1, 2)


def _read_init(init: Any, p: int, outputs: int | None) -> tuple[Array, Array] | None:
    if init is None:
        return None
    if isinstance(init, Fit):
        init = init.coef, init.intercept
    coef, intercept = init if isinstance(init, tuple) and len(init) == 2 and np.ndim(init[0]) else (init, 0.0)
    coef = _array(coef, "init")
    if outputs:
        if coef.shape != (p, outputs) or np.shape(intercept) not in ((), (outputs,)):
            raise ValueError(f"init must have coefficients of shape {(p, outputs)} and {outputs} intercepts")
        return coef, _array(intercept, "init's intercept")
    if coef.shape != (p,):
        raise ValueError(f"init must have one coefficient for each of the {p} features, but has shape {coef.shape}")
    return coef, driver.one_number(intercept, "init's intercept")


@eqx.filter_jit
def _solve(
    objective: Objective,
    X: Array,
    y: PyTree,
    lam: Array,
    sample_weight: Array,
    offset: Array,
    init: tuple[Array, Array] | None,
    options: driver.Options,
) -> Fit:
    is_wide = X.dtype == jnp.float64 or not jnp.issubdtype(X.dtype, jnp.floating)
    dtype = jnp.result_type(float) if is_wide else jnp.dtype(jnp.float32)
    X, lam, offset = (jnp.asarray(array, dtype) for array in (X, lam, offset))
    y = y.astype(dtype) if takes_numbers(objective) and not objective.loss.outputs else y
    weights = jnp.ones(len(X), dtype) if sample_weight is None else sample_weight.astype(dtype)

    valid = (lam >= 0) & jnp.all(weights >= 0) & jnp.any(weights > 0)
    for array in jax.tree.leaves((X, y, lam, weights, offset)):
        valid &= jnp.all(jnp.isfinite(array))
    if is_binary(objective.loss):
        valid &= jnp.all((jnp.abs(y) == 1) | (weights == 0))
    elif takes_labels(objective):  # a class with no row has no finite intercept
        members = (y[:, None] == jnp.arange(objective.loss.outputs)) & (weights[:, None] > 0)
        valid &= jnp.all(members.any(axis=1) | (weights == 0)) & (members.any(axis=0).all() | (not objective.intercept))

    weights = weights / jnp.max(weights)
    weights = weights / jnp.sum(weights)
    problem = linear_problem(objective, traced_design(X, weights, objective.intercept), y, weights, offset, lam)
    problem = dataclasses.replace(problem, raw=not options.solver.centred)
    options.solver.check(problem)
    problem = certificates.with_baseline(problem.with_free_basis())[0].at(lam)
    x = jnp.zeros_like(problem.design.scale) if init is None else problem.pack(init).astype(dtype)
    x, fields = driver.run(problem, x, valid, certify_state, options)
    coef, intercept = problem.reported(x)
    return Fit(coef=coef, intercept=intercept, lam=lam, **fields)


def certify_state(problem: Any, state: PyTree) -> certificates.Certificate:
    return certificates.certify(problem, iterate_of(state))
