"""The relaxed lasso: a fit selects the features, and a second one with a smaller lam is made on those alone."""

from typing import Any

import numpy as np

from jaxlearn.numerics.trees import scalar
from jaxlearn.objective import Objective
from jaxlearn.penalties import FusedLasso
from jaxlearn.penalties.coordinatewise import L2, Box, Coordinatewise
from jaxlearn.penalties.structured import Structured
from jaxlearn.penalties.sums import has_exact_prox, terms_of


def read_relax(relax: Any, objective: Objective) -> float:
    if relax is None:
        return 1.0
    if isinstance(relax, bool | np.bool_):
        raise ValueError("relax is the share of lam that the refit keeps: use relax=0 to refit with no penalty")
    terms = terms_of(objective.penalty)
    selects = all(isinstance(term, Coordinatewise | Structured) and not isinstance(term, FusedLasso) for term in terms)
    selects &= has_exact_prox(objective.penalty)
    if not selects or all(isinstance(term, L2 | Box) for term in terms):
        raise ValueError(
            f"relax needs a built-in penalty that selects features and has an exact prox, unlike '{objective}'"
        )
    return scalar(relax, "relax", "between 0 and 1", lambda a: (a >= 0) & (a <= 1))
