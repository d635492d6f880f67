import jax
import numpy as np
import pytest
from scipy import stats

import reliability_jax as rj
from reliability_jax.metrics import worst_slice


def test_a_million_rows_in_float32_against_scipy():
    random, count = np.random.default_rng(0), 1000
    slices = np.minimum(random.geometric(0.02, 10**6), count) - 1
    slices[:400_000] = 0
    chances = random.uniform(0.1, 0.5, 10**6).astype(np.float32)
    missed = random.uniform(size=10**6) < chances + 0.002 * (slices == 0) + 0.04 * (slices == 9)
    n, k, means = (np.bincount(slices, w, count) for w in (None, missed, chances))
    share, rate = n / n.sum(), missed.mean()
    both = np.minimum(stats.binom.sf(k - 1, n, rate), stats.binom.sf(k - 1, k.sum(), share))
    stated = stats.binom.sf(k - 1, n, means / np.maximum(n, 1))

    for expected, tail, mean in ((None, both, n * rate), (chances, stated, means)):
        with jax.enable_x64(False):
            found = jax.device_get(worst_slice(missed, slices, count=count, expected=expected))
        p_values = np.where(k >= mean + 1, tail, 1)
        np.testing.assert_allclose(found.p_values, p_values, rtol=1e-3)
        np.testing.assert_array_equal(found.rows, n)
        np.testing.assert_allclose(found.rate, k / np.where(n, n, np.nan), rtol=1e-6)
        assert found.worst == 9
        np.testing.assert_allclose(found.p_value, p_values[9] * (n > 0).sum(), rtol=1e-3)


def test_it_bounds_the_exact_tail_of_every_small_table():
    n, m, k = (x.ravel()[:, None] for x in np.mgrid[:13, :13, :13])
    n, m, k = (x[((k <= np.minimum(n, m)) & (m - k <= 12 - n))[:, 0]] for x in (n, m, k))
    rows = np.arange(12)
    missed = (rows < k) | ((rows >= n) & (rows < n + m - k))
    found = worst_slice(missed, rows >= n, count=2).p_values[:, :1]
    assert (found >= stats.hypergeom.sf(k - 1, 12, m, n) * (1 - 1e-12)).all()
    assert ((found < 1) == (12 * (k - 1) >= n * m)).all()


@pytest.mark.parametrize("stated", [False, True])
def test_false_alarms_are_at_most_the_level(stated):
    random, trials = np.random.default_rng(1), 4000
    slices = random.choice(4, 400, p=[0.6, 0.25, 0.1, 0.05])
    chances = random.uniform(size=400) * (1 + slices) / 4 if stated else np.full(400, 0.3)
    missed = random.uniform(size=(trials, 400)) < chances
    found = worst_slice(missed, slices, count=6, expected=chances if stated else None)
    for level in (0.05, 0.2):
        assert level / 10 < np.mean(found.p_value <= level) <= level + 5 * (level / trials) ** 0.5


def test_padding_underflow_and_bad_traced_values():
    slices, shown = np.repeat([1.0, 2, 3, np.nan], [900, 1000, 9000, 9]), np.arange(10_909) < 10_900
    missed = np.where(shown, slices < 3, 7)
    test = jax.jit(lambda mask: worst_slice(missed, slices + 0 * mask, count=4, weights=mask))
    found = test(shown)
    assert (found.worst, found.p_value, found.rows.tolist()) == (2, 0, [0, 900, 1000, 9000])
    assert test(shown & (slices == 3)).worst == 3  # of equal p-values, not an empty slice's
    assert test(shown & False).p_value == 1
    assert np.isnan(test(shown | True).p_values).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"slices": [0, 2]}, "from 0 to 1"),
        ({"missed": [0, 0.5]}, "0 or 1"),
        ({"expected": [0.5, 2]}, "between 0 and 1"),
        ({"weights": [1.0, 2.0]}, "boolean mask"),
        ({"slices": [0]}, "one entry for each row"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(rj.InputError, match=message):
        worst_slice(**{"missed": [0, 1], "slices": [0, 1], "count": 2} | change)
