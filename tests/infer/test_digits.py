"""A log density that has lost its digits, or has no gradient, is named as the cause."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.scipy.special import gammaln, ndtr

import reliability_jax as rj
from reliability_jax._numerics.programs import equations
from reliability_jax._numerics.rounding import rounded_otherwise
from reliability_jax.infer._digits import MethodInfo, checked

KEY = jax.random.key(0)
METHODS = [
    "map_estimate",
    "laplace",
    "vi",
    "nuts",
    "hmc",
    "mclmc",
    "sgld",
    "sghmc",
    "importance",
    "smc",
    "pathfinder",
]


@pytest.fixture(autouse=True)
def _float32(_precision):
    with jax.enable_x64(False):
        yield


@checked
def stay(key, joint, *, init):
    """A method that costs nothing, and finds no fault of its own."""
    return rj.PointPosterior.of(joint, joint.flatten(init)), MethodInfo.judged({"none": False})


def of_functions(log_likelihood, data):
    return rj.LogJoint.from_functions(lambda z: -(z**2) / 1e4, log_likelihood, 0.0, data)


def poisson(z, y):
    return y * z - jnp.exp(z) - gammaln(y + 1)


def negative_binomial(z, y):
    size = jnp.exp(z)
    return y * jnp.log(5.0) - size * jnp.log(1 + 5 / size) - y * jnp.log1p(5 / size)


def upper_tail(z, y):
    return jnp.log(1 - ndtr(y - z))


# Where float32 is off by under 0.01 nats, and where by over 0.5.
@pytest.mark.parametrize(
    ("log_likelihood", "sound", "lost"),
    [
        (poisson, (np.log(1e3), 1e3), (np.log(1e7), 1e7)),
        (negative_binomial, (np.log(1e3), 5), (np.log(1e9), 5)),
        (upper_tail, (0.1, 3), (0.1, 5.35)),
    ],
)
def test_a_density_of_ones_own_under_jit_and_vmap(log_likelihood, sound, lost):
    def is_ok(z, y):
        return stay(KEY, of_functions(log_likelihood, y + jnp.zeros(5)), init=z)[1].ok

    assert jax.jit(jax.vmap(is_ok))(*np.float32([sound, lost]).T).tolist() == [True, False]


@pytest.mark.parametrize(
    ("likelihood", "y"),
    [
        (lambda z: dist.Bernoulli(jax.nn.sigmoid(z)), 0),
        (lambda z: dist.Binomial(3, jax.nn.sigmoid(z)), 2),
        (lambda z: dist.RightCensoredDistribution(dist.AsymmetricLaplace(-z), True), 0.0),
    ],
)
def test_one_clipped_row_among_many(likelihood, y):
    def model(x, y):
        numpyro.sample("y", likelihood(x * numpyro.sample("w", dist.Normal())), obs=y)

    def info(far):
        x = jnp.ones(200_000).at[0].set(far)
        return stay(KEY, rj.log_joint(model, {"x": x, "y": jnp.full(len(x), y)}), init={"w": 1.0})[
            1
        ]

    assert info(8.0).ok
    assert "lost its digits" in rj.infer.summary(info(40.0))


def test_many_rows_large_counts_and_jumps_raise_no_alarm():
    def model(y, counts):
        z = numpyro.sample("z", dist.Normal().expand([3]))
        numpyro.sample("y", dist.Normal(1e4 + z[0] + (y > 1e4 + z[0]), 100 + z[1]), obs=y)
        numpyro.sample("counts", dist.Poisson(1e8 * jnp.exp(z[2])), obs=counts)

    draw = np.random.default_rng(0)
    data = {"y": np.float32(draw.normal(1e4, 100, 10**6)), "counts": draw.poisson(1e8, 100)}
    assert stay(KEY, rj.log_joint(model, data), init={"z": jnp.array([0.1, 0.2, 1e-5])})[1].ok


def test_a_while_loop_keeps_the_bits_that_it_may_wait_for():
    def twice(x):
        looped = jax.lax.while_loop(lambda now: now[1], lambda now: (jnp.exp(x), False), (x, True))
        return jnp.exp(x), looped[0]

    x = jnp.linspace(0.1, 0.9, 20)
    outside, inside = jax.jit(rounded_otherwise(twice))(x)
    assert (outside != jnp.exp(x)).any()
    assert (inside == jnp.exp(x)).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_every_method_is_checked(name):
    joint = rj.LogJoint.from_functions(
        lambda z: -jnp.sum(z**2), lambda z, y: -((y - z[0]) ** 2), jnp.zeros(2), jnp.ones(3)
    )
    info = jax.eval_shape(getattr(rj.infer, name), KEY, joint)[1]
    assert "digits" in info.problems
    assert isinstance(info, MethodInfo)


@pytest.mark.slow
def test_after_minibatches_it_takes_some_rows():
    def model(x):
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("rows", len(x)):
            numpyro.sample("x", dist.Normal(numpyro.sample("z", dist.Normal(mu))), obs=x)

    def guide(x):
        numpyro.sample("mu", dist.Normal(numpyro.param("loc", 0.0)))
        with numpyro.plate("rows", len(x)):
            numpyro.sample("z", dist.Normal(x * numpyro.param("share", 0.5)))

    x = jnp.ones(10**6)
    amortised = partial(rj.infer.vi, family=guide, batch_size=8, steps=2)
    langevin = partial(rj.infer.sgld, batch_size=8, step_size=1e-7, init=0.0)
    for method, joint in (
        (amortised, rj.log_joint(model, {"x": x}, rows="x")),
        (langevin, of_functions(poisson, x)),
    ):
        found = equations(jax.make_jaxpr(method)(KEY, joint))
        sizes = [e.outvars[0].aval.size for e in found if e.primitive.name == "xor"]
        assert 0 < max(sizes) < len(x)


def rooted(y, cut):
    """Where s < cut, the branch that is not taken gives a NaN gradient."""
    s, mu = numpyro.sample("s", dist.Normal()), numpyro.sample("mu", dist.Normal())
    numpyro.sample("y", dist.Normal(mu + jnp.where(s > cut, jnp.sqrt(s - cut), 0)), obs=y)


def test_the_search_prefers_a_start_with_a_gradient():
    def starts(cut):
        joint = rj.log_joint(rooted, {"y": jnp.ones(1), "cut": cut})
        return jax.vmap(joint.init)(jax.random.split(KEY, 50))["s"]

    some, none = jax.jit(jax.vmap(starts))(jnp.array([1.0, 9.0]))
    assert ((some > 1) & (some <= 2)).all()
    assert (abs(none) <= 2).all()


@pytest.mark.slow
def test_a_gradient_that_is_nan_is_named_and_not_always_needed():  # MOD-9
    joint = rj.log_joint(rooted, {"y": jnp.ones(1), "cut": 9.0})
    advice = rj.infer.summary(rj.infer.map_estimate(KEY, joint))
    assert advice.startswith("The gradient in 's' is not finite")
    assert len(advice.splitlines()) == 1
    posterior, info = rj.infer.vi(KEY, joint, gradient="score")
    assert info.ok
    assert rj.infer.importance(KEY, joint, proposal=posterior)[1].ok


def test_a_model_with_no_derivative_and_no_vmap_has_a_start_and_a_check():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal())
        loc = jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), mu.dtype), mu)
        numpyro.sample("y", dist.Normal(jnp.where(loc > 0, loc, 0)), obs=y)

    joint = rj.log_joint(model, {"y": jnp.ones(1)})
    start = joint.init(KEY)
    assert jnp.isfinite(start["mu"])
    assert stay(KEY, joint, init=start)[1].ok
