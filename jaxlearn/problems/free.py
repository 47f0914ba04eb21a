"""The moves of a linear model that no penalty sees. A certificate solves for them first."""

from typing import NamedTuple

import numpy as np

from jaxlearn.design import Design
from jaxlearn.design.sharded import condensed
from jaxlearn.hardware import mesh_of
from jaxlearn.lanes import fetch, of_group
from jaxlearn.linalg import epsilon, product, thin_svd
from jaxlearn.trees import Array, namespace


class FreeBasis(NamedTuple):
    """Orthonormal columns, under the sample weights, that span the unpenalized ones."""

    columns: Array
    to_x: Array  # from a move along each of them to the move of x
    resolved: Array  # False if the unpenalized columns are too nearly dependent to tell what they span

    def group(self, index: Array) -> "FreeBasis":
        return FreeBasis(*(of_group(array, index, ndim) for array, ndim in zip(self, (2, 2, 0), strict=True)))


def free_basis(
    design: Design, weights: Array, indices: Array, real: Array, directions: Array, intercept: bool
) -> FreeBasis:
    """Of the columns at the `real` ones among `indices`, and of any further `directions` of the coefficients."""
    if not indices.size:  # one column that does not count keeps the shapes regular
        indices, real = np.zeros(1, int), np.zeros(1, bool)
    part, weights = design.restrict(indices), fetch(weights)
    is_sharded = mesh_of(part) is not None  # then the columns stay on their devices
    columns = (part if is_sharded else fetch(part)).to_array()
    xp, eps = np if is_sharded else namespace(columns, weights), epsilon(columns)
    to_x = (indices[:, None] == np.arange(design.size)) * (real[:, None] / design.scale)
    columns, resolved = columns * (real / design.scale[indices]), np.True_
    if directions is not None:
        directions = xp.pad(directions, ((0, 0), (0, int(intercept))))
        sizes = xp.linalg.norm(directions * design.scale, axis=1, keepdims=True)
        directions = directions / xp.where(sizes > 0, sizes, 1)
        to_x = xp.vstack([to_x, directions])
        columns = namespace(columns).hstack([columns, fetch(design.times(directions)).T])
    if len(to_x) > 1:
        weighted = columns * xp.sqrt(weights)[:, None]
        _, s, vt = thin_svd(condensed(weighted) if is_sharded else weighted)
        clear, dependent = s > eps**0.5 / 8, s < eps**0.875
        mix, resolved = vt.T * xp.where(clear, 1 / s, 0), (clear | dependent).all()
        columns, to_x = product(columns, mix), product(mix.T, to_x)
    return FreeBasis(columns, to_x, resolved)
