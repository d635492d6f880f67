"""A NaN must show in results however large their arrays are, though XLA's `max` may skip it."""

import jax
import numpy as np
import pytest

import reliability_jax as rj
from reliability_jax._numerics.extremes import largest, smallest

MANY = 5000


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_extremes_are_numpys(axis):
    values = np.random.default_rng(0).standard_normal((MANY, 3))
    values[7, 1] = np.nan
    np.testing.assert_array_equal(
        jax.jit(largest, static_argnums=1)(values, axis), values.max(axis)
    )
    np.testing.assert_array_equal(smallest(jax.device_put(values), axis), values.min(axis))


@pytest.mark.parametrize("shape", [(4, 1000, 3), (2, 8, MANY)])
def test_a_nan_draw_spoils_the_diagnostics(shape):
    draws = np.random.default_rng(0).standard_normal(shape)
    draws[0, 3, 1] = np.nan
    info = rj.infer.diagnose(draws)
    assert np.isnan([info.rhat, info.ess, info.each_rhat[1], info.each_ess[1]]).all()
    assert np.isfinite(info.each_rhat[0])


def test_a_nan_row_spoils_its_largest_calibration_error_in_a_large_batch():
    logits, y = np.random.default_rng(0).standard_normal((MANY, 20, 3)), np.arange(20) % 3
    logits[0, 3, 1] = np.nan

    def error(logits):
        return rj.metrics.max_calibration_error(rj.Categorical(logits=logits), y, form="classwise")

    np.testing.assert_array_equal(np.flatnonzero(np.isnan(jax.jit(jax.vmap(error))(logits))), [0])


def test_a_nan_target_among_many_spoils_the_conformal_threshold():
    y = np.random.default_rng(0).standard_normal(MANY)
    y[3] = np.nan
    stated = rj.Normal(np.zeros(MANY), 1.0)
    assert np.isnan(jax.jit(lambda y: rj.conformal.split(stated, y, alpha=0.1).threshold)(y))


def test_a_nan_member_spoils_its_row_of_a_large_mixtures_quantiles():
    means = np.random.default_rng(0).standard_normal((3, MANY))
    means[1, 4] = np.nan
    quantiles = jax.jit(lambda means: rj.Mixture(rj.Normal(means, 1.0)).quantile(0.3))(means)
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(quantiles)), [4])
