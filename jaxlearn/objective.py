"""A loss and a penalty, with no data."""

from collections.abc import Callable

import equinox as eqx
from jaxtyping import Array

from jaxlearn import losses
from jaxlearn.kernels.base import Kernel, as_kernel
from jaxlearn.losses.coupled import is_shiftless
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.penalties.base import Penalty, as_penalty
from jaxlearn.penalties.sums import describe
from jaxlearn.tables import Names


class Objective(eqx.Module):
    """P(w, b) = sum_i v_i * loss(y_i, z_i) / sum_i v_i + lam * penalty(w), with z = X w + b + offset.

    The data, the sample weights v and lam come with each call of `solve` or `path`.

    Args:
        loss: a loss from `jaxlearn.losses`, or any smooth function `loss(y, z)` of one sample.
        penalty: a penalty from `jaxlearn.penalties`, any smooth function `penalty(w)`, or None.
        kernel: one from `jaxlearn.kernels`, or any function `k(x, z)` of two rows. w then lives in its Hilbert space,
            and the penalty must be `L2()`.
        intercept: whether to fit b, which is never penalized. `Cox` has none.

    >>> from jaxlearn import penalties
    >>> print(Objective(losses.Huber(), penalties.L1() + 0.1 * penalties.L2()))
    Huber loss, L1 + L2
    """

    loss: losses.Loss
    penalty: Penalty | None
    kernel: Kernel | None
    intercept: bool = eqx.field(static=True)

    def __init__(
        self,
        loss: losses.Loss | Callable[[PyTree, Array], Array],
        penalty: Penalty | Callable[[Array], Array] | None = None,
        *,
        kernel: Kernel | Callable[[Array, Array], Array] | None = None,
        intercept: bool = True,
    ) -> None:
        if isinstance(loss, Penalty) or isinstance(penalty, losses.Loss):
            raise TypeError("Objective takes the loss first and the penalty second")
        self.loss = loss if isinstance(loss, losses.Loss) else losses.Custom(loss)
        self.penalty = None if penalty is None else as_penalty(penalty)
        self.kernel = None if kernel is None else as_kernel(kernel)
        self.intercept = bool(intercept) and not is_shiftless(self.loss)

    def _matched(self, columns: Names) -> "Objective":
        """The objective with the penalty's weights, bounds and groups in the order of these columns."""
        return self if self.penalty is None else replace(self, penalty=self.penalty._matched(columns))

    def __str__(self) -> str:
        kernel = f", {self.kernel} kernel" if self.kernel else ""
        return f"{type(self.loss).__name__} loss, {describe(self.penalty)}{kernel}"
