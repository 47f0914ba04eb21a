"""How a fit ended."""

import enum


class Status(enum.IntEnum):
    """The values of a result's `status`.

    >>> Status(1).message
    'ran out of iterations; raise max_iter or loosen tol'
    """

    CONVERGED = 0
    MAX_ITER = 1
    PRECISION = 2
    NOT_FINITE = 3
    INFEASIBLE = 4
    INVALID_INPUT = 5
    INDEFINITE = 6
    INTERPOLATED = 7

    @property
    def message(self) -> str:
        return _MESSAGES[self]


_MESSAGES = {
    Status.CONVERGED: "converged",
    Status.MAX_ITER: "ran out of iterations; raise max_iter or loosen tol",
    Status.PRECISION: (
        "stalled at the limit of the precision; rescale the data, loosen tol, "
        "or look for an undeclared kink in the loss or the penalty with jaxlearn.check"
    ),
    Status.NOT_FINITE: (
        "met a value that is not finite; the step may be too long, or the objective or its gradient undefined there"
    ),
    Status.INFEASIBLE: (
        "infeasible: the constraints leave no feasible point that this precision can resolve, as when classes overlap "
        "in a hard margin"
    ),
    Status.INVALID_INPUT: (
        "invalid input: NaN or infinite data, a negative lam, tol or weight, labels other than -1 and +1 "
        "for a margin loss or 0 to K - 1 for other classes, targets outside the loss's range, counts all zero, "
        "no event, a loss that breaks its declared convexity or lower bound, a kernel that is not symmetric, "
        "or lam = 0 in a dual problem"
    ),
    Status.INDEFINITE: (
        "met negative curvature: the kernel's matrix is not positive semi-definite, so the fit is at best a "
        "stationary point, and has no gap"
    ),
    Status.INTERPOLATED: "interpolated between two lambdas, and not solved, because the path no longer has its data",
}
