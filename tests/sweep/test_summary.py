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
