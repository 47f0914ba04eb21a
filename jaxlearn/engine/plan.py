"""What is decided before a path starts, from shapes and from the form of the objective."""

from typing import NamedTuple

import numpy as np

from jaxlearn.engine.method import Method, Scope
from jaxlearn.numerics import costs, storage
from jaxlearn.numerics.costs import Shape
from jaxlearn.numerics.trees import is_traced
from jaxlearn.objective import Objective
from jaxlearn.penalties.coordinatewise import L2, Box
from jaxlearn.penalties.elastic import Elastic
from jaxlearn.penalties.sums import is_ridge, terms_of
from jaxlearn.problems.build import Formulation
from jaxlearn.problems.duals import has_closed_dual

SEGMENT = 100  # lambdas whose fits a program holds at a time, so that a new number of lambdas needs no compiling
NEWTON_STEPS = 10  # in a typical update of the multipliers, under a loss with a kink


class Plan(NamedTuple):
    """How a path will be computed.

    Attributes:
        capacities: the sizes of the working set, in features. Each is compiled only if it is reached.
        weightings: how many weightings share a program, as a batch.
        budget: the steps between two returns to the host.
        whitens: a fit at lam = 0 has the scope ORTHONORMAL.
        streams: how many batches of weightings run side by side.
        in_memory: how many weightings may be prepared at a time.
    """

    method: Method
    capacities: tuple[int, ...]
    weightings: int
    budget: int
    whitens: bool
    streams: int
    in_memory: int


class Structure(NamedTuple):
    """What is known of a penalty: from its numbers, or from its terms where those are traced."""

    has_kinks: bool
    has_bounds: bool
    has_bounded_free: bool  # a coefficient with a bound and no weight
    is_ridge: bool  # with one weight for all the outputs of a feature
    weighs: bool = True  # it has a term that is not a bound or a constraint

    @classmethod
    def of(cls, objective: Objective, model: Formulation) -> "Structure":
        penalty, terms = model.penalty.proximal, terms_of(objective.penalty)
        if model.penalty.mapped:
            weighs = not all(term.constraint for term in terms)
            has_kinks = any(term._defines("prox") and not (isinstance(term, L2) or term.constraint) for term in terms)
            return cls(has_kinks, True, False, False, weighs)
        if (elastic := penalty.elastic_part()) is None:
            return cls(True, True, False, False)
        if is_traced(elastic):
            has_bounds = any(isinstance(term, Box) for term in terms)
            has_kinks = any(term._defines("prox") and not isinstance(term, L2 | Box) for term in terms)
            weighs = not all(isinstance(term, Box) for term in terms)
            ridge = bool(terms) and is_ridge(objective.penalty) and not objective.loss.outputs and elastic.max_free <= 1
            return cls(has_kinks, has_bounds, has_bounds and elastic.max_free > model.intercept, ridge, weighs)
        bounded = (np.isfinite(elastic.lower) | np.isfinite(elastic.upper)) & (elastic.lower < elastic.upper)
        l2 = elastic.l2.reshape(-1, objective.loss.outputs or 1)
        ridge = not (elastic.l1.any() or bounded.any() or model.penalty.smooth) and bool(np.all(l2 == l2[:, :1]))
        ridge &= int(elastic.is_free().sum()) <= elastic.max_free <= l2.size / 2
        weighs = bool(model.penalty.smooth) or bool((elastic.l1 + elastic.l2).any())
        free = bounded & (elastic.l1 + elastic.l2 == 0)
        return cls(bool(elastic.l1.any()), bool(bounded.any()), bool(free.any()), bool(ridge), weighs)


