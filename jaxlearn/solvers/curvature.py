"""The Hessians of proximal Newton and of MM, in the form that their quadratic models use."""

from typing import NamedTuple

import jax
import numpy as np

from jaxlearn.hardware import mesh_of, on_accelerator
from jaxlearn.lanes import compiled, fetch, side_by_side, stack_groups, stack_on_device
from jaxlearn.linalg import estimate_top_eigenvalue, product
from jaxlearn.problems.base import Hessian, PenalizedProblem
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.trees import Array, namespace, replace

MAX_NEWTON_SIZE = 1024  # a larger model is not factorized, so a path keeps its Hessian in float32 alone
EIGENVALUE_MARGIN = 1.1  # FISTA stays stable up to a step of 4 / (3 L), which leaves more room still


class Curvature(NamedTuple):
    """A Hessian H that the lanes of a group share, with H <= top * diag(H)."""

    hessian: Hessian
    top: Array
    coarse: Array  # a formed H in float32, scaled to a unit diagonal

    @classmethod
    def of(cls, problem: PenalizedProblem, hessian: Hessian) -> "Curvature":
        if hessian.matrix is not None:
            return _formed(hessian)
        units = _units(hessian.diagonal)
        top = estimate_top_eigenvalue(lambda v: units * problem.hessian_times(hessian.recipe, units * v), units)
        return cls(hessian, EIGENVALUE_MARGIN * top, None)


def _units(diagonal: Array) -> Array:
    return namespace(diagonal).where(diagonal > 0, diagonal**-0.5, 0)


def _formed(hessian: Hessian) -> Curvature:
    xp, units = namespace(hessian.matrix), _units(hessian.diagonal)
    coarse = hessian.matrix * units
    coarse *= units[:, None]
    coarse = coarse.astype(np.float32)
    # In NumPy, einsum leaves the threads of BLAS asleep. Once woken, they would spin beside XLA's.
    top = estimate_top_eigenvalue(lambda v: np.einsum("ij,j", coarse, v) if xp is np else product(v, coarse), coarse[0])
    return Curvature(hessian, EIGENVALUE_MARGIN * top.astype(units.dtype), coarse)


@compiled
def curvature_at(problem: PenalizedProblem, x: Array, lam: Array, move: Array) -> Curvature:
    return Curvature.of(problem, problem.hessian(x, lam, move))


@compiled
def _group_hessian(problem: LinearProblem, group: Array, x: Array, lam: Array, move: Array) -> Hessian:
    return problem.group(group).hessian(x, lam, move)


@compiled
def _group_curvature(problem: LinearProblem, group: Array, x: Array, lam: Array, move: Array) -> Curvature:
    curvature = curvature_at(problem.group(group), x, lam, move)
    is_large = x.size > MAX_NEWTON_SIZE
    return curvature._replace(hessian=curvature.hessian._replace(matrix=None)) if is_large else curvature


def refresh_groups(
    problem: LinearProblem, old: Curvature | None, point: tuple[Array, ...], leaders: Array, refresh: Array
) -> Curvature:
    """For each group to `refresh`, the Hessian at its leading lane's x, lam and move. The others keep theirs."""
    if old is not None and not refresh.any():
        return old
    # The Hessian does not see the prox, so one program serves every penalty.
    problem = replace(problem, penalty=replace(problem.penalty, proximal=None))
    is_formed, is_sharded = problem.forms_hessian(), mesh_of(problem) is not None
    stays = not problem.design.is_sparse and (on_accelerator() or (is_sharded and not is_formed))  # on its devices
    old = old if stays else fetch(old)

    def one(group: int) -> Curvature:
        if old is not None and not refresh[group]:
            return (_compiled_part if stays else _part)(old, np.int32(group))
        leader = np.int32(group), *(array[group, leaders[group]] for array in point)
        if is_formed and not stays and problem.design.size <= MAX_NEWTON_SIZE:
            # NumPy does the rest as fast as a program, which each size would compile.
            return Curvature.of(problem, fetch(_group_hessian(problem, *leader)))
        return _group_curvature(problem, *leader)

    if stays:
        new = stack_on_device([one(group) for group in range(len(refresh))])
        diagonal, top = fetch((new.hessian.diagonal, new.top))
        return new._replace(hessian=new.hessian._replace(diagonal=diagonal), top=top)
    # Programs on several devices must start in one order, which threads would not keep.
    new = stack_groups(list(map(one, range(len(refresh)))) if is_sharded else side_by_side(one, len(refresh)))
    matrix, coarse = jax.device_put((new.hessian.matrix, new.coarse))
    return new._replace(hessian=new.hessian._replace(matrix=matrix), coarse=coarse)


def _part(curvature: Curvature, group: Array) -> Curvature:
    return jax.tree.map(lambda array: array[group, 0], curvature)


_compiled_part = compiled(_part)
