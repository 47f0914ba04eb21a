"""What a result holds of a model that is not linear."""

import math
from typing import Any, NamedTuple, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxlearn.models import ModelLike, layout_of, predictions_of
from jaxlearn.numerics import storage
from jaxlearn.numerics.arrays import Matrix, Numbers
from jaxlearn.numerics.programs import compiled, fetch, in_float64
from jaxlearn.numerics.tracing import is_on_host, namespace
from jaxlearn.numerics.trees import Module, Static, cast_floats, floats_as_arrays
from jaxlearn.objective import Objective
from jaxlearn.penalties import GroupLasso, Penalty
from jaxlearn.penalties.base import OnLeaves
from jaxlearn.penalties.sums import is_smooth

Rows = TypeVar("Rows", np.ndarray, Array)


class Scaling(NamedTuple):
    """Under `standardize=True`, the model takes the row (x - mean) / scale."""

    mean: Numbers
    scale: Numbers

    def apply(self, X: Rows) -> Rows:
        return cast(Rows, (X - self.mean) / self.scale)


class LeafGroups(NamedTuple):
    """How a penalty divides one leaf into groups.

    Attributes:
        leaf: its place among the model's arrays.
        axis, codes: each slice along this axis belongs to the group with that number. With no axis, `codes` is () if
            each entry is a group, and None if the whole leaf is one.
    """

    leaf: int
    axis: int | None = None
    codes: tuple[int, ...] | None = None


class FittedModel(Module):
    """The model of each fit. Every array starts with the fits' axes, so a path indexes them as it does its others.

    Attributes:
        skeleton: the model without its arrays.
        groups: those that the penalty can set to zero, or if there are none the leaves that it shrinks.
        selects: the groups are of the first kind.
    """

    arrays: list[np.ndarray]
    scaling: Scaling | None
    skeleton: Static[ModelLike] = eqx.field(static=True)
    n_features: int = eqx.field(static=True)
    groups: tuple[LeafGroups, ...] = eqx.field(static=True)
    selects: bool = eqx.field(static=True)

    @classmethod
    def of(cls, objective: Objective, parameters: Any, scaling: Scaling | None, n_features: int) -> "FittedModel":
        """From the flat parameters of some fits of this objective, whose penalty has been located."""
        layout, fits, xp = layout_of(objective.model), parameters.shape[:-1], namespace(parameters, objective.model)
        constants = jax.tree.map(
            lambda leaf: xp.broadcast_to(leaf, fits + leaf.shape) if eqx.is_array(leaf) else leaf, layout.constants
        )
        skeleton, arrays = Static.split(
            eqx.combine(eqx.filter(layout.unpack(parameters), eqx.is_inexact_array), constants)
        )
        return cls(cast(Any, arrays), scaling, skeleton, n_features, *_groups_of(objective))

    @property
    def model(self) -> Any:
        return self.skeleton.join(self.arrays)

    def __getstate__(self) -> dict[str, object]:
        """A pickle holds the model itself, since a pytree's structure does not survive one."""
        others = {name: value for name, value in vars(self).items() if name not in ("arrays", "skeleton")}
        return others | {"model": self.model}

    def __setstate__(self, state: dict[str, object]) -> None:
        skeleton, arrays = Static.split(state.pop("model"))
        vars(self).update(state, skeleton=skeleton, arrays=arrays)

    def names(self) -> list[str]:
        return array_names(self.model)

    def times(self, X: Numbers, fits: tuple[int, ...], outputs: int | None) -> Numbers:
        """Each fit's model(x) at the rows of X, with the rows last. `fits` is the shape of the fits' axes."""
        n, count = len(X), math.prod(fits)
        flat = jax.tree.map(lambda array: array.reshape(count, *array.shape[len(fits) :]), self)
        shape = (*fits, *((outputs,) if outputs else ()), n)
        if not is_on_host(self, X):
            dtype = jnp.result_type(*filter(eqx.is_inexact_array, self.arrays), X)
            return _times(cast_floats(flat, dtype), jnp.asarray(X, dtype), outputs).reshape(shape)
        if not n:
            return np.zeros(shape)
        with in_float64():  # repeat rows, so that the folds share a program
            rows = np.asarray(X, float)[np.arange(storage.padded_rows(n)) % n]
            return fetch(_times(cast_floats(flat, float), rows, outputs))[..., :n].reshape(shape)

    def group_norms(self, n_axes: int) -> dict[str, np.ndarray]:
        """The Euclidean norm of each group, by a name such as "W[3]", for fits that have `n_axes` axes."""
        names, norms = self.names(), {}
        for leaf, axis, codes in self.groups:
            squares = np.asarray(self.arrays[leaf], float) ** 2
            fits, shape = squares.shape[:n_axes], squares.shape[n_axes:]
            if codes is None:
                norms[names[leaf]] = np.sqrt(squares.reshape(*fits, -1).sum(axis=-1))
            elif axis is None:
                norms |= {name: abs(values) for name, values in entries_of(names[leaf], self.arrays[leaf], n_axes)}
            else:
                slices = np.moveaxis(squares, n_axes + axis, 0).reshape(shape[axis], *fits, -1).sum(axis=-1)
                totals = np.zeros((max(codes) + 1, *fits))
                np.add.at(totals, np.array(codes), slices)
                before, after = ("[" + ":, " * axis, "]") if len(totals) == len(codes) else (", group ", "")
                norms |= {f"{names[leaf]}{before}{code}{after}": np.sqrt(total) for code, total in enumerate(totals)}
        return norms

    def parameters(self, n_axes: int) -> dict[str, np.ndarray]:
        """Each fitted number, by a name such as "W[3, 0]"."""
        leaves = [pair for pair in zip(self.names(), self.arrays, strict=True) if eqx.is_inexact_array(pair[1])]
        return dict(entry for name, array in leaves for entry in entries_of(name, array, n_axes))

    def n_nonzero(self, fits: tuple[int, ...]) -> np.ndarray:
        """The groups in use, or if the penalty selects none, the parameters that are not zero."""
        if self.selects:
            return np.count_nonzero(list(self.group_norms(len(fits)).values()), axis=0)
        floats = filter(eqx.is_inexact_array, self.arrays)
        return np.sum([np.count_nonzero(np.reshape(array, (*fits, -1)), axis=-1) for array in floats], axis=0)