def make_plan(
    objective: Objective,
    model: Formulation,
    shape: Shape,
    n_lams: int,
    n_weightings: int,
    *,
    whole: bool,
    traced: bool,
    has_zero: bool,
    shortcuts: bool = True,
    shards: int = 1,
    is_stiff: bool = False,
    used_rows: int | None = None,
) -> Plan:
    """Choose how to compute a primal path.

    Args:
        shape: of the design, with the column of ones.
        whole: the solver sees the whole problem, with no working set.
        has_zero: a lam may be 0.
        is_stiff: it is a ridge problem on a wide sparse X, on which iterations would be slow.
        used_rows: the most rows that have a weight in any one weighting.
    """
    structure, is_smooth = Structure.of(objective, model), not model.by_multipliers
    scope, part = Scope.WHOLE if whole else Scope.WORKING_SET, shape
    capacities: tuple[int, ...] = (shape.features,)
    if model.penalty.selects and structure.has_kinks:
        group_size = max(model.penalty.proximal.group_size() / shape.outputs, 1)
        part = shape._replace(features=costs.likely_capacity(shape, group_size, used_rows))
        # A traced path compiles all its capacities, reached or not.
        few = tuple(sorted({part.features, shape.features}))
        capacities = few if traced else costs.capacities(shape, part.features, n_lams * n_weightings)
    elif (
        shortcuts
        and not whole
        and is_smooth
        and structure.is_ridge
        and shards == 1
        and (costs.reduces_to_row_space(shape) or (is_stiff and shape.entries is not None))
    ):
        scope, part = Scope.ROW_SPACE, shape._replace(features=shape.rows)

    lanes = costs.SOLVER_LANES if whole else costs.block_width(shape, part)
    # Without convexity the start decides which minimum is found. The rows on a kink differ for each lambda.
    lanes = min(lanes, n_lams) if is_smooth and model.penalty.proximal.convex else 1
    segment = -(-(n_lams if traced else costs.segment_length(shape, n_lams, SEGMENT)) // lanes) * lanes
    has_own_null = structure.has_bounded_free or bool(model.penalty.mapped) or not model.loss.smooth
    fits_null = structure.has_kinks and has_own_null
    is_unheld = has_zero or not structure.weighs
    balances = not (is_smooth or has_closed_dual(model.loss, model.penalty))  # as `certificates/balanced.py` needs
    is_unheld = (is_unheld or traced) and shape.entries is None if balances else is_smooth and is_unheld
    may_be_unpenalized = is_unheld and costs.certifies_whitened(shape)
    method = Method(scope, lanes, segment, fits_null, traced and not is_smooth, shards, lanes > 1, may_be_unpenalized)
    is_quadratic = isinstance(model.penalty.proximal, Elastic) and not (structure.has_kinks or structure.has_bounds)
    method = method._replace(solves_by_cg=is_quadratic and is_smooth and not (whole or costs.forms_hessian(part)))
    in_memory = costs.weightings_in_memory(shape, lanes, segment)
    weightings, streams = (n_weightings, 1) if traced else costs.weightings_at_once(shape, in_memory, n_weightings)
    weightings = min(weightings, n_weightings)
    # The other scopes begin with a large factorization, which wants all of BLAS. A mesh's devices must keep in step.
    streams = streams if scope is Scope.WORKING_SET and shards == 1 else 1
    whitens = not (is_smooth or balances or whole or structure.has_bounds) and costs.whitens(shape)
    whitens &= model.penalty.proximal.elastic_part() is not None
    budget = costs.steps_between_pauses(part, lanes, weightings * (1 if is_smooth else NEWTON_STEPS))
    return Plan(method, capacities, weightings, budget, whitens, streams, in_memory)


def make_dual_plan(shape: Shape, n_lams: int, n_weightings: int, *, traced: bool, shards: int = 1) -> Plan:
    """`shape` is that of the space's matrix."""
    weightings, lanes = costs.dual_lanes(shape, n_weightings)
    lanes, size = -(-n_lams // -(-n_lams // lanes)), Shape(shape.rows, shape.rows + shape.features)
    segment = -(-(n_lams if traced else costs.segment_length(size, n_lams, SEGMENT)) // lanes) * lanes
    method = Method(Scope.WHOLE, lanes, segment, is_heavy=not storage.fits_in_cache(shape.cells * lanes * weightings))
    in_memory = costs.weightings_in_memory(shape, lanes, segment)
    streams = costs.weightings_at_once(shape, in_memory, 1)[1] if weightings == 1 and shards == 1 else 1
    return Plan(
        method, (), weightings, costs.dual_steps_between_pauses(shape, lanes * weightings), False, streams, in_memory
    )
