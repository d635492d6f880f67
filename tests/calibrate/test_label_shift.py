from functools import partial

import jax
import numpy as np
import pytest
from scipy.special import softmax

import reliability_jax as rj
from reliability_jax.calibrate import LabelShift, label_shift

ROWS = 20_000
SOURCE, TARGET = np.array([0.5, 0.3, 0.2, 0]), np.array([0.1, 0.3, 0.6, 0])
SHOWN = np.arange(ROWS) >= 7
METHODS = ["confusion", "em"]


def drawn(seed, shares, signal=2.0):
    """Bayes' probabilities for the source, with a little on the class that it lacks; and labels."""
    random = np.random.default_rng(seed)
    y = random.choice(4, ROWS, p=shares)
    x = signal * np.eye(4)[y] + random.normal(size=(ROWS, 4))
    return 0.99 * softmax(signal * x + np.log(SOURCE + 1e-300), axis=1) + [0, 0, 0, 0.01], y


@partial(jax.jit, static_argnums=0)
def fitted(method, probs, y, new):
    known, new = (rj.Categorical(probs=jax.numpy.where(SHOWN[:, None], p, 9)) for p in (probs, new))
    return label_shift(known, y, new, method=method, weights=SHOWN, target_weights=SHOWN)


@pytest.mark.parametrize("method", METHODS)
def test_it_finds_known_shares(method):
    (probs, y), (new, _) = drawn(0, SOURCE), drawn(1, TARGET)
    fit = fitted(method, probs, y, new)
    assert fit.ok
    assert fit.ratios[3] == 0
    np.testing.assert_allclose(fit.source_shares, np.bincount(y[SHOWN], minlength=4) / SHOWN.sum())
    np.testing.assert_allclose(fit.shares, TARGET, atol=5 / ROWS**0.5)


def test_confusion_needs_no_calibration_and_cuts_negative_shares():
    (probs, y), (new, _) = drawn(0, SOURCE), drawn(1, TARGET)
    probs, new = (softmax(3 * np.log(p) + [1, 0, -1, 0], axis=1) for p in (probs, new))
    np.testing.assert_allclose(fitted("confusion", probs, y, new).shares, TARGET, atol=0.035)
    matrix = np.stack([probs[SHOWN & (y == k), :3].mean(0) for k in range(3)], axis=1)
    solved = np.linalg.solve(matrix, [0, 0.4, 0.6])
    assert solved[0] < 0
    found = fitted("confusion", probs, y, np.tile([0, 0.4, 0.6, 0], (ROWS, 1))).shares[:3]
    np.testing.assert_allclose(found, solved.clip(0) / solved.clip(0).sum())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("signal", "shares"), [(2, TARGET), (0.1, TARGET), (0.5, [0, 0, 1, 0])])
def test_em_reaches_the_maximum_even_for_a_weak_model_or_on_the_edge(signal, shares, dtype):
    (probs, y), (new, _) = drawn(0, SOURCE, signal), drawn(1, shares, signal)
    fit = jax.device_get(fitted("em", probs.astype(dtype), y, new.astype(dtype)))
    likelihoods = new[SHOWN, :3] / fit.source_shares[:3]
    # By concavity, no shares have a mean log likelihood that is higher by more than this.
    gap = np.mean(likelihoods / (likelihoods @ fit.shares[:3])[:, None], axis=0).max() - 1
    assert fit.ok
    assert gap < 2 * np.finfo(dtype).eps ** (2 / 3)


@pytest.mark.parametrize("method", METHODS)
def test_what_cannot_be_estimated_is_flagged(method):
    probs, y = drawn(0, SOURCE)
    constant = np.tile([0.3, 0.3, 0.3, 0.1], (ROWS, 1))
    two_alike = np.c_[probs[:, :1], np.outer(probs[:, 1:3].sum(1), [0.3, 0.7]), probs[:, 3:]]
    for known, new in ((constant, constant), (two_alike, probs), (probs, np.eye(4)[0 * y + 3])):
        for dtype in (np.float32, np.float64):
            fit = fitted(method, known.astype(dtype), y, new.astype(dtype))
            assert not fit.ok
            np.testing.assert_array_equal(fit.shares, fit.source_shares)
    for bad in ((probs, y - 1, probs), (2 * probs, y, probs), (probs, y, 2 * probs)):
        fit = fitted(method, *bad)
        assert not fit.ok
        assert np.isnan(fit.shares).all()


@pytest.mark.parametrize("method", METHODS)
def test_tiny_probabilities_are_no_failure_in_float32(method):
    (probs, y), (new, _) = drawn(0, SOURCE), drawn(1, TARGET)
    probs = probs * [1e-7, 1, 1, 1]
    new[-1] = [2e-38, 0, 0, 1]
    assert fitted(method, np.float32(probs / probs.sum(1)[:, None]), y, np.float32(new)).ok


def test_applying_it_is_bayes_rule():
    likelihoods = np.random.default_rng(0).uniform(size=(5, 4))
    before, after = (likelihoods * s / (likelihoods @ s)[:, None] for s in (SOURCE, TARGET))
    before[0] = after[0] = [0, 0, 0, 1]
    shift = LabelShift(True, SOURCE, TARGET)
    np.testing.assert_allclose(shift(rj.Categorical(probs=before)).probs, after)
    with pytest.raises(rj.InputError, match="2 classes"):
        shift(rj.Categorical(probs=[[0.5, 0.5]]))


def test_confusion_has_the_right_gradient_and_em_refuses_one():
    def share(scale, method):
        stated = rj.Categorical(logits=scale * np.array([[2.0, 0], [1, 0], [0, 1], [0, 0.5]]))
        return label_shift(
            stated, [0, 0, 1, 1], stated.take_rows(slice(1, 4)), method=method
        ).shares[0]

    both = jax.jit(jax.value_and_grad(share), static_argnums=1)
    (above, _), (below, _), (_, slope) = (both(1 + h, "confusion") for h in (1e-5, -1e-5, 0.0))
    np.testing.assert_allclose(slope, (above - below) / 2e-5, rtol=1e-7)
    with pytest.raises(TypeError, match="no derivative"):
        both(1.0, "em")
