"""What makes no sense for a fit is flagged or refused."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import reliability_jax as rj

KEY, X, Y = jax.random.key(0), np.array([[1.0], [2.0], [3.0]]), np.array([1.0, 2.0, 4.0])


def test_an_ensembles_loo_is_flagged():
    problem = rj.bnn.mlp(1, []), rj.bnn.Gaussian(1.0), X, Y
    fitted, info = rj.bnn.ensemble(KEY, *problem, members=2, epochs=1)
    assert (info.ok.shape, info.status.ok.shape, fitted.status.ok.shape) == ((2,), (), ())
    assert "no sample of a posterior" in rj.infer.summary(rj.infer.loo(KEY, fitted, (X, Y)))


def test_a_sweep_counts_the_failures_of_an_inferred_fit():
    def cell(rhat):
        joint = rj.log_joint(rj.models.linear, {"x": X, "y": Y})
        info = rj.infer.Info.judged({"unmixed": rhat > 1.01})
        return {"fit": rj.as_fit((rj.GaussianPosterior(joint, [0.0], 1.0), info), joint), "x": rhat}

    with pytest.warns(RuntimeWarning, match="failed cells"):
        found = rj.sweep.summary(rj.sweep.grid(cell, {"rhat": [1.0, 2.0]}))
    assert found["x"].sel(statistic="failed").values.tolist() == [0, 1]


def test_refusals_name_what_is_needed():
    joint = rj.log_joint(rj.models.linear, {"x": X, "y": Y})
    result = rj.GaussianPosterior(joint, [0.0], 1.0), rj.infer.Info.judged({})
    with pytest.raises(rj.InputError, match="needs its info and its joint"):
        rj.as_fit(result)
    with pytest.raises(rj.InputError, match="y differs"):
        rj.infer.loo(KEY, rj.as_fit(result, joint), (X, -Y))
    calibrator = rj.calibrate.variance_scaling(rj.Normal(jnp.zeros(3), 1.0), Y)
    with pytest.raises(rj.MissingMethod, match="`posterior_draws`, which VarianceScaling"):
        rj.infer.loo(KEY, calibrator, (X, Y))


def test_loo_refuses_rows_that_the_fit_did_not_see():
    line = rj.exact.linear(X, Y, prior_std=1, noise_std=1)
    for fit in line, rj.gp.condition(rj.gp.RBF(), X, Y, noise_std=1):
        with pytest.raises(rj.InputError, match="the rows that the fit saw"):
            rj.infer.loo(KEY, fit, (X, Y[::-1]))


def test_causes_are_whole_clauses():
    @rj.pytree
    class Walk(rj.infer.Info):
        moved: jax.Array
        remedies: ClassVar = {"stuck": "Only {moved.min:.1%} moved, so lower the step size."}

    assert Walk.judged({"stuck": True}, moved=0.025).status.causes == "Only 2.5% moved"


def test_a_check_can_be_waived_after_vmap():
    infos = jax.vmap(lambda x: rj.infer.Info.judged({"low": x < 1, "high": x > 1}))(jnp.arange(3))
    assert infos.with_problems(low=False).ok.tolist() == [True, True, False]
