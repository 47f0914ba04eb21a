"""A compiled program may swap its products for other forms, which must give the same values."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxlearn.numerics.programs import compiled

SHAPES = (5,), (1, 5), (5, 1), (1, 1, 5), (3, 5), (5, 3), (5, 5), (2, 5, 3)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.complex128])
def test_products_of_any_shapes_keep_their_values_in_loops_and_branches(dtype):
    rng = np.random.default_rng(0)
    pairs = [[rng.integers(-9, 9, shape).astype(dtype) for shape in two] for two in itertools.product(SHAPES, SHAPES)]

    def products(xp, pairs):
        return [xp.tensordot(a, b, (a.shape.index(5), b.shape.index(5))) for a, b in pairs]

    def nested(pairs, flag):
        zeros = jax.tree.map(jnp.zeros_like, products(jnp, pairs))
        return jax.lax.fori_loop(
            0, 2, lambda _, old: jax.lax.cond(flag, lambda: products(jnp, pairs), lambda: old), zeros
        )

    for found, wanted in zip(compiled(nested)(pairs, np.True_), products(np, pairs), strict=True):
        assert_allclose(found, np.asarray(wanted), strict=True)


@pytest.mark.skipif(jax.__version_info__ < (0, 12, 1) or jax.default_backend() != "cpu", reason="no need for a swap")
def test_the_products_in_a_derivative_are_swapped_too(programs):
    matrix, vector = np.arange(12.0).reshape(3, 4), np.ones(4)
    grad = compiled(lambda matrix, vector: jax.grad(lambda v: jnp.sum((matrix @ v) ** 2))(vector))
    assert_allclose(grad(matrix, vector), 2 * matrix.T @ matrix @ vector)
    (only,) = (line for text in programs() for line in text.splitlines() if " dot(" in line)
    assert "[2,4]" in only
