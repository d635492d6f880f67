"""ArviZ's own functions on the export, in whichever version is installed."""

import arviz
import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from matplotlib import pyplot as plt
from oracles import assert_mean

import reliability_jax as rj

KEY = jax.random.key(0)
OLD = arviz.__version__.startswith("0.")
Y = np.random.default_rng(0).standard_normal(12)
MASK = np.arange(12) < 9


def model(y, seen=True):
    mean = numpyro.sample("mean", dist.Normal())
    numpyro.sample("y", dist.Normal(mean).mask(seen), obs=y)


def fixed(joint, site="mean"):
    return rj.Posterior.from_draws(joint, {site: jnp.linspace(-2, 2, 400).reshape(2, -1)})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["hmc", pytest.param("nuts", marks=pytest.mark.slow)])
def test_energy_bfmi_and_predictive_plots(method):
    joint = rj.log_joint(model, {"y": Y}, rows="y", mask=MASK)
    # Many proposals are refused, and their energy must not be the one that is kept.
    result = getattr(rj.infer, method)(KEY, joint, chains=16, warmup=200, target_acceptance=0.5)
    tree = rj.io.to_arviz(result, joint, key=KEY)
    stats, mean = tree["sample_stats"], tree["posterior"]["mean"].values
    densities = jax.vmap(lambda value: joint.log_density({"mean": value}))(mean[0])
    np.testing.assert_allclose(stats["lp"][0], densities, 1e-12)
    # What is left is the kinetic energy, which is half of a chi-square.
    assert_mean((stats["energy"] + stats["lp"]).mean("draw").values, 0.5)
    assert_mean(((tree["posterior_predictive"]["y"].values - mean[..., None]) ** 2).mean((1, 2)), 1)

    matplotlib.use("agg")
    tree = tree.isel(chain=slice(2), missing_dims="ignore")
    data, energy = arviz.from_datatree(tree) if OLD else tree, stats["energy"].values[:2]
    expected = np.mean(np.diff(energy) ** 2, axis=1) / energy.var(axis=1)
    np.testing.assert_allclose(
        arviz.bfmi(data) if OLD else arviz.bfmi(data)["energy"], expected, 0.01
    )
    arviz.plot_energy(data)
    arviz.plot_ppc(data, num_pp_samples=5) if OLD else arviz.plot_ppc_dist(data, num_samples=5)
    plt.close("all")


@pytest.mark.slow
def test_new_data_hides_what_the_model_masks():
    joint = rj.log_joint(model, {"y": np.where(MASK, Y, np.nan), "seen": MASK})
    tree = rj.io.to_arviz(fixed(joint), joint, key=KEY)
    np.testing.assert_array_equal(tree["observed_data"]["y"], Y[MASK])
    assert (
        tree["posterior_predictive"]["y"].shape == tree["log_likelihood"]["y"].shape == (2, 200, 9)
    )
    assert "posterior_predictive" not in rj.io.to_arviz(fixed(joint), joint).children

    seen = np.arange(12).reshape(4, 3) < 8
    joint = rj.log_joint(model, {"y": Y.reshape(4, 3), "seen": seen})
    tree = rj.io.to_arviz(fixed(joint), joint, key=KEY)
    for values in tree["observed_data"]["y"], tree["posterior_predictive"]["y"][1, 7]:
        np.testing.assert_array_equal(np.isfinite(values), seen[:3])


def test_a_censored_site_gets_no_new_data():
    def survival(y, cut):
        base = dist.Exponential(numpyro.sample("rate", dist.Exponential()))
        numpyro.sample("y", dist.RightCensoredDistribution(base, cut), obs=y)

    joint = rj.log_joint(survival, {"y": abs(Y), "cut": ~MASK})
    with pytest.warns(RuntimeWarning, match="'y' is censored"):
        tree = rj.io.to_arviz(fixed(joint, "rate"), joint, key=KEY)
    assert "posterior_predictive" not in tree.children


@pytest.mark.slow
def test_discrete_latents_are_drawn_given_each_draw():
    pytest.importorskip("funsor")

    def switch(y):
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.plate("rows", len(y)):
            numpyro.sample(
                "y", dist.Normal(mean * numpyro.sample("on", dist.Bernoulli(0.5))), obs=y
            )

    joint = rj.log_joint(switch, {"y": Y})
    drawn = rj.io.to_arviz(fixed(joint), joint, key=KEY)["posterior"]
    mean = drawn["mean"].values[..., None]
    chance = 1 / (1 + np.exp(mean**2 / 2 - mean * Y))
    assert_mean(((drawn["on"].values - chance) * np.sign(mean)).reshape(-1, len(Y)), 0)
