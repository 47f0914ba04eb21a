import copy
import datetime
import decimal
import io
import pickle
import re

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

import jaxlearn as jl
from jaxlearn import estimators, losses, penalties
from jaxlearn.inputs import read_features
from jaxlearn.levels import level_finder, text_levels, written_numbers
from tests.oracles import N, table

NUMBERS, SIGNAL = table()
COLOUR = np.array(["red", "green", "blue"])[np.arange(N) % 3]
FRAME = pd.DataFrame({"a": NUMBERS[:, 0], "colour": COLOUR, "flag": NUMBERS[:, 2] > 0, "b": NUMBERS[:, 1]})
NAMES = "a", "colour[blue]", "colour[green]", "colour[red]", "flag", "b"
X = np.column_stack([FRAME.a, *(level == COLOUR for level in ("blue", "green", "red")), FRAME.flag, FRAME.b])
y = SIGNAL + 2 * (COLOUR == "red")
LASSO = jl.Objective(losses.Squared(), penalties.L1())


def polars_of(frame):
    return pl.DataFrame({name: column.tolist() for name, column in frame.items()})


def fit_of(penalty, X=FRAME, lam=0.05):
    return jl.path(jl.Objective(losses.Squared(), penalty), X, y, [lam], tol=1e-12)[0]


FORMS = {
    "text": FRAME,
    "objects": FRAME.astype(object).assign(b=[decimal.Decimal(number) for number in FRAME.b]),
    "nullable": FRAME.convert_dtypes(),
    "categorical": FRAME.assign(colour=pd.Categorical(COLOUR, ["blue", "green", "red"])),
    "polars": polars_of(FRAME),
    "polars categorical": polars_of(FRAME).cast({"colour": pl.Categorical}),
    "polars enum": polars_of(FRAME).cast({"colour": pl.Enum(["blue", "green", "red"])}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_the_array_through_every_entry_point(form):
    frame, before = FORMS[form], copy.deepcopy(FORMS[form])
    target = pl.Series(y) if "polars" in form else pd.Series(y)
    calls = [
        lambda X, y: jl.path(LASSO, X, y, [0.05])[0],
        lambda X, y: jl.solve(LASSO, X, y, 0.05),
        lambda X, y: jl.cross_validate(LASSO, X, y, [0.05]).best,
        lambda X, y: estimators.PenalizedRegressor(lam=0.05).fit(X, y).fit_,
    ]
    for call in calls:
        fit, wanted = call(frame, target), call(X, y)
        assert fit.feature_names == NAMES
        assert_allclose(fit.coef, wanted.coef, atol=1e-5)
        for other in FRAME.assign(id="x").iloc[:, ::-1], polars_of(FRAME)[:, ::-1].with_columns(id=None), X:
            assert_allclose(fit.predict(other), wanted.predict(X), atol=1e-5)
    model = estimators.Lasso(0.05).fit(frame, target)
    assert model.feature_names_.tolist() == list(NAMES) and model.n_features_in_ == 4
    assert_allclose(model.predict(frame[:1]), estimators.Lasso(0.05).fit(X, y).predict(X[:1]))
    assert frame.equals(before)


@given(st.lists(st.tuples(st.sampled_from(["x", "y", "18-25", "é [1]"]), st.integers(-2, 2)), min_size=1, max_size=9))
def test_the_encoding_is_pandas_dummies(rows):
    frame = pd.DataFrame(rows, columns=["text", "code"]).astype({"code": "category"})
    assert_array_equal(read_features(frame).matrix, pd.get_dummies(frame))


def test_levels_of_any_kind_are_remembered_and_saved(tmp_path):
    frame = FRAME.assign(colour=pd.cut(np.arange(N) % 3, 3), flag=pd.Categorical(np.arange(N) % 2 + 1))
    fit = fit_of(penalties.L1(), frame)
    fit.save(tmp_path / "fit")
    for kept in jl.load(tmp_path / "fit"), pickle.loads(pickle.dumps(fit)), jax.tree.map(np.asarray, fit):
        assert_allclose(kept.predict(frame[2:3].astype({"flag": float})), fit.predict(frame)[2:3])
        with pytest.raises(ValueError, match=r"column 'flag' of X has the level 3 in row 1, .* are 1, 2"):
            kept.predict(frame[:2].assign(flag=[1, 3]))


@pytest.mark.parametrize("convert", [pd.DataFrame, polars_of])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["u", "v", None], "missing value in row 2, column 'b'"),
        (["1.5", "2.5", "?"], r"column 'b' .* row 2 is '\?'"),
        *(
            (values, "column 'b' .* numbers written as text")
            for values in (["1", "2"], ["1,5", "2,5"], ["12%", "5%"], ["$1,200", "$80"], ["2024-01-05", "2024-02-11"])
        ),
        *(
            (values, "column 'b' .* numbers written as text")
            for values in (["12kg", "7kg"], ["34 years", "51 years"], ["5-Jan-24", "6-Feb-24"], ["R1,200", "R1,300"])
        ),
        (["Ash", "Ash ", "ash", "Elm"], "column 'b' of X has the spellings 'Ash', 'Ash ', 'ash'"),
        (["u", "v", ""], "missing value in row 2, column 'b'"),
        (["u", " "], "missing value in row 1, column 'b'"),
        ([f"p{row}" for row in range(N)], "column 'b' .* every row"),
        ([1.0, None], "NaN in row 1, column 'b'"),
        ([True, False, None], "NaN in row 2, column 'b'"),
        ([datetime.date(2020, 1, 1)], "column 'b' of X has the type"),
    ],
)
def test_errors_name_the_column_and_the_row(convert, values, message):
    frame = convert(FRAME.assign(b=pd.Series((values * N)[:N], dtype=object)))
    for call in lambda: jl.path(LASSO, frame, y, [0.05]), lambda: estimators.Lasso().fit(frame, y):
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("levels", [["0 No", "1 Yes"], ["1a", "1b", "2a"], ["E11.9", "I10"], ["March", "May"]])
def test_labels_with_digits_or_months_stay_levels(levels):
    assert text_levels(levels * 2, "b") == tuple(levels)


