"""One Python contender in a process of its own. Arguments: contender, folder, loss, tolerance, repeats, folds.

It reads X or its CSC arrays, y and lams from the folder, as raw float64. It writes `solutions`: for each lambda a row
of (intercept, coefficients) for each output, or with folds the mean held-out loss. A support vector machine without
folds gives its objective. And it writes `measurements`: the megabytes that the first run added at its peak, then each
run's seconds.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.model_selection import PredefinedSplit

from experiments.benchmarks.contenders import MAKERS
from experiments.benchmarks.problems import MACHINES


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(contender, folder, loss, tol, repeats, folds):
    arrays = {file.name: np.fromfile(file) for file in Path(folder).iterdir() if file.name != "solutions"}
    y, lams = arrays["y"], arrays["lams"]
    if "X" in arrays:
        X = arrays["X"].reshape(len(y), -1)
    else:
        rows, starts = (arrays[name].astype(np.int32) for name in ("rows", "starts"))
        X = sparse.csc_array((arrays["entries"], rows, starts), (len(y), len(starts) - 1))
    cv = PredefinedSplit(np.arange(len(y)) % int(folds)) if int(folds) else None
    run = MAKERS[contender][2 if loss == "many" else int(loss in MACHINES)](loss, X, y, lams, cv)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, measurements = megabytes("VmRSS"), []
    for _ in range(int(repeats)):
        began = time.perf_counter()
        solutions = run(float(tol))
        seconds = time.perf_counter() - began
        measurements += [seconds] if measurements else [megabytes("VmHWM") - before, seconds]
    np.array(measurements).tofile(Path(folder, "measurements"))
    solutions.tofile(Path(folder, "solutions"))


if __name__ == "__main__":
    main(*sys.argv[1:])
