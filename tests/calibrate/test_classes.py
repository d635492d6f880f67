import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_gradients
from scipy import optimize, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression

import reliability_jax as rj
from reliability_jax import calibrate

RNG = np.random.default_rng(0)
LOGITS, NEW = 3 * RNG.standard_normal((2, 300, 3))
LABELS = (LOGITS / 2 + RNG.gumbel(size=LOGITS.shape)).argmax(1)
FITS = [calibrate.temperature, calibrate.platt, calibrate.histogram, calibrate.isotonic]


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its decision values."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        return self

    def decision_function(self, X):
        return X

    def predict(self, X):
        return X.argmax(1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("gap", [6, 6000, 0.01])
def test_the_temperature_is_found_at_any_scale(gap, dtype):
    found = calibrate.temperature(rj.Categorical(logits=dtype([[gap, 0]] * 4)), [0, 0, 0, 1])
    np.testing.assert_allclose(found.temperature, gap / np.log(3), 1e3 * np.finfo(dtype).eps)
    assert found.ok


@pytest.mark.parametrize("label", [0, 1])
def test_an_optimum_at_a_limit_is_finite_and_flagged(label):
    predictive = rj.Categorical(logits=[[6.0, 0]] * 4)
    found = calibrate.temperature(predictive, [label] * 4)
    assert 0 < found.temperature < np.inf
    assert not found.ok
    assert (found(predictive).probs[:, 0] > 0.5).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_platt_stays_finite_on_separable_scores_at_any_scale(scale, dtype):
    scores = dtype([-2, -1, 1, 3]) * dtype(scale)
    found = calibrate.platt(scores, [0, 0, 1, 1])
    np.testing.assert_allclose(found(scores), [0.233508, 0.342998, 0.605234, 0.818260], 1e-5)
    np.testing.assert_allclose(
        [scale * found.slope, found.intercept], [[0.538642], [-0.111322]], 1e-5
    )
    assert found.ok


def test_isotonic_gives_ties_their_weight():
    found = calibrate.isotonic([0.2, 0.2, 0.2, 0.5, 0.8], [1, 0, 1, 0, 1])
    np.testing.assert_allclose(found([0, 0.2, 0.5, 0.8, 1]), [0.5, 0.5, 0.5, 1, 1])


@pytest.mark.parametrize(
    ("fit", "method", "scores"),
    [
        (calibrate.temperature, "temperature", lambda z: z),
        (calibrate.platt, "sigmoid", lambda z: special.logit(special.softmax(z, 1))),
        (calibrate.isotonic, "isotonic", lambda z: special.softmax(z, 1)),
    ],
    ids=["temperature", "platt", "isotonic"],
)
def test_against_scikit_learn(fit, method, scores):
    peer = CalibratedClassifierCV(FrozenEstimator(Given().fit(LOGITS, LABELS)), method=method)
    wanted = peer.fit(scores(LOGITS), LABELS).predict_proba(scores(NEW))
    found = fit(rj.Categorical(logits=LOGITS), LABELS)(rj.Categorical(logits=NEW))
    # Its optimisers stop at a gradient of 1e-6.
    np.testing.assert_allclose(found.probs, wanted, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "rows"), [(np.float64, 500), (np.float32, 200_000)])
def test_weighted_isotonic_on_many_shapes(dtype, rows):
    x = np.stack([RNG.random(rows), RNG.random(rows).round(1), *[np.linspace(0, 1, rows)] * 3])
    chances = np.stack([x[0], x[1] ** 2, 1 - x[2], np.sin(9 * x[3]) ** 2, x[4] * (x[4] < 0.9)])
    x, y, weights = (
        x.astype(dtype),
        RNG.random(x.shape) < chances,
        RNG.random(x.shape).astype(dtype),
    )
    found = calibrate.isotonic(x, y, weights=weights)(x)
    for row, own in zip(zip(x, y, weights, strict=True), found, strict=True):
        # On ranks, since the peer takes nearly equal scores for ties.
        ranks = np.unique(row[0], return_inverse=True)[1] * 1.0
        wanted = IsotonicRegression().fit_transform(ranks, 1.0 * row[1], sample_weight=row[2])
        assert np.sqrt(np.mean((own - wanted) ** 2)) < np.finfo(dtype).eps ** 0.5
        assert (np.diff(own[np.argsort(row[0])]) >= 0).all()


