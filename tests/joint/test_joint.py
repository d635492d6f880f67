import itertools

import blackjax
import chex
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import potential_energy
from oracles import assert_mean, rounded_products
from scipy import stats

import reliability_jax as rj

KEY = jax.random.key(0)
X = np.random.default_rng(0).standard_normal((5, 2))
Y = np.array([0.5, -1.0, 2.0, 0.0, 1.0])


def regression(x, y=None, prior_std=2.0):
    weights = numpyro.sample("weights", dist.Normal(0, prior_std).expand([2]))
    noise = numpyro.sample("noise", dist.Gamma(3.0, 2.0))
    numpyro.deterministic("variance", noise**2)
    with numpyro.plate("rows", len(x)):
        numpyro.sample("y", dist.Normal(x @ weights, noise), obs=y)


def awkward_supports(y):
    top = numpyro.sample("top", dist.HalfNormal(2.0))
    inner = numpyro.sample("inner", dist.Uniform(0, top))
    shares = numpyro.sample("shares", dist.Dirichlet(jnp.ones(3) * 2))
    factor = numpyro.sample("factor", dist.LKJCholesky(2, 2.0))
    numpyro.sample("y", dist.Normal(inner + shares[0] + factor[1, 0], 1), obs=y)


@pytest.fixture
def joint():
    return rj.log_joint(regression, {"x": X, "y": Y}, rows=("x", "y"))


Z = {"weights": np.array([0.3, -0.2]), "noise": 0.4}
NOISE = np.exp(Z["noise"])
ROWS = stats.norm.logpdf(Y, X @ Z["weights"], NOISE)
PRIOR = stats.norm.logpdf(Z["weights"], 0, 2).sum() + stats.gamma.logpdf(NOISE, 3, scale=0.5)


def test_terms_against_scipy(joint):
    np.testing.assert_allclose(joint.log_likelihood(Z), ROWS, 1e-12)
    np.testing.assert_allclose(joint.log_prior(Z), PRIOR + Z["noise"], 1e-12)
    np.testing.assert_allclose(joint.log_density(Z), PRIOR + Z["noise"] + ROWS.sum(), 1e-12)
    tempered = joint.tempered(likelihood=0.5).tempered(likelihood=0.5, prior=3.0)
    np.testing.assert_allclose(tempered.log_density(Z), 3 * PRIOR + 0.4 + ROWS.sum() / 4, 1e-12)
    np.testing.assert_allclose(joint.constrain(Z, deterministic=True)["variance"], NOISE**2)


@pytest.mark.slow
def test_supports_that_depend_on_other_sites_agree_with_numpyro():
    joint = rj.log_joint(awkward_supports, {"y": Y})
    z = joint.init(KEY)
    assert joint.size == 5
    with jax.numpy_rank_promotion("allow"):
        energy = jax.jit(lambda z: potential_energy(awkward_supports, (Y,), {}, z))(z)
    np.testing.assert_allclose(joint.log_density(z), -energy, 1e-12)
    params = joint.constrain(z)
    assert 0 < params["inner"] < params["top"]
    np.testing.assert_allclose(joint.flatten(joint.unconstrain(params)), joint.flatten(z), 1e-9)


def test_minibatches_average_to_the_whole_even_with_a_mask():
    mask = np.array([True, False, True, True, True])
    joint = rj.log_joint(regression, {"x": X, "y": Y}, rows=("x", "y"), mask=mask)
    pairs = np.array(list(itertools.product(range(5), repeat=2)))
    estimates = jax.jit(jax.vmap(lambda pair: joint.minibatch(pair).log_density(Z)))(pairs)
    whole = PRIOR + Z["noise"] + ROWS[mask].sum()
    np.testing.assert_allclose(estimates.mean(), whole, 1e-12)
    drawn = jax.jit(jax.vmap(lambda key: joint.subsample(key, 2).log_density(Z)))
    assert_mean(drawn(jax.random.split(KEY, 4000)), whole)


def test_masked_nan_reaches_neither_value_nor_gradient_and_sizes_share_a_program():
    @jax.jit
    @chex.assert_max_traces(1)
    def at_size(n):
        mask = jnp.arange(5) < n
        padded = {"x": jnp.where(mask[:, None], X, jnp.nan), "y": jnp.where(mask, Y, jnp.nan)}
        joint = rj.log_joint(regression, padded, rows=("x", "y"), mask=mask)
        return jax.value_and_grad(joint.log_density)(Z)

    for n in (0, 2, 5):
        value, gradient = at_size(n)
        np.testing.assert_allclose(value, PRIOR + Z["noise"] + ROWS[:n].sum(), 1e-12)
        slope = X[:n].T @ (Y - X @ Z["weights"])[:n] / NOISE**2 - Z["weights"] / 4
        np.testing.assert_allclose(gradient["weights"], slope, 1e-12)