def test_what_predict_cannot_read():
    fit = fit_of(penalties.L1())
    for frame, message in [
        (FRAME.drop(columns="colour"), r"missing \['colour'\]"),
        (FRAME.assign(a="x"), "column 'a' of X has the type"),
        (pd.concat([FRAME, FRAME.a], axis=1), "'a' repeats"),
        (polars_of(FRAME).lazy(), "collect"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.predict(frame)
    assert fit.predict(FRAME[:0]).shape == (0,)


NUMBERS_AS_TEXT = "1.5|-3|1e-5|1 200|1'200.50|(1,200)|+5%|€5|USD 1,200|1.2M|12 kg|10:30|05/01/2024|2024-01|5 Jan 2024"
NUMBERS_AS_TEXT += "|05-Jan-2024|Jan 5, 2024|2024-01-05T10:00:00+01:00"
LEVELS_AS_TEXT = "18-25|18 - 25|18 to 25|10-20%|$10-$20|65+|<18|(0, 10]|p1234|SKU-1234|1st|2B|4WD|type 2|Q1|3 rooms"


def test_which_texts_look_like_numbers():
    for text in NUMBERS_AS_TEXT.split("|"):
        column = {text, re.sub(r"\d", "7", text)}
        assert written_numbers(column) == column
    assert written_numbers(set(LEVELS_AS_TEXT.split("|"))) == set()


def test_a_categorical_is_taken_at_its_word():
    levels = ["ash", "Ash", "Ash ", "", "1,5"]
    for frame in (
        pd.DataFrame({"c": pd.Categorical(levels, levels)}),
        pl.DataFrame({"c": levels}, {"c": pl.Enum(levels)}),
    ):
        assert_array_equal(read_features(frame).matrix, np.eye(5))


DECLARED = FRAME.assign(colour=pd.Categorical(COLOUR, ["unused", "blue", "green", "red"]))
UNUSED = DECLARED[:1].assign(colour="unused")


@pytest.mark.parametrize("penalty", [penalties.L1(), penalties.L2(), penalties.GroupLasso()], ids=str)
def test_under_a_penalty_a_level_without_rows_has_the_coefficient_zero(penalty):
    fit, without = fit_of(penalty, DECLARED), fit_of(penalty)
    assert fit.feature_names[1] == "colour[unused]" and fit.coef[1] == 0
    assert_allclose(np.delete(fit.coef, 1), without.coef, atol=1e-5)
    assert_allclose(fit.predict(UNUSED), without.predict(X[:1] * [1, 0, 0, 0, 1, 1]), atol=1e-5)
    assert fit.df == pytest.approx(without.df, abs=1e-4)


@pytest.mark.filterwarnings("error")
def test_without_a_penalty_a_level_without_rows_is_not_predicted(tmp_path):
    fit = fit_of(penalties.L1(), DECLARED, 0.0)
    pd.testing.assert_frame_equal(fit.summary(), fit_of(penalties.L1(), FRAME, 0.0).summary())
    fit.save(tmp_path / "fit")
    models = [model.fit(DECLARED, y) for model in (estimators.Ridge(0), estimators.PenalizedRegressor(lam=0))]
    for model in fit, jl.load(tmp_path / "fit"), jl.solve(LASSO, DECLARED, y, 0.0), *models:
        assert_allclose(model.predict(DECLARED), X @ np.linalg.lstsq(X, y)[0], atol=1e-2)
        with pytest.raises(ValueError, match=r"level 'unused' .* Without a penalty"):
            model.predict(UNUSED)


def test_a_search_scores_a_declared_level_that_has_one_row():
    frame = DECLARED.copy()
    frame.loc[0, "colour"] = "unused"
    ours, theirs = (
        GridSearchCV(ridge, {"alpha": [1e4, 8]}, error_score="raise").fit(table, y)
        for ridge, table in ((estimators.Ridge(), frame), (Ridge(), pd.get_dummies(frame)))
    )
    assert ours.best_params_ == {"alpha": 8}
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize(
    "levels",
    [
        ["1", "2", "4+"],
        ["01", "1.50", "x"],
        ["True", "False", "unknown"],
        ["2024-01-05", "2024-02-05", "2024-03-05"],
        [datetime.date(2024, month, 5) for month in (1, 2, 3)],
        pd.date_range("2024-01-05", periods=3),
        pd.date_range("2024-01-05", periods=3, freq="h", tz="Europe/Paris"),
    ],
    ids=lambda levels: repr(levels[0]),
)
def test_new_rows_may_come_through_a_csv_file(levels):
    frame = FRAME.assign(colour=pd.Categorical.from_codes(np.arange(N) % 3, levels))
    text = frame[:2].to_csv(index=False)
    for model in fit_of(penalties.L1(), frame), estimators.Lasso(0.05).fit(frame, y):
        for rows in pd.read_csv(io.StringIO(text)), pl.read_csv(io.StringIO(text), try_parse_dates=True):
            assert_allclose(model.predict(rows), model.predict(frame[:2]))


def test_a_value_that_could_be_two_levels_is_neither():
    assert level_finder(["01", "1"])(1) is None and level_finder(["1", "2"])("01") is None


def test_a_sparse_frame_of_several_types():
    frame = (
        pd.DataFrame(X)
        .astype({1: bool, 2: int})
        .astype({1: "Sparse[bool]", 2: "Sparse[int]"} | dict.fromkeys((0, 3, 4, 5), pd.SparseDtype(float, 0)))
    )
    assert sparse.issparse(read_features(frame).matrix)
    for columns in frame, frame.astype({0: "Sparse[float]"}), frame.assign(extra=X[:, 5]).drop(columns=5):
        assert_allclose(
            fit_of(penalties.L1(), columns).predict(columns), fit_of(penalties.L1(), X).predict(X), atol=1e-5
        )
    assert_allclose(estimators.Lasso(0.05).fit(frame, y).coef_, estimators.Lasso(0.05).fit(X, y).coef_, atol=1e-5)


def test_many_levels_stay_sparse():
    codes = np.arange(200_000) % 50_000
    matrix, names = read_features(pl.DataFrame({"x": codes + 1.0, "postcode": [f"p{code}" for code in codes]}))
    assert sparse.issparse(matrix) and matrix.nnz == 400_000 and matrix[7, names.index("postcode[p7]")] == 1


GROUPS = [0, 1, 1, 1, 2, 3]
BY_NAME = {
    "weights": (penalties.L1({"a": 0, "colour": 2, "colour[red]": 3}), penalties.L1([0, 2, 2, 3, 1, 1])),
    "a series": (penalties.L1(pd.Series({"b": 0.0, "colour": 2})), penalties.L1([1, 2, 2, 2, 1, 0])),
    "each column": (penalties.L1([0, 2, 1, 1]), penalties.L1([0, 2, 2, 2, 1, 1])),
    "bounds": (
        penalties.L1() + penalties.Box({"b": 0, "a": None}, {"colour": 0.5}),
        penalties.L1() + penalties.Box([None] * 5 + [0], [None, 0.5, 0.5, 0.5, None, None]),
    ),
    "a factor is a group": (penalties.GroupLasso(), penalties.GroupLasso(GROUPS)),
    "its weight": (penalties.GroupLasso(weights={"b": 3}), penalties.GroupLasso(GROUPS, [1, 3**0.5, 1, 3])),
    "lists": (penalties.GroupLasso([["b", "a"]], [2]), penalties.GroupLasso([0, 1, 1, 1, 2, 0], [2, 3**0.5, 1])),
    "a dict of lists": (
        penalties.GroupLasso({"look": ["colour", "flag"]}, {"look": 3, "a": 2}),
        penalties.GroupLasso([0, 1, 1, 1, 1, 2], [2, 3, 1]),
    ),
    "a dict of labels": (penalties.GroupLasso({"b": 7, "a": 7}), penalties.GroupLasso([0, 1, 1, 1, 2, 0])),
    "a series of labels": (
        penalties.GroupLasso(pd.Series({"b": "u", "flag": "v", "colour": "v", "a": "u"})),
        penalties.GroupLasso([0, 1, 1, 1, 1, 0]),
    ),
}


@pytest.mark.parametrize("name", BY_NAME)
def test_penalties_by_name_are_those_by_position(name):
    named, placed = (penalty._matched(read_features(FRAME).names) for penalty in BY_NAME[name])
    w = np.array([3.0, -2.0, 0.4, 1.5, -0.7, -2.5])
    assert_allclose(named.prox(w, 1.0, 0.3), placed.prox(w, 1.0, 0.3), rtol=1e-6)
    if name in ("weights", "a factor is a group"):
        fit = fit_of(BY_NAME[name][0])
        assert fit.gap <= 1e-12 * fit.value
        assert_allclose(fit.coef, fit_of(BY_NAME[name][1], X).coef, atol=1e-6)


@pytest.mark.parametrize(
    ("penalty", "given", "message"),
    [
        (penalties.L1({"color": 0}), FRAME, "name 'color', which is not a column"),
        (penalties.MCP(weights={"a": 0}), X, "X has no column names"),
        (penalties.GroupLasso([["a", "c"]]), FRAME, "name 'c'"),
        (penalties.GroupLasso([["a", "b"], ["b", "flag"]]), FRAME, "overlapping"),
        (penalties.GroupLasso(weights={"c": 1}), FRAME, "name 'c'"),
        (penalties.Box({"b": 1}, {"b": 0}), FRAME, "empty.*column 'b'"),
    ],
)
def test_names_that_fit_nothing(penalty, given, message):
    with pytest.raises(ValueError, match=message):
        fit_of(penalty, given)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_factor_without_a_penalty_has_a_reference_level():
    fit = fit_of(penalties.L1({"colour": 0}))
    assert fit.coef[1] == 0
    assert_allclose(np.delete(fit.coef, 1), fit_of(penalties.L1([1, 0, 0, 1, 1]), np.delete(X, 1, 1)).coef, atol=1e-6)
    wanted = X @ np.linalg.lstsq(X, y)[0]
    assert_allclose(jl.solve(LASSO, FRAME, y, 0.0, init=np.ones(6)).predict(FRAME), wanted, atol=1e-3)
    no_intercept = jl.path(
        jl.Objective(losses.Squared(), intercept=False),
        FRAME.assign(flag=1 * FRAME.flag).astype({"flag": "category"}),
        y,
        [0],
    )[0]
    assert (no_intercept.coef == 0).tolist() == [False] * 4 + [True, False, False]


@pytest.mark.filterwarnings("error")
def test_the_reference_is_exactly_zero_and_has_a_weight():
    beside = fit_of(penalties.L1({"colour": 0, "a": 0, "b": 0}))
    assert beside.coef[1] == 0 and "colour[blue]" not in beside.summary().index
    weighted = jl.path(LASSO, FRAME, y, [0.0], sample_weight=1.0 * (COLOUR != "blue"), tol=1e-12)[0]
    dropped = jl.path(LASSO, FRAME[COLOUR != "blue"], y[COLOUR != "blue"], [0.0], tol=1e-12)[0]
    pd.testing.assert_frame_equal(weighted.summary(), dropped.summary())


def test_a_column_may_be_named_intercept():
    assert fit_of(penalties.L1(), FRAME.rename(columns={"a": "intercept"})).summary().index.is_unique


def test_an_estimator_reads_a_frame_without_names_by_position():
    model = estimators.Lasso(0.05).fit(pd.DataFrame(X, columns=NAMES), y)
    with pytest.warns(UserWarning, match="feature names"):
        assert_allclose(model.predict(pd.DataFrame(X)), X @ model.coef_ + model.intercept_)


@pytest.mark.parametrize("labels", [range(2021, 2027), range(6), pd.date_range("2024-01-01", periods=6)], ids=str)
def test_an_estimator_checks_column_labels_that_are_not_text(labels):
    frame = pd.DataFrame(X, columns=labels)
    model = estimators.Lasso(0.05).fit(frame, y)
    assert_allclose(model.predict(frame), model.predict(pd.DataFrame(X)))
    with pytest.raises(ValueError, match=f"column '{labels[1]}' where fit had '{labels[0]}'"):
        model.predict(frame.iloc[:, [1, 0, 2, 3, 4, 5]])
