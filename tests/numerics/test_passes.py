import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.jet import jet
from numpy.testing import assert_allclose

from jaxlearn.numerics.passes import Metered, counted, shared_by, uncounted

MATRIX = np.array([[2.0, 1.0], [1.0, 3.0]], np.float32)


def times(x):
    return counted(MATRIX @ x)


def halved(x):
    """Until it is short, which from (4, 0) takes three products and from (1, 0) one."""
    return jax.lax.while_loop(lambda x: x[0] > 0.5, lambda x: x / 2 + 0 * times(x), x)


def constants(x):
    with uncounted():
        return times(x)


def outputs(x):
    with shared_by(2):
        return jax.vmap(times)(jnp.stack([x, -x]))


def scanned(x):
    return jax.lax.scan(lambda carry, scale: (carry, halved(scale * carry)), x, jnp.array([1.0, 0.25]), reverse=True)


CASES = {
    "plain": (times, 0.5),
    "autodiff": (jax.grad(lambda x: times(x).sum()), 1),
    "vmap": (lambda x: jax.vmap(times)(jnp.stack([x] * 3)), 1.5),
    "fori_loop": (lambda x: jax.lax.fori_loop(0, 4, lambda _, x: times(x), x), 2),
    "while": (halved, 1.5),
    "the test of a while": (lambda x: jax.lax.while_loop(lambda x: times(x)[0] > 2, lambda x: x / 2, x), 1.5),
    "while under vmap": (lambda x: jax.vmap(halved)(jnp.stack([x, x / 4])), 3),
    "cond": (lambda x: [jax.lax.cond(x[0] > threshold, lambda: times(times(x)), lambda: x) for threshold in (0, 9)], 1),
    "jit": (jax.jit(lambda x: times(halved(x))), 2),
    "scan": (scanned, 2),
    "cg": (lambda x: jax.scipy.sparse.linalg.cg(times, x, maxiter=2)[0], 1.5),
    "constants": (constants, 0),
    "outputs": (outputs, 0.5),
}


@pytest.mark.parametrize(("fn", "passes"), CASES.values(), ids=CASES)
def test_products_are_counted_through_any_control_flow_and_results_are_unchanged(fn, passes):
    @jax.jit
    def run(x):
        metered = Metered(fn, x)
        result, varying = metered(x)
        return result, fn(x), metered.fixed + varying

    result, expected, count = run(jnp.array([4.0, 0.0]))
    jax.tree.map(assert_allclose, result, expected)
    assert count == passes


def test_taylor_mode_passes_through_a_mark():
    value, (slope,) = jax.jit(lambda x: jet(lambda x: counted(x) ** 2, (x,), ((1.0,),)))(3.0)
    assert (value, slope) == (9, 6)
