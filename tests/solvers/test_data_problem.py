"""What a solver may ask of a problem, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import jaxlearn as jl
from jaxlearn import losses, penalties
from jaxlearn.engine.families import Nonsmooth
from jaxlearn.engine.prepare import design_of
from jaxlearn.numerics.programs import compiled
from jaxlearn.numerics.trees import replace
from jaxlearn.operators import SparseMatrix
from jaxlearn.problems.build import Formulation
from tests.oracles import BENT, classes, table, weights_and_offset

pytestmark = pytest.mark.usefixtures("x64")
ROWS = np.array([3, 0, 3, 17, 39])
FORMS = {
    "dense": lambda X: X,
    "sparse": lambda X: SparseMatrix.of_scipy(sparse.csc_array(X), X.shape),
    "operator": lambda X: jl.Operator(jax.tree_util.Partial(jnp.matmul, X), X.shape),
}


def mostly_zeros(X):
    """With a full column, an empty one and an empty row."""
    kept = np.random.default_rng(0).random(X.shape) < [1, 0.8, 0.3, 0.3, 0.1, 0]
    kept[17, 1:] = False
    return X * kept


def problem_of(objective, X, y, weights, offset, centred=False):
    model = Formulation.of(objective, X.shape[1], float)
    problem = model.problem(design_of(X, weights, True, True)[0], y, weights, offset).indexed()
    problem = problem if objective.loss.smooth else Nonsmooth.of(problem)[0]
    return replace(problem, raw=not centred, lam=jnp.asarray(0.3))


@compiled
def everything(objective, X, y, weights, offset, x, r, centred):
    problem = problem_of(objective, X, y, weights, offset, centred)
    z, batch, entries = problem.times(x), problem.on_rows(ROWS), jnp.arange(len(x))
    return {
        "times": z,
        "transposed": problem.transposed_times(r),
        "slopes": problem.loss_slopes(z),
        "batch": batch.grad(x),
        "rows": problem.row_smoothness(),
        "coordinates": problem.coordinate_smoothness(),
        "grad": jax.lax.map(lambda j: problem.coordinate_grad(x, z, j), entries),
        "added": jax.vmap(lambda j: problem.add_column(z, j, 2.0))(entries),
        "prox": jax.vmap(lambda j: problem.coordinate_prox(x[j], 0.5, j))(entries),
        "drawn": problem.sample_rows(jax.random.key(0), 20_000),
    }


@pytest.mark.parametrize(
    ("form", "outputs", "centred"),
    [("dense", 1, False), ("sparse", 1, False), ("sparse", 3, True), ("operator", 1, False)],
)
def test_each_method_follows_its_formula_and_ignores_held_out_rows(form, outputs, centred):
    (X, y), (v, offset), rng = (
        table(labels=True) if outputs == 1 else classes(),
        weights_and_offset(),
        np.random.default_rng(1),
    )
    X, used = mostly_zeros(X), v > 0
    v, shape = v / v.sum(), (40,) if outputs == 1 else (outputs, 40)
    assert not used[ROWS].all() and used[ROWS].any()
    x, r, offset = rng.standard_normal(7 * outputs), rng.standard_normal(shape), offset * (outputs == 1)
    objective = jl.Objective(losses.Logistic() if outputs == 1 else losses.Multinomial(3), penalties.L1())
    found = everything(objective, FORMS[form](X), y, v, offset if outputs == 1 else np.zeros(()), x, r, centred)

    A, W = used[:, None] * np.c_[X - centred * (v @ X), np.ones(40)], x.reshape(7, outputs)
    z, c = (A @ W).T, 0.25 if outputs == 1 else 0.5
    slopes = used * (-y * special.expit(-y * (z + offset)) if outputs == 1 else special.softmax(z, 0) - np.eye(3)[y].T)
    expected = {
        "times": z,
        "transposed": r @ A if outputs == 1 else (r @ A).T,
        "slopes": slopes,
        "batch": (slopes[:, ROWS] @ A[ROWS]).T / len(ROWS),
        "rows": c * (A**2).sum(axis=1),
        "coordinates": c * (v @ A**2).repeat(outputs),
        "grad": (v * slopes @ A).T,
        "added": np.array([(A @ (W + 2 * unit.reshape(W.shape))).T for unit in np.eye(x.size)]),
        "prox": np.r_[W[:-1] - W[:-1].clip(-0.15, 0.15), W[-1:]],
    }
    for name, reference in expected.items():
        assert_allclose(found[name].ravel(), reference.ravel(), atol=1e-12, err_msg=name)
    shares = np.bincount(found["drawn"], minlength=40) / 20_000
    assert not shares[~used].any() and (abs(shares - v) <= 4 * np.sqrt(v / 20_000)).all()

    X[~used], y[~used] = 1e6 * X[~used], y[~used][::-1]
    again = everything(objective, FORMS[form](X), y, v, offset if outputs == 1 else np.zeros(()), x, r, centred)
    jax.tree.map(assert_array_equal, again, found)


@compiled
def proxes(objective, X, y, weights, offset, z, step):
    problem = problem_of(objective, X, y, weights, offset)
    return problem.loss_prox(z, step), problem.loss_slopes(z)


@pytest.mark.parametrize(
    "loss", [losses.EpsilonInsensitive(0.3), losses.Poisson(), BENT], ids=["tube", "smooth", "own"]
)
def test_the_losss_prox_is_a_minimum_and_its_slopes_are_subgradients(loss):
    (X, y), (v, offset) = table(), weights_and_offset()
    y, z, step = abs(y), np.r_[abs(y[:20]) - offset[:20], X[20:, 0]], 0.7  # half of them on a kink
    found, slopes = proxes(jl.Objective(loss), X, y, v / v.sum(), offset, z, np.float64(step))
    value, grid = jax.jit(lambda y, u: jax.vmap(loss, (None, 0))(y, u)), np.linspace(-6, 6, 120_001)
    for i in np.flatnonzero(v)[::3]:
        values, here = np.asarray(value(y[i], grid + z[i] + offset[i])), float(loss(y[i], z[i] + offset[i]))
        assert abs(z[i] + grid[np.argmin(values + grid**2 / (2 * step))] - found[i]) <= 1e-4
        assert (values >= here + float(slopes[i]) * grid - 1e-12).all()
    assert not found[v == 0].any() and not slopes[v == 0].any()
