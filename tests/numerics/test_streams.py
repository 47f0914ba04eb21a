import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jaxlearn as jl
from jaxlearn.numerics import costs, hardware, streams
from jaxlearn.numerics.programs import compiled
from tests.oracles import table

STACK = np.stack([np.eye(3, dtype=np.float32)] * 2)


@pytest.fixture
def used(monkeypatch):
    """The streams that programs were started on, other than the default."""
    seen, real = [], streams.xla_client.execution_stream_id
    monkeypatch.setattr(streams.xla_client, "execution_stream_id", lambda index: seen.append(index) or real(index))
    return seen


@pytest.mark.parametrize(
    ("step", "may_wait"),
    [
        (lambda stack: stack + jnp.linalg.cholesky(stack[0]), False),
        (jnp.linalg.cholesky, False),
        (lambda stack: jnp.fft.fft(stack).real, True),
        (lambda stack: jax.pure_callback(np.abs, stack, stack), True),
    ],
)
def test_a_program_that_waits_for_other_threads_keeps_to_the_default_stream(step, may_wait, used):
    with streams.on_stream(2):
        compiled(lambda stack: jax.lax.fori_loop(0, 2, lambda _, carry: step(carry), stack))(STACK)
    assert used == ([] if may_wait else [2])


@pytest.mark.parametrize("pauses", [False, True])
def test_streams_change_no_answer(pauses, used, monkeypatch):
    monkeypatch.setattr(costs, "PAUSE_SECONDS", 0 if pauses else 1)
    results = []
    for cores in 1, 3:
        monkeypatch.setattr(hardware, "cores", lambda cores=cores: cores)
        results.append(
            jl.cross_validate(jl.Objective(jl.losses.Logistic(), jl.penalties.L1()), *table(labels=True), n_lams=120)
        )
    assert set(used) == {1, 2, 3}
    assert_array_equal(*(cv.predictions for cv in results))
