from functools import partial

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from blackjax import diagnostics
from oracles import assert_mean
from scipy import signal

import reliability_jax as rj
from reliability_jax.infer._settling import settled

KEY = jax.random.key(0)


def standard_normal(z):
    return -(z**2) / 2


def flat(z):
    return 0.0 * (z["a"] + z["b"])


NORMAL = rj.LogJoint.from_functions(standard_normal, None, 2.0)


@pytest.mark.slow
def test_sgld_takes_the_textbook_step():
    options = {"chains": 20_000, "warmup": 0, "draws": 8, "thin": 1, "step_size": 0.1}
    first = rj.infer.sgld(KEY, NORMAL, **options)[0].draws[:, 0]
    assert_mean(np.c_[first, (first - 1.8) ** 2], [1.8, 0.2])
    draws = rj.infer.sgld(KEY, NORMAL, chains=400, step_size=0.1, thin=5)[0].draws
    assert_mean(np.mean(draws**2, axis=1), 1.052632)


@pytest.mark.slow
def test_gradient_noise_inflates_sgld_as_predicted_and_sghmc_has_no_step_bias():
    joint = rj.log_joint(rj.models.normal_mean, {"y": [-1.0, 1.0, -2.0, 2.0]}, rows="y")
    draws = rj.infer.sgld(KEY, joint, chains=400, step_size=0.05, thin=2, batch_size=1)[0].draws
    noise = 16 * 2.5
    assert_mean(np.mean(draws["mean"] ** 2, axis=1), (1 + 0.05 * noise / 2) / (5 - 25 * 0.05 / 2))
    draws = rj.infer.sghmc(KEY, NORMAL, chains=400, step_size=1.0, thin=1)[0].draws
    assert_mean(np.mean(draws**2, axis=1), 1)


@pytest.mark.slow
def test_chains_and_leaves_have_noise_of_their_own_and_follow_the_schedule():
    joint = rj.LogJoint.from_functions(flat, None, {"a": 0.0, "b": 0.0})
    run = partial(rj.infer.sgld, KEY, joint, warmup=0, draws=10_000, thin=1, cycles=2)

    def step_size(index):
        return 1 / (1.0 + index)

    draws = run(step_size=step_size)[0].draws
    index = np.arange(10_000)
    sizes = np.cos(np.pi / 2 * (index % 5000) / 5000) ** 2 / (1 + index)
    noise = np.diff(np.r_[draws["a"], draws["b"]], prepend=0) / np.sqrt(2 * sizes)
    assert abs(np.corrcoef(noise) - np.eye(8)).max() < 0.05
    assert_mean(noise.T**2, 1)
    np.testing.assert_array_equal(run(step_size=step_size)[0].draws["a"], draws["a"])


@pytest.mark.slow
def test_stuck_chains_are_flagged():
    constant = rj.infer.diagnose(jnp.full((4, 100), 0.3))
    assert np.isnan(constant.rhat)
    assert not constant.ess > 0
    assert not constant.ok
    assert rj.infer.diagnose(jnp.arange(4.0)[:, None] + jnp.zeros((4, 100))).problems["rhat"]


@pytest.mark.slow
def test_diagnostics_of_ties_drift_and_nan_against_blackjax():
    noise = np.random.default_rng(0).standard_normal((3, 101))
    plain = signal.lfilter([1], [1, -0.7], noise)
    spoiled, apart = plain.copy(), np.array([[3], [0], [0]])
    spoiled[0, 5] = np.nan
    chains = np.stack(
        [plain, plain.round(), plain > 1, plain + apart, plain * (1 + apart), spoiled], -1
    )

    @jax.jit
    def peer(x):
        with jax.numpy_rank_promotion("allow"):
            return diagnostics.rhat(x), jnp.minimum(
                diagnostics.ess_bulk(x), diagnostics.ess_tail(x)
            )

    info = rj.infer.diagnose(chains)
    np.testing.assert_allclose([info.each_rhat, info.each_ess], peer(chains), 1e-10)


