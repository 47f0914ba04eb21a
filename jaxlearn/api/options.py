"""Reading the options of a call."""

import inspect
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.annotations import Number
from jaxlearn.engine.grid import Grid
from jaxlearn.engine.request import Request, TraceLike, Tracing
from jaxlearn.losses import HardMargin, Perceptron
from jaxlearn.numerics.tracing import if_concrete
from jaxlearn.numerics.trees import as_pytree, at_least_one, non_negative, scalar
from jaxlearn.objective import Objective
from jaxlearn.penalties import L1, FusedLasso
from jaxlearn.penalties.coordinatewise import L2, Box, Coordinatewise
from jaxlearn.penalties.structured import Structured
from jaxlearn.penalties.sums import has_exact_prox, is_ridge, terms_of
from jaxlearn.solvers.loop import Record


def read_max_iter(max_iter: object) -> int:
    if not (isinstance(max_iter, numbers.Real) and float(max_iter) >= 0 and float(max_iter).is_integer()):
        raise ValueError(f"max_iter must be a whole number that is not negative, but got {max_iter!r}")
    return min(int(float(max_iter)), np.iinfo(np.int32).max - 1)


def read_iterations(
    max_iter: int | jax.Array | None, trace: TraceLike, trace_every: int | None
) -> tuple[np.int32 | jax.Array | None, Tracing | None]:
    """`max_iter` as an array, so that new values compile nothing; and what to record of the iterations."""
    tracing = None
    if trace or trace_every is not None:
        record = _as_record(as_pytree(trace, "trace")) if trace and trace is not True else None
        tracing = Tracing(record, 1 if trace_every is None else at_least_one(trace_every, "trace_every"))
    if max_iter is None:
        return None, tracing
    limit = if_concrete(lambda given: np.int32(read_max_iter(np.asarray(given).item())), max_iter, None)
    if limit is None and tracing is not None:
        raise ValueError("with trace=, max_iter sets the length of the trace, so it cannot be a traced value")
    return jnp.asarray(max_iter) if limit is None else limit, tracing


def _as_record(fn: Callable[..., object]) -> Record:
    """A function given as `trace` gets the solver's state only if it needs a second argument."""
    try:
        inspect.signature(fn).bind("parameters")
    except TypeError:
        return fn
    except ValueError:  # a built-in function has no signature
        pass
    return jax.tree_util.Partial(_without_state, fn)


def _without_state(fn: Callable[[object], object], parameters: object, state: object) -> object:
    return fn(parameters)


def is_zero(value: Number | None) -> bool:
    """Whether a number that has been read is known to be zero."""
    return isinstance(value, float | np.number) and bool(value == 0)


def holds_weightings(sample_weight: Any) -> bool:
    """Whether it has the shape (B, rows). One column is a single weighting."""
    return np.ndim(sample_weight) == 2 and np.shape(sample_weight)[1] != 1


def read_lam(lam: Any) -> np.ndarray:
    """The one lam of `solve`, as a path's lambdas."""
    if np.ndim(lam):
        raise ValueError(f"lam must be one number, but has shape {np.shape(lam)}; use path() or jax.vmap for many")
    lam = non_negative(lam, "lam")
    return np.array([lam]) if isinstance(lam, float) else lam[None]


def read_grid(n_lams: object, ratio: Number | None, sparse_ratio: Number) -> Grid:
    if not isinstance(n_lams, numbers.Integral) or int(n_lams) < 1:
        raise ValueError(f"n_lams must be a whole number of at least 1, but got {n_lams!r}")
    if ratio is not None:
        ratio = scalar(ratio, "lam_min_ratio", "above 0 and at most 1", lambda a: (a > 0) & (a <= 1))
    return Grid(int(n_lams), ratio, sparse_ratio)


def read_relax(relax: Number | None, objective: Objective) -> Number | None:
    """None if no refit is needed."""
    if relax is None:
        return None
    if isinstance(relax, bool | np.bool_):
        raise ValueError("relax is the share of lam that the refit keeps: use relax=0 to refit with no penalty")
    terms = terms_of(objective.penalty)
    selects = all(isinstance(term, Coordinatewise | Structured) and not isinstance(term, FusedLasso) for term in terms)
    selects &= has_exact_prox(objective.penalty)
    if not selects or all(isinstance(term, L2 | Box) for term in terms):
        raise ValueError(
            f"relax needs a built-in penalty that selects features and has an exact prox, unlike '{objective}'"
        )
    relax = scalar(relax, "relax", "between 0 and 1", lambda a: (a >= 0) & (a <= 1))
    return None if isinstance(relax, float) and relax == 1 else relax


def read_radius(radius: Number | None, objective: Objective) -> Number | None:
    if radius is None:
        return None
    terms = terms_of(objective.penalty)
    if not terms or not (is_ridge(objective.penalty) or all(isinstance(term, L1) for term in terms)):
        raise ValueError(f"radius needs the penalty L1 or L2, but the objective is '{objective}'")
    if isinstance(objective.loss, HardMargin):
        raise ValueError("HardMargin is a constraint already, and takes no radius")
    radius = non_negative(radius, "radius")
    if is_zero(radius) and not objective.loss.smooth:
        raise ValueError("with a kink in the loss, radius must be positive")
    return radius


def check_together(request: Request) -> None:
    """Refuse options that are each fine, but exclude each other."""
    objective, tracing = request.objective, request.tracing
    if tracing is not None and request.radius is not None and not objective.loss.smooth:
        raise ValueError("with a kink in the loss, radius searches over many fits, which have no one trace")
    if request.relax is not None and (tracing is not None or request.radius is not None):
        raise ValueError("relax makes a second fit at a share of lam, so it takes neither a trace nor a radius")
    if request.standardize and objective.model is None and tracing is not None and tracing.record is not None:
        raise ValueError("a function given as trace would see standardized coefficients; standardize X first")
    if request.standardize and isinstance(objective.loss, Perceptron):
        raise ValueError("the perceptron has no penalty for standardize to act on; standardize X first")
    if request.standardize and objective.kernel is not None and len(request.weightings) > 1:
        raise ValueError("standardize would give each weighting its own kernel; standardize X first")