def array_names(model: object) -> list[str]:
    """A name for each array of a model, such as "layers.0.weight". The `params` of a `Model` go by their own keys."""
    paths = [path for path, leaf in jax.tree.leaves_with_path(model) if eqx.is_array(leaf)]
    return [jax.tree_util.keystr(path, simple=True, separator=".").removeprefix("params.") for path in paths]


def entries_of(name: str, array: Numbers, n_axes: int) -> list[tuple[str, np.ndarray]]:
    """Each entry of a leaf with its name, for all the fits on the first `n_axes` axes."""
    indices, array = np.ndindex(array.shape[n_axes:]), np.asarray(array)
    return [(name + (str(list(index)) if index else ""), array[(..., *index)][()]) for index in indices]


def _groups_of(objective: Objective) -> tuple[tuple[LeafGroups, ...], bool]:
    leaves = jax.tree.leaves(floats_as_arrays(objective.model))
    among_arrays = np.cumsum(list(map(eqx.is_array, leaves))) - 1
    terms = [] if objective.penalty is None else [cast(OnLeaves, term) for _, term in objective.penalty._terms()]
    selecting = [term for term in terms if not (is_smooth(term) or term.penalty.constraint)]
    groups = {}
    # A group lasso comes last, so that its groups replace those of another term on the same leaf.
    for term in sorted(selecting or terms, key=lambda term: isinstance(term.penalty, GroupLasso)):
        for place in (place for place in term.picker.places if place is not None):
            leaf = int(among_arrays[place])
            groups[leaf] = _divided(term.penalty, leaf, leaves[place].shape) if selecting else LeafGroups(leaf)
    return tuple(groups[leaf] for leaf in sorted(groups)), bool(selecting)


def _divided(penalty: Penalty, leaf: int, shape: tuple[int, ...]) -> LeafGroups:
    if isinstance(penalty, GroupLasso) and shape:
        axis = penalty.axis % len(shape)
        return LeafGroups(leaf, axis, tuple(penalty._codes_and_weights(shape[axis])[0].tolist()))
    return LeafGroups(leaf, None, () if penalty.separable else None)


@compiled
def _times(fitted: FittedModel, X: Matrix, outputs: int | None) -> Array:
    def of_fit(fit: FittedModel) -> Array:
        return predictions_of(fit.model, X if fit.scaling is None else fit.scaling.apply(X), outputs)

    return jax.lax.map(of_fit, fitted)
