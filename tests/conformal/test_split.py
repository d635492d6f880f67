import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from oracles import assert_mean
from sklearn.linear_model import LinearRegression, LogisticRegression

import reliability_jax as rj
from reliability_jax.conformal import adaptive, split

KEY, OTHER_KEY = jax.random.split(jax.random.key(0))
RNG = np.random.default_rng(0)
TRIALS = 3000


def draw(kind, rows):
    """Wrong predictions and their targets, for each trial."""
    x = RNG.standard_normal((TRIALS, rows, 4))
    if kind == "classes":
        return rj.Categorical(logits=3 * x), (x + RNG.gumbel(size=x.shape)).argmax(-1)
    return rj.Normal(x[..., 0], np.exp(x[..., 1] / 2)), x[..., 0] + np.exp(x[..., 2])


def test_ties_are_in_and_a_set_may_be_empty():
    calibration = rj.Categorical(probs=[[0.875, 0.125, 0], [0.75, 0.25, 0], [0.5, 0.5, 0]])
    conformal = split(calibration, [0, 0, 0], alpha=0.5)
    sets = conformal(rj.Categorical(probs=[[0.75, 0.25, 0], [0.5, 0.25, 0.25]]))
    assert conformal.threshold == 0.25
    np.testing.assert_array_equal(sets.members, [[True, False, False], [False] * 3])
    np.testing.assert_array_equal([sets.size, sets.contains([0, 0])], [[1, 0], [1, 0]])


def test_two_tails_need_twice_the_rows():
    stated, y = rj.Normal(np.zeros(12), 1), np.arange(1.0, 13)
    assert split(stated, y, alpha=0.1)(stated).upper[0] == 12
    whole = split(stated, y, alpha=0.1, symmetric=False)(stated)
    assert (whole.lower[0], whole.upper[0], whole.size[0]) == (-np.inf, np.inf, np.inf)
    tails = split(stated, y, alpha=0.4, symmetric=False)(stated)
    assert (tails.lower[0], tails.upper[0]) == (2, 11)


def test_against_mapie():
    x = RNG.standard_normal((302, 3))
    y, labels = x.sum(1) + RNG.standard_normal(302), (x + RNG.gumbel(size=x.shape)).argmax(1)
    held, new = slice(100, 202), slice(202, None)
    line = LinearRegression().fit(x[:100], y[:100])
    peer = SplitConformalRegressor(line, 0.9).conformalize(x[held], y[held])
    stated = rj.Normal(line.predict(x), 1)
    found = split(rj.take_rows(stated, held), y[held], alpha=0.1)(rj.take_rows(stated, new))
    np.testing.assert_allclose(
        np.c_[found.lower, found.upper], peer.predict_interval(x[new])[1][..., 0]
    )
    model = LogisticRegression().fit(x[:100], labels[:100])
    peer = SplitConformalClassifier(model, 0.9, "lac").conformalize(x[held], labels[held])
    stated = rj.Categorical(probs=model.predict_proba(x))
    found = split(rj.take_rows(stated, held), labels[held], alpha=0.1)(rj.take_rows(stated, new))
    np.testing.assert_array_equal(found.members, peer.predict_set(x[new])[1][..., 0])


@pytest.mark.parametrize("score", ["absolute", "normalised", "quantile", "lac", "aps", "raps"])
def test_coverage_is_exactly_the_rank_over_n_plus_one(score):
    kind = "classes" if score in ("lac", "aps", "raps") else "real"
    conformal = split(*draw(kind, 14), alpha=0.25, score=score, key=KEY, free_ranks=1, penalty=0.2)
    stated, y = draw(kind, 10)
    assert_mean(conformal(stated, key=OTHER_KEY).contains(y).mean(1), 12 / 15)


@pytest.mark.slow
def test_scores_against_their_definitions():
    stated = rj.Normal([0.0, 1.0, 2.0], [1.0, 2.0, 4.0])
    y, z = np.array([3.0, 0.0, -6.0]), 0.6744897501960817
    np.testing.assert_allclose(
        split(stated, y, alpha=0.5, score="normalised")(stated).size, [4, 8, 16]
    )
    found = split(stated, y, alpha=0.5, score="quantile")(stated)
    np.testing.assert_allclose(found.upper, [3, 4 + z, 5 + 3 * z])
    classes = rj.Categorical(probs=np.tile([0.125, 0.5, 0.125, 0.25], (4, 1)))
    each = jax.tree.map(lambda x: x[:, None], classes), np.arange(4)[:, None]
    np.testing.assert_allclose(
        split(*each, alpha=0.5, score="aps").threshold, [0.75, 0, 0.875, 0.5]
    )
    penalised = split(*each, alpha=0.5, score="raps", penalty=1.0, free_ranks=2)
    np.testing.assert_allclose(penalised.threshold, [1.75, 0, 2.875, 0.5])


def test_a_target_on_the_threshold_is_covered_despite_rounding():
    loc, y = RNG.standard_normal((2, 2000, 1)).astype(np.float32)
    for score in ("absolute", "normalised"):
        stated = rj.Normal(100 * loc, np.float32(0.3))
        assert split(stated, y, alpha=0.5, score=score)(stated).contains(y).all()


