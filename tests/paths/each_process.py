"""What each process of test_processes.py runs. Arguments: the port, its index, a folder, and some cases."""

import pickle
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import jaxlearn as jl
from tests.placements import CASES, LASSO, LOGISTIC, N, X, Y

SPLIT = 70  # process 0 has fewer rows


def failure(*arguments, **options):
    try:
        (jl.cross_validate if "metric" in options else jl.path)(*arguments, **options)
    except (ValueError, TypeError) as error:
        return str(error)
    return "none"


def main(port, index, folder, names):
    jax.config.update("jax_num_cpu_devices", 2)
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, index, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    mesh, my_rows = jax.sharding.Mesh(jax.devices("cpu"), ("rows",)), slice(SPLIT, N) if index else slice(SPLIT)
    found = {}
    for name in names:
        case = CASES[name]
        rows = {key: value[..., my_rows] for key, value in case.options.items() if key in ("sample_weight", "offset")}
        found[name] = case._replace(X=case.X[my_rows], y=case.y[my_rows]).run(mesh=mesh, **rows)

    # Each process has one class alone, and neither has a seed.
    found["unseeded"] = jl.cross_validate(
        LOGISTIC, X[my_rows], np.full(len(X[my_rows]), index), cv=3, n_lams=6, mesh=mesh
    )

    arms = pd.Categorical.from_codes(np.full(len(X[my_rows]), index), ["control", "case"])
    found["classes"] = jl.path(LOGISTIC, X[my_rows], arms, n_lams=6, mesh=mesh).labels

    found["failures"] = [
        failure(LASSO, np.where(np.arange(N)[:, None] == 100, np.nan, X)[my_rows], Y[my_rows], mesh=mesh),
        failure(LASSO, X[my_rows, index:], Y[my_rows], mesh=mesh),
        failure(LASSO, X[my_rows], Y[my_rows][index:], mesh=mesh),
        failure(LASSO, X[my_rows], Y[my_rows], [0.1 + index], mesh=mesh),
        failure(LASSO.loss if index else LASSO, X[my_rows], Y[my_rows], mesh=mesh),
        failure(LASSO, X[my_rows], Y[my_rows], mesh=mesh, metric=["loss", "absolute_error"][index]),
    ]
    (folder / str(index)).write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
