from collections.abc import Sequence

from jax.sharding import Mesh

from jaxlearn.annotations import ArrayLike, Folds, LabelsLike, Number, Seed, SolverLike, TableLike, TargetsLike
from jaxlearn.api.reading import read_request
from jaxlearn.api.validation.cross_validate import rows_to_refit
from jaxlearn.api.validation.folds import read_folds, weightings_of
from jaxlearn.api.validation.metrics import read_metric
from jaxlearn.engine.plan import Plan
from jaxlearn.engine.planning import make_plan
from jaxlearn.engine.request import Arguments, InitLike
from jaxlearn.numerics import hardware
from jaxlearn.objective import Objective
from jaxlearn.results.validation import Fold


def plan(
    objective: Objective,
    X: TableLike,
    y: TargetsLike,
    lams: ArrayLike | None = None,
    *,
    cv: Folds | None = None,
    groups: LabelsLike | None = None,
    random_state: Seed = 0,
    n_lams: int = 100,
    lam_min_ratio: float | None = None,
    sample_weight: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    standardize: bool = False,
    relax: Number | None = None,
    solver: SolverLike | None = None,
    init: InitLike | None = None,
    tol: Number | None = None,
    max_iter: int | None = None,
    mesh: Mesh | None = None,
) -> Plan:
    """How `path` would fit these arguments, or with `cv` how `cross_validate` would. It fits nothing.

    It checks the arguments as they do. It also makes the engine's copy of X, and any explicit features of a kernel,
    since the later choices depend on their sizes.

    >>> import jaxlearn as jl
    >>> from sklearn.datasets import load_diabetes
    >>> print(plan(jl.Objective(jl.losses.Squared(), jl.penalties.L1()), *load_diabetes(return_X_y=True)))
    Plan
      route      primal: a smooth loss, on the coefficients
      reductions padding
      X          442 x 10, solved as 512 x 12, dense
      solver     ProximalNewton, on the whole problem
      lambdas    100, 1 at a time
      paths      1
      memory     under 1 MB
    """
    given = {name: value for name, value in locals().items() if name not in ("cv", "random_state")}
    with hardware.beside(X):
        request = read_request(Arguments(**given, has_weightings=cv is None))
        folds: Sequence[Fold] | None = None
        if isinstance(cv, str) and cv == "loo":  # which fits only the path on all rows, if it has a shortcut
            folds = rows_to_refit(request, read_metric(None, request.objective.loss, request.data))
        elif cv is not None:
            folds = read_folds(cv, request, X, random_state)
        if folds is not None:
            request = request._replace(weightings=weightings_of(folds, len(request.data.weights)))
        with request.settings():
            return make_plan(request)[0]
