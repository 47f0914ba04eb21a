import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection

from jaxlearn.api.validation.shuffling import as_random_state, fold_of_each_row


@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.parametrize("name", ["KFold", "StratifiedKFold", "GroupKFold", "StratifiedGroupKFold"])
def test_a_seed_gives_the_folds_of_scikit_learn(name):
    for seed in range(100):
        rng = np.random.default_rng(seed)
        n, count = rng.integers(60, 200), rng.integers(2, 8)
        strata = rng.choice([3.0, -1.0, 1.0][: 2 + seed % 2], n) if "Stratified" in name else None
        groups = rng.choice([f"g{i}" for i in range(rng.integers(10, 60))], n) if "Group" in name else None
        folds = fold_of_each_row(count, n, strata, groups, as_random_state(seed))
        splitter = getattr(model_selection, name)(count, shuffle=True, random_state=seed)
        for fold, (_, test) in enumerate(splitter.split(np.zeros(n), strata, groups)):
            assert_array_equal(np.flatnonzero(folds == fold), test)


def test_no_seed_draws_from_numpys_global_generator():
    np.random.seed(5)
    assert as_random_state(None).randint(10**9) == np.random.RandomState(5).randint(10**9)
    with pytest.raises(ValueError, match="random_state must be a whole number"):
        as_random_state("5")
