"""Refusing what cannot fit in memory, before any of it is made."""

import functools
from collections.abc import Callable

from jaxlearn.engine.planning import kept_columns
from jaxlearn.engine.request import Request
from jaxlearn.numerics import hardware
from jaxlearn.objective import Objective
from jaxlearn.problems.build import class_count, takes_labels

# Larger counts are usually mistakes, so their limit is scikit-learn's working memory and not the machine's.
MANY_LAMBDAS, MANY_FOLDS, MANY_CLASSES = 10_000, 1000, 1000
NUMBERS_PER_FIT = 32  # besides its coefficients: its certificate, and the records of the segment that it came in
WORKING_COPIES = 8  # of the predictions, for each lambda of a block
BLOCK = 10


def room_of(request: Request) -> Callable[..., None]:
    """`require_room` for this request, as a function of the `paths` and the `folds`."""
    rows, features = request.data.X.shape
    kept = None if request.traced else kept_columns(request)
    shape = rows, features if kept is None else len(kept[0])
    return functools.partial(require_room, request.objective, shape, request.n_lams)


def require_room(objective: Objective, shape: tuple[int, ...], n_lams: int, paths: int = 1, folds: int = 0) -> None:
    """Raise a ValueError if this many paths and folds, on an X of this shape, cannot fit in memory.

    It counts only what is sure to exist at once, so it refuses nothing that the machine could hold.
    """
    (n, p), outputs = shape, objective.loss.outputs or 1
    per_fit = (n if objective.kernel else p) * outputs + (0 if objective.loss.smooth else n) + NUMBERS_PER_FIT
    classes = class_count(objective.loss) or outputs  # an `Ordinal` has one output, but a threshold for each
    has_rare_classes = takes_labels(objective) and classes > min(max(n / 2, 2), MANY_CLASSES)
    work = WORKING_COPIES * (BLOCK if has_rare_classes and outputs > 1 else 1) * classes * (n + classes)
    fits = f"{n_lams:,} fits of {p * outputs:,} coefficients" + f" in {paths:,} paths" * (paths > 1)
    sizes = {
        fits: paths * n_lams * per_fit,
        f"the predictions of {n:,} rows and {classes:,} outputs": work + bool(folds) * n_lams * n * outputs,
        f"the rows and the scores of {folds:,} folds": folds * (n + 2 * n_lams),
    }
    cause = ""
    if has_rare_classes:
        cause = f"y has {classes:,} classes for {n:,} rows: is it an ID or a measurement?"
    elif folds > MANY_FOLDS:
        cause = f"cv has {folds:,} folds: use fewer, or cv='loo' to leave out each row."
    elif n_lams > MANY_LAMBDAS:
        cause = f"The grid has {n_lams:,} lambdas, and 100 are usually enough."
    limit = min(hardware.working_bytes(), hardware.host_bytes()) if cause else hardware.host_bytes()
    if (needed := 8 * sum(sizes.values())) > limit:
        remedy = f"{cause} If that is meant, raise sklearn's working_memory setting."
        remedy = remedy if limit < hardware.host_bytes() else cause or "Use fewer lambdas, weightings or columns."
        raise ValueError(
            f"this needs at least {needed / 1e9:,.2f} GB, most of it for {max(sizes, key=sizes.__getitem__)}, and the "
            f"limit is {limit / 1e9:,.2f} GB. {remedy}"
        )
