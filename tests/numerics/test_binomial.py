import jax
import numpy as np
import pytest
from scipy import stats

from reliability_jax._numerics import binomial


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_tail_against_scipy_up_to_a_million_trials(dtype):
    chances = np.array([0, 2.0**-20, 2.0**-7, 0.3125, 0.5, 1 - 2.0**-10, 1])
    n, p, z = np.meshgrid([0, 1, 7, 1000, 1e6], chances, [-1e9, -4, -0.5, 0, 0.5, 2, 6, 12])
    spread = np.sqrt(n * p * (1 - p))
    k = np.clip(np.ceil(n * p + z * (spread + 0.3)), 0, n)
    found = jax.jit(binomial.log_tail)(*(x.astype(dtype) for x in (k, n - k, p, 1 - p)))
    expected = stats.binom.logsf(k - 1, n, p)
    possible = np.isfinite(expected)
    # The sum has thousands of terms, and the mean's rounding counts once for each deviation.
    slack = 20 * np.finfo(dtype).eps * (1 + spread) * (1 + abs(expected))
    assert (abs(found - expected) <= slack)[possible].all()
    assert (np.exp(found[~possible]) < 1e-30).all()
