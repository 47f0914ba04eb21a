import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxlearn as jl
from jaxlearn import Status, losses, penalties, solvers
from tests.marks import UNCONVERGED
from tests.oracles import LOSSES, PENALTIES, P, Reference, expectile, table, weights_and_offset

pytestmark = pytest.mark.usefixtures("x64")
LASSO = jl.Objective(losses.Squared(), penalties.L1())


class Wander(solvers.Solver):
    """Visits the given points, whatever they are worth."""

    points: np.ndarray

    def init(self, problem, x):
        return solvers.GradientDescent(1.0).init(problem, x)

    def step(self, problem, state):
        x = problem.prox(self.points[state.count, : state.x.size], 0.0)
        return state._replace(x=x, count=state.count + 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "penalty", "intercept"),
    [
        ("squared", "l1", True),
        ("squared", "groups", True),
        ("squared", "box", False),
        ("logistic", "weighted_l1", True),
        ("logistic", "capped_sum", True),
        ("huber", "weighted_net", True),
        ("huber", "positive_l1", True),
        ("squared_hinge", "weighted_l1", False),
        ("custom", "l1", True),
        ("custom", "weighted_l1", True),
        ("custom", "l2", False),
        ("negative", "l1", True),
    ],
)
@UNCONVERGED
@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), lam=st.sampled_from([0.003, 0.05, 0.4, 5.0]))
def test_the_gap_is_never_below_the_suboptimality_at_any_point(loss, penalty, intercept, seed, lam):
    X, y = table(seed, labels=LOSSES[loss].labels)
    weights, offset = weights_and_offset(seed)
    reference = Reference(loss, penalty, X, y, lam, weights, offset, intercept)
    # From far away to next to the optimum, moving all coordinates, or the intercept and the free features alone.
    moves = np.random.default_rng(seed).standard_normal((24, P + 1)) * np.geomspace(2, 1e-5, 24)[:, None]
    moves[::2] *= [1, 0, 0, 0, 1, 0, 1]
    points = np.r_[reference.coef, reference.intercept] + moves
    objective = jl.Objective(LOSSES[loss].ours, PENALTIES[penalty].ours, intercept=intercept)
    options = {"sample_weight": weights, "offset": offset, "solver": Wander(points), "tol": 0, "max_iter": 24}
    trace = jl.solve(objective, X, y, lam, trace=tuple_of, **options).trace

    values = np.array([reference.value(*point) for point in zip(*trace.recorded, strict=True)])
    np.testing.assert_allclose(trace.value, values, rtol=1e-10)
    assert np.all(trace.gap >= values - reference.minimum - 1e-8 * (1 + np.abs(values)))
    assert np.isfinite(trace.gap).all()


def tuple_of(parameters):
    return parameters


def test_the_gap_bounds_every_iterate_of_a_solver():
    X, y = table(3, labels=True)
    fit = jl.solve(jl.Objective(losses.Logistic(), penalties.L1()), X, y, 0.02, solver=solvers.Nesterov(), trace=True)
    seen = slice(int(fit.n_iter) + 1)
    assert fit.converged
    assert np.all(fit.trace.gap[seen] >= fit.trace.value[seen] - Reference("logistic", "l1", X, y, 0.02).minimum - 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "penalty", "lam", "has_gap"),
    [
        (losses.Squared(), penalties.L1(), 0.0, False),
        (losses.Squared(), penalties.Box(0), 0.1, False),
        (losses.Squared(), penalties.Box(-1, 1), 0.0, True),
        (losses.Squared(), None, 0.1, False),
        (expectile, penalties.L1(), 0.1, False),
        (losses.Custom(expectile, convex=True), penalties.L1(), 0.1, False),
        (losses.Custom(expectile, convex=True), penalties.ElasticNet(), 0.1, True),
    ],
)
def test_there_is_a_gap_where_one_closes(loss, penalty, lam, has_gap):
    fit = jl.path(jl.Objective(loss, penalty), *table(), [lam])[0]
    assert fit.converged
    assert np.isfinite(fit.gap) == has_gap
    assert fit.gap <= 1e-6 * fit.value if has_gap else fit.residual <= 1e-6


@UNCONVERGED
def test_the_residual_is_the_documented_one():
    X, y = table()
    X = X * [1, 100, 0.01, 1, 1, 1]

    def violation(coef, intercept):
        slopes = (X @ coef + intercept - y) / len(y)
        grad = (X - X.mean(axis=0)).T @ slopes
        excess = np.where(coef == 0, np.maximum(np.abs(grad) - 0.1, 0), np.abs(grad + 0.1 * np.sign(coef)))
        return max(np.max(excess / X.std(axis=0)), abs(slopes.sum()))

    coef = np.array([1.0, 0.0, -3.0, 0.0, 0.2, 0.0])
    fit = jl.solve(LASSO, X, y, 0.1, init=(coef, 0.3), max_iter=0)
    assert float(fit.residual) == pytest.approx(violation(coef, 0.3) / violation(0 * coef, 0))


def test_a_large_mean_of_y_does_not_pass_for_convergence():
    X, y = table()
    objective = jl.Objective(expectile, penalties.L1())
    plain, shifted = (jl.path(objective, X, y + shift, [0.01]) for shift in (0, 1e7))
    np.testing.assert_allclose(shifted.coef, plain.coef, atol=1e-4)


@UNCONVERGED
def test_a_small_step_is_not_convergence():
    fit = jl.solve(LASSO, *table(), 0.1, solver=solvers.GradientDescent(1e-18), max_iter=300)
    assert not fit.converged


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss",
    [
        losses.Custom(lambda y, z: jnp.log1p((y - z) ** 2), convex=True, lower_bound=0.0),
        losses.Custom(lambda y, z: (y - z) ** 2 - 1, convex=True, lower_bound=0.0),
    ],
)
def test_a_false_declaration_earns_no_gap(loss):
    objective = jl.Objective(loss, penalties.L1())
    for call in jl.path, jl.solve:
        with pytest.raises(ValueError, match="contradicts its declaration"):
            call(objective, *table(), 0.1)
    fit = jax.jit(lambda X, y: jl.solve(objective, X, y, 0.1))(*table())
    assert fit.status == Status.INVALID_INPUT
    assert np.isnan(fit.gap)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("distance", [0, 1e-3, 1e-5, 1e-7, 1e-9, 1e-11])
def test_the_gap_holds_when_unpenalized_columns_nearly_coincide(distance):
    X, y = table()
    objective = jl.Objective(losses.Squared(), penalties.L1([0, 0, 1, 1, 1, 1]))
    minimum = jl.path(objective, X * [1, distance > 0, 1, 1, 1, 1], y, [0.1], tol=1e-12).value[0]  # the same span
    X[:, 1] = X[:, 0] + distance * X[:, 1]
    fits = [jl.path(objective, X, y, [0.1])[0], jl.solve(objective, X, y, 0.1)]
    assert fits[0].converged or 0 < distance <= 1e-7
    if distance >= 1e-5:
        fits.append(jl.solve(objective, jnp.asarray(X, np.float32), y, 0.1))
    for fit in fits:
        assert fit.gap >= fit.value - minimum - 1e-4


def test_an_unpenalized_path_looks_past_a_small_residual():
    X, y = table()
    years = np.arange(1981.0, 2021.0)
    objective, y = jl.Objective(losses.Huber()), y + ((years - 2000) / 10) ** 3
    raw, centred = (jl.path(objective, np.c_[t, t**2, t**3, X[:, :3]], y, [0]) for t in (years, years - 2000))
    np.testing.assert_allclose(raw.value, centred.value, rtol=1e-6)
