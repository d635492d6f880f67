import jax
import numpy as np
import pytest
from oracles import assert_mean

from reliability_jax import corrupt

KEY = jax.random.key(0)
X = np.full((20_000, 2), 3.0)


def test_noise_has_each_features_spread():
    change = corrupt.input_noise(KEY, X, [0.5, 2]) - X
    assert_mean(np.c_[change, change**2, change.prod(axis=1)], [0, 0, 0.25, 4, 0])


def test_drift_is_log_normal_and_shared_by_rows():
    logs = np.log(corrupt.scale_drift(KEY, X.T, 0.3) / 3)
    np.testing.assert_array_equal(logs[0], logs[1])
    assert_mean(np.c_[logs[0], logs[0] ** 2], [0, 0.09])


def test_features_are_dropped_at_their_rates():
    dropped = corrupt.drop_features(KEY, X, [0.1, 0.6], fill=np.nan)
    assert_mean(np.isnan(dropped), [0.1, 0.6])
    assert (dropped[~np.isnan(dropped)] == 3).all()
    with pytest.raises(ValueError, match="probability has shape"):
        corrupt.drop_features(KEY, X, [0.1, 0.2, 0.3])


def test_mce_is_a_mean_of_ratios_of_sums():
    errors, baseline = [[0.2, 0.4], [0.1, 0.3]], [[0.4, 0.8], [0.3, 0.7]]
    np.testing.assert_allclose(corrupt.mce([errors, baseline], baseline), [(0.5 + 0.4) / 2, 1])
    relative = corrupt.relative_mce(errors, baseline, clean=0.1, baseline_clean=0.2)
    np.testing.assert_allclose(relative, (0.4 / 0.8 + 0.2 / 0.6) / 2)
    assert np.isnan(corrupt.relative_mce(errors, baseline, clean=0.1, baseline_clean=0.5))
