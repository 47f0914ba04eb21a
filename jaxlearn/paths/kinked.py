"""Paths of a loss with a kink and any penalty, and where their default grid starts."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from jaxlearn.lanes import join_lanes
from jaxlearn.linalg import inner
from jaxlearn.paths.engine import ZEROING_LAM
from jaxlearn.paths.fits import Fits
from jaxlearn.paths.grid import Grid, Null, Top
from jaxlearn.paths.prepare import Prepared, prepare
from jaxlearn.paths.relaxed import on_support, relaxed_fits
from jaxlearn.paths.request import Request
from jaxlearn.paths.walk import Walk
from jaxlearn.penalties.sums import Split
from jaxlearn.results import Path
from jaxlearn.solvers.splitting import Splitting
from jaxlearn.solving.driver import read_max_iter

EXACTLY = Splitting(), 1e-10, 1e-10, Splitting.default_max_iter
MAX_TOP_SOLVES = 30
TOP_MARGIN = 1e-3  # at the exact top, zero ties with the first vertex


class KinkedWork:
    """One weighting at a time: their rows on the kinks differ, so they would share no matrix."""

    def __init__(self, request: Request, weightings: Sequence[np.ndarray], bar: tqdm) -> None:
        self.request, self.weightings, self.bar = request, weightings, bar
        self.solver = request.solver or Splitting()
        self.max_iter = read_max_iter(request.max_iter, self.solver)
        self.batches = [(index,) for index in range(len(weightings))]

    def _prepare(self, index: int) -> tuple[Prepared, Any]:
        prepared = prepare(self.request, np.array([self.weightings[index]], float))
        self.solver.check(prepared.problem)
        return prepared, prepared.problem.group(0).with_free_basis()

    def default_lams(self, grid: Grid, count: int) -> np.ndarray:
        data, tops = self.request.data, [_top(self._prepare(index)[1]) for index in range(count)]
        return grid.lams(tops, tall=np.count_nonzero(data.weights) > data.X.shape[1])

    def solve(self, batch: tuple[int, ...], lams: np.ndarray) -> Path:
        (prepared, problem), request = self._prepare(batch[0]), self.request
        walk, found, refits = _from_null(problem), [], []
        limits = self.solver, request.tol, request.aim, self.max_iter
        for lam in request.lams_of([self.weightings[batch[0]]], lams)[0]:
            found.append(walk.fit(lam, *limits))
            if request.relax < 1:
                refit = Walk(on_support(problem, walk.x), walk.x, walk.a)
                refits.append(refit.fit(request.relax * lam, *limits))
            self.bar.update()
        fits = _joined(found)
        return prepared.restore(relaxed_fits(fits, _joined(refits)) if refits else fits)


def _joined(blocks: list[Fits]) -> Fits:
    return Fits(*(array[None, :, 0] for array in join_lanes([dataclasses.astuple(block) for block in blocks])))


def _with_kinks_alone(problem: Any) -> Any:
    """With the part of the penalty that holds coefficients at zero."""
    kinks = problem.penalty.proximal.majorizer(np.zeros(problem.design.size), np.float64(1))
    return dataclasses.replace(problem, penalty=Split((), kinks)).with_free_basis()


def _from_null(problem: Any) -> Walk:
    outline = problem.penalty.proximal.outline()
    if outline is not None and not outline.l1.any():
        return Walk(problem)
    null = Walk(_with_kinks_alone(problem))
    null.fit(ZEROING_LAM, *EXACTLY)
    walk = Walk(problem, null.x, null.a)
    walk.is_null = True
    return walk


def _top(problem: Any) -> Top:
    rows, walk = problem.rows(), _from_null(problem)

    def risk() -> float:
        return inner(rows.weights, rows.losses(problem.residuals(walk.x)))

    top, null_risk = Top.of(problem, Null(walk.x, problem.risk_grad(walk.a), rows.slope() / rows.spread())), risk()
    if not (top.zeroes and top.lam > 0):
        return top
    top = Top(top.lam * (1 + TOP_MARGIN), True)
    # Tied targets leave many multipliers, and those found may pull much harder than others. Any point that beats the
    # null model shows a lam at which it does so still, and such lams rise to the top (Dinkelbach's method).
    walk, lam, is_below = Walk(_with_kinks_alone(problem), walk.x, walk.a), 0.7 * top.lam, False
    for _ in range(MAX_TOP_SOLVES):
        value = walk.fit(lam, *EXACTLY).value.item()
        if value < null_risk * (1 - 1e-8) and value > risk():
            lam, is_below = min(lam * (null_risk - risk()) / (value - risk()) * (1 + TOP_MARGIN), top.lam), True
            if lam == top.lam:
                break
        elif is_below:
            break
        else:
            lam /= 2
    return Top(lam, True) if is_below else top
