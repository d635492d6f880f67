import jax
import jax.numpy as jnp
import numpy as np
import pytest
from bare_predictives import Tempered

import reliability_jax as rj

KEY = jax.random.key(0)
X, LABELS = np.array([[0.05, 0.5], [0.4, 0.7]]), np.array([0, 1])


def worst_loss(attack, weights, x, eps=0.1):
    def model(x):
        return rj.Mixture(Tempered(jnp.stack([x @ weights, 2 * x @ weights]), 2.0))

    return rj.metrics.nll(model(attack(model, x, LABELS, eps=eps, bounds=(0, 1))), LABELS)


@pytest.mark.slow
@pytest.mark.parametrize(
    "attack",
    [rj.attacks.fgsm, lambda *problem, **threat: rj.attacks.pgd(KEY, *problem, **threat, steps=4)],
    ids=["fgsm", "pgd"],
)
def test_a_constant_perturbation_gives_the_slopes_of_the_worst_loss(attack):
    loss = jax.jit(lambda both: worst_loss(attack, *both))
    at, step = np.array([[[1.0, -1], [-2, 1]], X]), 1e-6
    moves = step * np.eye(8).reshape(8, 2, 2, 2)
    slopes = [(loss(at + move) - loss(at - move)) / (2 * step) for move in moves]
    np.testing.assert_allclose(jax.grad(loss)(at).ravel(), slopes, atol=1e-8)


@pytest.mark.slow
def test_a_slope_in_the_budget_is_refused():
    with pytest.raises(TypeError, match="in eps or bounds, has no derivative"):
        jax.grad(lambda eps: worst_loss(rj.attacks.fgsm, np.eye(2), X, eps))(0.1)


def test_an_l2_attack_within_bounds_has_no_slope_in_x():
    def moved(x):
        return rj.attacks.fgsm(lambda x: x, x, [0], eps=0.3, norm="l2", bounds=(0, 1)).sum()

    with pytest.raises(TypeError, match="L2 attack within bounds"):
        jax.grad(moved)(np.array([[0.85, 0.2]]))
