"""Discrete latents, against sums over every configuration."""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer.util import log_density
from numpyro.ops.indexing import Vindex
from oracles import assert_mean
from scipy import special, stats

import reliability_jax as rj

KEY = jax.random.key(0)
Y = np.array([0.0, 2.0, 3.0])
MOVES = np.array([[0.7, 0.3], [0.2, 0.8]])


def mixture(y=None):
    mu = numpyro.sample("mu", dist.Normal(0, 3))
    with numpyro.plate("rows", len(y)):
        z = numpyro.sample("z", dist.Bernoulli(0.3))
        numpyro.sample("y", dist.Normal(numpyro.deterministic("mean", mu * z)), obs=y)


def hmm(y, future=0):
    mu = numpyro.sample("mu", dist.Normal(0, 3))

    def step(last, own):
        z = numpyro.sample("z", dist.Categorical(jnp.asarray(MOVES)[last]))
        numpyro.sample("y", dist.Normal(mu * z), obs=own)
        return z, None

    scan(step, 0, jnp.pad(y, (0, future)))


def two_chains_of_sequences(y):
    """With a start outside the scan, a label for each step, and a switch for all."""
    mu = numpyro.sample("mu", dist.Normal(0, 3))
    switch = numpyro.sample("switch", dist.Bernoulli(0.4))
    sequences = numpyro.plate("sequences", y.shape[1])
    with sequences:
        first = numpyro.sample("first", dist.Bernoulli(0.6))

    def step(last, own):
        with sequences:
            z = numpyro.sample("z", dist.Categorical(Vindex(jnp.asarray(MOVES))[last, :]))
            wide = numpyro.sample("wide", dist.Bernoulli(0.2))
            numpyro.sample("y", dist.Normal(mu * z + last / 2 + switch, 1 + wide), obs=own)
        return z, None

    scan(step, first, y)


def nested(y):
    """A label for each group and for each row, and a continuous latent with a discrete parent."""
    slab = numpyro.sample("slab", dist.Bernoulli(0.5))
    mu = numpyro.sample("mu", dist.Normal(0, 0.5 + 2 * slab))
    with numpyro.plate("groups", y.shape[0], dim=-2):
        level = numpyro.sample("level", dist.DiscreteUniform(1, 2))
        with numpyro.plate("members", y.shape[1], dim=-1):
            z = numpyro.sample("z", dist.Bernoulli(level / 3))
            numpyro.sample("y", dist.Normal(mu * z + level + slab), obs=y)


def brute_force(model, y, shapes, mu=1.5):
    """Every configuration, flat, and NumPyro's plain log density of each."""
    sizes = [int(np.prod(shape)) for shape in shapes.values()]
    flat = np.array(list(itertools.product([0, 1], repeat=sum(sizes))))

    def one(bits):
        parts = zip(shapes, jnp.split(bits, np.cumsum(sizes)[:-1]), strict=True)
        values = {k: part.reshape(shapes[k]) + (k == "level") for k, part in parts}
        with jax.numpy_rank_promotion("allow"):
            return log_density(model, (y,), {}, values | {"mu": mu})[0]

    return flat, jax.jit(jax.vmap(one))(flat)


def weighed_by_hand(y):
    mu = numpyro.sample("mu", dist.Normal(0, 3))
    numpyro.sample("unplated", dist.Normal(mu).expand([2]), obs=y[:2])
    with numpyro.plate("rows", len(y)):
        z = numpyro.sample("z", dist.Bernoulli(0.5).mask(False))
        numpyro.factor("y", -((y - mu * z) ** 2) / 4)


