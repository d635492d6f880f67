import jax
import numpy as np
import pytest
from scipy import stats

import reliability_jax as rj
from reliability_jax.conformal import selective

GRID = np.arange(1, 21) / 20
TRIALS, ROWS, BOUND, LEVEL = 1000, 1000, 0.1, 0.1
# The chance of an error in each twentieth of the doubts, which are uniform.
CHANCES = {
    "rising": 0.6 * (GRID - 0.025) ** 2,
    "not monotone": np.r_[[0.3] * 2, [0.0] * 12, [0.5] * 6],
    "just above": np.full(20, BOUND + 1e-6),
}


@jax.jit
@jax.vmap
def fitted(doubt, wrong):
    return selective(doubt, wrong, GRID, max_error=BOUND, certainty=1 - LEVEL)


@pytest.mark.parametrize("name", CHANCES)
def test_the_bound_holds_and_most_safe_rows_are_accepted(name):
    doubt, noise = np.random.default_rng(0).uniform(size=(2, TRIALS, ROWS))
    rule = fitted(doubt, noise < CHANCES[name][(20 * doubt).astype(int)])
    risk, chosen = np.cumsum(CHANCES[name]) / np.arange(1, 21), np.asarray(rule.threshold)
    assert rule.ok.all()
    assert np.isin(chosen, GRID[risk > BOUND]).mean() <= LEVEL + 5 * (LEVEL / TRIALS) ** 0.5
    np.testing.assert_allclose(rule.accepted, np.asarray(rule(doubt)).mean(axis=1))
    assert np.mean(rule.accepted) >= 0.8 * GRID[risk <= BOUND].max(initial=0)


def by_definition(doubt, wrong, thresholds):
    best, level = -np.inf, 0
    for threshold, ties in zip(*np.unique(thresholds, return_counts=True), strict=True):
        level += ties * 0.3 / len(thresholds)
        kept = doubt <= threshold
        if stats.binom.cdf(wrong[kept].sum(), kept.sum(), 0.25) <= level:
            best = threshold
        else:
            level = 0
    return best


def test_against_the_definition_with_ties_and_padding():
    random, thresholds = np.random.default_rng(1), [-1, 1, 2, 2, 2, 4, 5, np.inf]
    doubt, wrong = random.integers(0, 8, (100, 70)), random.uniform(size=(100, 70)) < 0.15
    shown = np.arange(70) < 60
    padded = np.where(shown, doubt, np.nan), np.where(shown, wrong, -1)
    rule = selective(*padded, thresholds, max_error=0.25, certainty=0.7, weights=shown)
    expected = [
        by_definition(d[:60], w[:60], thresholds) for d, w in zip(doubt, wrong, strict=True)
    ]
    assert {-np.inf, 2, np.inf} < set(expected)
    np.testing.assert_array_equal(rule.threshold, expected)


def test_too_few_rows_accept_nothing_and_bad_traced_input_is_flagged(tmp_path):
    fit = jax.jit(lambda d, t, e: selective(d, [0, 0], t, max_error=e))
    doubt = thresholds = np.array([0.0, 1.0])
    rj.io.save(tmp_path / "rule.npz", fit(doubt, thresholds, 0.1))
    rule = rj.io.load(tmp_path / "rule.npz")
    assert (rule.ok, rule.threshold, rule.accepted) == (True, -np.inf, 0)
    assert not rule([-np.inf, 0.0]).any()
    assert fit(doubt, thresholds, 0.9)(0.5)
    for bad in ((doubt * np.nan, doubt, 0.9), (doubt, -doubt, 0.9), (doubt, doubt, 1.0)):
        rule = fit(*bad)
        assert not rule.status.ok
        assert np.isnan(rule.threshold)
        assert not rule(doubt).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"thresholds": [1, 0]}, "must rise"),
        ({"thresholds": 1}, "vector"),
        ({"wrong": [0, 2]}, "0 or 1"),
        ({"certainty": 95}, "strictly between"),
        ({"weights": [1, 1]}, "boolean mask"),
    ],
)
def test_bad_input_is_refused(change, message):
    arguments = {"uncertainty": [0, 1], "wrong": [0, 1], "thresholds": [1], "max_error": 0.1}
    with pytest.raises(rj.InputError, match=message):
        selective(**arguments | change)
