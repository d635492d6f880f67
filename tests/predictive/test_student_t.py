import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from oracles import assert_gradients, assert_mean
from scipy import stats

import reliability_jax as rj

DF = np.array([0.1, 0.5, 1, 2, 3.7, 30, 1e3, 1e6])
POINTS = np.array([-1e6, -30, -8, -2, -0.3, -1e-5, 0, 1e-3, 1.5, 40])[:, None] * np.ones(len(DF))


def lower_tail(t, df):
    with mpmath.workdps(50):
        t, df = mpmath.mpf(t), mpmath.mpf(df)
        if df * mpmath.log1p(t * t / df) > 2000:
            return float(t > 0)
        if df > 100:
            return stats.t.cdf(float(t), float(df))
        tail = mpmath.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2
        return float(tail if t < 0 else 1 - tail)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_density_cdf_and_quantile_at_any_df(dtype):
    predictive, eps = rj.StudentT(DF.astype(dtype), 0, 1), np.finfo(dtype).eps
    points = POINTS.astype(dtype)
    assert predictive.cdf(points).dtype == dtype
    # A tail of exp(-450) magnifies rounding 450 times; at df 0.1 the quadrature leaves 1e-9.
    tolerance = np.where(DF < 0.5, max(1e-9, 100 * eps), 2000 * eps) * np.ones_like(POINTS)
    exact = np.vectorize(lower_tail)(POINTS, DF)
    error = abs(predictive.cdf(points) - exact)
    assert (error <= tolerance * exact + np.finfo(dtype).tiny).all()
    np.testing.assert_allclose(predictive.log_prob(points), stats.t.logpdf(POINTS, DF), 2000 * eps)

    levels = np.array([[1e-3], [0.1], [0.5], [0.51], [0.975]], dtype)
    back = np.vectorize(lower_tail)(np.asarray(predictive.quantile(levels), float), DF)
    np.testing.assert_allclose(back, levels * np.ones(len(DF)), max(1e-9, 100 * eps))


def test_large_df_tends_to_the_normal_in_float32():
    predictive = rj.StudentT(np.float32([1e4, 1e8, 1e16, np.inf]), 0, 1)
    expected = [-2.043949, -2.043939, -2.043939, -2.043939]
    np.testing.assert_allclose(predictive.log_prob(1.5), expected, atol=2e-6)


def test_ends_and_moments():
    predictive = rj.StudentT([2.0, 4.0], 1.0, 3.0, epistemic_variance=[5.0, 6.0])
    np.testing.assert_array_equal(predictive.variance, [np.inf, 18])
    np.testing.assert_array_equal(rj.uncertainty(predictive).aleatoric, [np.inf, 12])
    np.testing.assert_array_equal(
        predictive.quantile([[0], [0.5], [1]])[:, 0], [-np.inf, 1, np.inf]
    )
    np.testing.assert_array_equal(predictive.cdf([-np.inf, np.inf]), [0, 1])
    with pytest.raises(ValueError, match="df must be positive"):
        rj.StudentT(0.0, 0.0, 1.0)
    assert np.isnan(jax.jit(lambda df: rj.StudentT(df, 0.0, 1.0).cdf(1.0))(-1.0))


def test_draws_follow_the_cdf():
    draws = rj.StudentT([1.5, np.inf], 1.0, 2.0).sample(jax.random.key(0), 4000)
    assert_mean(draws < 4, stats.t.cdf(1.5, [1.5, np.inf]))


@pytest.mark.slow
def test_gradients_include_df_and_the_centre():
    def results(df, scale, y, q):
        predictive = rj.StudentT(df, jnp.zeros(2), scale)
        return predictive.log_prob(y), predictive.cdf(y), predictive.quantile(q)

    assert_gradients(results, [1.5, 40.0], 2.0, [-3.0, 0.0], [0.9, 0.5])
