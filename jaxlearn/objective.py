"""A loss and a penalty, with no data."""

from collections.abc import Callable

import equinox as eqx
from jaxtyping import Array

from jaxlearn import losses, migrations
from jaxlearn.kernels.base import Kernel, as_kernel
from jaxlearn.losses.coupled import is_shiftless
from jaxlearn.models import ModelLike, check_model, layout_of
from jaxlearn.numerics.trees import PyTree, replace
from jaxlearn.penalties.base import Penalty, as_penalty
from jaxlearn.penalties.sums import describe, located
from jaxlearn.tables import Names


class Objective(eqx.Module):
    """P(w, b) = sum_i v_i * loss(y_i, z_i) / sum_i v_i + lam * penalty(w), with z = X w + b + offset.

    With a `model`, z = model(x) + b + offset for each row x, and w is the model.

    The data, the sample weights v and lam come with each call of `solve` or `path`.

    Args:
        loss: a loss from `jaxlearn.losses`, or any smooth function `loss(y, z)` of one sample.
        penalty: a penalty from `jaxlearn.penalties`, any smooth function `penalty(w)`, or None.
        kernel: one from `jaxlearn.kernels`, or any function `k(x, z)` of two rows. w then lives in its Hilbert space,
            and the penalty must be `L2()`.
        model: an Equinox module, a `Model`, or any callable pytree that gives z for one row. Its floats are fitted, and
            start where they are. The loss must be smooth. A fit is a stationary point, and has no gap.
        intercept: whether to fit b, which is never penalized. `Cox` has none.

    >>> from jaxlearn import penalties
    >>> print(Objective(losses.Huber(), penalties.L1() + 0.1 * penalties.L2()))
    Huber loss, L1 + L2
    """

    loss: losses.Loss
    penalty: Penalty | None
    kernel: Kernel | None
    intercept: bool = eqx.field(static=True)
    model: ModelLike | None = None

    def __init__(
        self,
        loss: losses.Loss | Callable[[PyTree, Array], Array],
        penalty: Penalty | Callable[[Array], Array] | None = None,
        *,
        kernel: Kernel | Callable[[Array, Array], Array] | None = None,
        model: ModelLike | None = None,
        intercept: bool = True,
    ) -> None:
        if isinstance(loss, Penalty) or isinstance(penalty, losses.Loss):
            raise TypeError("Objective takes the loss first and the penalty second")
        self.loss = loss if isinstance(loss, losses.Loss) else losses.Custom(loss)
        self.penalty = None if penalty is None else as_penalty(penalty)
        self.kernel = None if kernel is None else as_kernel(kernel)
        self.intercept = bool(intercept) and not is_shiftless(self.loss)
        self.model = model
        if model is not None:
            check_model(model)
            if kernel is not None:
                raise ValueError("an objective takes a kernel or a model, not both")

    __setstate__ = migrations.restore

    def _matched(self, columns: Names) -> "Objective":
        """The objective with the penalty's weights, bounds and groups in the order of these columns.

        A model's penalty is matched to its leaves instead.
        """
        if self.penalty is None:
            return self
        if self.model is None:
            return replace(self, penalty=self.penalty._matched(columns))
        # Every term picks its leaves, so that none covers the intercept.
        return replace(self, penalty=located(self.penalty.on(lambda model: model), layout_of(self.model)))

    def __str__(self) -> str:
        kernel = f", {self.kernel} kernel" if self.kernel else ""
        model = "" if self.model is None else f", on a {type(self.model).__name__}"
        return f"{type(self.loss).__name__} loss, {describe(self.penalty)}{kernel}{model}"
