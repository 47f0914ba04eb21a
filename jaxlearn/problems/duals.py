"""The multipliers of a linear model's terms."""

from typing import NamedTuple

from jaxlearn.losses.base import Loss
from jaxlearn.losses.piecewise import Piecewise
from jaxlearn.numerics.arrays import Scalar, Weights
from jaxlearn.penalties.mapped import SplitVariable
from jaxlearn.penalties.sums import Split


class Duals(NamedTuple):
    """What the method of multipliers knows of a fit besides its coefficients.

    Attributes:
        rows: under a loss with a kink, minus a slope of each row's loss.
        anchors: for a user's loss with a kink, the predictions at which those are slopes.
        split_variables: for each mapped term penalty(D x), its copy of D x and the multipliers of that equality.
    """

    rows: Weights | None = None
    anchors: Weights | None = None
    split_variables: tuple[SplitVariable, ...] = ()

    @property
    def term_multipliers(self) -> list[Weights]:
        return [variable.multipliers for variable in self.split_variables]

    def rescaled(self, factor: Scalar) -> "Duals":
        """The multipliers for a lam that is `factor` times as large."""
        variables = (variable._replace(multipliers=factor * variable.multipliers) for variable in self.split_variables)
        return self._replace(split_variables=tuple(variables))


def has_closed_dual(loss: Loss, penalty: Split) -> bool:
    """Whether `certify_nonsmooth` applies, which takes any multipliers. Otherwise `certify_balanced` is needed."""
    return isinstance(loss, Piecewise) and not penalty.mapped and (penalty.has_dual or not penalty.is_known_convex)