def test_diagnostics_against_arviz():
    noise = np.random.default_rng(0).standard_normal((4, 1000))
    chains = signal.lfilter([1], [1, -0.8], noise) + np.linspace(0, 1, 1000)
    info, data = rj.infer.diagnose(chains), arviz.convert_to_dataset({"x": chains})
    np.testing.assert_allclose(info.rhat, arviz.rhat(data)["x"], 1e-6)
    sizes = [arviz.ess(data, method=method)["x"] for method in ("bulk", "tail")]
    np.testing.assert_allclose(info.ess, min(sizes), 0.01)


@pytest.mark.slow
def test_smc_weighs_far_modes_where_chains_disagree():
    prior = {"prior_mean": [-8.0, 8.0], "prior_std": 0.3, "prior_weights": [1.0, 3.0]}
    arguments = {"y": [-0.5], "noise_std": 4.0} | prior
    joint, exact = rj.log_joint(rj.models.normal_mean, arguments), rj.exact.normal_mean(**arguments)
    posterior, info = jax.vmap(lambda key: rj.infer.smc(key, joint))(jax.random.split(KEY, 20))
    assert_mean((posterior.draws["mean"] > 0).mean(axis=(1, 2)), np.exp(exact.log_weights[1]))
    assert_mean(np.exp(info.log_evidence - exact.log_evidence), 1)
    _, info = rj.infer.nuts(KEY, joint, init={"mean": [-8.0, 8.0, -8.0, 8.0]})
    assert "use smc" in rj.infer.summary(info)


def test_too_narrow_a_proposal_is_flagged():
    narrow = rj.GaussianPosterior(NORMAL, [2.0], 0.2)
    assert rj.infer.importance(KEY, NORMAL, proposal=narrow)[1].problems["pareto_k"]


@pytest.mark.slow
def test_a_dense_mass_shortens_the_paths_on_a_correlated_target():
    def ridge(z):
        return -((z[0] + z[1]) ** 2) / 2 - (30 * (z[0] - z[1])) ** 2 / 2

    joint = rj.LogJoint.from_functions(ridge, None, jnp.zeros(2))
    posterior, info = rj.infer.nuts(KEY, joint, chains=16, dense_mass=True)
    assert_mean(np.mean((posterior.draws @ np.array([[1, 30], [1, -30]])) ** 2, axis=1), 1)
    # With a diagonal mass, a path needs about as many steps as the axes' ratio, 30.
    assert info.leapfrog_steps.max() < 10


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (rj.infer.nuts, {"target_acceptance": 1.0}, "target_acceptance must be strictly"),
        (rj.infer.hmc, {"draws": 0}, "draws must be"),
        (rj.infer.nuts, {"init": jnp.zeros(3)}, r"init has the leading axes \(3,\)"),
        (rj.infer.sgld, {"step_size": -1.0}, "step_size must be"),
        (rj.infer.sgld, {"cycles": 7}, "cycles must divide"),
        (rj.infer.pathfinder, {"paths": 0}, "paths must be"),
        (rj.infer.vi, {"family": "diagonal"}, "family must be one of"),
    ],
)
def test_bad_options(method, options, message):
    with pytest.raises(ValueError, match=message):
        method(KEY, NORMAL, **options)


def test_a_frame_moves_to_the_mass_on_minibatches_and_one_that_fits_stays():
    y = 3 + np.random.default_rng(0).standard_normal(5000)
    joint = rj.log_joint(rj.models.normal_mean, {"y": y}, rows="y")
    mean, std = y.sum() / 5001, 5001**-0.5
    exact, far = (rj.GaussianPosterior(joint, [mean + k * std], (1 + k) * std) for k in (0, 9))
    q, moved = settled(KEY, joint, exact, 64)
    assert not moved
    np.testing.assert_array_equal([q.loc, q.std], [exact.loc, exact.std])
    # Every row has the same curvature, so the control variate leaves a batch no noise.
    q, moved = settled(KEY, joint, far, 64)
    assert moved
    np.testing.assert_allclose([q.loc[0], q.std[0]], [mean, std], atol=0.01 * std)
