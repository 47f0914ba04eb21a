"""Which work beside a fit is cheap enough to do unasked."""

from jaxlearn.numerics import costs
from jaxlearn.numerics.costs import Shape


def affords_singular_vectors(rows: int, columns: int) -> bool:
    """Whether a dense matrix is small enough to search for dependent columns."""
    return costs.certifies_whitened(Shape(rows, columns))


def affords_hessians(shape: Shape, count: int) -> bool:
    """Whether saving a result waits for a statistic that forms and inverts this many Hessians."""
    return costs.saves_hessians(shape, count)
