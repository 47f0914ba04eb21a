import dataclasses
import datetime
import json
import pickle
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import jaxlearn as jl
from jaxlearn import kernels, losses, penalties
from tests.data.version_1 import make
from tests.data.version_2 import make as version_2
from tests.marks import UNCONVERGED
from tests.oracles import classes, table

DATA = Path(__file__).parents[1] / "data"
X, y = table()
LOGISTIC = jl.Objective(losses.Logistic(), penalties.L1())


@pytest.fixture(scope="module")
def fit():
    return jl.path(LOGISTIC, pd.DataFrame(X, columns=list("abcdeü")), np.where(y > 0, "yes", "no"), [0.05])[0]


def assert_round_trip(result, file):
    result.save(file)
    loaded = jl.load(file)
    assert jax.tree.structure(loaded) == jax.tree.structure(result) and repr(loaded) == repr(result)
    for ours, theirs in zip(jax.tree.leaves(loaded), jax.tree.leaves(result), strict=True):
        assert_array_equal(ours, theirs)
    return loaded


def test_a_loaded_fit_predicts_under_jit(fit, tmp_path):
    loaded = assert_round_trip(fit, tmp_path / "model")
    assert [file.name for file in tmp_path.iterdir()] == ["model"]
    assert loaded.status is jl.Status.CONVERGED and eqx.tree_equal(loaded, fit)
    assert_allclose(jax.jit(loaded.predict)(X), fit.predict(X), atol=1e-5)
    assert_allclose(jax.jit(lambda fit, X: fit.predict(X))(loaded, X), fit.predict(X), atol=1e-5)
    assert json.loads(np.load(tmp_path / "model", allow_pickle=False)["header"].item())["version"] == 2


@pytest.mark.parametrize("labels", [(False, True), (-1.0, 1.0), (3, 2**70)])
def test_labels_keep_their_type(labels, tmp_path):
    path = jl.path(LOGISTIC, X, [labels[int(high)] for high in y > 0], n_lams=2)
    assert list(map(repr, assert_round_trip(path, tmp_path / "path.npz").labels)) == list(map(repr, labels))


def test_paths_of_several_weightings_and_outputs(tmp_path):
    paths = jl.path(
        jl.Objective(losses.Multinomial(), penalties.L1()), *classes(), n_lams=2, sample_weight=np.ones((6, 40))
    )
    assert_round_trip(paths, tmp_path / "paths.npz")


@UNCONVERGED
def test_a_traced_fit_of_a_lambda_loss(tmp_path):
    objective, solver = jl.Objective(lambda y, z: (y - z) ** 2), jl.solvers.GradientDescent(0.1)
    traced = jl.solve(objective, X, y, solver=solver, max_iter=3, trace=lambda p: {"w": (p.coef, [p.intercept])})
    assert assert_round_trip(traced, tmp_path / "fit.npz").trace.recorded["w"][0].shape == (4, 6)


@pytest.mark.parametrize(
    ("loss", "kernel", "form", "standardize"),
    [
        (losses.Hinge(), None, np.asarray, False),
        (losses.Hinge(), 2 * kernels.RBF(0.1) * kernels.Laplacian(0.2) + kernels.Polynomial(2), pd.DataFrame, True),
        (losses.Absolute(), kernels.RBF(0.1), sparse.csc_array, False),
        (losses.Hinge(), kernels.Nystrom(kernels.RBF(0.1), 9), np.asarray, True),
        (losses.Pinball(), kernels.Linear(), sparse.csc_array, False),
        (losses.Squared(), kernels.Precomputed(), lambda X: X @ X.T, False),
        (losses.Multinomial(), kernels.RBF(0.1), np.asarray, False),
    ],
)
def test_dual_fits_predict_the_same_after_loading(loss, kernel, form, standardize, tmp_path):
    path = jl.path(jl.Objective(loss, penalties.L2(), kernel=kernel), form(X), y > 0, [1, 0.1], standardize=standardize)
    for result in path, path[1]:
        result.save(tmp_path / "fit.npz")
        loaded = jl.load(tmp_path / "fit.npz")
        assert repr(loaded) == repr(result)
        assert_array_equal(loaded.predict(form(X)), result.predict(form(X)))
        assert_array_equal(loaded.dual_coef, result.dual_coef)


