"""Reading what a call means for an objective with a model."""

import dataclasses

import jax
import numpy as np

from jaxlearn.engine.request import Arguments
from jaxlearn.frames import spans_of
from jaxlearn.models import ModelLike, layout_of
from jaxlearn.numerics import hardware
from jaxlearn.numerics.trees import replace
from jaxlearn.operators import SparseMatrix
from jaxlearn.results import Fit, Path
from jaxlearn.tables import Named, is_sparse


def for_model(arguments: Arguments) -> Arguments:
    """With a dense X, and with any `init` as the objective's model. Refuse what is for linear models alone."""
    for name in "relax", "radius":
        if getattr(arguments, name) is not None:
            raise ValueError(f"{name} is for linear models, and does not apply to a model=")
    objective = arguments.objective
    assert objective.model is not None
    init = arguments.init
    start = objective.model if init is None else _read_start(init, objective.model)
    if isinstance(init, Fit) and (init.scaling is not None) != bool(arguments.standardize):
        raise ValueError(
            f"init was fitted with standardize={init.scaling is not None}, so its model takes rows in other units. "
            "Use the same setting, or pass init.model to start from its numbers all the same."
        )
    # A result refits from this start, so it must not stay the caller's.
    start = jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, start)
    return dataclasses.replace(
        arguments, objective=replace(objective, model=start), X=_dense(arguments.table), init=None
    )


def _read_start(init: object, model: ModelLike) -> ModelLike:
    """The objective's own model, with the floats of `init`."""
    if isinstance(init, Path):
        raise ValueError("init must be one fit; choose one of the path's, as in path[-1]")
    wanted, start = layout_of(model), init.model if isinstance(init, Fit) else init
    if not callable(start) or layout_of(start).shapes != wanted.shapes:
        raise ValueError(f"init must be a model like the objective's, or a Fit of one, with the shapes {wanted.shapes}")
    return wanted.with_leaves(layout_of(start).leaves(start))


def _dense(X: Named) -> Named:
    matrix, names = X
    if factors := [column.name for column, _ in spans_of(names or ()) if column.levels]:
        raise ValueError(
            f"a model takes a row of numbers, but column {factors[0]!r} is a factor, which has no one place in it. "
            "Encode it first, as pandas.get_dummies does."
        )
    if not (is_sparse(matrix) or isinstance(matrix, SparseMatrix)):
        return X
    if (needed := 8 * matrix.shape[0] * matrix.shape[1]) > hardware.host_bytes() / 4:
        raise ValueError(
            f"a model takes dense rows, and this sparse X would need {needed / 1e9:,.1f} GB for each copy of them. "
            f"The limit is {hardware.host_bytes() / 4e9:,.1f} GB."
        )
    return Named(matrix.toarray(), names)
