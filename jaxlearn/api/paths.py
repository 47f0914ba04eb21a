"""From the engine's fits to the results that users get."""

import contextlib
import math
from collections.abc import Generator

import jax
import numpy as np

from jaxlearn.engine import run
from jaxlearn.engine.reductions import Solved
from jaxlearn.engine.request import Request
from jaxlearn.numerics.lanes import take_lanes
from jaxlearn.numerics.storage import is_wide_path
from jaxlearn.numerics.trees import PyTree
from jaxlearn.results import Path
from jaxlearn.results.compact import CompactCoef
from jaxlearn.results.fitted_model import FittedModel


def fit_paths(request: Request) -> Generator[Path, None, None]:
    """One path for each weighting, in turn. Later ones may be under way, so close this if it is left unfinished."""
    with contextlib.closing(run.fit(request)) as batches:
        for solved in batches:
            yield from paths_in(solved, request)


def paths_in(solved: Solved, request: Request) -> list[Path]:
    data, fields = request.data, solved.fits.fields()
    fields["lam"] = solved.lam
    scaling = fields.pop("scaling")
    if request.objective.model is not None:
        scaling = scaling if request.standardize else None
        model = FittedModel.of(request.objective, fields["coef"], scaling, data.X.shape[1])
        fields |= {"coef": None, "fitted_model": model}
    if isinstance(coef := fields["coef"], CompactCoef) and not is_wide_path(request.n_lams, math.prod(coef.shape[2:])):
        fields["coef"] = coef.expanded()
    if not request.traced:  # what comes from a device is read-only
        fields = jax.tree.map(lambda array: np.require(array, requirements="W"), fields)
    about: dict[str, PyTree] = {"labels": data.labels, "feature_names": data.feature_names, "basis": solved.basis}
    return [
        Path._of(**take_lanes(fields, place), **about, has_offset=data.has_offset, link=data.link)
        for place in range(len(solved.weightings))
    ]
