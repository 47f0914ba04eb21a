"""How a problem's linear systems are solved. The engine chooses, in `engine/algebra.py`, and solvers only read.

A choice changes how long a fit takes, and never what its certificate proves.
"""

from typing import Literal, NamedTuple

SLOW_SHARE = 0.3  # a Newton step that leaves more of the violation calls for a new Hessian, whatever that costs


class LinearAlgebra(NamedTuple):
    """The choices for a primal problem.

    Attributes:
        forms_hessian: a linear model's Hessian is a matrix. Otherwise it is applied as two products with the design.
        in_float32: that matrix is formed in float32, until a run has taken many steps.
        by_cg: conjugate gradients take the Newton steps, since each model is a convex quadratic with no matrix.
        factorizes: factorizations of the matrix finish a model on which FISTA is slow.
        factorizes_at_once: a few factorizations cost less than FISTA, so an active-set method starts without it.
        lanes_in_turn: the lanes of a block finish their models one after another, so none waits for the slowest.
        slow_share: a step that leaves more than this share of the violation calls for a new Hessian.
        bandwidth: the mapped terms whose band is at most this wide are factorized, to precondition conjugate gradients.
        prefers_row_space: under a ridge penalty, the rows' principal components are cheaper than the columns.
    """

    forms_hessian: bool = True
    in_float32: bool = False
    by_cg: bool = False
    factorizes: bool = True
    factorizes_at_once: bool = False
    lanes_in_turn: bool = False
    slow_share: float = SLOW_SHARE
    bandwidth: int | None = None
    prefers_row_space: bool = False


class DualAlgebra(NamedTuple):
    """The choices for the space of a dual problem.

    Attributes:
        system: a Newton system has an equation for each row of X, or for each column, or is never formed and is solved
            by conjugate gradients.
        newton_cost: the cost of a Newton step, in steps of dual ascent. It is a polynomial in the number of rows with
            curvature, and these are its coefficients from the constant up.
        system_sizes: the increasing sizes to which a system among the rows is padded.
        skips_ascent: Newton steps are so cheap that dual ascent would only delay them.
    """

    system: Literal["rows", "columns", "cg"]
    newton_cost: tuple[float, ...]
    system_sizes: tuple[int, ...] = ()
    skips_ascent: bool = False
