"""What the cost model says of work outside a planned fit."""

from jaxlearn.numerics import costs
from jaxlearn.numerics.storage import Shape


def affords_singular_vectors(rows: int, columns: int) -> bool:
    """Whether a dense matrix is small enough to search for dependent columns."""
    return costs.certifies_whitened(Shape(rows, columns))


def affords_statistic(shape: Shape, count: int) -> bool:
    """Whether saving a result waits for a statistic that forms and inverts this many Hessians."""
    return costs.saves_hessians(shape, count)


def affords_hessian(shape: Shape) -> bool:
    """Whether Newton steps on a design of this shape form their Hessian."""
    return costs.forms_hessian(shape)
