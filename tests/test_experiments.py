"""Each experiment's finding, from the numbers that it saves at its small size."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from experiments.__main__ import NAMES, main


@pytest.fixture
def numbers(request, tmp_path, capsys):
    name = request.node.name.removeprefix("test_")
    main([name, "--small", "--output", str(tmp_path)])
    assert capsys.readouterr().out.startswith(f"{name}: ") and (tmp_path / f"{name}.png").stat().st_size > 10_000
    return json.loads((tmp_path / f"{name}.json").read_text())


def test_the_list_names_every_experiment_and_each_has_a_test(capsys):
    main([])
    listed = capsys.readouterr().out
    assert all(name in listed and f"test_{name}" in globals() for name in NAMES)


def test_step_sizes(numbers):
    assert list(numbers["regimes"].values()) == ["linear", "linear", "linear", "stalls", "diverges"]
    assert_allclose(numbers["iterates"], (1 - np.array([[0.3], [1], [1.8], [2], [2.1]])) ** np.arange(11))


def test_rates(numbers):
    assert numbers["worst"] <= 1
    assert_allclose(
        [numbers["growth"][name] for name in ("gradient descent", "Nesterov, tuned to $m$")], [1, 0.5], atol=0.1
    )


def test_ridge(numbers):
    errors = numbers["expected_error"]
    assert numbers["mismatch"] < 0.05 and min(errors) < min(errors[0], errors[-1]) / 2
    assert (np.diff(numbers["squared_bias"]) < 0).all() and (np.diff(numbers["variance"]) > 0).all()


def test_risk(numbers):
    for name in "hinge", "logistic", "neighbours":
        training, held_out = numbers[name]["training"], numbers[name]["held_out"]
        assert min(training) < numbers["bayes"] < min(held_out) < numbers["bayes"] + 0.03
        assert held_out[np.argmin(training)] > min(held_out) + 0.05
        assert name == "neighbours" or (np.diff(numbers[name]["training_loss"]) < 0).all()


@pytest.mark.slow
def test_duality(numbers):
    assert numbers["apart"] < 1e-4 and abs(numbers["convex"]["gap"]) < 1e-6
    # At mu = 1 the Lagrangian is x^4 - 2 x^2 + 1/4, whose wells are level.
    assert_allclose(numbers["two_wells"]["gap"], numbers["two_wells"]["minimum"] + 0.75, rtol=1e-6)
    assert numbers["two_wells"]["gap"] > 0.6


def test_margins(numbers):
    assert numbers["updates"] <= numbers["bound"] and numbers["perceptron"] < numbers["hard"] < numbers["soft"][0]
    assert_allclose(numbers["soft"][-1], numbers["hard"], rtol=1e-4)
    assert 0 <= min(numbers["primal"]) - max(numbers["dual"]) < 1e-6


def test_feature_map(numbers):
    assert numbers["linear"] > 0.3 and max(numbers["lifted"], numbers["gaussian"]) < 0.01 and numbers["apart"] < 1e-4


def test_hypergradient(numbers):
    assert numbers["test"][-1] < 0.7 * numbers["single"] and numbers["useful"] < numbers["useless"] / 5


def test_sparse_network(numbers):
    assert all(numbers["converged"]) and numbers["used"][-1] == [1, 2, 3] and len(numbers["used"][0]) == 8
    assert min(numbers["test"][1:]) < numbers["test"][0]


@pytest.mark.slow
def test_guarantees(numbers):
    tight, *others = numbers["shares"].values()
    assert tight == pytest.approx(1) and len(others) == 8 and max(others) < 1 and all(numbers["sources"].values())


def test_own_solver(numbers):
    assert numbers["passes"]["ours"] < min(numbers["passes"]["SVRG"], 400) and numbers["errors"]["SGD"] > 1e-6


@pytest.mark.slow
def test_worst_cases(numbers):
    for panel in "convex", "strongly convex":
        for name, found in numbers[panel].items():
            is_under = np.less_equal(found["error"], np.multiply(found["bound"], 1 + 1e-9))
            assert not is_under[-1] if name == "heavy ball" else is_under.all()
    plain, silver = numbers["convex"]["gradient descent"], numbers["convex"]["silver steps"]
    assert_allclose(plain["error"], plain["bound"], rtol=1e-3)
    assert np.less(silver["error"], plain["error"]).all()
