import jax
import numpy as np
import pytest
import xarray as xr

import reliability_jax as rj

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = RNG.integers(0, 256, (50, 6, 6, 3), np.uint8)
WEIGHTS = RNG.standard_normal((108, 4))


def model(x):
    return (x.reshape(len(x), -1) - 0.5) @ WEIGHTS


Y = model(X / 255).argmax(axis=1)


def by_hand(images):
    predictive = rj.Categorical(logits=model(images))
    scores = rj.metrics.accuracy, rj.metrics.nll, rj.metrics.ece
    return [score(predictive, Y) for score in scores]


def found(result):
    return [1 - result["error"], result["nll"], result["ece"]]


@pytest.mark.slow
def test_scores_are_the_metrics_whatever_the_batch():
    models = {"base": model, "other": lambda x: rj.Categorical(logits=model(x**2))}
    options = {"baseline": "base", "corruptions": ["impulse_noise", "brightness"]}
    result = rj.studies.corruption_scores(KEY, models, X, Y, batch_size=17, **options)
    xr.testing.assert_allclose(result, rj.studies.corruption_scores(KEY, models, X, Y, **options))
    cell = result.sel(model="base", corruption="brightness", severity=4)
    bright = rj.corrupt.brightness(KEY, X / np.float32(255), 4)
    np.testing.assert_allclose(found(cell), by_hand(bright), 1e-5)
    assert cell["clean_error"] == 0
    sums = result["error"].sum("severity")
    np.testing.assert_allclose(result["mce"], (sums / sums[0]).mean("corruption"), 1e-6)
    assert result["relative_mce"][0] == pytest.approx(1)


def test_the_official_layout_is_read_and_checked(tmp_path):
    levels = np.array([X // (severity + 1) for severity in range(1, 6)])
    np.save(tmp_path / "spatter.npy", levels.reshape(-1, *X.shape[1:]))
    np.save(tmp_path / "labels.npy", np.tile(Y, 5))
    options = {"folder": tmp_path, "corruptions": "spatter"}
    result = rj.studies.corruption_scores(KEY, model, X, Y, **options).squeeze()
    np.testing.assert_allclose(found(result.sel(severity=3)), by_hand(levels[2] / 255), 1e-5)
    with pytest.raises(ValueError, match="in its order"):
        rj.studies.corruption_scores(KEY, model, X, Y[::-1], **options)
    with pytest.raises(FileNotFoundError, match=r"gaussian_noise\.npy"):
        rj.studies.corruption_scores(KEY, model, X, Y, folder=tmp_path)
    (tmp_path / "fog.npy").write_bytes((tmp_path / "spatter.npy").read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"fog\.npy is not a whole"):
        rj.io.read_corrupted(tmp_path, "fog")


def test_a_model_is_scored_with_the_weights_that_it_has_now():
    signs = [1]
    changing = lambda x: signs[0] * model(x)  # noqa: E731
    for signs[0], error in [(1, 0), (-1, 1)]:
        result = rj.studies.corruption_scores(KEY, changing, X, Y, corruptions="brightness")
        assert result["clean_error"] == error


def test_a_model_that_gives_nan_spoils_only_its_own_scores():
    models = {"base": model, "diverged": lambda x: np.nan * model(x)}
    result = rj.studies.corruption_scores(KEY, models, X, Y, baseline="base", corruptions="fog")
    np.testing.assert_allclose(result[["mce", "relative_mce"]].to_array(), [[1, np.nan]] * 2, 1e-6)


def test_a_model_that_is_no_function_is_named():
    with pytest.raises(rj.InputError, match=r"fit\.predict"):
        rj.studies.corruption_scores(jax.random.key(0), object(), np.zeros((2, 8, 8)), [0, 1])
