"""What a later process finds in the persistent cache."""

import json
import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxlearn.numerics import cache
from jaxlearn.numerics.trees import Static

SCRIPT = """
import json, sys
from unittest import mock
import jax, numpy as np
import jaxlearn as jl
from jaxlearn.engine import rounds

jl.enable_cache(sys.argv[1])
compiled, rounds.screened_round = [], mock.Mock(wraps=rounds.screened_round)
jax.monitoring.register_event_listener(lambda event: event.endswith("cache_misses") and compiled.append(event))

class Scaled(jl.losses.Squared):  # the same name means other code in the next process
    def __call__(self, y, z):
        return float(sys.argv[2]) * (y - z) ** 2 / 2

X, y = np.array([[-1.0], [1.0]]), np.array([-2.0, 2.0])
coef = jl.path(jl.Objective(jl.losses.Squared(), jl.penalties.L1()), X, y, [0.5]).coef
found = {"coef": coef.item(), "traced": rounds.screened_round.called, "compiled": len(compiled)}
found["score"] = float(jl.numerics.programs.compiled(lambda loss, z: loss(2.0, z))(Scaled(), np.zeros(())))
print(json.dumps(found))
"""


@pytest.mark.slow
def test_a_later_process_neither_traces_nor_compiles_but_reads_a_users_code_again(tmp_path):
    first, later = (
        json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path / "cache", factor]))
        for factor in ("1", "3")
    )
    assert first["traced"]
    assert first["compiled"] > 0
    assert (later["traced"], later["compiled"]) == (False, 0)
    assert abs(later["coef"] - 1.5) < 1e-6
    assert (first["score"], later["score"]) == (2, 6)


def test_a_trace_that_is_cut_short_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_folders", [tmp_path])

    def doubled():
        program = cache.kept(lambda arrays: Static.split(2 * arrays[0]), "double", (((), np.float32, False),), {})
        return float(program.jitted([np.float32(3)])[1][0])

    assert doubled() == 6
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert doubled() == 6
    assert file.stat().st_size > 100


def test_a_program_may_take_a_key(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_folders", [tmp_path])
    key = jax.random.key(1)
    program = cache.kept(
        lambda arrays: Static.split(jax.random.split(arrays[0])), "split", (((), key.dtype, False),), {}
    )
    assert (program.jitted([key])[1][0] == jax.random.split(key)).all()
