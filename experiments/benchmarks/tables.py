"""Default ten-fold cross-validation of the lasso on real tables, beside glmnet. Prints a Markdown table.

The tables come from R's packages mlbench, multtest and survival. Each is timed as a whole script, from the start of its
process to the end, and as one more call in a process that has made one.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

REPEATS = 3

# The family, the package, the table, and R expressions of its frame d for the predictors and the response.
TABLES = {
    "sonar": ("binomial", "mlbench", "Sonar", "data.matrix(d[-61])", "d$Class"),
    "ozone": ("gaussian", "mlbench", "Ozone", "model.matrix(V4 ~ ., d)[, -1]", "d$V4"),
    "leukemia": ("binomial", "multtest", "golub", "t(d)", "golub.cl"),
    "vehicle": ("multinomial", "mlbench", "Vehicle", "data.matrix(d[-19])", "d$Class"),
    "dna": ("multinomial", "mlbench", "DNA", "data.matrix(d[-181]) - 1", "d$Class"),
    "rotterdam": (
        "cox",
        "survival",
        "rotterdam",
        "model.matrix(~ ., d[3:11])[, -1]",
        "cbind(time = d$dtime, status = d$death)",
    ),
}
EXPORT = """
suppressMessages(library({package}))
suppressWarnings(data({table}))
d <- na.omit({table})
X <- {predictors}
y <- {response}
write.table(X, "X", row.names = FALSE, col.names = FALSE)
write.table(if (is.factor(y)) as.integer(y) else y, "y", row.names = FALSE, col.names = FALSE)
"""
THEIRS = """
X <- as.matrix(read.table("X"))
y <- drop(as.matrix(read.table("y")))
if (is.matrix(y)) colnames(y) <- c("time", "status")
suppressMessages(library(glmnet))
cat(system.time(suppressWarnings(cv.glmnet(X, y, family = "{family}", nfolds = 10)))[[3]])
"""
OURS = """
import time
import numpy as np
import jaxlearn as jl

X, y = np.loadtxt("X"), np.loadtxt("y")
objective = jl.Objective(jl.losses.{loss}, jl.penalties.L1())
for call in range({calls}):
    start = time.perf_counter()
    assert jl.cross_validate(objective, X, y, cv=10, standardize=True).converged.all()
    print(time.perf_counter() - start)
"""
LOSSES = {"gaussian": "Squared()", "binomial": "Logistic()", "multinomial": "Multinomial()", "cox": "Cox('breslow')"}


def race(family: str, folder: str) -> list[float]:
    """Seconds for our first script, a later one and glmnet's; and for our warm call and glmnet's."""

    def run(command: list[str]) -> tuple[float, float]:
        """The seconds of the whole process, and of its quickest call."""
        start, settings = time.perf_counter(), os.environ | {"JAXLEARN_CACHE": str(Path(folder, "programs"))}
        calls = subprocess.check_output(command, cwd=folder, env=settings).split()
        return time.perf_counter() - start, min(map(float, calls))

    def ours(calls: int) -> tuple[float, float]:
        return run([sys.executable, "-c", OURS.format(loss=LOSSES[family], calls=calls)])

    first, later, theirs = ours(1)[0], [], []
    for _ in range(REPEATS):
        later.append(ours(1)[0])
        theirs.append(run(["Rscript", "-e", THEIRS.format(family=family).strip()]))
    their_script, their_call = map(min, zip(*theirs, strict=True))
    return [first, min(later), their_script, ours(1 + REPEATS)[1], their_call]


def main() -> None:
    print("| table | model | first script | later script | glmnet's script | warm call | glmnet's call |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in sys.argv[1:] or TABLES:
        fields = dict(zip(("family", "package", "table", "predictors", "response"), TABLES[name], strict=True))
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["Rscript", "-e", EXPORT.format(**fields).strip()], cwd=folder, check=True)
            shape = "{} x {}".format(*np.loadtxt(Path(folder, "X")).shape)
            seconds = " | ".join(f"{figure:.2f}" for figure in race(fields["family"], folder))
        print(f"| {name} {shape} | {fields['family']} | {seconds} |", flush=True)


if __name__ == "__main__":
    main()
