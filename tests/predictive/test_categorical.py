import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_mean

import reliability_jax as rj


def test_logits_and_probabilities_are_never_guessed():
    assert rj.Categorical(logits=[[0.2, 0.8]]).log_prob([1]) == pytest.approx(-0.437488, abs=1e-6)
    assert rj.Categorical(probs=[[0.2, 0.8]]).log_prob([1]) == pytest.approx(-0.223144, abs=1e-6)
    for probs in ([[2.0, -1.0]], [[0.5, 0.6]], [[1.0]]):
        with pytest.raises(ValueError, match="probs"):
            rj.Categorical(probs=probs)
    assert np.isnan(jax.jit(lambda p: rj.Categorical(probs=p).probs)(jnp.array([0.5, 0.6]))).all()
    with pytest.raises(TypeError):
        rj.Categorical([[0.2, 0.8]])
    with pytest.raises(ValueError, match="one of"):
        rj.Categorical()


@pytest.mark.parametrize("label", [3, -1, 1.5])
def test_labels_are_not_clamped(label):
    predictive = rj.Categorical(probs=[[0.2, 0.3, 0.5]])
    with pytest.raises(ValueError, match="labels"):
        predictive.log_prob([label])
    assert np.isnan(jax.jit(predictive.log_prob)(jnp.array([label])))


def test_labels_of_any_type():
    wide = rj.Categorical(logits=np.zeros((1, 300)))
    for labels in (np.uint8([255]), np.array([True]), [7.0]):
        assert jax.jit(wide.log_prob)(np.asarray(labels)) == pytest.approx(-np.log(300))
        assert wide.log_prob(labels) == pytest.approx(-np.log(300))


def test_zeros_have_no_entropy_and_finite_gradients():
    assert rj.Categorical(logits=[[0.0, -200.0]]).log_prob([1]) == -200

    def score(probs):
        predictive = rj.Categorical(probs=probs)
        return (predictive.entropy + predictive.log_prob([0]))[0]

    value, gradient = jax.value_and_grad(score)(jnp.array([[0.5, 0.5, 0.0]]))
    assert value == pytest.approx(0)
    assert np.isfinite(gradient).all()


def test_draws_have_the_stated_frequencies():
    probs = np.array([[[0.2, 0.8, 0.0], [0.5, 0.1, 0.4]]])
    draws = rj.Categorical(probs=probs).sample(jax.random.key(0), 4000)
    assert draws.shape == (1, 4000, 2)
    assert_mean(np.eye(3)[np.asarray(draws[0])], probs[0])
