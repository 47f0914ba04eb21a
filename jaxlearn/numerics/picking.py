"""Picking leaves out of a pytree of coefficients."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jaxlearn.numerics.layout import Layout
from jaxlearn.numerics.trees import PyTree

WHOLE_LEAVES = "where must pick whole leaves, as in equinox.tree_at; to penalize part of a leaf, use weights"


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Picker:
    """A user's `where`, reduced to the places of the leaves that it picks. So equal choices share their programs."""

    structure: jax.tree_util.PyTreeDef  # of what it returns
    places: tuple[int | None, ...]  # among the leaves of the whole tree. None for a leaf that is no coefficient.

    @classmethod
    def of(cls, where: Callable[[PyTree], object], layout: Layout) -> "Picker":
        # `where` runs once on a stand-in, and the leaves that it returns are recognized by their identity.
        stand_in = layout.unpack(np.zeros(layout.size))  # type: ignore[arg-type]
        constants = set(map(id, jax.tree.leaves(layout.constants)))
        places = {id(leaf): place for place, leaf in enumerate(jax.tree.leaves(stand_in))}
        try:
            picked, structure = jax.tree.flatten(where(stand_in))
        except (AttributeError, LookupError, TypeError) as error:
            error.add_note(
                f"`where` is given the whole {type(stand_in).__name__}. A Model's leaves are in its `params`."
            )
            raise
        if any(id(leaf) not in places for leaf in picked):
            raise ValueError(WHOLE_LEAVES)
        if not (coefficients := [id(leaf) for leaf in picked if id(leaf) not in constants]):
            raise ValueError("where picks no leaf that is fitted")
        if len(set(coefficients)) < len(coefficients):
            raise ValueError("where picks the same leaf twice")
        return cls(structure, tuple(None if id(leaf) in constants else places[id(leaf)] for leaf in picked))

    def __call__(self, tree: object) -> PyTree:
        leaves = jax.tree.leaves(tree)
        return self.structure.unflatten(None if place is None else leaves[place] for place in self.places)

    def one_by_one(self) -> list["Picker"]:
        return [Picker(jax.tree.structure(0), (place,)) for place in self.places if place is not None]

    def coordinates(self, layout: Layout) -> tuple[np.ndarray, Layout]:
        """Where the picked leaves lie in the flat vector, and their own layout."""
        picked = self(layout.unpack(np.arange(layout.size)))  # type: ignore[arg-type]
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(picked)]), Layout(picked)
