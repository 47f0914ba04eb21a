import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxlearn as jl
from jaxlearn import losses, penalties
from tests.oracles import table

LASSO = jl.Objective(losses.Squared(), penalties.L1())
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L1())
X, y = table()
FRAME = pd.DataFrame(X, columns=list("abcdef"))


def spoiled(array, value):
    array = np.array(array)
    array[(5, 2)[: array.ndim]] = value
    return array


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.asfortranarray, jnp.asarray, pd.DataFrame])
def test_kinds_of_data(convert):
    assert_allclose(jl.path(LASSO, convert(X), convert(y), [0.1]).coef, jl.path(LASSO, X, y, [0.1]).coef, atol=1e-3)


def test_nullable_and_boolean_columns():
    frame = FRAME.assign(a=FRAME.a > 0, b=FRAME.b.round().astype("Int64"), c=FRAME.c.astype("Float64"))
    expected = jl.path(LASSO, frame.to_numpy(float), y, [0.1])
    assert_allclose(jl.path(LASSO, frame, pd.Series(y, dtype="Float64"), [0.1]).coef, expected.coef)


@pytest.mark.parametrize("classes", [(0, 1), (-4, 300), (False, True), ("no", "yes")])
@pytest.mark.parametrize("convert", [np.array, list, pd.Series, lambda y: pd.Series(y, dtype="category")])
def test_any_two_labels(classes, convert):
    path = jl.path(LOGISTIC, X, convert([classes[int(high)] for high in y > 0]), [0.05])
    assert tuple(path.classes) == tuple(path[0].classes) == classes
    assert_array_equal(path.coef, jl.path(LOGISTIC, X, np.sign(y), [0.05]).coef)


@pytest.mark.slow
@pytest.mark.parametrize("n", [40, 20_000])
def test_inputs_are_not_changed_and_results_repeat(n):
    arrays = [*table(n=n), np.array([0.01, 0.1]), np.arange(n) + 1.0, np.ones(n)]
    for array in arrays:
        array.flags.writeable = False
    first, second = (
        jl.path(LASSO, *arrays[:3], sample_weight=arrays[3], offset=arrays[4], standardize=True) for _ in "ab"
    )
    assert_array_equal(first.coef, second.coef)


@pytest.mark.slow
@pytest.mark.usefixtures("stays_sparse")
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": spoiled(X, np.nan)}, "X has NaN in row 5, column 2"),
        ({"X": spoiled(X, np.nan), "sample_weight": spoiled(y**2, 0)}, "X has NaN in row 5"),
        ({"X": spoiled(np.ones((20_000, 6)), np.nan), "y": np.ones(20_000)}, "X has NaN in row 5"),
        ({"X": FRAME.assign(c=spoiled(y, np.inf))}, "infinite value in row 5, column 'c'"),
        ({"X": FRAME.assign(c=pd.array([None] + [1] * 39, "Int64"))}, "NaN in row 0, column 'c'"),
        ({"X": FRAME.assign(c=pd.Timestamp(0))}, "column 'c' of X .* not numeric"),
        ({"X": FRAME.assign(c=[1, "?"] * 20)}, "column 'c' of X is partly numbers"),
        ({"X": X * 1j}, "real numbers"),
        ({"X": [[1, 2], [3]]}, "rectangular"),
        ({"X": X * 1e-200}, "too large or too small"),
        ({"X": sparse.csr_array(spoiled(X, np.nan))}, "X has NaN in row 5, column 2"),
        ({"X": sparse.csr_array(X * 1e-200)}, "too large or too small"),
        ({"X": sparse.csr_array(X * 1j)}, "real numbers"),
        ({"X": sparse.coo_array(y)}, "must have shape"),
        ({"sample_weight": [y**2, spoiled(y**2, -1)]}, r"sample_weight\[1\] is negative in row 5"),
        ({"sample_weight": np.ones((40, 3))}, r"rows = 40, not \(40, 3\)"),
        ({"X": X[:, 0]}, r"X.reshape\(-1, 1\)"),
        ({"X": X[:1], "y": y[:1]}, "at least two rows"),
        ({"y": y[:-1]}, "y must have one value for each of the 40 rows"),
        ({"y": spoiled(y, np.nan)}, "y has NaN in row 5"),
        ({"y": y * 1e200}, "not finite at the start"),
        ({"sample_weight": spoiled(y**2, -1)}, "sample_weight is negative in row 5"),
        ({"sample_weight": 0 * y}, "zero in every row"),
        ({"sample_weight": [1, 2]}, "sample_weight must have one value"),
        ({"offset": spoiled(y, np.inf)}, "offset has an infinite value in row 5"),
        ({"lams": [0.1, -1]}, r"lams\[1\] is -1"),
        ({"lams": [np.nan]}, "finite"),
        ({"lams": []}, "at least one"),
        ({"n_lams": 0}, "n_lams"),
        ({"lam_min_ratio": 2}, "lam_min_ratio"),
        ({"tol": -1}, "tol must be"),
        ({"max_iter": 1.5}, "max_iter must be"),
        ({"objective": LOGISTIC, "y": np.ones(40)}, "exactly two classes, but y has 1"),
        ({"objective": LOGISTIC, "y": np.arange(40) % 3}, "exactly two classes, but y has 3"),
        ({"objective": LOGISTIC, "y": y > 0, "sample_weight": y > 0}, "among the rows with a positive weight"),
        ({"objective": LOGISTIC, "y": pd.Series(["a", None] * 20)}, "missing label .* row 1"),
        ({"objective": LOGISTIC, "y": ["a", np.nan] * 20}, "missing label .* row 1"),
        ({"objective": jl.Objective(losses.Squared(), penalties.L1([1, 2]))}, r"shape \(2,\)"),
        (
            {"objective": jl.Objective(losses.Squared(), penalties.Box(1) + penalties.Box(None, 0))},
            "no point in common",
        ),
        ({"objective": jl.Objective(lambda y, z: -jnp.log(z))}, "not finite at the start"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        jl.path(**{"objective": LASSO, "X": X, "y": y} | change)