def test_histogram_bins_and_an_empty_one():
    found = calibrate.histogram([0.0, 0.25, 0.8, 0.9], [0, 1, 0, 1], bins=4, weights=[3, 1, 1, 1])
    np.testing.assert_allclose(found([0.25, 0.26, 1.0]), [0.25, 0.375, 0.5])
    by_mass = calibrate.histogram([0.1, 0.2, 0.3, 0.9], [0, 0, 1, 1], bins=2, binning="mass")
    np.testing.assert_allclose(by_mass([0.2, 0.21]), [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("fit", FITS)
def test_batches_padding_and_bad_cells(fit):
    def padded(logits, count):
        mask = jnp.arange(300) < count
        predictive = rj.Categorical(logits=jnp.where(mask[:, None], logits, jnp.nan))
        return fit(predictive, jnp.where(mask, LABELS, -1), weights=mask)

    logits = np.stack([LOGITS, LOGITS * np.nan]).astype(np.float32)
    found = jax.jit(jax.vmap(padded))(logits, np.array([200, 200]))
    np.testing.assert_array_equal(found.ok, [True, False])
    wanted = fit(rj.Categorical(logits=LOGITS[:200]), LABELS[:200])(rj.Categorical(logits=NEW))
    probs = found(rj.Categorical(logits=NEW.astype(np.float32))).probs
    assert probs.dtype == np.float32
    np.testing.assert_allclose(probs, [wanted.probs, wanted.probs * np.nan], atol=1e-3)


@pytest.mark.slow
def test_fits_differentiate_implicitly():
    def fitted(logits):
        predictive = rj.Categorical(logits=logits)
        return [fit(predictive, LABELS)(predictive).probs[:5] for fit in FITS[:2]]

    assert_gradients(fitted, LOGITS)


@pytest.mark.parametrize("fit", FITS)
def test_exact_zeros_and_ones(fit):
    probs = np.array([[1.0, 0, 0], [0, 1, 0], [0.7, 0.3, 0], [0.7, 0.3, 0], [0.7, 0.3, 0]])
    predictive = rj.Categorical(probs=probs)
    found = fit(predictive, [0, 2, 0, 0, 1])
    assert found.ok
    np.testing.assert_allclose(found(predictive).probs.sum(1), 1)
    if fit is calibrate.temperature:
        assert found.impossible_rows == 1
        np.testing.assert_allclose(found(predictive).probs[2], [2 / 3, 1 / 3, 0])


@pytest.mark.slow
def test_20_newsgroups_with_its_zeros(data_folder):
    with np.load(data_folder / "logits" / "20news.npz") as saved:
        probs, y = saved["probs"], saved["labels"]
    own = probs[np.arange(len(y)), y].astype(float)

    def loss(t):
        return np.mean(
            np.log((probs.astype(float) ** (1 / t)).sum(1)[own > 0] / own[own > 0] ** (1 / t))
        )

    predictive = rj.Categorical(probs=probs)
    found = calibrate.temperature(predictive, y)
    np.testing.assert_allclose(found.temperature, optimize.fminbound(loss, 0.1, 2, xtol=1e-9), 1e-4)
    assert found.impossible_rows == 61
    assert rj.metrics.nll(calibrate.platt(predictive, y)(predictive), y) < np.inf


def test_a_calibrator_takes_only_what_it_was_fitted_on():
    predictive = rj.Categorical(logits=LOGITS)
    with pytest.raises(ValueError, match="fitted on 3 classes, not 2"):
        calibrate.histogram(predictive, LABELS)(rj.Categorical(logits=NEW[:, :2]))
    with pytest.raises(TypeError, match="bare scores"):
        calibrate.histogram([0.5], [1])(predictive)
    with pytest.raises(TypeError, match=r"rj\.Categorical"):
        calibrate.temperature(LOGITS, LABELS)
