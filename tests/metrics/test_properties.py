"""What every metric owes: no dependence on row order or padding, and NaN for a bad traced cell."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import reliability_jax as rj
from reliability_jax import metrics

RNG = np.random.default_rng(0)
ROWS = 24
SCORES = RNG.standard_normal((ROWS, 3)).round(1)
KINDS = {
    "classes": (lambda s: rj.Categorical(logits=s), RNG.integers(3, size=ROWS)),
    "real": (lambda s: rj.Normal(s[..., 0], jnp.exp(s[..., 1])), RNG.standard_normal(ROWS)),
    "bare": (lambda s: jax.nn.sigmoid(s[..., 0]), RNG.integers(2, size=ROWS)),
}
CASES = {
    "classes": [
        *(metrics.nll, metrics.brier, metrics.accuracy, metrics.ece, metrics.smooth_ece),
        partial(metrics.max_calibration_error, binning="mass", bins=4),
        partial(metrics.debiased_ece, form="classwise", bins=3, squared=True),
    ],
    "real": [
        *(metrics.rmse, metrics.crps, metrics.coverage, metrics.interval_score),
        metrics.quantile_calibration_error,
    ],
    "bare": [metrics.ece, metrics.auroc, metrics.aupr, metrics.fpr_at_tpr, metrics.aurc],
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "metric"),
    [(kind, metric) for kind, listed in CASES.items() for metric in listed],
    ids=lambda x: x if isinstance(x, str) else getattr(x, "func", x).__name__,
)
def test_order_padding_leading_axes_and_bad_cells(kind, metric):
    build, y = KINDS[kind]
    wanted = metric(build(SCORES), y)
    order = RNG.permutation(ROWS + 6)
    scores = np.r_[SCORES, np.full((6, 3), np.nan)][order].astype(np.float32)
    targets = np.r_[y, np.full(6, np.nan)][order].astype(np.float32)
    mask, first = order < ROWS, np.argmin(order)
    # The second cell shows a row with a NaN prediction, and the third one with a NaN target.
    scores, targets = np.stack([scores] * 3), np.stack([targets] * 3)
    scores[1, first] = targets[2, first] = np.nan
    found = jax.jit(lambda s, y, w: metric(build(s), y, weights=w))(scores, targets, mask)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, [wanted, np.nan, np.nan], 1e-4, 1e-6)


@pytest.mark.parametrize("score", [metrics.nll, metrics.brier])
def test_the_true_probabilities_score_best(score):
    truth = RNG.dirichlet(np.ones(4))
    stated = rj.Categorical(
        probs=np.r_[[truth], RNG.dirichlet(50 * truth, 200)][:, None].repeat(4, 1)
    )
    assert np.argmin(score(stated, np.arange(4), weights=truth)) == 0


@pytest.mark.parametrize("score", [metrics.nll, metrics.crps, metrics.interval_score])
def test_the_true_normal_scores_best(score):
    y = np.linspace(-8, 8, 4001)
    loc, scale = np.meshgrid([0, -0.1, 0.1], [1, 0.9, 1.1])
    stated = rj.Normal(*(np.repeat(x.reshape(9, 1), len(y), 1) for x in (loc, scale)))
    assert np.argmin(score(stated, y, weights=np.exp(-(y**2) / 2))) == 0
