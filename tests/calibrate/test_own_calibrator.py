from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bare_predictives import Bell, Density, Tempered

import reliability_jax as rj

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
MEAN, Y = RNG.standard_normal((2, 2, 30))


@rj.pytree
class Debiased(rj.calibrate.Calibrator):
    bias: jax.Array
    remedies: ClassVar = {"not_fitted": "It needs two rows or more."}

    def apply(self, predictive):
        return rj.Normal(predictive.mean + self.bias, jnp.sqrt(predictive.variance))


def fit_bias(predictive, y, weights):
    bias = jnp.average(y - predictive.mean, weights=weights)
    return Debiased(ok=jnp.count_nonzero(weights) >= 2, bias=bias)


def test_an_own_calibrator_has_weights_axes_and_a_status():
    stated, weights = rj.Normal(MEAN, 1), np.stack([np.arange(30), np.arange(30) == 3])
    fit = rj.calibrate.fitted(fit_bias, stated, np.where(weights, Y, np.nan), weights=weights)
    bias = np.average(Y - MEAN, 1, weights)
    np.testing.assert_allclose(fit.predictive(KEY, Density(MEAN, 1.0)).mean, MEAN + bias[:, None])
    assert fit.status.advice == "1 of 2 fits: It needs two rows or more."
    traced = jax.jit(lambda y: rj.calibrate.fitted(fit_bias, stated, y))(np.full(30, np.nan))
    assert not traced.status.ok.any()
    assert Debiased(True, 2.0)(rj.Normal([1.0], 1)).mean == 3


def test_what_a_calibrator_lacks_is_named():
    @rj.pytree
    class Empty(rj.calibrate.Calibrator):
        pass

    with pytest.raises(rj.MissingMethod, match="`apply`, which Empty"):
        Empty(True)(rj.Normal(MEAN, 1))
    with pytest.raises(rj.MissingMethod, match="`cdf`, which Density"):
        rj.calibrate.quantile(Density(MEAN, 1.0), Y)
    with pytest.raises(TypeError, match=r"must be an rj\.Predictive"):
        rj.calibrate.temperature(MEAN, Y)


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda members: members, rj.Mixture], ids=["axes", "mixture"])
@pytest.mark.parametrize("name", ["variance_scaling", "quantile", "temperature", "histogram"])
def test_an_own_predictive_is_calibrated_as_its_built_in_twin(form, name):
    pair, y = (Bell(MEAN, 4.0), rj.Normal(MEAN, 2.0)), Y[0]
    if name in ("temperature", "histogram"):
        logits = np.stack([MEAN, Y, 0 * Y], -1)
        pair, y = (Tempered(logits, 2.0), rj.Categorical(logits=logits / 2)), 1 * (Y[0] > 0)
    own, built_in = (getattr(rj.calibrate, name)(form(p), y)(form(p)) for p in pair)
    np.testing.assert_allclose(rj.metrics.nll(own, y), rj.metrics.nll(built_in, y), 1e-9)


@pytest.mark.slow
def test_top_knots_lost_to_the_rounding_of_one_are_not_ok():
    with jax.enable_x64(False):
        mean, y = np.zeros(40, np.float32), np.linspace(-8, 8, 40, dtype=np.float32)
        lost = rj.calibrate.quantile(Bell(mean, 1.0), np.stack([y, np.minimum(y, 3)]))
        assert lost.ok.tolist() == [False, True]
        assert "rounding of 1" in lost.status.advice
        assert rj.calibrate.quantile(Bell(mean, 1.0), y, weights=y < 3).ok
        assert rj.calibrate.quantile(rj.Normal(mean, 1.0), y).ok