def test_hyperparameters_are_leaves():
    def density(prior_std):
        return rj.log_joint(regression, {"x": X, "y": Y, "prior_std": prior_std}).log_density(Z)

    stds = np.array([0.5, 2.0])
    slopes = jax.jit(jax.vmap(jax.grad(density)))(stds)
    np.testing.assert_allclose(slopes, np.sum(Z["weights"] ** 2) / stds**3 - 2 / stds, 1e-12)


def test_a_users_own_blackjax_kernel():
    joint = rj.log_joint(rj.models.normal_mean, {"y": Y})
    kernel = blackjax.mala(joint.log_density, 0.15)

    def chain(key):
        def step(state, key):
            return kernel.step(key, state)[0], None

        return jax.lax.scan(step, kernel.init(joint.init(key)), jax.random.split(key, 100))[0][0]

    ends = jax.jit(jax.vmap(chain))(jax.random.split(KEY, 2000))
    draws = rj.Posterior.from_draws(joint, ends).draws["mean"][0]
    assert_mean(np.c_[draws, (draws - Y.sum() / 6) ** 2], [Y.sum() / 6, 1 / 6])


def test_from_functions_equals_the_numpyro_twin():
    twin = rj.log_joint(rj.models.normal_mean, {"y": Y}, rows="y")
    logpdf = jax.scipy.stats.norm.logpdf
    joint = rj.LogJoint.from_functions(logpdf, lambda z, y: logpdf(y, z), 0.0, Y)
    np.testing.assert_allclose(
        joint.minibatch([1, 4]).log_density(0.3), twin.minibatch([1, 4]).log_density({"mean": 0.3})
    )
    with pytest.raises(ValueError, match="one term for each row"):
        rj.LogJoint.from_functions(logpdf, lambda z, y: logpdf(y, z).sum(), 0.0, Y)


def test_simulated_data_follows_the_model(joint):
    def moments(key):
        params, drawn = joint.simulate(key)
        residual = (drawn.arguments["y"] - X @ params["weights"]) / params["noise"]
        return jnp.array([params["noise"], params["weights"][0] ** 2, jnp.mean(residual**2)])

    assert_mean(jax.jit(jax.vmap(moments))(jax.random.split(KEY, 4000)), [1.5, 4, 1])


def test_a_student_t_site_at_large_df_keeps_its_digits_in_float32():
    def model(y, df):
        numpyro.sample("y", dist.StudentT(df, numpyro.sample("loc", dist.Normal())), obs=y)

    with jax.enable_x64(False):
        joint = rj.log_joint(model, {"y": [1.5], "df": 1e8})
        np.testing.assert_allclose(joint.log_likelihood({"loc": 0.0}), [-2.043939], 1e-5)


def test_logistic_derivatives_at_a_logit_of_zero():
    joint = rj.log_joint(rj.models.logistic, {"x": [[2.0]], "y": [1]}).tempered(prior=0)
    slope = jax.grad(lambda w: joint.log_density({"weights": w[None]}))
    np.testing.assert_allclose([slope(jnp.zeros(())), jax.grad(slope)(jnp.zeros(()))], [1, -1])


def column(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("m", dist.Normal()) * jnp.ones((5, 1))), obs=y)


@pytest.mark.parametrize(
    ("model", "arguments", "options", "message"),
    [
        (regression, {"x": X}, {}, r"no observed site: \['weights', 'noise', 'y'\]"),
        (regression, {"x": X, "y": Y * np.nan}, {}, "'y' is not finite at the start"),
        (regression, {"x": X, "y": Y, "prior_std": -1.0}, {}, "'weights' is not finite"),
        (rj.models.beta_bernoulli, {"y": [0, 2]}, {}, "'y' is not finite"),
        (column, {"y": Y}, {}, r"'y' predicts the shape \(5, 1\), but its data has shape \(5,\)"),
        (regression, {"x": X, "y": Y}, {"rows": "z"}, r"rows names \['z'\]"),
        (regression, {"x": X, "y": Y[:4]}, {"rows": ("x", "y")}, "one common, nonzero first axis"),
        (regression, {"x": X, "y": Y}, {"mask": Y > 0}, "mask needs rows="),
        (regression, {"x": X, "y": Y}, {"rows": "y", "mask": Y}, "mask must be 5 booleans"),
        (regression, {"x": X, "y": Y}, {"init": {"weights": X[0], "noise": -1.0}}, "'noise'"),
    ],
)
def test_refusals_name_the_cause(model, arguments, options, message):
    with pytest.raises(ValueError, match=message):
        rj.log_joint(model, arguments, **options)