@pytest.mark.slow
def test_groups_and_classes_each_get_their_own_threshold():
    stated, y = jax.tree.map(lambda x: x[0], draw("classes", 200))
    groups, mask = RNG.integers(2, size=200), np.arange(200) < 150
    conformal = split(
        stated, y, alpha=0.2, groups=np.where(mask, groups, -1), by_class=True, weights=mask
    )
    scores = 1 - np.asarray(stated.probs)
    cells = [[scores[mask & (groups == g) & (y == k), k] for k in range(4)] for g in range(2)]
    limits = np.array([[np.sort(s)[-(-4 * (len(s) + 1) // 5) - 1] for s in row] for row in cells])
    np.testing.assert_array_equal(
        conformal(stated, groups=groups).members, scores <= limits[groups]
    )
    assert conformal(stated, groups=groups + 2).members.all()
    first = split(stated, y, alpha=0.2, by_class=True, weights=mask & (groups == 0))
    np.testing.assert_array_equal(first.threshold, limits[0])


@pytest.mark.slow
def test_true_weights_restore_coverage_under_shift():
    x, new = RNG.standard_normal((TRIALS, 200)), 1 + RNG.standard_normal((TRIALS, 10))
    y, y_new = (np.exp(v) * RNG.standard_normal(v.shape) for v in (x, new))
    stated, stated_new = rj.Normal(0 * x, 1), rj.Normal(0 * new, 1)
    plain = split(stated, y, alpha=0.2)(stated_new).contains(y_new)
    fit = jax.jit(jax.vmap(lambda p, y, w: split(p, y, alpha=0.2, weights=w)))(stated, y, np.exp(x))
    covered = fit(stated_new, weights=np.exp(new)).contains(y_new).mean(1)
    # Theory allows more than 1 - alpha by about a test row's share of the weight, e / 200.
    assert 0.8 - 5 * covered.std() / TRIALS**0.5 < covered.mean() < 0.8 + 2 * np.e / 200
    assert plain.mean() < 0.65


@pytest.mark.slow
def test_bad_cells_and_mismatched_calls():
    stated = rj.Categorical(probs=np.full((9, 2), 0.5))
    fits = jax.vmap(lambda label: split(stated, jnp.full(9, label), alpha=0.2))(np.array([0, 2]))
    np.testing.assert_array_equal(fits.ok, [True, False])
    np.testing.assert_array_equal(fits(stated).size[:, 0], [2, np.nan])
    y = np.zeros(9, int)
    for options, message in [
        ({"weights": np.ones(9)}, "need theirs as weights="),
        ({"groups": y}, "groups= for both"),
        ({"score": "aps", "key": KEY}, "need one too"),
        ({"score": "absolute"}, "score must be one of"),
    ]:
        with pytest.raises(ValueError, match=message):
            split(stated, y, alpha=0.2, **options)(stated)
    with pytest.raises(ValueError, match="calibrated on 2 classes, but these predict real"):
        fits(rj.Normal([0.0], 1))


@pytest.mark.slow
def test_adaptive_coverage_on_any_sequence_and_in_pieces():
    steps, rate = 2000, 0.05
    time = np.arange(steps)
    y = np.stack([time, 1 / (1 + time), RNG.standard_normal(steps) * (1 + 9 * (time // 500 % 2))])
    stated = rj.Normal(np.zeros(steps), 1)
    start = adaptive(rj.Normal(np.zeros(50), 1), RNG.standard_normal(50), alpha=0.1, step_size=rate)
    end, intervals = start.update(stated, y)
    missed = 1 - intervals.contains(y).mean(1, dtype=float)
    np.testing.assert_allclose(missed, 0.1 + (0.1 - end.level) / (rate * steps))
    assert abs(missed - 0.1).max() <= (0.9 + rate) / (rate * steps)
    middle, _ = start.update(stated, np.where(time < 700, y, np.nan), mask=time < 700)
    np.testing.assert_array_equal(middle(stated).upper[:, 0], intervals.upper[:, 700])


def test_an_infinite_variance_gives_the_whole_line():
    stated, y = rj.StudentT(2, np.zeros(50), 1), RNG.standard_normal(50)
    assert (split(stated, y, alpha=0.1, score="normalised")(stated).size == np.inf).all()


def test_a_heavy_group_leaves_the_others_alone_in_float32():
    with jax.enable_x64(False):
        stated, y = rj.Normal(np.zeros(20), 1), np.arange(20.0)
        groups, weights = 2e7 + (y >= 9), np.where(y >= 9, 1e10, 1)
        conformal = split(stated, y, alpha=0.2, groups=groups, weights=weights)
        assert conformal(stated, groups=groups, weights=weights).upper[0] == 7
        with pytest.raises(ValueError, match="groups must be whole numbers"):
            split(stated, y, alpha=0.2, groups=np.full(20, 2**32 + 5))
