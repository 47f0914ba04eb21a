"""What the engine carries from one call of `advance` to the next."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float

from jaxlearn.numerics.arrays import Count, CountLike, Flag, Mask, Numbers, Scalar, Vector, Weights
from jaxlearn.numerics.trees import PyTree
from jaxlearn.problems.certificates.certificate import Certificate
from jaxlearn.problems.duals import Duals
from jaxlearn.results.fitted_model import Scaling
from jaxlearn.solvers.loop import Run


class Limits(NamedTuple):
    tol: Scalar
    aim: Scalar  # at most tol: a fit with a gap goes on to this, but has not failed if it ends between the two
    max_iter: CountLike


class Point(NamedTuple):
    """Where one lambda's fit stands."""

    x: Vector
    grad: Vector  # of the risk and any mapped terms, or a guess at it
    multipliers: Duals | None = None


class Lane(NamedTuple):
    """One lambda's fit. Stacked, these are a block or a segment of the path."""

    lam: Scalar
    point: Any  # a `Point`, or that of a dual problem or a model
    certificate: Certificate
    status: Count
    n_iter: Count
    n_rejections: Count  # the rounds in which the certificate refused what the solver took to be converged


class PathState(NamedTuple):
    """The state of the path of one weighting of the rows.

    Attributes:
        fits: the fits of the segment, without their gradients.
        previous: two finished lambdas and their points, from which the next block is extrapolated.
        runs: the block's runs, for a solver that sees the whole problem. A run may pause before its lambda is done.
    """

    fits: Lane
    block: Lane
    previous: tuple[Float[Array, "2"], Any]
    runs: Run | None


class Cursor(NamedTuple):
    """The position in a segment. The weightings share it, and so move together, unless `Method.takes_turns`."""

    done: Count  # the lambdas that are finished
    fresh: Flag  # the next block has yet to start
    overflowed: Flag  # it needs a larger working set


class Segment(NamedTuple):
    """Consecutive lambdas of one weighting, padded to a fixed length.

    Attributes:
        supports: for a relaxed fit, the x whose features it may use, and where it starts.
    """

    lams: Numbers
    supports: Float[Array, "segment size"] | None = None


class Outcome(NamedTuple):
    """One fit, in the data's own units, with any padding."""

    coef: Any  # a vector, None with a kernel, or for the stacked fits of a wide path a `CompactCoef`
    intercept: Scalar
    value: Scalar
    gap: Scalar
    residual: Scalar
    status: Count
    n_iter: Count
    dual_coef: Weights | None = None
    bounded_support: Mask | None = None
    margin: Scalar | None = None
    row_coef: Vector | None = None
    loss_parameters: dict[str, Array] | None = None
    multipliers: Duals | None = None  # for derivatives
    squared_norm: Scalar | None = None  # of a dual problem's w
    scaling: Scaling | None = None  # of a model's rows. `coef` then holds its flat parameters.

    @property
    def w(self) -> Vector:
        """What a solver has found: the coefficients, or those of a kernel."""
        w = self.dual_coef if self.coef is None else self.coef
        assert w is not None
        return w

    def fields(self) -> dict[str, PyTree]:
        """Those that a result has too."""
        return {name: value for name, value in self._asdict().items() if name not in ("multipliers", "squared_norm")}
