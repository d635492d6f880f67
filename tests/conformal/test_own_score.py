from fractions import Fraction

import jax
import numpy as np
import pytest
from bare_predictives import Bell, Density, Tempered

import reliability_jax as rj
from reliability_jax.conformal import adaptive, at_threshold, split

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
MEAN, Y = 1 + RNG.random((2, 2, 19))
LOGITS, LABELS = RNG.standard_normal((2, 19, 3)), np.arange(19) % 3


@rj.pytree
class Relative(rj.conformal.Score):
    def of_targets(self, predictive, y):
        return abs(y / predictive.mean - 1)

    def interval(self, predictive, limit):
        return predictive.mean * (1 - limit), predictive.mean * (1 + limit)


@rj.pytree
class Margin(rj.conformal.Score):
    def of_classes(self, predictive, key):
        return predictive.probs.max(axis=1, keepdims=True) - predictive.probs


def kth(scores, alpha):
    rank = -((len(scores) + 1) * (Fraction(str(alpha)) - 1) // 1)
    return np.append(np.sort(scores), np.inf)[rank - 1]


@pytest.mark.slow
def test_an_own_score_for_intervals_with_vmap_groups_weights_and_streams():
    stated, scores, groups = Density(MEAN[0], 1.0), abs(Y / MEAN[0] - 1), np.arange(19) // 16
    fits = jax.vmap(lambda y: split(stated, y, alpha=0.2, score=Relative()))(Y)
    limits = np.array([[kth(own, 0.2)] for own in scores])
    np.testing.assert_allclose(fits(stated).upper, MEAN[:1] * (1 + limits))
    options = {"groups": groups, "weights": np.full(19, 2.0)}
    grouped = split(stated, Y[0], alpha=0.2, score=Relative(), **options)(stated, **options)
    by_group = np.array([kth(scores[0, groups == g], 0.2) for g in (0, 1)])
    np.testing.assert_allclose(grouped.lower, MEAN[0] * (1 - by_group[groups]))
    stream = adaptive(stated, Y[0], alpha=0.2, score=Relative())
    np.testing.assert_allclose(stream.update(stated, Y[1])[1].upper[0], fits(stated).upper[0, 0])
    assert fits.status.ok.all()
    assert stream.status.ok


@pytest.mark.slow
def test_an_own_score_for_sets_by_class():
    stated = rj.Mixture(Tempered(LOGITS, 2.0))
    probs = np.asarray(jax.nn.softmax(LOGITS / 2)).mean(0)
    scores = probs.max(1, keepdims=True) - probs
    limits = [kth(scores[k == LABELS, k], 0.4) for k in range(3)]
    fit = split(stated, LABELS, alpha=0.4, score=Margin(), by_class=True)
    np.testing.assert_allclose(fit.threshold, limits)
    np.testing.assert_array_equal(fit(stated).members, scores <= np.add([limits], 1e-12))


def test_what_a_score_lacks_or_cannot_use_is_named():
    stated = Density(MEAN, 1.0)
    for options, error, message in [
        ({"score": Margin()}, rj.MissingMethod, "`of_targets`, which Margin"),
        ({"score": Relative(), "symmetric": False}, rj.MissingMethod, "`tails`, which Relative"),
        ({"score": "quantile"}, rj.MissingMethod, "`quantile`, which Density"),
        ({"score": Relative(), "penalty": 1.0}, rj.InputError, "penalty is for"),
        ({"score": Relative(), "key": KEY}, rj.InputError, "key is for"),
        ({"score": Relative}, rj.InputError, "an instance"),
    ]:
        with pytest.raises(error, match=message):
            split(stated, Y, alpha=0.2, **options)
    classes = rj.Categorical(logits=LOGITS)
    with pytest.raises(rj.InputError, match="with no key"):
        split(classes, LABELS, alpha=0.2, score="aps")(classes, key=KEY)


@pytest.mark.parametrize("score", ["normalised", "quantile"])
def test_an_own_predictive_has_the_intervals_of_its_built_in_twin(score):
    own, twin = (
        split(p, Y, alpha=0.2, score=score, symmetric=False)(p)
        for p in (Bell(MEAN, 4.0), rj.Normal(MEAN, 2.0))
    )
    np.testing.assert_allclose([own.lower, own.upper], [twin.lower, twin.upper])


@pytest.mark.parametrize("score", ["lac", "aps", "raps"])
def test_sharp_logits_keep_their_sets_in_float32(score):
    """The threshold is the eighth of nine gaps. At the second size, probabilities underflow."""
    with jax.enable_x64(False):
        size, y = np.float32([1, 10])[:, None, None], np.ones(9, int)
        held = rj.Categorical(logits=size * np.float32([[0, -20 - i, -90] for i in range(9)]))
        new = rj.Categorical(logits=size * np.float32([[0, -25, -60], [0, -29, -60]]))
        for method in split, adaptive:
            members = method(held, y, alpha=0.2, score=score)(new).members
            assert members.tolist() == 2 * [[[True, True, False], [True, False, False]]]
        assert split(held, y, alpha=0.2, score=score).threshold.tolist() == [1, 1]


def test_stated_sets_count_a_mass_below_the_rounding_of_one():
    with jax.enable_x64(False):
        sets = rj.conformal.stated(rj.Categorical(logits=[[0.0, -18, -25]]), alpha=1e-9)
        assert sets.members.tolist() == [[True, True, False]]


@pytest.mark.parametrize("score", ["lac", "aps", "raps"])
def test_a_kept_threshold_gives_the_same_sets(score):
    stated = rj.Categorical(logits=LOGITS[0])
    options = {"alpha": 0.3, "score": score, "free_ranks": 1}
    fit = split(stated, LABELS, **options)
    kept = at_threshold(stated, fit.threshold, **options)
    np.testing.assert_array_equal(kept.members, fit(stated).members)


@pytest.mark.slow
def test_a_stream_refuses_a_gradient():
    stated = rj.Normal(MEAN[0], 1)
    stream = adaptive(stated, Y[0], alpha=0.2)
    for end in (
        lambda y: adaptive(stated, y, alpha=0.2)(stated).upper.sum(),
        lambda y: stream.update(stated, y)[1].upper.sum(),
    ):
        with pytest.raises(TypeError, match="has no derivative"):
            jax.grad(end)(Y[0])
    assert jax.grad(lambda mean: stream(rj.Normal(mean, 1)).upper.sum())(np.zeros(1)) == 1
