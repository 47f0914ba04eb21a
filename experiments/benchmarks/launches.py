"""What an accelerator's configuration asks of a device, counted on whatever device is present."""

import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import jaxlearn as jl
from experiments.benchmarks.problems import SPECS, generate
from jaxlearn.numerics import hardware, programs
from jaxlearn.numerics.executables import Program

NAMES = "logistic_tall", "logistic_wide", "logistic_cv"
LANES = 50


def count(name: str) -> str:
    problem, objective = generate(SPECS[name], 0), jl.Objective(jl.losses.Logistic(), jl.penalties.L1())
    events, sent, received, start, fetch_leaf = [], [], [], Program.__call__, programs._fetch_leaf

    def run():
        arguments = objective, problem.X, problem.y, problem.lams
        return jl.cross_validate(*arguments, cv=problem.folds).path if problem.folds else jl.path(*arguments)

    def started(program, arrays):
        events.append("start")
        sent.extend(array.nbytes for array in arrays if not isinstance(array, jax.Array))
        return start(program, arrays)

    def fetched(leaf):
        if isinstance(leaf, jax.Array):
            events.append("wait")
            received.append(leaf.nbytes)
        return fetch_leaf(leaf)

    run()
    with tempfile.TemporaryDirectory() as folder:
        with (
            jax.profiler.trace(folder),
            mock.patch.object(Program, "__call__", started),
            mock.patch.object(programs, "_fetch_leaf", fetched),
        ):
            path = run()
        planes = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb")))).planes
    kernels = [
        event.name for plane in planes for line in plane.lines for event in line.events if "hlo_op" in dict(event.stats)
    ]
    launches = sum(not name.startswith(("end:", "while", "cond")) for name in kernels)
    steps = np.reshape(path.n_iter, (-1, LANES)).max(axis=1).sum()  # a block takes its steps together
    waits, megabytes = " ".join(events).count("start wait"), (np.sum(sizes) / 1e6 for sizes in (sent, received))
    return "| {} | {} | {:.1f} | {:.1f} | {} | {:.0f} |".format(name, waits, *megabytes, steps, launches / steps)


def main() -> None:
    print("| problem | waits | MB sent besides X | MB fetched | Newton steps | launches for each |")
    print("|---|--:|--:|--:|--:|--:|")
    with mock.patch.object(hardware, "platform", lambda: "gpu"):
        for name in NAMES:
            print(count(name), flush=True)


if __name__ == "__main__":
    main()
