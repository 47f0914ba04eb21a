"""What a script has to import before it gets an answer."""

import subprocess
import sys

import lazy_loader
import pytest

import jaxlearn as jl
from jaxlearn import notices
from jaxlearn.numerics import hardware

SCRIPT = """
import sys, warnings
import jaxlearn as jl
assert not {"jax", "scipy"} & set(sys.modules)
jl.solve, jl.path, jl.cross_validate, jl.stability, jl.minimize, jl.load, jl.plan, jl.theory, jl.check
assert not {"sklearn", "pandas", "optax", "matplotlib", "scipy.sparse", "scipy.special"} & set(sys.modules)
jl.estimators.Lasso
from jaxlearn.notices import convergence_warning
assert convergence_warning() is sys.modules["sklearn"].exceptions.ConvergenceWarning
"""


def test_libraries_are_imported_only_when_they_are_used():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


def test_every_public_name_is_listed_and_loads():
    assert {"estimators", "theory", "check", "cross_validate"} <= set(jl.__all__) <= set(dir(jl))
    assert lazy_loader.attach_stub("jaxlearn", jl.__file__)[2] == jl.__all__  # what editors are told
    assert all(getattr(jl, name) is not None for name in jl.__all__)
    with pytest.raises(AttributeError):
        _ = jl.missing


def test_the_warning_and_the_working_memory_need_no_scikit_learn(monkeypatch):
    import sklearn

    expected = sklearn.get_config()["working_memory"] * 2**20
    monkeypatch.delitem(sys.modules, "sklearn")
    monkeypatch.delitem(sys.modules, "sklearn.exceptions")
    assert notices.convergence_warning() is notices.ConvergenceWarning
    assert hardware.working_bytes() == expected
    monkeypatch.setenv("SKLEARN_WORKING_MEMORY", "3")
    assert hardware.working_bytes() == 3 * 2**20
