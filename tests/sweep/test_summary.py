import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import reliability_jax as rj


def test_statistics_agree_with_numpy():
    values = np.random.default_rng(0).standard_normal((3, 17))
    dataset = xr.Dataset({"x": (("a", "repeat"), values)}, {"a": [1, 2, 3]})
    result = rj.sweep.summary(dataset, quantiles=[0.025, 0.5])["x"]
    chosen = result.sel(statistic=["mean", "standard_error", "q2.5", "q50"]).values.T
    reference = [values.mean(1), stats.sem(values, 1), *np.quantile(values, [0.025, 0.5], 1)]
    np.testing.assert_allclose(chosen, reference)
    assert result.sel(statistic=["count", "failed"]).values.tolist() == [[17, 0]] * 3


def test_failures_are_counted_and_said_aloud():
    x = [[1, 3, np.nan, 100], [np.nan] * 4]
    ok = [[[True, True]] * 3 + [[True, False]]] * 2
    dataset = xr.Dataset({"x": (("a", "repeat"), x), "fit.ok": (("a", "repeat", "own"), ok)})
    with pytest.warns(RuntimeWarning, match="6 of x"):
        result = rj.sweep.summary(dataset)["x"].sel(statistic=["mean", "q50", "count", "failed"])
    np.testing.assert_array_equal(result, [[2, 2, 2, 2], [np.nan, np.nan, 0, 4]])


def test_infinite_results_stay_in():
    result = rj.sweep.summary(xr.Dataset({"x": ("repeat", [1, 2, 3, np.inf, np.inf])}))["x"]
    chosen = result.sel(statistic=["mean", "q50", "q95", "failed", "infinite"])
    assert chosen.values.tolist() == [np.inf, 3, np.inf, 0, 2]


def test_a_sweep_without_repeats_still_counts_failures():
    dataset = rj.sweep.grid(lambda s: rj.Normal(0.0, s).variance, {"s": [2.0, -1.0]})
    with pytest.warns(RuntimeWarning, match="1 of value"):
        assert rj.sweep.summary(dataset)["value"].sel(statistic="failed").values.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("dtype", "size"),
    [("float32", 1e-30), ("float32", 1e38), ("float64", 1e-200), ("float64", 1e307)],
)
def test_statistics_hold_at_the_ends_of_a_dtype(dtype, size):
    def draw(key):
        u = jax.random.uniform(key, dtype=dtype, minval=1, maxval=2)
        return {"plain": u, "scaled": size * u}

    call = {"key": jax.random.key(0), "repeats": 100, "batch_size": 32}
    draws = rj.sweep.grid(draw, {}, **call)
    plain = draws["plain"].values.astype(float)
    for result in (rj.sweep.summary(draws), rj.sweep.grid(draw, {}, reduce=True, **call)):
        ours = result["scaled"].sel(statistic=["mean", "standard_error"]) / size
        np.testing.assert_allclose(ours, [plain.mean(), stats.sem(plain)], 50 * np.finfo(dtype).eps)


def test_reduced_integers_keep_their_digits():
    draw = lambda key: 10**9 + jax.random.randint(key, (), 0, 20, jnp.int64)  # noqa: E731
    call = {"key": jax.random.key(0), "repeats": 100}
    draws = rj.sweep.grid(draw, {}, **call)["value"].values
    reduced = rj.sweep.grid(draw, {}, reduce=True, **call)["value"].values
    np.testing.assert_allclose(reduced[:2], [draws.mean(), stats.sem(draws)], 0, 1e-6)
