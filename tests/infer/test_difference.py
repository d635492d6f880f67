from dataclasses import replace

import arviz
import jax
import numpy as np
import pytest

import reliability_jax as rj

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
Y = RNG.standard_normal(30)
DRAWS = {"mean": Y.mean() + RNG.standard_normal((4, 500)) / 30**0.5}


def fit(noise_std, y=Y, mask=None):
    arguments = {"y": y, "noise_std": noise_std}
    joint = rj.log_joint(rj.models.normal_mean, arguments, rows="y", mask=mask)
    return rj.Posterior.from_draws(joint, DRAWS), joint


def loo(*arguments, **options):
    return rj.infer.loo(KEY, *fit(*arguments, **options))


@pytest.mark.slow
def test_the_difference_and_its_error_against_arviz_with_masked_rows():
    mask = np.arange(30) % 5 > 0
    found = rj.infer.elpd_difference(loo(1.0, mask=mask), loo(2.0, mask=mask))
    trees = {str(std): rj.io.to_arviz(*fit(std, mask=mask)) for std in (1.0, 2.0)}
    if arviz.__version__.startswith("0."):
        trees = {name: arviz.from_datatree(tree) for name, tree in trees.items()}
    scores = {name: arviz.loo(tree, pointwise=True, reff=1) for name, tree in trees.items()}
    options = {} if arviz.__version__.startswith("0.") else {"round_to": "none"}
    worse = arviz.compare(scores, **options).loc["2.0"]
    # ArviZ's versions differ in the sign, and on whether the variance is over n or n - 1.
    np.testing.assert_allclose(found.difference, abs(worse["elpd_diff"]), 1e-3)
    np.testing.assert_allclose(found.standard_error, worse["dse"], 1 / mask.sum())
    assert found.ok


def test_other_rows_are_refused_or_flagged():
    first, second = (loo(1.0, mask=np.arange(30) != row) for row in (0, 1))
    for other in second, replace(second, counted=None):
        with pytest.raises(ValueError, match="count different rows"):
            rj.infer.elpd_difference(first, other)
    traced = jax.jit(rj.infer.elpd_difference)(first, second)
    assert np.isnan([traced.difference, traced.standard_error]).all()
    assert "cannot be paired" in rj.infer.summary(traced)
    with pytest.raises(ValueError, match="have 30 and 29"):
        rj.infer.elpd_difference(first, replace(first, pointwise=first.pointwise[1:]))
    with pytest.raises(TypeError, match="second must come from"):
        rj.infer.elpd_difference(first, first.pointwise)


def test_a_batch_is_held_against_one_and_a_failed_loo_is_carried_along():
    mask = np.ones(30, bool)
    results = loo(1.0, mask=mask), loo(1.0, Y + 80 * (np.arange(30) == 3), mask)
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *results)
    found = rj.infer.elpd_difference(results[0], batch)
    np.testing.assert_allclose(found.difference, [0, results[0].elpd - results[1].elpd])
    np.testing.assert_array_equal(found.ok, [True, False])
    assert rj.infer.summary(found).startswith("1 of 2 fits: Leaving some rows out")
