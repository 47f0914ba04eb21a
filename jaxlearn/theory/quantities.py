"""What `compare` can record of a solver's state, besides the value."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.numerics.arrays import Scalar, Vector
from jaxlearn.numerics.trees import PyTree, as_pytree
from jaxlearn.numerics.watch import watched
from jaxlearn.problems.task import Task
from jaxlearn.solvers import Solver
from jaxlearn.theory.fitted_rates import Rate
from jaxlearn.theory.flat import Posed, as_written, parameters_reader, smallest_subgradient

Quantity: TypeAlias = str | Callable[[PyTree], object]  # one of NAMES, or a function of the state
RecordLike: TypeAlias = str | Sequence[str] | Mapping[str, Quantity] | None

NAMES = "distance", "gradient_norm", "support_size"
# The columns of `to_frame`.
TAKEN = "suboptimality", "solver", "seed", "iterations", "passes", "seconds", "bound", "reached", *Rate._fields


def read_record(record: RecordLike, bounded: Sequence[str], posed: Posed) -> dict[str, Quantity]:
    """The quantities by their labels. Those that have a bound are recorded too."""
    if not isinstance(record, Mapping):
        names = [record] if isinstance(record, str) else record or []
        if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
            raise TypeError("record takes names, or a dict that labels functions, as in {'x': lambda state: state.x}")
        record = {name: name for name in names if name != "suboptimality"}
    record = {**record, **{name: name for name in bounded if name not in (*record, "suboptimality")}}
    for label, quantity in record.items():
        if label in TAKEN:
            raise ValueError(f"every comparison has {label!r} already; give your quantity another label")
        if isinstance(quantity, str) and quantity not in NAMES:
            raise ValueError(f"{quantity!r} is not among {', '.join(map(repr, NAMES))}; give record= a function for it")
        if quantity == "gradient_norm" and isinstance(posed, Task) and not posed.objective.loss.smooth:
            raise ValueError(f"'{posed.objective}' has a kink in its loss, and so no gradient_norm")
    return {
        label: quantity if isinstance(quantity, str) else as_pytree(quantity, f"record[{label!r}]")
        for label, quantity in record.items()
    }


def quantity_reader(posed: Posed, solver: Solver, optimum: PyTree) -> Callable[[Quantity, PyTree], Array]:
    """A function that gives a quantity at a state of this solver.

    A solver may work on centred columns or on the dual. The named quantities are those of the problem as written.
    """
    written, parameters_of = as_written(posed)[0], parameters_reader(posed, solver)

    def named(name: str, parameters: PyTree) -> Scalar:
        x: Vector = written.pack(parameters)
        if name == "distance":
            return jnp.linalg.norm(x - written.pack(optimum))
        if name == "gradient_norm":
            return jnp.linalg.norm(smallest_subgradient(written, x))
        return jnp.count_nonzero(parameters.coef if isinstance(posed, Task) else x)

    def read(quantity: Quantity, state: PyTree) -> Array:
        if isinstance(quantity, str):
            return jnp.asarray(named(quantity, parameters_of(state)), float)
        found = watched(quantity, "__call__", state)
        try:
            return jnp.asarray(found, float)
        except (TypeError, ValueError):
            raise TypeError("a function in record must give a number or an array; give each part a label") from None

    return read
