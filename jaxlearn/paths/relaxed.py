"""The relaxed lasso: a fit selects the features, and a second one with a smaller lam is made on those alone."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np

from jaxlearn.design.recentred import Recentred
from jaxlearn.objective import Objective
from jaxlearn.paths.fits import Fits
from jaxlearn.penalties import FusedLasso
from jaxlearn.penalties.coordinatewise import L2, Box, Coordinatewise
from jaxlearn.penalties.structured import Structured
from jaxlearn.penalties.sums import terms_of
from jaxlearn.problems.linear import LinearProblem
from jaxlearn.status import Status
from jaxlearn.trees import scalar


def read_relax(relax: Any, objective: Objective) -> float:
    if relax is None:
        return 1.0
    if isinstance(relax, bool | np.bool_):
        raise ValueError("relax is the share of lam that the refit keeps: use relax=0 to refit with no penalty")
    terms = terms_of(objective.penalty)
    selects = all(isinstance(term, Coordinatewise | Structured) and not isinstance(term, FusedLasso) for term in terms)
    if not selects or all(isinstance(term, L2 | Box) for term in terms):
        raise ValueError(f"relax needs a built-in penalty that selects features, but the objective is '{objective}'")
    return scalar(relax, "relax", "between 0 and 1", lambda a: (a >= 0) & (a <= 1))


def on_support(problem: LinearProblem, x: np.ndarray) -> LinearProblem:
    """With zeros for the columns that x leaves out, so that all supports have one shape. A group has one lane."""
    outputs, design = problem.risk.loss.outputs or 1, problem.feature_design()
    outline = problem.penalty.proximal.outline()
    assert outline is not None
    kept = ((x != 0) | (outline.l1 == 0)).reshape(*x.shape[:-1], -1, outputs).any(axis=-1)
    masked = Recentred(design.mean, design.scale, design, np.zeros(kept.shape), kept * 1.0)
    if isinstance(design, Recentred):
        masked = dataclasses.replace(design, gain=design.gain * kept)
    baseline = problem.baseline._replace(start_grad=problem.baseline.start_grad * kept.repeat(outputs, axis=-1))
    problem = dataclasses.replace(problem, baseline=baseline)
    return eqx.tree_at(lambda own: own.design.inner if own.risk.loss.outputs else own.design, problem, masked)


def relaxed_fits(selecting: Fits, refits: Fits) -> Fits:
    """The refits, under the lambdas that chose their features. One has converged only if both fits did."""
    status = np.where(selecting.status == Status.CONVERGED, refits.status, selecting.status)
    return dataclasses.replace(refits, lam=selecting.lam, status=status, n_iter=selecting.n_iter + refits.n_iter)
