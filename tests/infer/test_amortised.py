"""Subsampling plates, latents in each row, and `numpyro.param` sites, against conjugate answers."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.infer.autoguide import AutoNormal
from oracles import assert_mean
from scipy import stats

import reliability_jax as rj

KEY = jax.random.key(0)
Y = np.random.default_rng(0).normal(3, 2, 200)
POSITIVE = dist.constraints.positive


def subsampled(y):
    mean = numpyro.sample("mean", dist.Normal())
    with numpyro.plate("rows", len(y), subsample_size=20):
        numpyro.sample("y", dist.Normal(mean), obs=numpyro.subsample(y, event_dim=0))


def test_a_plate_that_subsamples_has_all_its_rows_and_takes_minibatches():
    joint, rows = rj.log_joint(subsampled, {"y": Y}), stats.norm.logpdf(Y)
    np.testing.assert_allclose(joint.log_likelihood({"mean": 0.0}), rows, 1e-12)
    batch = joint.minibatch([7, 3, 9, 1]).minibatch([1, 2])
    np.testing.assert_allclose(batch.log_likelihood({"mean": 0.0}), 100 * rows[[3, 9]], 1e-12)


def scaled(y):
    mean = numpyro.sample("mean", dist.Normal(numpyro.param("centre", 0.0)))
    numpyro.sample("y", dist.Normal(mean, numpyro.param("noise", 1.0, constraint=POSITIVE)), obs=y)


@pytest.mark.slow
def test_params_are_fitted_by_map_and_used_afterwards():
    def best(y):
        posterior, info = rj.infer.map_estimate(KEY, rj.log_joint(scaled, {"y": y}))
        return posterior.params["noise"], (posterior, info)

    slope, (posterior, info) = jax.grad(best, has_aux=True)(Y)
    assert info.ok
    np.testing.assert_allclose(slope, (Y - Y.mean()) / Y.std() / len(Y), atol=1e-9)
    joint = rj.log_joint(scaled, {"y": Y})
    predictive = rj.predict(KEY, posterior, joint, {"y": None}, draws=1)
    np.testing.assert_allclose([*predictive.mean, *predictive.variance], [Y.mean(), Y.var()], 1e-7)

    with pytest.raises(ValueError, match=r"'centre' is a numpyro.param"):
        rj.infer.nuts(KEY, joint)
    with pytest.raises(ValueError, match=r"'centre' is a numpyro.param"):
        rj.predict(KEY, rj.Posterior.from_draws(joint, {"mean": [0.0]}), joint, {})
    assert_mean(joint.simulate(KEY, {"mean": 0.0, "noise": 9.0})[1].arguments["y"] ** 2, 81)
    fixed = rj.log_joint(scaled, {"y": Y}, params=posterior.model_params)
    std = rj.infer.laplace(KEY, fixed, check_draws=0)[0].std
    np.testing.assert_allclose(std, (1 + len(Y) / Y.var()) ** -0.5, 1e-7)


def test_a_model_of_params_alone_gets_maximum_likelihood():
    def model(y):
        numpyro.sample("y", dist.Normal(numpyro.param("mean", 0.0)), obs=y)

    posterior, info = rj.infer.map_estimate(KEY, rj.log_joint(model, {"y": Y}))
    np.testing.assert_allclose(posterior.sample(KEY, 2)["mean"], [Y.mean()] * 2, 1e-8)
    assert info.ok


@pytest.mark.slow
def test_vi_finds_the_params_with_the_most_evidence():
    joint = rj.log_joint(scaled, {"y": Y})
    posterior, info = rj.infer.vi(KEY, joint)
    # To within the 0.3 standard deviations that count as converged.
    np.testing.assert_allclose(posterior.model_params["centre"], Y.mean(), atol=0.3)
    np.testing.assert_allclose(posterior.model_params["noise"], Y.std(), 0.3 / (2 * len(Y)) ** 0.5)
    assert info.ok
    assert rj.infer.vi(KEY, joint, steps=20)[1].problems["not_converged"]


def local(y, batch_size=None):
    centre = numpyro.param("centre", 0.0)
    with numpyro.plate("rows", len(y), subsample_size=batch_size) as rows:
        numpyro.sample("y", dist.Normal(numpyro.sample("z", dist.Normal(centre))), obs=y[rows])


def encoder(y, batch_size=None):
    slope, shift = numpyro.param("slope", 0.0), numpyro.param("shift", 0.0)
    std = numpyro.param("std", 1.0, constraint=POSITIVE)
    with numpyro.plate("rows", len(y), subsample_size=batch_size) as rows:
        numpyro.sample("z", dist.Normal(slope * y[rows] + shift, std))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("arguments", "rows", "guide", "options"),
    [
        ({}, "y", encoder, {"batch_size": 20}),
        ({"batch_size": 20}, (), encoder, {}),
        ({"batch_size": 20}, (), AutoNormal(local), {"steps": 6000}),
    ],
    ids=["rows", "plate", "a parameter for each row"],
)
def test_minibatches_with_a_latent_in_each_row(arguments, rows, guide, options):
    joint = rj.log_joint(local, {"y": Y} | arguments, rows=rows)
    posterior, info = rj.infer.vi(KEY, joint, family=guide, **options)
    assert not info.problems["not_converged"]
    z = posterior.sample(KEY, 2000)["z"]
    np.testing.assert_allclose(z.mean(0), (Y + Y.mean()) / 2, atol=0.3 * 0.5**0.5)
    np.testing.assert_allclose(z.std(0).mean(), 0.5**0.5, 0.1)
    evidence = stats.norm.logpdf(Y, Y.mean(), 2**0.5).sum()
    slack = 5 * info.elbo_standard_error
    assert evidence - slack - len(Y) * 0.3**2 / 2 < info.elbo < evidence + slack
    assert not rj.infer.vi(KEY, joint, family=guide, **options | {"steps": 20})[1].ok


@pytest.mark.slow
def test_a_minibatch_of_row_latents_has_an_unbiased_bound():
    def model(y):
        mean = numpyro.sample("mean", dist.Normal())
        z = numpyro.sample("z", dist.LogNormal(mean).expand(y.shape))
        numpyro.sample("y", dist.Normal(z), obs=y)

    def guide(y):
        numpyro.sample("mean", dist.Normal(numpyro.param("loc", 1.0), 0.1))
        noise = dist.Normal(y / 3, 0.3)
        base = numpyro.sample("base", noise, infer={"is_auxiliary": True})
        numpyro.sample("z", dist.Delta(jnp.exp(base), -base))

    joint = rj.log_joint(model, {"y": Y[:10]}, rows="y")
    still = {"family": guide, "optimizer": optax.set_to_zero(), "check_draws": 25}
    traces = [rj.infer.vi(KEY, joint, batch_size=b, **still)[1].elbo_trace for b in (3, None)]
    assert_mean(traces[0] - traces[1], 0)


@pytest.mark.slow
def test_minibatches_that_would_cut_or_mix_the_latents_are_refused():
    def series(y):
        z = numpyro.sample("z", dist.Normal().expand(y.shape))
        numpyro.sample("y", dist.Normal(jnp.cumsum(z)), obs=y)

    with pytest.raises(ValueError, match="ties the rows"):
        rj.infer.vi(KEY, rj.log_joint(series, {"y": Y}, rows="y"), family=encoder, batch_size=5)
    joint = rj.log_joint(local, {"y": Y}, rows="y")
    with pytest.raises(ValueError, match="'z_auto_loc' has entries for each row"):
        rj.infer.vi(KEY, joint, family=AutoNormal(local), batch_size=5)
    with pytest.raises(ValueError, match="'z' belongs to single rows"):
        rj.infer.vi(KEY, joint, batch_size=5)
