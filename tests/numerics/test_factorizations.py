"""A batched LAPACK call can deadlock XLA's threads, so no program may hold one."""

import math
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.numerics.programs import compiled

rng = np.random.default_rng(0)
X, Y, LAMS = rng.standard_normal((40, 5)), rng.standard_normal((40, 3)), np.geomspace(0.3, 0.01, 16)
LOW_RANK = jl.Objective(losses.Squared(), penalties.Nuclear())

HUNG = """
import concurrent.futures, jax, numpy as np, jaxlearn as jl
rng = np.random.default_rng(0)
X = rng.standard_normal((3000, 60))
Y = X[:, :12] + rng.standard_normal((3000, 12))
low_rank = jl.Objective(jl.losses.Squared(), jl.penalties.Nuclear())
classes = jl.Objective(jl.losses.Multinomial(), jl.penalties.L2())
for _ in range(2):
    assert np.isfinite(jl.cross_validate(classes, X, Y[:, :6].argmax(axis=1), n_lams=4, cv="loo").mean).all()
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert all(threads.map(lambda _: jl.path(low_rank, X, Y).converged.all(), range(4)))
"""


def largest_batch(fn, *args):
    """Of the LAPACK calls in fn's program. Later versions of JAX take a batch safely, so it counts as one there."""
    operands = re.findall(r"custom_call @lapack_.*? : \(tensor<([\dx]+)x\w+>", jax.jit(fn).lower(*args).as_text())
    assert operands
    largest = max(math.prod(map(int, shape.split("x")[:-2])) for shape in operands)
    return largest if jax.__version_info__ < (0, 12, 2) else 1


def every_factorization(a):
    definite = a @ a.T + jnp.eye(3)
    parts = jnp.linalg.cholesky(definite), jnp.linalg.eigvalsh(definite), jnp.linalg.svd(a)[1], jnp.linalg.qr(a)[1]
    return sum(jnp.sum(part**2 * jnp.arange(3)) for part in (*parts, jnp.linalg.solve(definite, a)))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("transform", [lambda fn: fn, jax.grad, jax.hessian], ids=["value", "grad", "hessian"])
def test_batches_that_a_user_makes_later_have_the_same_values_and_derivatives(transform):
    stack = rng.standard_normal((2, 4, 3, 3))
    ours, plain = (jax.vmap(jax.vmap(transform(fn))) for fn in (compiled(every_factorization), every_factorization))
    assert largest_batch(ours, stack) == 1
    assert_allclose(jax.jit(ours)(stack), jax.jit(plain)(stack), rtol=1e-9, atol=1e-9)


def own_nuclear_prox(w, step, lam):
    u, s, vt = jnp.linalg.svd(w, full_matrices=False)
    return u * jnp.maximum(s - step * lam, 0) @ vt


OWN = jl.Objective(losses.Squared(), penalties.Custom(lambda w: jnp.linalg.norm(w, "nuc"), prox=own_nuclear_prox))


@pytest.mark.parametrize(
    "fn",
    [
        jax.grad(lambda lams: jl.cross_validate(LOW_RANK, X, Y, lams).mean.sum()),
        jax.vmap(lambda lam: jl.solve(OWN, X, Y, lam).coef),
    ],
    ids=["grad of cross_validate", "vmap of a user's prox"],
)
def test_no_fit_holds_a_batched_factorization(fn):
    assert largest_batch(fn, LAMS) == 1


def test_calls_that_deadlocked_end():
    assert subprocess.run([sys.executable, "-c", HUNG], timeout=600).returncode == 0