GRID = np.array([[0.0, 2.0], [3.0, 1.0]])
CASES = {
    "mixture": (mixture, Y, {"z": (3,)}),
    "by hand": (weighed_by_hand, Y, {"z": (3,)}),
    "hmm": (hmm, np.r_[Y, 1.0], {"z": (4,)}),
    "one step": (hmm, Y[1:2], {"z": (1,)}),
    "sequences": (
        two_chains_of_sequences,
        GRID,
        {"switch": (), "first": (2,), "z": (2, 2), "wide": (2, 2)},
    ),
    "nested": (nested, GRID, {"slab": (), "level": (2, 1), "z": (2, 2)}),
}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "y", "shapes"), CASES.values(), ids=CASES)
def test_the_sum_its_slope_and_the_draws(model, y, shapes):
    joint = rj.log_joint(model, {"y": y})
    flat, logs = brute_force(model, y, shapes)
    wanted = jax.value_and_grad(lambda mu: jax.nn.logsumexp(brute_force(model, y, shapes, mu)[1]))
    found = jax.value_and_grad(lambda mu: joint.log_density({"mu": mu}))
    np.testing.assert_allclose(found(1.5), wanted(1.5), 1e-12)

    draws = rj.Posterior.from_draws(joint, {"mu": [1.5]}).sample(KEY, 4000)
    bits = np.hstack([draws[k].reshape(4000, -1) - (k == "level") for k in shapes])
    pairs = np.einsum("c,ci,cj->ij", special.softmax(logs), flat, flat)
    assert_mean(np.einsum("di,dj->dij", bits, bits).reshape(4000, -1), pairs.ravel())


def test_the_prior_is_apart_from_the_likelihood():
    joint = rj.log_joint(nested, {"y": GRID})
    wanted = np.log(stats.norm.pdf(1.5, 0, [0.5, 2.5]).mean())
    np.testing.assert_allclose(joint.log_prior({"mu": 1.5}), wanted, 1e-12)


@pytest.mark.slow
def test_rows_of_a_mixture_are_scored_hidden_batched_and_predicted():
    joint, z = rj.log_joint(mixture, {"y": Y}, rows="y"), {"mu": 2.0}
    rows = np.log(0.7 * stats.norm.pdf(Y) + 0.3 * stats.norm.pdf(Y - 2))
    np.testing.assert_allclose(joint.log_likelihood(z), rows, 1e-12)
    np.testing.assert_allclose(joint.minibatch([2]).log_likelihood(z), 3 * rows[2:], 1e-12)
    hidden = rj.log_joint(mixture, {"y": Y}, rows="y", mask=Y > 0)
    np.testing.assert_allclose(hidden.log_likelihood(z), rows * (Y > 0), 1e-12)

    posterior = rj.Posterior.from_draws(joint, {"mu": [2.0]})
    assert list(posterior.draws) == ["mu"]
    draws = posterior.sample(KEY, 5)
    np.testing.assert_array_equal(draws["mean"], 2 * draws["z"])
    predictive = rj.predict(KEY, posterior, joint, {"y": Y}, draws=2)
    np.testing.assert_allclose(predictive.log_prob(Y), rows, 1e-12)


def test_the_label_of_a_vector_row_is_summed_over_too():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("rows", len(y)):
            z = numpyro.sample("z", dist.Bernoulli(0.3))
            numpyro.sample("y", dist.Normal(mu * z[..., None] * jnp.ones(2)).to_event(1), obs=y)

    joint = rj.log_joint(model, {"y": GRID})
    predictive = rj.predict(KEY, rj.Posterior.from_draws(joint, {"mu": [2.0]}), joint, {}, draws=1)
    rows = 0.7 * stats.norm.pdf(GRID).prod(1) + 0.3 * stats.norm.pdf(GRID - 2).prod(1)
    np.testing.assert_allclose(predictive.log_prob(GRID), np.log(rows), 1e-12)


@pytest.mark.slow
def test_the_posterior_and_evidence_of_a_mixture():
    joint = rj.log_joint(mixture, {"y": Y}, rows="y")
    grid = np.linspace(-20, 20, 4001)
    logs = jax.vmap(lambda mu: joint.log_density({"mu": mu}))(grid)
    np.testing.assert_allclose(special.logsumexp(logs) + np.log(0.01), -7.040905, atol=1e-6)
    exact = np.random.default_rng(0).choice(grid, 4000, p=special.softmax(logs))
    posterior = rj.Posterior.from_draws(joint, {"mu": exact})
    assert_mean(posterior.sample(KEY, 4000)["z"], [0.05335, 0.65327, 0.92279])
    assert rj.infer.loo(KEY, posterior, joint).pointwise.shape == (3,)


