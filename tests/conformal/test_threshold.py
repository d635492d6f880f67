import jax
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import reliability_jax as rj
from reliability_jax.conformal import threshold

RNG = np.random.default_rng(0)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("scores", "alpha", "wanted"),
    [
        (range(1, 9), 0.1, np.inf),
        (range(1, 10), 0.1, 9),
        (range(1, 150), 0.18, 123),
        ([7, 1, 30, 2, 12, 4], 0.4, 12),
        ([-np.inf, -3, -0.0, 0, np.inf], 0.7, -3),
    ],
    ids=["con_1 too few", "con_1 enough", "con_2", "con_3", "signs and infinities"],
)
def test_the_rank(scores, alpha, wanted, dtype):
    scores = np.array(scores, dtype)
    assert threshold(scores, alpha) == jax.jit(threshold)(scores, alpha) == wanted
    assert threshold(scores, alpha, weights=scores == scores) == wanted


def test_traced_decimals_give_the_exact_rank_for_every_size():
    percent, sizes = np.arange(1, 51), np.arange(0, 301)
    scores = np.arange(1, 301, dtype=np.float32)
    found = jax.vmap(lambda alpha: threshold(scores, alpha, weights=scores <= sizes[:, None]))(
        np.float32(percent / 100)
    )
    rank = -((sizes + 1) * (percent[:, None] - 100) // 100)
    np.testing.assert_array_equal(found, np.where(rank > sizes, np.inf, rank))


def test_the_test_row_has_mass_at_infinity():
    found = threshold([1, 2, 3, 4], 0.25, weights=[4, 3, 1, 1], test_weight=[1, 4])
    np.testing.assert_array_equal(found, [3, np.inf])


def test_weights_against_the_definition():
    scores, weights, tests = (
        RNG.integers(20, size=60),
        RNG.exponential(size=60),
        RNG.exponential(5, 40),
    )
    levels = np.r_[np.sort(scores), np.inf]
    mass = np.r_[(scores <= levels[:-1, None]) @ weights, np.inf]
    wanted = levels[np.argmax(mass >= 0.8 * (weights.sum() + tests[:, None]), axis=1)]
    np.testing.assert_array_equal(
        threshold(scores, 0.2, weights=weights, test_weight=tests), wanted
    )


def test_the_gradient_is_that_of_the_chosen_score():
    slopes = jax.grad(threshold)(np.array([7.0, 1, 30, 2, 12, 4]), 0.4)
    np.testing.assert_array_equal(slopes, [0, 0, 0, 0, 1, 0])


def test_bad_input():
    with pytest.raises(ValueError, match="alpha must be"):
        threshold([1.0], 10)
    with pytest.raises(ValueError, match="test_weight="):
        threshold([1.0], 0.5, weights=[2.0])
    with pytest.raises(ValueError, match="scores must be a number"):
        threshold([np.nan], 0.5)
    scores, mask = np.array([[1, 2, np.nan], [1, 2, 3]]), np.ones(3, bool)
    for options in ({}, {"weights": mask}):
        found = jax.jit(jax.vmap(lambda s, a, o=options: threshold(s, a, **o)))
        assert np.isnan(found(scores, np.array([0.5, 1.5]))).all()


@pytest.mark.slow
def test_density_ratios_against_scikit_learn():
    source, target = RNG.standard_normal((200, 2)), RNG.standard_normal((100, 2)) + 0.5
    peer = LogisticRegression(C=1e30, solver="newton-cg", tol=1e-12)
    peer.fit(np.r_[source, target], np.arange(300) >= 200)
    padded = np.c_[np.r_[1e6 * source, [[np.nan] * 2]], np.ones(201)]
    found = rj.conformal.density_ratio(
        padded, np.c_[1e6 * target, np.ones(100)], ridge=0, source_weights=np.arange(201) < 200
    )
    assert found.ok
    np.testing.assert_allclose(
        found(padded[:200]), 2 * np.exp(peer.decision_function(source)), 1e-8
    )
    assert not rj.conformal.density_ratio(source, target + 20, ridge=0).ok
    assert rj.conformal.density_ratio(source, target + 20).ok