def test_a_kernel_of_ones_own_is_given_again(tmp_path):
    kernel = kernels.RBF() + (lambda x, z: x @ z)
    fit = jl.path(jl.Objective(losses.Absolute(), penalties.L2(), kernel=kernel), X, y, [0.1], standardize=True)[0]
    fit.save(tmp_path / "fit.npz")
    with pytest.raises(ValueError, match=r"load\(file, kernel=...\)"):
        jl.load(tmp_path / "fit.npz")
    assert_array_equal(jl.load(tmp_path / "fit.npz", kernel=kernel).predict(X), fit.predict(X))


def test_kernel_files_of_version_1_still_open():
    fit = jl.load(DATA / "kernel_fit_version_1.npz")
    assert fit.bounded_support.tolist() == [True, False, False] and fit.free_support.tolist() == [False, True, False]
    # The kernel is 2 (x z + 1)^2 + exp(-(x - z)^2) on (x - 1) / 2, which takes the rows to 0, 1 and 2.
    assert_allclose(fit.predict([[3.0]]), [0.25 - 0.5 * (2 + np.exp(-1)) + 0.5 * (8 + 1)])


def test_files_of_version_1_still_open():
    path, fit = jl.load(DATA / "path_version_1.npz"), jl.load(DATA / "fit_version_1.npz")
    assert path.classes.tolist() == ["a", "b", "c"] and path.feature_names == ("u", "v")
    assert path.lams.tolist() == [0.5, 0.25] and path.converged.tolist() == [True, False]
    assert path.predict(pd.DataFrame({"v": [10.0], "u": [1.0]}))[1].tolist() == [[21.5, -21.0, -0.5]]
    assert fit.predict([[1.0, 10.0]]).tolist() == [21.5] and fit.classes.tolist() == [False, True]
    assert np.isnan(fit.gap) and fit.trace.value.tolist() == [2.0, 1.0] and fit.trace.recorded["w"].shape == (2, 2)
    assert fit.trace.iterations.tolist() == [0, 1] and np.isnan(fit.trace.passes).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_what_the_first_release_wrote_opens_whole(tmp_path):
    wanted, rows = json.loads((make.FOLDER / "predictions.json").read_text()), make.data()[0][:3]
    for name, model in pickle.loads((make.FOLDER / "estimators.pickle").read_bytes()).items():
        assert_allclose(model.predict(rows), wanted.pop(name))
    for name, predictions in wanted.items():
        result, stored = jl.load(make.FOLDER / f"{name}.npz"), np.load(make.FOLDER / f"{name}.npz")
        assert json.loads(stored["header"].item())["version"] == 1 and result.feature_names == tuple(rows)
        assert_allclose(result.predict(rows.iloc[:, ::-1]), predictions, rtol=1e-5, atol=1e-12)
        for entry in set(stored) & set(vars(result)):
            assert_array_equal(getattr(result, entry), stored[entry])
        assert_round_trip(result, tmp_path / name)
    fit = jl.load(make.FOLDER / "logistic_fit.npz")
    assert fit.predict(rows, kind="label").tolist() == [False] * 3 and list(fit.summary()) == ["coef"]
    for read in lambda: fit.aic, lambda: fit.predict(rows, kind="response"):
        with pytest.raises(ValueError, match="version 1"):
            read()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", version_2.REPORTS)
