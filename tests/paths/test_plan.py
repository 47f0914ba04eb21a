import jax
import numpy as np
import pytest
from scipy import sparse

import jaxlearn as jl
from jaxlearn import kernels, losses, penalties
from jaxlearn.engine import run
from jaxlearn.numerics import hardware

rng = np.random.default_rng(0)
SMALL, TALL, WIDE = (rng.normal(size=shape) for shape in [(50, 6), (5000, 60), (60, 3000)])
HASHED = sparse.random_array((50, 2**20), density=1e-5, rng=0)
LASSO = jl.Objective(losses.Squared(), penalties.L1())


def plan_of(loss, penalty, X, kernel=None, **options):
    return jl.plan(jl.Objective(loss, penalty, kernel=kernel), X, np.resize([0.0, 1.0], X.shape[0]), **options)


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (
            (losses.Squared(), penalties.L1(), TALL),
            {"cv": 10},
            ["primal", "Gram matrix", "ProximalNewton", "paths      11"],
        ),
        ((losses.Squared(), penalties.L2(), SMALL), {}, ["Direct", "the whole problem"]),
        ((losses.Logistic(), penalties.L1(), WIDE), {}, ["working sets of", "100, "]),
        ((losses.Logistic(), penalties.L2(), WIDE), {}, ["principal components"]),
        ((losses.Squared(), penalties.L1(), HASHED), {}, ["no empty columns"]),
        (
            (losses.Absolute(), penalties.L1(), SMALL),
            {"lams": [0.1, 1]},
            ["multipliers", "sorted lambdas", "Splitting"],
        ),
        ((losses.Hinge(), penalties.L2(), SMALL), {"cv": 3, "standardize": True}, ["dual", "4, separately"]),
        ((losses.Hinge(), penalties.L2(), TALL, kernels.RBF(1.0)), {}, ["dual", "kernel's matrix"]),
        ((losses.Absolute(), penalties.L1(), SMALL), {"lams": [0]}, ["50 x 6, solved as 128 x 12", "orthonormal"]),
        ((losses.Squared(), penalties.L1(), SMALL), {"cv": "loo", "relax": 0}, ["paths      51"]),
        ((losses.Squared(), penalties.L1(), SMALL), {"solver": jl.solvers.Nesterov()}, ["Nesterov", "50 x 7", "none"]),
    ],
)
def test_a_plan_names_its_choices_and_compiles_nothing(arguments, options, words, compilations):
    plan = plan_of(*arguments, **options)
    assert not compilations
    assert all(word in str(plan) for word in words), plan
    assert len(str(plan).splitlines()) <= 8 and "MB" in str(plan)
    assert plan == plan_of(*arguments, **options) and hash(plan) == hash(plan_of(*arguments, **options))


def test_it_is_the_plan_that_a_fit_follows(monkeypatch):
    followed, follow = [], run._run
    monkeypatch.setattr(run, "_run", lambda plan, request: followed.append(plan) or follow(plan, request))
    jl.cross_validate(LASSO, SMALL, SMALL[:, 0], cv=3, n_lams=4)
    jl.path(LASSO, SMALL, SMALL[:, 0], [0.1], sample_weight=np.ones((3, 50)))
    assert followed == [
        jl.plan(LASSO, SMALL, SMALL[:, 0], cv=3, n_lams=4),
        jl.plan(LASSO, SMALL, SMALL[:, 0], [0.1], sample_weight=np.ones((3, 50))),
    ]


def test_the_scheduler_suits_the_place(monkeypatch):
    def plan(X=SMALL):
        return jl.plan(LASSO, X, SMALL[:, 0], cv=4)

    monkeypatch.setattr(hardware, "cores", lambda: 3)
    assert (plan().streams, plan().batch_size) == (3, 1)
    traced = []
    jax.eval_shape(lambda X: traced.append(plan(X)), SMALL)
    assert traced[0].batch_size == 5 and "implicit derivatives" in traced[0].reductions
    monkeypatch.setattr(hardware, "platform", lambda: "gpu")
    assert (plan().streams, plan().batch_size) == (1, 5)


def test_the_expected_memory_covers_a_kernels_matrix_and_the_results():
    assert 1 <= plan_of(losses.Hinge(), penalties.L2(), TALL, kernels.RBF(1.0)).memory / (8 * 5000**2) <= 4
    assert plan_of(losses.Logistic(), penalties.L1(), WIDE, n_lams=1000).memory >= 8 * 1000 * 3000


def test_a_plan_refuses_what_a_fit_would():
    with pytest.raises(ValueError, match="X has NaN in row 0"):
        jl.plan(LASSO, SMALL * np.nan, SMALL[:, 0])
