"""Every built-in prox against its definition, and every conjugate against Fenchel and Young's inequality."""

import functools
from types import SimpleNamespace

import cvxpy as cp
import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate

from jaxlearn import penalties
from jaxlearn.numerics.layout import Layout
from jaxlearn.penalties.sums import split
from tests.oracles import P
from tests.pairs import CURVATURE, DIFFERENCES, PENALTIES, SUMS, folded_slope

pytestmark = pytest.mark.usefixtures("x64")

WITHOUT_PROX = {"Generalized", "LinearConstraint", "Quadratic", "a plain function", "smooth lasso"}
CONVEX = {name: term for name, term in (PENALTIES | SUMS).items() if term.cvx and name not in WITHOUT_PROX}
draws = {"seed": st.integers(0, 999), "outputs": st.integers(1, 2), "lam": st.sampled_from([0.05, 0.4, 2.0])}


@functools.cache
def flat(name, outputs):
    penalty = split(CONVEX[name].ours, Layout(np.zeros((P, outputs))), np.float64).proximal
    methods = "value", "prox", "metric", "dual_shrinks", "conjugate", "prox_jacobian"
    return SimpleNamespace(
        separable=penalty.separable, **{name: in_float64(getattr(penalty, name)) for name in methods}
    )


def in_float64(method):
    compiled = jax.jit(method)

    def call(*arrays):
        with jax.enable_x64(True):
            found = compiled(*arrays)
            return found if isinstance(arrays[0], jax.core.Tracer) else jax.device_get(found)

    return call


def minimum(name, outputs, lam, rest):
    """Of lam * penalty(v) + rest(v), and the v."""
    v = cp.Variable((P, outputs))
    objective = cp.Minimize(lam * CONVEX[name].cvx(v) + rest(cp.vec(v, "C")))
    value = cp.Problem(objective, [v >= 0] * CONVEX[name].positive).solve(solver="CLARABEL", canon_backend="SCIPY")
    return value, None if v.value is None else v.value.ravel()


@pytest.mark.slow
@pytest.mark.parametrize("name", CONVEX)
@settings(max_examples=6)
@given(**draws)
def test_the_prox(name, seed, outputs, lam):
    penalty, rng = flat(name, outputs), np.random.default_rng(seed)
    point = rng.standard_normal(P * outputs).round(1)  # with ties and zeros
    steps = 1 / penalty.metric(rng.uniform(0.3, 3, point.shape))
    least, best = minimum(name, outputs, lam, lambda v: cp.square(v - point) @ (0.5 / steps))
    with np.errstate(all="ignore"):
        found = penalty.prox(point, steps, np.float64(lam))
    assert_allclose(found, best, atol=1e-3)
    assert penalty.value(found, np.float64(lam)) + (found - point) ** 2 @ (0.5 / steps) == pytest.approx(
        least, abs=1e-6
    )


@pytest.mark.parametrize("name", CONVEX)
@settings(max_examples=6)
@given(**draws)
def test_the_conjugate(name, seed, outputs, lam):
    """It is the supremum, and at a subgradient the inequality is an equality."""
    penalty, lam, point = flat(name, outputs), np.float64(lam), np.random.default_rng(seed).standard_normal(P * outputs)
    with np.errstate(all="ignore"):
        x = penalty.prox(point, np.ones_like(point), lam)
        pull = point - x
        shrink = max(penalty.dual_shrinks(pull, lam))
        assert shrink > 1 - 1e-9
        assert penalty.value(x, lam) + penalty.conjugate(shrink * pull, lam) == pytest.approx(pull @ x, abs=1e-8)
        for shrink in penalty.dual_shrinks(3 * pull, lam):
            inside = (1 - 1e-6) * shrink * 3 * pull
            least = minimum(name, outputs, lam, lambda v, inside=inside: 1e-9 * cp.sum_squares(v) - inside @ v)[0]
            assert penalty.conjugate(inside, lam) == pytest.approx(-least, abs=1e-5, rel=1e-5)


@given(seed=st.integers(0, 999))
def test_the_conjugate_of_a_quadratic(seed):
    w, other = np.random.default_rng(seed).standard_normal((2, P))
    pull = DIFFERENCES.T @ DIFFERENCES @ w
    conjugate = CURVATURE._conjugate(pull[None])
    assert CURVATURE(w) + conjugate == pytest.approx(pull @ w)
    assert CURVATURE(other) + conjugate > pull @ other


@pytest.mark.parametrize("name", ["MCP", "SCAD"])
@given(point=st.floats(0, 6), step=st.floats(0.1, 8), lam=st.floats(0.1, 1.5))
def test_a_concave_prox_is_the_global_minimum(name, point, step, lam):
    penalty, sizes = PENALTIES[name].ours, np.linspace(0, 7, 7001)
    values = integrate.cumulative_trapezoid(folded_slope(name, sizes, lam), sizes, initial=0)
    found = -penalty.prox(np.array([-point]), step, lam)
    assert penalty.value(found, lam) == pytest.approx(np.interp(found[0], sizes, values), abs=1e-5)
    least = np.min(values + (sizes - point) ** 2 / (2 * step))
    assert penalty.value(found, lam) + (found[0] - point) ** 2 / (2 * step) == pytest.approx(least, abs=1e-5)


@pytest.mark.parametrize("name", ["positive groups", "sorted net", "sparse fused"])
def test_a_traced_prox_and_its_derivative_are_the_host_s(name):
    penalty, point, lam = flat(name, 2), np.random.default_rng(0).standard_normal(2 * P), np.float64(0.2)
    with np.errstate(all="ignore"):
        value, jacobian = penalty.prox(point, np.ones(2 * P), lam), penalty.prox_jacobian(point, np.ones(2 * P), lam)
    traced = jax.jit(jax.jacfwd(lambda x: (penalty.prox(x, np.ones(2 * P), lam),) * 2, has_aux=True))(point)
    assert_allclose(traced[0], jacobian, atol=1e-9)
    assert_allclose(traced[1], value, atol=1e-12)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: penalties.GroupLasso([[0, 1], [1, 2]]), "overlapping groups"),
        (lambda: penalties.GroupLasso([{0, 1}, {1, 2}]), "overlapping groups"),
        (lambda: penalties.GroupLasso([["a", "b"], [0]]), "lists of column names"),
        (lambda: penalties.GroupLasso(["a", None]), "missing label"),
        (lambda: penalties.GroupLasso([0, 0, 1])(np.ones(4)), "covers 3 features, but there are 4"),
        (lambda: penalties.GroupLasso(2, [1, 2, 3])(np.ones(4)), "there are 2 groups"),
        (lambda: penalties.SLOPE([1, 2]), "never rises"),
        (lambda: penalties.FusedLasso([1, 2])(np.ones(4)), "have 3 differences"),
        (lambda: penalties.Quadratic([[1, 2], [2, 1]]), "eigenvalue -1"),
        (lambda: penalties.Quadratic([[1, 1], [0, 1]]), "symmetric"),
        (lambda: penalties.MCP(1), "above 1"),
        (lambda: penalties.SCAD(2), "above 2"),
        (lambda: (penalties.SLOPE() + penalties.FusedLasso()).prox(np.ones(2), 1, 1), "no exact prox"),
        (lambda: (penalties.SLOPE() + penalties.L1([1, 2])).prox(np.ones(2), 1, 1), "no exact prox"),
        (lambda: (penalties.MCP() + penalties.Box(-1, 1)).prox(np.ones(2), 1, 1), "no exact prox"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()