def test_minibatches_that_would_be_biased_are_refused():
    def local(y):
        with numpyro.plate("rows", len(y)):
            numpyro.sample("y", dist.Normal(numpyro.sample("own", dist.Normal())), obs=y)

    with pytest.raises(ValueError, match="'own' belongs to single rows"):
        rj.log_joint(local, {"y": Y}, rows="y").subsample(KEY, 2)
    with pytest.raises(ValueError, match="name the arguments that hold the rows"):
        rj.log_joint(regression, {"x": X, "y": Y}).subsample(KEY, 2)
    with pytest.raises(ValueError, match="Name every row argument"):
        rj.log_joint(regression, {"x": X, "y": Y}, rows="y").subsample(KEY, 2)


def test_data_outside_the_rows_is_likelihood_that_no_minibatch_scales():
    def model(y, survey):
        mean = numpyro.sample("mean", dist.Normal())
        numpyro.sample("y", dist.Normal(mean), obs=y)
        numpyro.sample("survey", dist.Normal(mean), obs=survey)

    joint = rj.log_joint(model, {"y": Y, "survey": X[0]}, rows="y").tempered(0.5, 0).minibatch([1])
    wanted = 5 * stats.norm.logpdf(Y[1]) + stats.norm.logpdf(X[0]).sum()
    np.testing.assert_allclose(joint.log_density({"mean": 0.0}), wanted / 2)


def test_what_would_be_fitted_wrongly_is_refused():
    def counting(y):
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("m", dist.Normal()), len(np.unique(y))), obs=y
        )

    def local(y):
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("own", dist.Normal().expand(y.shape))), obs=y
        )

    for model, message in [
        (counting, "Python ints"),
        (local, "'own'"),
    ]:
        with pytest.raises(ValueError, match=message):
            rj.log_joint(model, {"y": Y}, rows="y", mask=Y > 0)


def test_a_users_own_products_are_never_rounded_on_an_accelerator():
    def model(x, y):
        weights = numpyro.sample("weights", dist.Normal().expand([2]))
        numpyro.sample("y", dist.Normal(jax.jit(jnp.dot)(x, weights)), obs=y)

    x, y = np.ones((3, 2)), np.ones(3)
    written = rj.log_joint(model, {"x": x, "y": y})
    plain = rj.LogJoint.from_functions(lambda z: -z @ z, lambda z, x: x @ z, np.ones(2), x)
    assert rounded_products(jax.make_jaxpr(jnp.dot)(y, x).jaxpr) == 1
    for joint in (written, plain):
        slope = jax.make_jaxpr(jax.grad(joint.log_density))(joint.unflatten(np.ones(2)))
        assert not rounded_products(slope.jaxpr)


def _in_a_while_loop(helper):
    def looped(w, x):
        start = 0, (jnp.zeros(x.shape), jnp.zeros(()))
        return jax.lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, helper(w, x)), start)[1]

    return looped


def _in_a_scan(helper):
    def scanned(w, x):
        def step(_, row):
            return helper(w, row)[::-1]

        return jax.lax.scan(step, 0.0 * w, x)[::-1]

    return scanned


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: f,
        jax.jit,
        jax.checkpoint,
        _in_a_scan,
        _in_a_while_loop,
        lambda f: lambda w, x: jax.lax.cond(w < 9, f, f, w, x),
    ],
    ids=["plain", "jit", "checkpoint", "scan", "while", "cond"],
)
def test_how_a_helper_is_written_does_not_change_the_model(wrap):
    def model(x, y):
        w = numpyro.sample("w", dist.Normal())
        mean, penalty = wrap(lambda w, x: (x * w, -50 * w**2))(w, x)
        numpyro.factor("penalty", penalty)
        numpyro.sample("y", dist.Normal(mean, 1), obs=y)

    data = {"x": np.arange(6.0), "y": np.arange(6.0)}
    joint = rj.log_joint(model, data)
    assert joint.log_likelihood({"w": 1.0}).shape == (6,)
    np.testing.assert_allclose(joint.tempered(prior=0).log_density({"w": 1.0}), -5.513631, 1e-7)
    told = rj.log_joint(model, data, likelihood=["penalty", "y"])
    np.testing.assert_allclose(told.tempered(prior=0).log_density({"w": 1.0}), -55.513631, 1e-7)
