import contextlib
import os
import signal
import subprocess
import sys

import pytest

import jaxlearn as jl
from tests.oracles import table

LASSO = jl.Objective(jl.losses.Squared(), jl.penalties.L1())

ENDLESS = """
import signal, numpy as np, jaxlearn as jl
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits an ignored SIGINT
rng = np.random.default_rng(0)
X, y = rng.standard_normal((300, 20)), rng.standard_normal(300)
huber, svm = jl.Objective(jl.losses.Huber(), jl.penalties.L1()), jl.Objective(jl.losses.Hinge(), jl.penalties.L2())
jl.path({options})
"""


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (False, False), (None, False)])
def test_the_bar_is_quiet_away_from_a_terminal(progress, shown, capsys):
    jl.path(LASSO, *table(), progress=progress)
    assert ("/100" in capsys.readouterr().err) == shown


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    "options",
    [
        "huber, X, y, n_lams=10**6",
        "huber, X, y, solver=jl.solvers.Nesterov(), tol=0, max_iter=10**9",
        "svm, X, y > 0, [1e-11], tol=0, max_iter=10**9",
    ],
)
def test_a_long_run_shows_a_bar_at_a_terminal_and_answers_ctrl_c(options):
    import pty
    import select
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    process = subprocess.Popen([sys.executable, "-c", ENDLESS.format(options=options)], stderr=theirs)
    try:
        assert select.select([ours], [], [], 120)[0]
        assert b"path" in os.read(ours, 1000)
        for _ in range(3):  # Python drops an interrupt that lands in a garbage collection callback
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
        assert process.returncode == -signal.SIGINT
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)


INTERRUPTED = """
import os, signal, threading, jax, numpy as np, jaxlearn as jl
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
X, y = rng.standard_normal((300, 20)), rng.choice([-1.0, 1.0], 300)
ridge, square = jl.Objective(jl.losses.Logistic(), jl.penalties.L2()), lambda w: ((X @ w - y) ** 2).sum()
svm = jl.Objective(jl.losses.Hinge(), jl.penalties.L2())
for fit in (
    lambda **limits: jl.solve(ridge, X, y, 0.1, solver=jl.solvers.SGD(), **limits),
    lambda **limits: jl.solve(svm, X, y, 0.1, **limits),
    lambda **limits: jl.solve(jl.Objective(jl.losses.Perceptron()), X, y, **limits),
    lambda **limits: jl.minimize(square, np.zeros(20), solver=jl.solvers.Nesterov(), **limits),
):
    jax.block_until_ready(fit(tol=0, max_iter=2))
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        jax.block_until_ready(fit(tol=0, max_iter=2 * 10**9))
    except KeyboardInterrupt:
        print("stopped")
"""


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_ctrl_c_ends_solve_and_minimize_and_leaves_nothing_running():
    ended = subprocess.run([sys.executable, "-c", INTERRUPTED], capture_output=True, text=True, timeout=300)
    assert ended.stdout.split() == ["stopped"] * 4 and ended.returncode == 0, ended.stderr