def test_files_of_version_2_report_what_they_did_when_saved(name):
    models = pickle.loads((version_2.FOLDER / "estimators.pickle").read_bytes())
    result = models[name] if name in models else jl.load(version_2.FOLDER / f"{name}.npz")
    wanted = json.loads((version_2.FOLDER / "reports.json").read_text())[name]
    for ours, theirs in zip(version_2.REPORTS[name](result), wanted, strict=True):
        assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(fit, failure, tmp_path, monkeypatch):
    file = tmp_path / "fit.npz"
    fit.save(file)
    before = file.read_bytes()

    def fail(stream, **arrays):
        stream.write(b"PK half")
        raise failure

    monkeypatch.setattr(np, "savez_compressed", fail)
    with pytest.raises(type(failure)):
        fit.save(file)
    assert file.read_bytes() == before and list(tmp_path.iterdir()) == [file]


def test_saving_again_keeps_a_private_file_private(fit, tmp_path):
    (tmp_path / "fit.npz").touch(0o600)
    fit.save(tmp_path / "fit.npz")
    assert (tmp_path / "fit.npz").stat().st_mode & 0o777 == 0o600


def test_labels_that_need_pickle_are_refused(fit, tmp_path):
    dated = dataclasses.replace(fit, labels=(datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)))
    with pytest.raises(ValueError, match="only text, numbers and booleans"):
        dated.save(tmp_path / "fit.npz")


def test_any_changed_or_missing_byte_is_noticed_or_harmless(fit, tmp_path):
    file = tmp_path / "fit.npz"
    fit.save(file)
    whole = file.read_bytes()
    for place in range(0, len(whole), 3):
        for damaged in whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]:
            file.write_bytes(damaged)
            try:
                assert eqx.tree_equal(jl.load(file), fit)
            except ValueError as error:
                assert "is damaged" in str(error)


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 4, "kind": "Later"}, {"coef": None}, "version 4, which is newer .* upgrade"),
        ({"format": "other"}, {}, "not a saved jaxlearn"),
        ({"feature_names": ["a"]}, {}, "do not match"),
        ({"feature_names": "abcdef"}, {}, "feature names are 'abcdef'"),
        ({"classes": [["no"], None]}, {}, "classes are"),
        ({"link": "logistic"}, {}, "link 'logistic' is unknown"),
        ({"link": "ordinal"}, {}, "link 'ordinal' does not match"),
        ({"link": "softmax"}, {}, "link 'softmax' does not match"),
        ({"columns": [["a", list("uvwxyz")]]}, {}, "columns do not match"),
        ({"columns": [["a", "uvwxyz"]]}, {}, "levels are 'uvwxyz'"),
        ({"columns": [[1, None]]}, {}, "columns have the entry"),
        ({}, {"header": None}, "not a saved jaxlearn"),
        ({}, {"gap": None}, "damaged.*gap"),
        ({}, {"intercept": np.zeros(2)}, "intercept has shape"),
        ({}, {"status": 99}, "99 is not a valid Status"),
        ({}, {"coef": np.array([print])}, "damaged.*allow_pickle"),
    ],
)
def test_other_files_get_a_clear_error(fit, header, arrays, message, tmp_path):
    file = tmp_path / "fit.npz"
    fit.save(file)
    entries = dict(np.load(file))
    entries |= {"header": json.dumps(json.loads(entries["header"].item()) | header)} | arrays
    np.savez(file, **{name: array for name, array in entries.items() if array is not None})
    with pytest.raises(ValueError, match=message):
        jl.load(file)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_what_earlier_releases_wrote_gets_the_defaults_of_newer_fields():
    model = pickle.loads((version_2.FOLDER / "estimators.pickle").read_bytes())["classifier"]
    for cv in model.cv_, jl.load(version_2.FOLDER / "multinomial_cv.npz"):
        assert np.isnan(cv.scale_ratio) and "lam_min" in repr(jax.tree.map(np.asarray, cv))
        assert [column.undetermined for column in cv.best.feature_names.columns] == [()] * 3
