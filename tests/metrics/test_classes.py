import jax
import numpy as np
import pytest
from sklearn import metrics as peer

import reliability_jax as rj
from reliability_jax import metrics

RANDOM = np.random.default_rng(0)
# Tenths, so with many ties. No row has class 3, and none predicts class 4.
PROBS = np.pad(RANDOM.multinomial(10, [0.25] * 4, (2, 60)) / 10, [(0, 0), (0, 0), (0, 1)])
Y = RANDOM.choice([0, 1, 2, 4], 60)
WEIGHTS = RANDOM.uniform(size=60) * (np.arange(60) >= 5)
EACH = metrics.confusion_matrix, metrics.precision, metrics.recall, metrics.auc


@jax.jit
def figures(probs, y):
    return [metric(rj.Categorical(probs=probs), y, weights=WEIGHTS) for metric in EACH]


def test_against_scikit_learn_with_ties_and_padding():
    padded = np.where(WEIGHTS[:, None] == 0, np.nan, PROBS), np.where(WEIGHTS == 0, -1, Y)
    for probs, *found in zip(PROBS, *figures(*padded), strict=True):
        top, options = probs.argmax(1), {"labels": range(5), "sample_weight": WEIGHTS}
        shares = peer.precision_recall_fscore_support(Y, top, zero_division=np.nan, **options)[:2]
        areas = [
            np.nan if k == 3 else peer.roc_auc_score(k == Y, probs[:, k], sample_weight=WEIGHTS)
            for k in range(5)
        ]
        expected = peer.confusion_matrix(Y, top, **options), *shares, areas
        for own, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(own, theirs, atol=1e-13)


def test_one_bad_traced_row_spoils_every_class():
    probs = PROBS.copy()
    probs[0, 9] = 1
    assert all(np.isnan(x[0]).all() and not np.isnan(x[1]).all() for x in figures(probs, Y))
    assert all(np.isnan(x).all() for x in figures(PROBS, Y + 1))


@pytest.mark.parametrize("metric", EACH)
def test_real_predictions_are_refused(metric):
    with pytest.raises(rj.MissingMethod, match="predictions of classes"):
        metric(rj.Normal([0.0, 1.0], 1.0), [0, 1])


def test_sharp_logits_make_no_ties_in_the_auc():
    random = np.random.default_rng(1)
    margin = random.standard_normal(200)
    y = (margin + random.standard_normal(200) > 0).astype(int)
    sharp = rj.Categorical(logits=np.c_[0 * margin, 1000 * margin].astype(np.float32))
    np.testing.assert_allclose(metrics.auc(sharp, y), peer.roc_auc_score(y, margin), rtol=1e-5)
