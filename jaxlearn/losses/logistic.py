import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlearn.annotations import Label
from jaxlearn.losses.base import Loss


class Logistic(Loss):
    """log(1 + exp(-y z)), for labels y in {-1, +1}.

    It becomes `Binomial` if y is a pair (successes, failures), or lies in [0, 1] and has a fraction.

    Args:
        positive: the label that z > 0 predicts. The default is the one that sorts last.

    >>> round(float(Logistic()(1.0, 0.0)), 4)
    0.6931
    """

    positive: "Label | None" = eqx.field(static=True, default=None, kw_only=True)

    convex = True
    margin = True
    link = "logit"
    lower_bound = 0.0
    curvature = 0.25

    def __call__(self, y: Array, z: Array) -> Array:
        return _softplus(-y * z * 1.0)

    def fenchel_gap(self, y: Array, z: Array, u: Array) -> Array:
        wrong = -y * u  # the dual point's probability of the other label
        # The loss's term log(1 + small) is folded into the entropy's two logarithms, which saves a third.
        small = jnp.exp(-abs(y * z))
        logs = wrong * jnp.log(jnp.where(wrong > 0, wrong * (1 + small), 1))
        logs += (1 - wrong) * jnp.log1p(jnp.where(wrong < 1, small * (1 - wrong) - wrong, 0))
        return jnp.where((wrong >= 0) & (wrong <= 1), jnp.maximum(-y * z, 0) + logs - u * z, jnp.inf)


class Binomial(Logistic):
    """y log(y / m) + (1 - y) log((1 - y) / (1 - m)), with m = 1 / (1 + exp(-z)): half the binomial deviance.

    y is a proportion, whose number of trials is its `sample_weight`. Or it is the counts (successes, failures), as a
    tuple, as two columns, or as a dict or frame with those names. Their sum then multiplies the weights.

    >>> import jaxlearn as jl
    >>> fit = jl.path(jl.Objective(Binomial()), [[0.0], [1.0]], ([1, 6], [3, 2]), [0.0])[0]
    >>> fit.predict([[0.0], [1.0]], kind="response").round(3).tolist()
    [0.25, 0.75]
    """

    margin = False
    real_target = True
    _domain_message = "proportions between 0 and 1"

    def _in_domain(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def __call__(self, y: Array, z: Array) -> Array:
        # Written in lead = z - logit(y), the loss stays accurate near a perfect fit.
        is_mixed = (y > 0) & (y < 1)
        share = jnp.where(is_mixed, y, 0.5)
        lead = z - (jnp.log(share) - jnp.log1p(-share))
        share, size = jnp.where(lead > 0, 1 - share, share), jnp.where(lead > 0, lead, -lead)
        mixed = jnp.log1p(share * jnp.expm1(-size)) + share * size
        return jnp.where(is_mixed, mixed, _softplus(jnp.where(y > 0, -z, z) * 1.0))

    def fenchel_gap(self, y: Array, z: Array, u: Array) -> Array:
        mean, slack = y + u, 4 * jnp.finfo(z.dtype).eps
        return jnp.where((mean >= -slack) & (mean <= 1 + slack), self(jnp.clip(mean, 0, 1), z), jnp.inf)


# All the derivatives share one exponential. Those of `jnp.logaddexp` need its logarithm, which is far slower.


@jax.custom_jvp
def _softplus(t: Array) -> Array:
    return jnp.maximum(t, 0) + jnp.log1p(jnp.exp(-abs(t)))


@jax.custom_jvp
def _sigmoids(t: Array) -> tuple[Array, Array]:
    """sigmoid(t) and sigmoid(-t)."""
    small = jnp.exp(-abs(t))
    return jnp.where(t > 0, 1, small) / (1 + small), jnp.where(t > 0, small, 1) / (1 + small)


@_softplus.defjvp
def _softplus_jvp(t: tuple[Array], change: tuple[Array]) -> tuple[Array, Array]:
    return _softplus(*t), _sigmoids(*t)[0] * change[0]


@_sigmoids.defjvp
def _sigmoids_jvp(t: tuple[Array], change: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    up, down = _sigmoids(*t)
    return (up, down), (up * down * change[0], -up * down * change[0])
