import jax
import numpy as np
import pytest

import reliability_jax as rj
from reliability_jax.metrics import estimated_error

ROWS = 20_000


def test_it_finds_the_error_of_a_model_that_is_too_sure_by_a_constant():
    random = np.random.default_rng(0)
    known, new = random.uniform(0.8, 1, ROWS), random.uniform(0.6, 0.8, (2, 50))
    y = (random.uniform(size=ROWS) > known - 0.1).astype(int)
    shown = np.arange(50) < 40

    @jax.jit
    def estimate(*confidences):
        stated = [rj.Categorical(probs=jax.numpy.stack([p, 1 - p], -1)) for p in confidences]
        return estimated_error(stated[0], y, stated[1], target_weights=shown)

    found = estimate(known, np.where(shown, new, np.nan))
    np.testing.assert_allclose(found, 1.1 - new[:, shown].mean(1), atol=5 * 0.4 / ROWS**0.5)
    assert np.isnan(estimate(known, np.where(shown, np.nan, new))).all()


def test_real_targets_give_the_root_and_the_range_is_kept():
    known = rj.Normal(np.zeros((3, 3)), np.array([[1.0], [9.0], [np.inf]]))
    new = rj.Normal(np.zeros(2), [1.0, 3.0])
    found = estimated_error(known, [1, -3, np.nan], new, weights=[3, 1, 0], target_weights=[1, 3])
    np.testing.assert_allclose(found, [(7 + 3 - 1) ** 0.5, 0, np.nan])
    sure, unsure = (rj.Categorical(probs=[[p, 1 - p]]) for p in (1.0, 0.6))
    assert (estimated_error(sure, [1], unsure), estimated_error(unsure, [0], sure)) == (1, 0)


def test_a_target_of_another_kind_or_size_is_refused():
    real = rj.Normal([0.0], 1.0)
    with pytest.raises(rj.InputError, match="target predicts 2 classes"):
        estimated_error(real, [0], rj.Categorical(probs=[[0.5, 0.5]]))
    with pytest.raises(rj.InputError, match="target_weights"):
        estimated_error(real, [0], real, target_weights=[1, 1])
