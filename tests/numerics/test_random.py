from functools import partial

import jax
import numpy as np
import pytest
from oracles import assert_mean
from scipy import stats

from reliability_jax._numerics.random import chi_square


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_draws_are_independent_chi_squares(dtype):
    dof = np.array([1, 2, 2, 3, 10, 1000, 10**7] * 5, "u4")
    labels, keys = np.arange(len(dof), dtype="u4"), jax.random.split(jax.random.key(0), 30_000)
    draw = jax.vmap(partial(chi_square, dtype=np.dtype(dtype)), (0, None, None))
    draws = jax.jit(draw)(keys, labels, dof)
    uniform = stats.chi2(dof).cdf(np.asarray(draws, float))
    for same_dof in range(7):
        assert stats.kstest(uniform[:, same_dof::7].ravel(), "uniform").pvalue > 1e-5
    centred = uniform - 0.5
    assert_mean(np.concatenate([centred[:, lag:] * centred[:, :-lag] for lag in (1, 3)], 1), 0)
