"""The part of a plan that the compiled programs read."""

import enum
from typing import NamedTuple

from jaxlearn.problems.algebra import LinearAlgebra


class Scope(enum.Enum):
    """What a solver iterates on between two certificates."""

    WHOLE = enum.auto()  # the problem as it is, with a certificate for every iterate
    WORKING_SET = enum.auto()
    ROW_SPACE = enum.auto()
    ORTHONORMAL = enum.auto()


class Capacity(NamedTuple):
    """The size of a subproblem that a program is compiled for, and how that subproblem's linear systems are solved."""

    features: int
    algebra: LinearAlgebra = LinearAlgebra()


class Method(NamedTuple):
    """The part of a plan that shapes the compiled programs.

    Attributes:
        lanes: the lambdas in a block.
        segment: the lambdas whose fits a program holds at a time. A longer path takes several segments.
        fits_null: the null model takes a fit of its own, because of a kink in the loss, bounds or mapped terms.
        shards: the devices that hold the rows.
        is_heavy: its work is worth several threads, however small its arrays are.
        may_be_unpenalized: a fit may be in effect unpenalized, as at lam = 0. Its certificate then whitens the columns.
        algebra: how the linear systems of the whole problem are solved.
        takes_turns: the weightings of a batch run one after another, each with its own `Cursor`.
    """

    scope: Scope
    lanes: int
    segment: int
    fits_null: bool = False
    keeps_multipliers: bool = False
    shards: int = 1
    is_heavy: bool = False
    may_be_unpenalized: bool = False
    algebra: LinearAlgebra = LinearAlgebra()
    takes_turns: bool = False
