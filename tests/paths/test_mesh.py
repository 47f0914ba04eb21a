"""Rows split among four CPU devices."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import lasso_path
from sklearn.model_selection import GroupKFold

import jaxlearn as jl
from tests.placements import CASES, LASSO, LOGISTIC, N, X, Y, assert_same

DEVICES = jax.devices("cpu")
MESH = Mesh(DEVICES, ("data",))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_four_devices_match_one(name):
    assert_same(CASES[name].run(mesh=MESH), CASES[name].run())


@pytest.mark.parametrize("rows", [3, 17, 64])
def test_any_number_of_rows_against_scikit_learn(rows):
    first_rows, y = X[:rows], Y[:rows]
    path = jl.path(LASSO, first_rows, y, [0.3, 0.1], tol=1e-12, mesh=MESH)
    expected = lasso_path(
        first_rows - first_rows.mean(axis=0), y - y.mean(), alphas=path.lams, tol=1e-13, max_iter=10**5
    )[1]
    assert_allclose(path.coef, expected.T, atol=1e-5)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_any_mesh_and_an_x_that_is_on_it_already(kind, x64):
    mesh, case = jax.make_mesh((2, 2), ("a", "b"), (kind, kind), devices=DEVICES), CASES["lasso"]
    for rows, spec in [(200, PartitionSpec("a")), (N, PartitionSpec())]:
        placed = jax.device_put(X[:rows], NamedSharding(mesh, spec))
        with jax.set_mesh(mesh):
            found = case._replace(X=placed, y=Y[:rows]).run(mesh=mesh)
        assert_same(found, case._replace(X=X[:rows], y=Y[:rows]).run())


def test_a_dataframe_and_a_splitter_with_groups():
    frame = pd.DataFrame(X, columns=list("abcdefghi"))
    case = CASES["logistic folds"]._replace(X=frame, options={"cv": GroupKFold(3), "groups": np.arange(N) % 7})
    found = case.run(mesh=MESH)
    assert_same(found, case.run())
    assert found.path.feature_names == tuple("abcdefghi")


def test_nothing_that_has_rows_is_exchanged(programs):
    rng = np.random.default_rng(0)
    tall = rng.normal(size=(4 * 1088, 20))
    jl.cross_validate(LOGISTIC, tall, tall[:, 0] + rng.normal(size=len(tall)) > 0, cv=2, n_lams=4, mesh=MESH)
    exchanged = re.findall(r"= (.*) (?:all-\w+(?:-all)?|collective-permute|reduce-scatter)\(", "\n".join(programs()))
    sides = {int(side) for shape in re.findall(r"\[(.*?)\]", "".join(exchanged)) for side in re.findall(r"\d+", shape)}
    assert max(sides) == 21


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [1024, 0.1], ids=["stored", "in tiles"])
def test_the_devices_share_out_a_kernels_matrix(megabytes, programs):
    case = CASES["kernel svm folds"]
    with sklearn.config_context(working_memory=megabytes):
        found = case.run(mesh=MESH)
    rows = 256 if megabytes > 1 else 204
    text = "\n".join(programs())
    assert f",{rows // 4}]" in text
    assert not re.search(rf"\[{rows},{rows}\]\S* all-gather", text)
    assert_same(found, case.run())


def test_a_nan_is_named_by_its_own_row():
    bad = X.copy()
    bad[150, 4] = np.nan
    with pytest.raises(ValueError, match="X has NaN in row 150, column 4"):
        jl.path(LASSO, bad, Y, mesh=MESH)


def test_what_a_mesh_cannot_take_is_named():
    with pytest.raises(TypeError, match="mesh must be a"):
        jl.path(LASSO, X, Y, mesh=DEVICES)
    with pytest.raises(ValueError, match="needs a dense X"):
        jl.path(LASSO, sparse.csr_array(X), Y, mesh=MESH)
    with pytest.raises(ValueError, match="cannot use Direct"):
        jl.path(jl.Objective(jl.losses.Squared(), jl.penalties.L2()), X, Y, solver=jl.solvers.Direct(), mesh=MESH)
    with pytest.raises(ValueError, match="'loo' takes no mesh"):
        jl.cross_validate(LASSO, X, Y, cv="loo", mesh=MESH)
    with pytest.raises(ValueError, match="at least one row"):
        jl.path(LASSO, X[:0], Y[:0], mesh=MESH)
