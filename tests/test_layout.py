"""What keeps the package plain, beside the import contract that `make lint` checks."""

import ast
import collections
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxlearn as jl

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "jaxlearn"
SOURCES = {file.relative_to(PACKAGE).as_posix(): file.read_text() for file in PACKAGE.rglob("*.py")}
NODES = {name: list(ast.walk(ast.parse(text))) for name, text in SOURCES.items()}

SCRIPT = """
from typing import assert_type

import numpy as np

import jaxlearn as jl

X, y = np.eye(8), [0.0, 1.0] * 4
lasso = jl.Objective(jl.losses.Squared(), jl.penalties.L1())
cv = jl.cross_validate(lasso, X, y, cv=4, standardize=True)
assert_type(cv, jl.CrossValidation)
assert_type(cv.best.coef, np.ndarray)
assert_type(cv.best.predict(X), np.ndarray)
assert_type(jl.cross_validate(lasso, X, y, grid={"penalty.l1_ratio": [0.5, 1]}), jl.Sweep)
assert_type(jl.path(lasso, X, y, init=cv.best)[3], jl.Fit)
assert_type(jl.solve(lasso, X, y, 0.1, solver=jl.solvers.Nesterov()).gap, np.ndarray)
assert_type(jl.plan(lasso, X, y).memory, int)
cv.best.coeff  # type: ignore[attr-defined]
jl.path(lasso, X, y, n_lams="many")  # type: ignore[arg-type]
"""


def files_with(pattern):
    return {name for name, text in SOURCES.items() if re.search(pattern, text)}


def test_only_the_engine_and_the_numerics_know_the_cost_model():
    assert {name.split("/")[0] for name in files_with(r"import .*\bcosts\b|\.costs import")} == {"engine", "numerics"}


def test_only_a_certificate_calls_a_fit_converged():
    setting = files_with(r"(?<![=!]= )(?<!<)Status\.CONVERGED\b(?!:)")
    assert {name for name in setting if not name.startswith("problems/")} == {"theory/worst_case.py"}  # a closed form


def test_few_files_ask_whether_they_are_traced():
    assert len(files_with(r"\b(is_traced|is_transformed|Tracer)\b")) <= 15


def test_few_types_say_nothing():
    untyped = sum(getattr(node, "id", None) in ("Any", "PyTree") for nodes in NODES.values() for node in nodes)
    assert 1000 * untyped <= 15 * sum(text.count("\n") for text in SOURCES.values())


def test_only_public_classes_share_a_name():
    names = [node.name.lstrip("_") for nodes in NODES.values() for node in nodes if isinstance(node, ast.ClassDef)]
    public = {*jl.losses.__all__, *jl.penalties.__all__, *jl.solvers.__all__, "Sum"}  # pickles name both `Sum`s
    assert {name for name, count in collections.Counter(names).items() if count > 1} <= public


def test_the_architecture_names_files_that_exist():
    named = set(re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text()))
    assert named and named <= set(SOURCES)


@pytest.mark.slow
def test_a_users_script_has_real_types(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "mypy", "--warn-unused-ignores", "--follow-imports=silent", "script.py"]
    env = os.environ | {"MYPYPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
