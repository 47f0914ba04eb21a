import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from scipy.optimize import minimize_scalar

import jaxlearn as jl
from jaxlearn import losses

pytestmark = pytest.mark.usefixtures("x64")

FORMULAS = [
    (losses.Squared(), lambda y, z: (y - z) ** 2 / 2),
    (losses.Logistic(), lambda y, z: np.logaddexp(0, -y * z)),
    (losses.Huber(0.5), lambda y, z: (y - z) ** 2 / 2 if abs(y - z) < 0.5 else 0.5 * abs(y - z) - 0.125),
    (losses.SquaredHinge(), lambda y, z: max(0, 1 - y * z) ** 2),
]
labels, predictions = st.sampled_from([-1.0, 1.0]), st.floats(-6, 6)


@pytest.mark.parametrize(("loss", "formula"), FORMULAS)
@given(y=labels, z=predictions)
def test_value_and_declarations(loss, formula, y, z):
    assert float(loss(y, z)) == pytest.approx(formula(y, z))
    assert loss(y, z) >= loss.lower_bound
    assert 0 <= jax.hessian(loss, argnums=1)(y, z) <= loss.curvature + 1e-12


@pytest.mark.parametrize(("loss", "formula"), FORMULAS)
@given(y=labels, z=predictions, other=predictions, shrink=st.floats(0.05, 1))
def test_fenchel_gap_matches_a_numerical_conjugate(loss, formula, y, z, other, shrink):
    u = shrink * float(jax.grad(loss, argnums=1)(y, other))
    search = minimize_scalar(lambda t: formula(y, t) - u * t, bounds=(-40, 40), options={"xatol": 1e-10})
    assert float(loss.fenchel_gap(y, z, u)) == pytest.approx(formula(y, z) - search.fun - u * z, abs=1e-7)


def test_logistic_is_finite_at_extremes():
    values, slopes = jax.vmap(jax.value_and_grad(losses.Logistic(), 1), (None, 0))(1.0, jnp.array([-1e4, 1e4]))
    assert values.tolist() == [1e4, 0]
    assert slopes.tolist() == [-1, 0]


def test_jit_never_confuses_classes_with_equal_fields():
    def shifted(shift):
        class Shifted(losses.Loss):
            def __call__(self, y, z):
                return (y - z) ** 2 + shift

        return Shifted()

    evaluate = jax.jit(lambda objective: objective.loss(1.0, 1.0))
    objectives = [jl.Objective(shifted(shift)) for shift in range(60)]
    assert [float(evaluate(objective)) for objective in objectives * 2] == list(range(60)) * 2


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: losses.Huber(0), ValueError, "delta must be positive"),
        (lambda: losses.Huber([1, 2]), ValueError, "delta must be one number"),
        (lambda: losses.Custom(jnp.subtract, curvature=-1), ValueError, "curvature must be positive"),
        (lambda: jl.Objective(losses.Squared), TypeError, r"pass an instance, as in Squared\(\)"),
        (lambda: jl.Objective("squared"), TypeError, "the loss must be a function"),
        (lambda: jl.Objective(jl.penalties.L1(), losses.Squared()), TypeError, "the loss first"),
    ],
)
def test_bad_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.parametrize("shrink", [0.0, 0.5, 1 - 1e-9, 1.0])
def test_the_logistic_gap_keeps_its_digits_at_any_margin(shrink):
    z = np.array([-800, -36, -5, 0, 5, 36, 300, 800.0])
    wrong, value = shrink * special.expit(-z), np.logaddexp(0, -z)
    expected = value + special.xlogy(wrong, wrong) + special.xlog1py(1 - wrong, -wrong) + wrong * z
    assert (abs(losses.Logistic().fenchel_gap(1.0, z, -wrong) - expected) <= 1e-14 * (1 + abs(z)) * value).all()
