"""Two real processes over loopback, each with two devices and its own rows alone."""

import os
import pickle
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlearn as jl
from tests.paths.each_process import SPLIT
from tests.placements import CASES, LOGISTIC, N, X, assert_same

NAMES = ["logistic folds", "weightings", "linear svm", "kernel svm folds", "nystrom"]


@pytest.fixture(scope="module")
def found(request, tmp_path_factory):
    chosen = {item.name for item in request.session.items}
    names = [name for name in NAMES if f"test_each_process_gets_the_answer_of_one_device[{name}]" in chosen]
    folder = tmp_path_factory.mktemp("processes")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    command = [sys.executable, "-m", "tests.paths.each_process", str(port)]
    options = {"cwd": Path(__file__).parents[2], "env": os.environ | {"JAX_PLATFORMS": "cpu"}}
    processes = [subprocess.Popen([*command, str(index), folder, *names], **options) for index in range(2)]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [pickle.loads((folder / str(index)).read_bytes()) for index in range(2)]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_each_process_gets_the_answer_of_one_device(found, name):
    expected = CASES[name].run()
    for index in range(2):
        assert_same(found[index][name], expected)


def test_processes_agree_on_classes_and_on_random_folds(found):
    first, second = (answers["unseeded"] for answers in found)
    assert_array_equal(first.scores, second.scores)
    assert [answers["classes"] for answers in found] == [("control", "case")] * 2
    alone = jl.cross_validate(LOGISTIC, X, 1 * (np.arange(N) >= SPLIT), cv=first.folds, n_lams=6)
    assert_allclose(first.scores, alone.scores, rtol=1e-4)


@pytest.mark.parametrize("index", range(2))
def test_a_fault_in_one_process_is_raised_in_both(found, index):
    nan, columns, short, lams, objective, metric = found[index]["failures"]
    assert "X has NaN in row 100" in nan
    assert "the number of columns of X must be the same" in columns
    assert "y has shape (132,), but this process has 133 rows" in short
    assert "lams must be the same" in lams
    assert "must be an Objective" in objective
    assert "metric must be the same" in metric
