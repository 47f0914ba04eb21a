"""What a plan needs to know of a penalty."""

from typing import NamedTuple

import numpy as np

from jaxlearn.engine.algebra import narrow_bandwidth
from jaxlearn.engine.request import Request
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import is_traced
from jaxlearn.objective import Objective
from jaxlearn.penalties.coordinatewise import L2, Box
from jaxlearn.penalties.flat import Elastic
from jaxlearn.penalties.sums import is_ridge, terms_of
from jaxlearn.problems.build import Formulation
from jaxlearn.problems.duals import has_closed_dual


class Structure(NamedTuple):
    """Read from the penalty's numbers, or from the types of its terms where those numbers are traced.

    Attributes:
        has_bounded_free: some coefficient has a bound and no weight.
        is_ridge: it is `L2`, with one weight for all the outputs of a feature.
        penalizes: it has a term that is not a bound or a constraint.
        group_size: the coefficients that enter a working set together. None if there are no working sets.
        is_elastic: it is a sum of `L1`, `L2` and `Box`.
        has_elastic_part: the weights and bounds of its coefficients are known.
        has_closed_dual: with this loss, the dual problem is known in closed form.
        bandwidth: of the Hessian of its mapped terms, if that is banded.
    """

    has_kinks: bool
    has_bounds: bool = True
    has_bounded_free: bool = False
    is_ridge: bool = False
    penalizes: bool = True
    group_size: float | None = None
    is_convex: bool = True
    is_elastic: bool = False
    has_elastic_part: bool = False
    has_mapped_terms: bool = False
    has_closed_dual: bool = False
    has_convex_smooth_terms: bool = False
    bandwidth: int | None = None

    @classmethod
    def of(cls, request: Request) -> "Structure":
        read = _read_in_program if request.traced else _read
        return read(request.objective, request.data.X.shape[1] - request.spare_columns, request.dtype)


def _read(objective: Objective, features: int, dtype: np.dtype) -> Structure:
    formulation = Formulation.of(objective, features, dtype, described=False)
    penalty, proximal = formulation.penalty, formulation.penalty.proximal
    structure = _kinks_and_bounds(objective, formulation)
    return structure._replace(
        group_size=proximal.group_size() if penalty.selects and structure.has_kinks else None,
        is_convex=bool(proximal.convex),
        is_elastic=isinstance(proximal, Elastic),
        has_elastic_part=proximal.elastic_part() is not None,
        has_mapped_terms=bool(penalty.mapped),
        has_closed_dual=has_closed_dual(formulation.loss, penalty),
        has_convex_smooth_terms=bool(penalty.has_convex_smooth_terms),
        bandwidth=narrow_bandwidth(penalty),
    )


_read_in_program = compiled(_read)  # its result holds no array, so it is traced once and computes nothing


def _kinks_and_bounds(objective: Objective, formulation: Formulation) -> Structure:
    penalty, terms = formulation.penalty, terms_of(objective.penalty)
    if penalty.mapped:
        has_kinks = any(term._defines("prox") and not (isinstance(term, L2) or term.constraint) for term in terms)
        return Structure(has_kinks, penalizes=not all(term.constraint for term in terms))
    if (elastic := penalty.proximal.elastic_part()) is None:
        return Structure(has_kinks=True)
    if is_traced(elastic):
        has_bounds = any(isinstance(term, Box) for term in terms)
        is_only_l2 = bool(terms) and is_ridge(objective.penalty)
        return Structure(
            has_kinks=any(term._defines("prox") and not isinstance(term, L2 | Box) for term in terms),
            has_bounds=has_bounds,
            has_bounded_free=has_bounds and elastic.max_free > objective.intercept,
            is_ridge=is_only_l2 and not objective.loss.outputs and elastic.max_free <= 1,
            penalizes=not all(isinstance(term, Box) for term in terms),
        )
    is_bounded = (np.isfinite(elastic.lower) | np.isfinite(elastic.upper)) & (elastic.lower < elastic.upper)
    has_weight, l2 = elastic.l1 + elastic.l2 != 0, elastic.l2.reshape(-1, objective.loss.outputs or 1)
    is_only_l2 = not (elastic.l1.any() or is_bounded.any() or penalty.smooth)
    has_few_free = int(elastic.is_free().sum()) <= elastic.max_free <= l2.size / 2
    return Structure(
        has_kinks=bool(elastic.l1.any()),
        has_bounds=bool(is_bounded.any()),
        has_bounded_free=bool((is_bounded & ~has_weight).any()),
        is_ridge=is_only_l2 and has_few_free and bool(np.all(l2 == l2[:, :1])),
        penalizes=bool(penalty.smooth) or bool(has_weight.any()),
    )
