"""Default ten-fold cross-validation of the lasso on real tables, beside glmnet. Prints a Markdown table.

The tables come from R's packages mlbench, multtest and survival. Each is timed in a fresh process.
"""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

FOLDS, LATER_CALLS = 10, 3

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
SCRIPT = """
suppressMessages(library({package}))
suppressWarnings(data({table}))
d <- na.omit({table})
X <- {predictors}
y <- {response}
write.table(X, "X", row.names = FALSE, col.names = FALSE)
write.table(if (is.factor(y)) as.integer(y) else y, "y", row.names = FALSE, col.names = FALSE)
fit <- glmnet::cv.glmnet
cat(system.time(suppressWarnings(fit(X, y, family = "{family}", foldid = (1:nrow(X) - 1) %% {folds} + 1)))[[3]])
"""


def time_jaxlearn(family: str, X: np.ndarray, y: np.ndarray) -> list[float]:
    from sklearn.model_selection import PredefinedSplit

    import jaxlearn as jl
    from jaxlearn import losses

    kinds = {"gaussian": losses.Squared(), "binomial": losses.Logistic(), "multinomial": losses.Multinomial()}
    objective, seconds = jl.Objective(kinds.get(family, losses.Cox("breslow")), jl.penalties.L1()), []
    for _ in range(1 + LATER_CALLS):
        start = time.perf_counter()
        cv = jl.cross_validate(objective, X, y, cv=PredefinedSplit(np.arange(len(X)) % FOLDS), standardize=True)
        seconds.append(time.perf_counter() - start)
    assert cv.converged.all()
    return seconds


def main() -> None:
    print("| table | model | jaxlearn | glmnet | jaxlearn's first call |\n|---|---|--:|--:|--:|")
    for name in sys.argv[1:] or TABLES:
        fields = dict(zip(("family", "package", "table", "predictors", "response"), TABLES[name], strict=True))
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(max_tasks_per_child=1) as pool:
            Path(folder, "fit.R").write_text(SCRIPT.format(folds=FOLDS, **fields))
            theirs = float(subprocess.check_output(["Rscript", "fit.R"], cwd=folder))
            X, y = (np.loadtxt(Path(folder, part)) for part in "Xy")
            first, *later = pool.submit(time_jaxlearn, fields["family"], X, y).result()
        shape = "{} x {}".format(*X.shape)
        print(f"| {name} {shape} | {fields['family']} | {min(later):.2f} | {theirs:.2f} | {first:.1f} |", flush=True)


if __name__ == "__main__":
    main()
