from collections.abc import Callable, Mapping, Sequence

import equinox as eqx
import numpy as np
from jaxtyping import Array

from jaxlearn.annotations import ArrayLike, Number, Targets
from jaxlearn.losses.base import Loss, read_outputs
from jaxlearn.losses.links import LINKS
from jaxlearn.numerics import trees
from jaxlearn.numerics.trees import PyTree, as_pytree, scalar


class Custom(Loss):
    """A user's function `fn(y, z)` of one sample, with what is known about it.

    Args:
        fn: a pure JAX function, or a callable pytree whose leaves are its parameters.
        convex: fn is convex in z. This earns a duality gap with `L2`, `ElasticNet` or a finite `Box`.
        lower_bound: a number that fn never goes below. With `convex`, this earns a gap with `L1` too.
        curvature: an upper bound on the second derivative in z, which gives the step 1/L and MM's bounds.
        prox: `prox(y, z, step)`, the minimizer over t of step * fn(y, t) + (t - z)^2 / 2. It saves searching for that.
        smooth: the derivative in z is continuous. The default is True unless `prox` is given. A kink needs `convex`.
        margin: y is a label, which `path` encodes: as -1 and +1, or with K outputs as 0 to K - 1.
        link: how `predict(kind="response")` gets the mean or the probabilities from z: "identity", "log", "logit",
            "probit", "cloglog" or "softmax".
        outputs: K if z is a vector of K predictions. `coef` then has shape (features, K).
        parameters: the first values of numbers or arrays that are fitted too, by name. fn gets them as keywords.
        positive: the names of those that must stay positive.

    >>> import jax.numpy as jnp
    >>> expectile = Custom(lambda y, z: jnp.where(y > z, 0.75, 0.25) * (y - z) ** 2, convex=True, lower_bound=0.0)
    >>> float(expectile(2.0, 0.0))
    3.0
    """

    fn: Callable[..., Array]
    prox: Callable[..., Array] | None = None
    lower_bound: float | None = None
    curvature: float | None = None
    convex: bool = eqx.field(static=True, default=False)
    smooth: bool = eqx.field(static=True, default=True)
    margin: bool = eqx.field(static=True, default=False)
    outputs: int | None = eqx.field(static=True, default=None)
    parameters: Mapping[str, Number] = eqx.field(default_factory=dict)
    fitted_positive: tuple[str, ...] = eqx.field(static=True, default=(), repr=False)
    link: str | None = eqx.field(static=True, default=None)

    def __init__(
        self,
        fn: Callable[..., Array],
        *,
        convex: bool = False,
        lower_bound: float | None = None,
        curvature: float | None = None,
        prox: Callable[[PyTree, Array, Array], Array] | None = None,
        smooth: bool | None = None,
        margin: bool = False,
        link: str | None = None,
        outputs: int | None = None,
        parameters: "Mapping[str, ArrayLike] | None" = None,
        positive: str | Sequence[str] = (),
    ) -> None:
        self.fn = as_pytree(fn, "the loss")
        self.prox = None if prox is None else as_pytree(prox, "the loss's prox")
        self.lower_bound = None if lower_bound is None else scalar(lower_bound, "lower_bound", "finite", np.isfinite)
        self.curvature = None if curvature is None else trees.positive(curvature, "curvature")
        self.convex = bool(convex)
        self.smooth = prox is None if smooth is None else bool(smooth)
        self.margin = bool(margin)
        self.outputs = read_outputs(outputs, "outputs", 1)
        if link not in (None, *LINKS):
            raise ValueError(f"link must be one of {LINKS} or None, but got {link!r}")
        if link == "softmax" and not self.outputs:
            raise ValueError("link='softmax' needs outputs, the number of classes")
        self.link = link
        given = dict(parameters or {})
        self.parameters = {name: trees.parameter(value, name, "finite", np.isfinite) for name, value in given.items()}
        self.fitted_positive = (positive,) if isinstance(positive, str) else tuple(positive)
        for name in self.fitted_positive:
            if name not in self.parameters:
                raise ValueError(f"positive names {name!r}, but the parameters are {list(self.parameters)}")
            trees.parameter(self.parameters[name], name, "positive", lambda a: a > 0)

    @property
    def fitted(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.parameters)

    def _first_parameters(self, y: Targets, z: Array, weights: Array) -> Mapping[str, Number]:
        return self.parameters

    def _with_parameters(self, parameters: Mapping[str, Number]) -> Loss:
        return trees.replace(self, parameters=parameters)

    def __call__(self, y: Targets, z: Array) -> Array:
        return self.fn(y, z, **self.parameters)
