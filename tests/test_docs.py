"""The examples in the README and the docs, the demo, the benchmark and the wheel."""

import contextlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import jaxlearn as jl
from tests.marks import UNCONVERGED

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[UNCONVERGED] * ("warns" in examples(page)))
        for page in PAGES[1:]
        if examples(page)
    ],
)
def test_the_examples_run(page, tmp_path):
    assert "assert" in examples(page)
    with contextlib.chdir(tmp_path):  # `monkeypatch` would turn the cache of programs off
        exec(compile(examples(page), str(page), "exec"), {"__name__": __name__})
    for figure in re.findall(r'savefig\("(.*?)"', examples(page)):
        assert (tmp_path / figure).stat().st_size > 10_000


def test_the_quick_start_runs_from_a_wheel_outside_the_checkout(tmp_path):
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=ROOT)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    program = examples(PAGES[0]) + "\nprint(jl.__file__)"
    output = python("-c", program, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(wheel), "XLA_FLAGS": ""})
    assert "100 of 100 converged" in output
    assert str(wheel) in output


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w/.-]+\.(?:md|png))(?:#([\w-]+))?\)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
            if anchor:
                assert f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower(), (page, anchor)


@pytest.mark.parametrize("module", [jl, jl.losses, jl.penalties, jl.kernels, jl.solvers, jl.theory, jl.estimators])
def test_public_names_are_in_the_reference_and_have_an_example(module):
    reference = (ROOT / "docs" / "reference.md").read_text()
    for name in module.__all__:
        assert f"`{name}" in reference
        assert ">>>" in getattr(module, name).__doc__ or inspect.ismodule(getattr(module, name))


@pytest.mark.slow
def test_the_demo(tmp_path):
    output = python("-m", "experiments.demo", tmp_path, cwd=ROOT)
    assert output.count("600 of 600 converged") == output.count("lam_1se") == 2
    assert (tmp_path / "demo.png").stat().st_size > 10_000


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_the_benchmark_reaches_its_accuracy():
    options = ["--contenders", "scikit-learn", "--repeats", 1, "--patience", 300]
    head, _, row = python("-m", "experiments.benchmarks", "lasso_small", *options, cwd=ROOT).splitlines()[-3:]
    assert float(row.split("|")[head.split("|").index(" error ")]) <= 1e-6
