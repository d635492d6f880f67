import jax
import numpy as np
import pytest

import reliability_jax as rj
from reliability_jax.conformal import split

SOURCE, TARGET = np.array([0.7, 0.2, 0.1]), np.array([0.1, 0.2, 0.7])


def drawn(random, shares, shape):
    """Labels, and the predictions that are exact for the source."""
    y = random.choice(3, shape, p=shares)
    return rj.Categorical(logits=np.eye(3)[y] + random.normal(size=(*shape, 3)) + np.log(SOURCE)), y


def by_definition(scores, weights, own):
    """The lowest score whose running weight is 0.8 of the whole."""
    enough = [s for s in scores if weights[scores <= s].sum() >= 0.8 * (weights.sum() + own)]
    return min(enough, default=np.inf)


@pytest.mark.slow
def test_against_brute_force_with_a_mask_and_groups():
    stated, y = drawn(np.random.default_rng(0), SOURCE, (40,))
    ratios = np.array([[0.31, 1.13, 2.9], [0.0, 1.7, 0.93], [0.11, 0.7, 50]])
    shown, groups = np.arange(40) < 35, np.arange(40) % 2
    scores = 1 - np.asarray(stated.probs)
    own = scores[np.arange(40), y]

    def limits(rows):
        return np.array([[by_definition(own[rows], r[y[rows]], w) for w in r] for r in ratios])

    options = {"alpha": 0.2, "weights": shown, "class_ratios": ratios}
    fit = split(stated, np.where(shown, y, -1), **options)
    np.testing.assert_allclose(fit.threshold, limits(shown))
    np.testing.assert_array_equal(fit(stated).members, scores <= limits(shown)[:, None])
    by_group = np.stack([limits(shown & (groups == g)) for g in (0, 1)], axis=1)
    sets = split(stated, y, groups=groups, **options)(stated, groups=groups)
    np.testing.assert_array_equal(sets.members, scores <= by_group[:, groups])


@pytest.mark.slow
def test_coverage_under_label_shift():
    random, trials = np.random.default_rng(1), 1000
    known, (new, y) = drawn(random, SOURCE, (trials, 300)), drawn(random, TARGET, (trials, 20))

    @jax.jit
    def covered(ratios):
        fit = split(*known, alpha=0.1, class_ratios=ratios)
        return fit(new).contains(y).mean(axis=1), fit.ok

    shares = covered(TARGET / SOURCE)[0]
    error = 5 * shares.std() / trials**0.5
    assert 0.9 - error < shares.mean() < 0.9 + 7 / 300 + error
    assert covered(np.ones(3))[0].mean() < 0.7
    assert not covered(np.array([1.0, -1, 1]))[1].any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"predictive": rj.Normal([0.0], 1.0)}, "predictions of classes"),
        ({"by_class": True}, "already covers"),
        ({"weights": [2.0]}, "boolean mask"),
        ({"class_ratios": [1, 2, 3]}, "there are 2 classes"),
        ({"class_ratios": [0, 0]}, "not all be 0"),
    ],
)
def test_what_makes_no_sense_is_refused(change, message):
    arguments = {"predictive": rj.Categorical(probs=[[0.5, 0.5]]), "class_ratios": [1, 2]}
    with pytest.raises(rj.InputError, match=message):
        split(y=[0], alpha=0.1, **arguments | change)
