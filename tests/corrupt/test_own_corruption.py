import jax
import jax.numpy as jnp
import numpy as np
import pytest

import reliability_jax as rj

KEY = jax.random.key(0)


@rj.corrupt.from_image
def dead_rows(key, image, level):
    share = jnp.array([0.1, 0.2, 0.3, 0.4, 0.5])[level]
    return jnp.where(jax.random.bernoulli(key, share, (len(image), 1, 1)), 0, image)


def test_an_own_corruption_is_applied_swept_and_scored():
    x, shares = np.ones((400, 4, 4), np.float32), np.arange(6) / 10

    def lost(key, severity):
        return {"lost": 1 - rj.corrupt.apply(key, x, dead_rows, severity).mean()}

    swept = rj.sweep.grid(lost, {"severity": range(6)}, key=KEY)["lost"].values.ravel()
    assert (abs(swept - shares) <= 5 * np.sqrt(shares * (1 - shares) / 1600)).all()

    def top_left(x):
        return jnp.stack([1 - x[:, 0, 0], x[:, 0, 0]], axis=1)

    scores = rj.studies.corruption_scores(
        KEY, top_left, x, np.ones(400, int), corruptions=["brightness", dead_rows]
    )
    errors = scores["error"].sel(corruption="dead_rows").values
    assert (abs(errors - shares[1:]) <= 5 * np.sqrt(shares * (1 - shares) / 400)[1:]).all()
    assert len(rj.corrupt.NAMES) == 15


def test_a_corruption_must_keep_the_shape():
    turned = rj.corrupt.from_image(lambda key, image, level: image.swapaxes(0, 1))
    with pytest.raises(rj.InputError, match="keep the shape"):
        turned(KEY, np.ones((1, 4, 5)), 1)


@pytest.mark.slow
def test_pixels_may_be_a_rounding_outside():
    near = np.float32([[[1.0000012, -1e-6]]])
    assert rj.corrupt.contrast(KEY, near, 0).ravel().tolist() == [1, 0]
    moved = rj.attacks.fgsm(lambda x: x[:, 0], near, [0], eps=0.25, bounds=(0, 1))
    assert moved.ravel().tolist() == [0.75, 0.25]
