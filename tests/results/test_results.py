import inspect
import itertools
import pickle

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes

import jaxlearn as jl

X, y = load_diabetes(return_X_y=True, as_frame=True)


@pytest.fixture(scope="module")
def path():
    loss = jl.losses.Custom(lambda y, z: jax.numpy.logaddexp(0, -y * z), margin=True)
    return jl.path(jl.Objective(loss, jl.penalties.L1()), X, np.where(y > 140, "high", "low"), n_lams=20)


def test_indexing(path):
    assert len(path) == len(list(path)) == 20
    assert isinstance(path[-1], jl.Fit)
    assert path[np.int64(3)].status is jl.Status.CONVERGED
    assert_array_equal(path[5:8].coef, path.coef[5:8])
    assert_array_equal(path[path.lams < path.lams[17]].lams, path.lams[18:])
    with pytest.raises(IndexError):
        path[20]


def test_predict(path):
    offset = np.arange(len(X))
    expected = path.coef @ X.to_numpy().T + path.intercept[:, None] + offset
    assert_allclose(path.predict(X, offset), expected)
    assert_allclose(path[7].predict(X[X.columns[::-1]], offset=offset), expected[7])
    assert_allclose(jax.jit(lambda fit, X: fit.predict(X))(path[7], X.to_numpy()), expected[7] - offset, atol=1e-5)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (X.drop(columns="bmi"), r"missing \['bmi'\]"),
        (np.ones((2, 3)), "X has 3 features"),
        (X.assign(bp=np.nan), "'bp'"),
    ],
)
def test_predict_refuses_other_tables(path, data, message):
    with pytest.raises(ValueError, match=message):
        path.predict(data)


def test_a_path_of_a_lambda_loss_pickles(path):
    assert_array_equal(pickle.loads(pickle.dumps(path)).predict(X), path.predict(X))


def test_summaries(path):
    assert "20 of 20 converged" in str(path)
    assert len(repr(path).splitlines()) < 15
    assert all(word in str(path[3]) for word in ("converged", "bmi", "intercept", "z > 0 predicts 'low'"))
    assert "sex" not in str(path[3])
    assert "Fit" in repr(jax.tree.map(np.shape, path[3]))


def test_to_frame(path):
    frame = path.to_frame()
    assert_array_equal(frame[X.columns], path.coef)
    assert_array_equal(frame.lam, path.lams)
    assert frame.converged.all()


def test_plot_names_each_curve_without_overlap(path):
    ax = path.plot()
    ax.figure.canvas.draw()
    curves = {line.get_label(): line.get_ydata() for line in ax.lines}
    assert_array_equal(curves["bmi"], path.coef[:, 2])
    assert {text.get_text() for text in ax.texts} == set(X.columns)
    heights = sorted(text.xyann[1] * ax.bbox.height for text in ax.texts)
    assert all(b - a > 9 * ax.figure.dpi / 72 for a, b in itertools.pairwise(heights))
    assert len(path.plot(plt.subplots()[1], max_labels=3).texts) == 3
    assert not path[:1].plot().texts
    plt.close("all")


def test_a_kernel_svm_describes_and_draws_its_support_vectors():
    rows, labels = X[["bmi", "s5"]][:80] * 20, np.where(y[:80] > 140, "high", "low")
    path = jl.path(jl.Objective(jl.losses.Hinge(), jl.penalties.L2(), kernel=jl.kernels.RBF()), rows, labels, n_lams=5)
    fit = path[3]
    assert f"{fit.free_support.sum()} free, {fit.bounded_support.sum()} bounded" in str(fit)
    assert_array_equal(path.to_frame().n_free_support, path.free_support.sum(axis=1))
    assert "dual coefficient" in path.plot().get_ylabel()
    assert_allclose(jax.jit(fit.predict)(rows.to_numpy()), fit.predict(rows), atol=1e-3)

    ax = fit.plot_boundary(rows, labels)
    boundary, margins, _, _, free, bounded = ax.collections[1:]
    assert_allclose(fit.predict(boundary.get_paths()[0].vertices), 0, atol=0.02)
    assert_allclose(fit.predict(margins.get_paths()[1].vertices), 1, atol=0.02)
    assert_array_equal(free.get_offsets(), rows[fit.free_support])
    assert_array_equal(bounded.get_offsets(), rows[fit.bounded_support])
    with pytest.raises(ValueError, match="the 80 training rows"):
        fit.plot_boundary(rows[:9], labels[:9])
    plt.close("all")


@pytest.mark.parametrize("thing", [jl.penalties.GroupLasso(), jl.penalties.SLOPE(), jl.losses.Logistic()])
def test_a_field_that_is_no_number_is_not_annotated_as_one(thing):
    """`cross_validate(grid=...)` would offer it as a number to vary."""
    for name, argument in inspect.signature(type(thing).__init__).parameters.items():
        assert getattr(thing, name, 0) is not None or "float" not in str(argument.annotation), name
