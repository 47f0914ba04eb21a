import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxlearn.numerics.quantiles import weighted_quantiles

VALUES = st.one_of(st.floats(allow_nan=False, allow_subnormal=False, width=32), st.sampled_from([-1.0, 0.0, 1.0]))
find = jax.jit(weighted_quantiles)


@given(st.lists(st.tuples(VALUES, st.integers(0, 3)), min_size=9, max_size=9), st.integers(-1, 30))
def test_it_finds_what_a_sort_does(rows, level):
    values, weights = np.array(sorted(rows), np.float32).T
    wanted = values[min(np.searchsorted(weights.cumsum(), level), 8)]
    assert find(values[::-1], weights[::-1], np.float32([level]))[0] == wanted