@pytest.mark.slow
def test_a_forecast_goes_on_from_the_last_state():
    joint = rj.log_joint(hmm, {"y": Y}, rows="y")
    flat, logs = brute_force(hmm, Y, {"z": (3,)})
    on = special.softmax(logs) @ flat
    posterior = rj.Posterior.from_draws(joint, {"mu": [1.5]})
    forecast = rj.predict(KEY, posterior, joint, {"future": 1}, draws=4000)
    assert_mean(forecast.members.loc / 1.5, [*on, [1 - on[-1], on[-1]] @ MOVES[:, 1]])
    with pytest.raises(ValueError, match="share a discrete latent"):
        rj.infer.loo(KEY, rj.GaussianPosterior(joint, [1.5], 1.0), joint)


def test_a_long_chain_keeps_its_digits_in_float32():
    y = np.random.default_rng(0).normal(0, 30, 2000)
    forward, total = np.log(MOVES[0]), 0.0
    for value in y:
        seen = forward + stats.norm.logpdf(value, [0, 1.5])
        total, forward = (
            special.logsumexp(seen),
            special.logsumexp(seen[:, None] + np.log(MOVES), 0),
        )
    joint = rj.log_joint(hmm, {"y": y.astype(np.float32)})
    np.testing.assert_allclose(joint.log_likelihood({"mu": 1.5}), [total], 1e-5)


def test_padded_rows_add_nothing_and_unread_sites_need_no_sum(monkeypatch):
    def padded(y):
        mu = numpyro.sample("mu", dist.Normal(0, 3))
        with numpyro.plate("rows", len(y)), handlers.mask(mask=~jnp.isnan(y)):
            numpyro.sample("y", dist.Normal(mu * numpyro.sample("z", dist.Bernoulli(0.3))), obs=y)

    rows = rj.log_joint(padded, {"y": [2.0, np.nan]}).log_likelihood({"mu": 2.0})
    wanted = np.log(0.7 * stats.norm.pdf(2) + 0.3 * stats.norm.pdf(0))
    np.testing.assert_allclose(rows, [wanted, 0], atol=1e-12)

    def with_next(y):
        rate = numpyro.sample("rate", dist.Exponential())
        numpyro.sample("next", dist.Poisson(rate))
        numpyro.sample("y", dist.Poisson(rate), obs=y)

    monkeypatch.setitem(sys.modules, "numpyro.contrib.funsor", None)
    monkeypatch.delattr(numpyro.contrib, "funsor")
    posterior = rj.Posterior.from_draws(rj.log_joint(with_next, {"y": [1]}), {"rate": [0.0]})
    assert_mean(posterior.sample(KEY, 1000)["next"], 1)
    with pytest.raises(ValueError, match=r"'z' is discrete.*reliability-jax\[discrete\]"):
        rj.log_joint(lambda y: mixture(y), {"y": Y})


def labels(count=3):
    with numpyro.plate("labels", count):
        return numpyro.sample("z", dist.Bernoulli(0.5))


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        (lambda: numpyro.sample("z", dist.Poisson(1.0)), "'z' is discrete, and its values cannot"),
        (lambda: numpyro.sample("z", dist.Bernoulli(0.5).expand([3])), "inside a numpyro.plate"),
        (lambda: labels().sum(), "'y' mixes the values"),
        (lambda: labels(2)[jnp.array([0, 1, 1])], "'y' (mixes|depends)"),
        (lambda: jnp.cumsum(labels(), axis=-1), "'y' depends on the discrete site 'z'"),
        (lambda: numpyro.sample("u", dist.Uniform(0, 1 + labels(1)[0])), "support of the site 'u'"),
    ],
    ids=["unbounded", "no plate", "summed", "indexed by group", "outside its plate", "support"],
)
def test_what_cannot_be_summed_is_refused(mean, message):
    def model(y):
        numpyro.sample("y", dist.Normal(mean() * numpyro.sample("mu", dist.Normal())), obs=y)

    with pytest.raises(ValueError, match=message):
        rj.log_joint(model, {"y": Y})


def test_a_masked_first_step_leaves_the_evidence_alone():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal())

        def step(last, y):
            with handlers.mask(mask=~jnp.isnan(y)):
                z = numpyro.sample("z", dist.Categorical(jnp.asarray(MOVES)[last]))
                numpyro.sample("y", dist.Normal(mu * z), obs=y)
            return z, None

        scan(step, 0, y)

    found = rj.log_joint(model, {"y": [np.nan, np.nan, 2.0]}).log_likelihood({"mu": 2.0})
    np.testing.assert_allclose(found, np.log(MOVES.mean(0) @ stats.norm.pdf([2, 0])), 1e-12)
