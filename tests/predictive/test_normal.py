import jax
import numpy as np
import pytest
from oracles import assert_mean
from scipy import stats

import reliability_jax as rj

LOC, SCALE = np.array([0.0, -3.0, 10.0]), np.array([1.0, 0.1, 5.0])


def test_agrees_with_scipy():
    ours, peer, y = rj.Normal(LOC, SCALE), stats.norm(LOC, SCALE), np.array([-30, -3.05, 12])
    levels = np.array([[0], [1e-10], [0.5], [0.9], [1]])
    np.testing.assert_allclose(ours.log_prob(y), peer.logpdf(y), rtol=1e-13)
    np.testing.assert_allclose(ours.cdf(y), peer.cdf(y), rtol=1e-11)
    np.testing.assert_allclose(ours.quantile(levels), peer.ppf(levels), rtol=1e-13)


def test_a_batch_from_vmap_draws_independently():
    batch = jax.vmap(lambda shift: rj.Normal(LOC + shift, SCALE))(np.array([0.0, 1.0]))
    draws = batch.sample(jax.random.key(0), 5000)
    assert draws.shape == (2, 5000, 3)
    first, second = ((np.asarray(draws[i]) - LOC - i) / SCALE for i in range(2))
    assert_mean(np.c_[first, first**2 - 1, first * second], 0)
    np.testing.assert_allclose(batch.log_prob(LOC)[0], stats.norm(LOC, SCALE).logpdf(LOC))


def test_gradients_and_shapes_do_not_trip_the_checks():
    gradient = jax.grad(lambda p: p.log_prob(LOC).sum())(rj.Normal(LOC, SCALE))
    np.testing.assert_allclose(gradient.scale, -1 / SCALE)
    assert jax.eval_shape(lambda p: p, gradient).loc.shape == (3,)


def test_uncertainty_splits_the_variance():
    parts = rj.uncertainty(rj.Normal(LOC, 2, epistemic_variance=[0, 1, 4]))
    np.testing.assert_allclose([parts.total, parts.aleatoric], [[4, 4, 4], [4, 3, 0]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": 0}, "scale must be positive"),
        ({"loc": [0, np.nan, 0]}, "loc must be finite"),
        ({"loc": LOC[:, None]}, r"loc \(3, 1\), scale \(3,\)"),
        ({"epistemic_variance": 2}, "at most the total"),
    ],
)
def test_bad_parameters(change, message):
    with pytest.raises(ValueError, match=message):
        rj.Normal(**{"loc": LOC, "scale": SCALE} | change)


def test_traced_bad_parameters_give_nan():
    assert np.isnan(jax.jit(lambda s: rj.Normal(0.0, s).cdf(0.0))(-1.0))
    split = jax.jit(lambda e: rj.uncertainty(rj.Normal(0.0, 1.0, epistemic_variance=e)))(2.0)
    assert np.isnan(split.aleatoric)
