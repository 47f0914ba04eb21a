"""No false certificate on random problems. `make audit` draws many more families than the few here."""

import os

import jax
import pytest
from hypothesis import given, seed, settings

from tests.random_problems import DRAWS, Family, Problem, families

SEED, COUNT = (int(os.environ.get(f"AUDIT_{name}", 0)) for name in ("SEED", "FAMILIES"))
QUICK = [
    Family("solve in float32", "pinball", "lasso"),
    Family("solve in float32", "absolute", "ridge", (20, 30)),
    Family("solve in float32", "custom", "kernel", (20, 30)),
    Family("solve in float32", "logistic", "none"),
    Family("solve in float32", "huber", "sorted"),
    Family("path", "huber", "lasso"),
    Family("path", "squared", "fused"),
    Family("path", "own kinks", "zero sum"),
    Family("solve in float32", "squared", "trend"),
    Family("matrix-free path", "fitted scale", "own lasso"),
    Family("path", "logistic", "latent"),
    Family("path", "pinball", "overlap"),
    Family("path", "squared", "nuclear"),
    Family("path", "poisson", "spline"),
    Family("path", "logistic", "zero sum", is_unscaled=True),
    Family("path", "squared", "overlap", is_unscaled=True),
    Family("path", "huber", "cubic trend", is_unscaled=True),
]


@pytest.mark.slow
@pytest.mark.parametrize("family", families(SEED, COUNT) if COUNT else QUICK, ids=str)
def test_certificates_are_true(family):
    ended = []

    @seed(f"{SEED} {family}")
    @settings(max_examples=25 if COUNT else 15, derandomize=False)
    @given(DRAWS)
    def check(draw):
        has_converged = Problem(family, draw).judge()
        ended.extend([has_converged] * (draw.max_iter is None))

    check()
    assert sum(ended) >= (0.8 * len(ended) if "float32" not in family.entry else min(len(ended), 1))
    if COUNT:
        jax.clear_caches()
