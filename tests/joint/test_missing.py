"""The model's own masks, the values that it imputes, and censoring."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from oracles import assert_mean
from scipy import stats

import reliability_jax as rj

KEY = jax.random.key(0)
Y = np.array([1.0, 2.0, 3.0, np.nan, np.nan, np.nan])
DRAWS = 4000


def handled(y):
    mu = numpyro.sample("mu", dist.Normal())
    with handlers.mask(mask=~jnp.isnan(y)):
        numpyro.sample("y", dist.Normal(mu), obs=y)


def masked(y):
    mu = numpyro.sample("mu", dist.Normal())
    numpyro.sample("y", dist.Normal(mu).mask(~jnp.isnan(y)), obs=y)


def obs_masked(y):
    mu = numpyro.sample("mu", dist.Normal())
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(mu), obs=y, obs_mask=~jnp.isnan(y))


def imputed(y):
    mu = numpyro.sample("mu", dist.Normal())
    missing = numpyro.sample("missing", dist.Normal().expand([3]).mask(False))
    numpyro.sample("y", dist.Normal(mu), obs=y.at[3:].set(missing))


def exact_fit(model):
    random = np.random.default_rng(0)
    mu = random.normal(1.5, 0.5, DRAWS)
    rest = random.normal(mu[:, None], 1, (DRAWS, 3))
    others = {obs_masked: {"y_unobserved": np.c_[rest, rest]}, imputed: {"missing": rest}}
    joint = rj.log_joint(model, {"y": Y})
    return rj.Posterior.from_draws(joint, {"mu": mu} | others.get(model, {})), joint


@pytest.mark.slow
@pytest.mark.parametrize("model", [handled, masked, obs_masked, imputed])
def test_only_rows_with_data_count(model):
    posterior, joint = exact_fit(model)
    loo = rj.infer.loo(KEY, posterior, joint)
    np.testing.assert_array_equal(loo.counted, ~np.isnan(Y))
    # Each row's ratios have a relative standard deviation below 1.5.
    np.testing.assert_allclose(loo.nll, 1.67389, atol=5 * 1.5 / DRAWS**0.5)
    checks = partial(rj.infer.posterior_predictive_check, KEY, posterior, draws=DRAWS)
    for check in (
        checks(joint, lambda y: y.sum() / 3),
        jax.jit(checks, static_argnums=1)(joint, jnp.mean),
    ):
        np.testing.assert_allclose(check.value, 2)
        assert_mean((check.replicates - 1.5) ** 2, 1 / 4 + 1 / 3)


@pytest.mark.slow
def test_the_spare_entries_of_obs_mask_leave_the_evidence_alone():
    info = rj.infer.laplace(KEY, rj.log_joint(obs_masked, {"y": Y}))[1]
    wanted = stats.multivariate_normal(np.zeros(3), 1 + np.eye(3)).logpdf(Y[:3])
    np.testing.assert_allclose(info.log_evidence, wanted, 1e-8)
    assert info.ok


def test_residuals_are_not_taken_for_imputed_values():
    def model(x, y):
        slope = numpyro.sample("slope", dist.Normal())
        numpyro.sample("residual", dist.Normal(), obs=y - slope * x)

    joint = rj.log_joint(model, {"x": [0.0, 1.0, 2.0], "y": Y[:3]})
    assert rj.infer.loo(KEY, rj.GaussianPosterior(joint, [1.0], 0.5), joint).counted.all()


def test_an_imputed_input_is_not_carried_to_other_rows():
    def model(x, y=None):
        missing = numpyro.sample("missing", dist.Normal().expand(x.shape).mask(False))
        x = numpyro.sample("x", dist.Normal(5, 1), obs=jnp.where(jnp.isnan(x), missing, x))
        numpyro.sample("y", dist.Normal(x), obs=y)

    joint = rj.log_joint(model, {"x": Y, "y": np.ones(6)}, rows=("x", "y"))
    posterior = rj.Posterior.from_draws(joint, {"missing": np.full((1, 6), 7.0)})

    def mean(x):
        return rj.predict(KEY, posterior, joint, {"x": x}, site="y", draws=1).mean

    np.testing.assert_allclose(mean(Y), [1, 2, 3, 7, 7, 7])
    np.testing.assert_allclose(mean(Y[:3]), [1, 2, 3])
    with pytest.raises(ValueError, match="'missing', which has no prior"):
        mean(Y[::-1])


def test_gaps_in_new_rows_get_new_values():
    def model(x, gaps, y=None):
        filled = x.at[gaps].set(numpyro.sample("missing", dist.Normal(5).expand(gaps.shape)))
        numpyro.sample("y", dist.Normal(filled), obs=y)

    joint = rj.log_joint(model, {"x": Y[1:4], "gaps": [2], "y": Y[:3]}, rows=("x", "y"))
    posterior = rj.Posterior.from_draws(joint, {"missing": [[9.0]]})
    assert_mean(rj.predict(KEY, posterior, joint, {"x": Y[2:4], "gaps": [1]}).members.loc, [3, 5])


def test_censoring_by_hand_is_refused_too():
    def tobit(y, cut):
        law = dist.Normal(numpyro.sample("mu", dist.Normal()))
        numpyro.sample("y", law.mask(~cut), obs=y)
        numpyro.sample("beyond", dist.Bernoulli(1 - law.cdf(y)).mask(cut), obs=jnp.ones(3))

    joint = rj.log_joint(tobit, {"y": Y[:3], "cut": Y[:3] > 2})
    with pytest.raises(ValueError, match="'y' is censored"):
        rj.infer.prior_predictive_check(KEY, joint, jnp.mean, site="y")


def survival(time, cut):
    rate = numpyro.sample("rate", dist.Gamma(1, 1))
    numpyro.sample("time", dist.RightCensoredDistribution(dist.Exponential(rate), cut), obs=time)


def test_a_censored_check_compares_like_with_like_or_refuses():
    def record(sites):
        return {"time": jnp.minimum(sites["time"], 1), "cut": sites["time"] > 1}

    joint = rj.log_joint(survival, record({"time": np.random.default_rng(0).exponential(size=200)}))
    posterior = rj.Posterior.from_draws(joint, {"rate": [0.0]})
    with pytest.raises(ValueError, match=r"'time' is censored.*record="):
        rj.infer.posterior_predictive_check(KEY, posterior, joint, jnp.mean)
    with pytest.raises(ValueError, match=r"'time' is censored.*record="):
        joint.simulate(KEY)
    check = rj.infer.posterior_predictive_check(KEY, posterior, joint, jnp.mean, record=record)
    assert_mean(check.replicates, 1 - np.exp(-1))
    simulated = joint.simulate(KEY, {"rate": 1.0}, record=record)[1].arguments
    assert_mean(simulated["cut"], np.exp(-1))


def doses(dose, response):
    slope = numpyro.sample("slope", dist.Normal())
    with numpyro.plate("rows", len(dose)):
        dose = numpyro.sample("dose", dist.Normal(), obs=dose, obs_mask=~jnp.isnan(dose))
        numpyro.sample("response", dist.Delta(slope * dose).mask(False), obs=response)


@pytest.mark.parametrize(
    ("record", "gaps"),
    [
        (None, np.isnan(Y)),
        (lambda s: {"response": s["response"]}, np.isnan(Y)),
        (lambda s: {"dose": s["dose_observed"]}, False),
    ],
)
def test_simulated_responses_go_with_the_simulated_doses(record, gaps):
    joint = rj.log_joint(doses, {"dose": Y, "response": np.ones(6)})
    truth, simulated = joint.simulate(KEY, record=record)
    dose, response = simulated.arguments.values()
    np.testing.assert_array_equal(np.isnan(dose), gaps)
    whole = np.where(gaps, truth["dose_unobserved"], dose)
    np.testing.assert_allclose(response, truth["slope"] * whole, 1e-12)


def modelled_input(x, y=None, is_modelled=True):
    mu = numpyro.sample("mu", dist.Normal())
    if is_modelled:
        numpyro.sample("x", dist.Normal(), obs=x)
    numpyro.sample("y", dist.Normal(mu * x), obs=y)


@pytest.mark.slow
def test_a_score_that_covers_an_input_is_not_compared_with_one_that_does_not():
    def scored(is_modelled, **options):
        data = {"x": Y[:3], "y": Y[:3], "is_modelled": is_modelled}
        joint = rj.log_joint(modelled_input, data, rows=("x", "y"), **options)
        return rj.infer.loo(KEY, rj.GaussianPosterior(joint, [14 / 15], 15**-0.5), joint, draws=50)

    plain = scored(False)
    assert rj.infer.elpd_difference(plain, scored(True)).problems["different_data"]
    alike = rj.infer.elpd_difference(scored(True, likelihood="y"), plain)
    assert not alike.problems["different_data"]
    np.testing.assert_allclose(alike.difference, 0, atol=1e-10)


def test_rows_outside_the_likelihood_are_neither_masked_nor_cut():
    build = partial(rj.log_joint, modelled_input, {"x": Y[:3], "y": Y[:3]}, rows=("x", "y"))
    with pytest.raises(ValueError, match="'x' reads the rows"):
        build(likelihood="y", mask=[True, True, False])
    joint = build(likelihood="y")
    with pytest.raises(ValueError, match="'x' reads the rows"):
        joint.minibatch([0])
    posterior = rj.Posterior.from_draws(joint, {"mu": [2.0]})
    np.testing.assert_allclose(rj.predict(KEY, posterior, joint, {"x": [3.0]}, draws=1).mean, 6)


def test_a_censored_site_has_an_exact_cdf():
    joint = rj.log_joint(survival, {"time": [1.0, 1.0], "cut": [False, True]})
    posterior = rj.Posterior.from_draws(joint, {"rate": np.log([1.0, 2.0])})
    found = rj.predict(KEY, posterior, joint, {}, draws=2)
    below = 1 - (np.exp(-3) + np.exp(-6)) / 2
    np.testing.assert_allclose(found.cdf(3.0), below, 1e-12)
    np.testing.assert_allclose(found.quantile(below), 3, 1e-9)
    assert not found.is_continuous


def test_censoring_needs_a_cdf():
    def model(y, cut):
        law = dist.VonMises(numpyro.sample("mu", dist.Normal()), 1.0)
        numpyro.sample("y", dist.RightCensoredDistribution(law, cut), obs=y)

    with pytest.raises(rj.InputError, match="'y' is censored, but its distribution has no cdf"):
        rj.log_joint(model, {"y": [1.0], "cut": [True]})


def test_data_that_is_an_input_too_is_not_replaced_under_the_other_draws():
    joint = rj.log_joint(modelled_input, {"x": Y[:3], "y": Y[:3]})
    with pytest.raises(rj.InputError, match="reads its data 'x' as an input"):
        joint.simulate(KEY)
    data = joint.simulate(KEY, {"mu": 1e6}, record=lambda _: {"x": Y[:3]})[1].arguments
    np.testing.assert_allclose(data["y"], 1e6 * data["x"], atol=5)


def test_data_with_gaps_may_not_be_an_input_either():
    def model(x, y):
        mu = numpyro.sample("mu", dist.Normal())
        numpyro.sample("x", dist.Normal().mask(~jnp.isnan(x)), obs=x)
        numpyro.sample("y", dist.Normal(mu * jnp.where(jnp.isnan(x), 0, x)), obs=y)

    with pytest.raises(rj.InputError, match="reads its data 'x' as an input"):
        rj.log_joint(model, {"x": Y, "y": np.ones(6)}).simulate(KEY)


def test_a_multinomial_may_read_its_totals_from_its_data():
    def model(y, lagged=False):
        logits = numpyro.sample("logits", dist.Normal().expand([3])) + (y[::-1] if lagged else 0)
        numpyro.sample("y", dist.Multinomial(y.sum(-1), logits=logits, total_count_max=9), obs=y)

    counts = np.array([[1, 2, 3], [0, 4, 1]])
    simulated = rj.log_joint(model, {"y": counts}).simulate(KEY, {"logits": np.array([50, 0, 0])})
    np.testing.assert_array_equal(simulated[1].arguments["y"], [[6, 0, 0], [5, 0, 0]])
    with pytest.raises(rj.InputError, match="reads its data 'y' as an input"):
        rj.log_joint(model, {"y": counts, "lagged": True}).simulate(KEY)


def test_a_record_may_not_leave_out_a_censored_site():
    joint = rj.log_joint(survival, {"time": [1.0, 1.0], "cut": [False, True]})
    with pytest.raises(rj.InputError, match=r"'time' is censored.*record="):
        joint.simulate(KEY, record=lambda sites: {"cut": sites["time"] > 1})
