"""New steps and new groups, from exact posterior draws."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from oracles import assert_mean

import reliability_jax as rj

KEY = jax.random.key(0)
DRAWS = 4000
Y = np.array([1.0, 2.0, 3.0])


def assert_normal(predictive, means, stds):
    """The members' centres carry all of the spread that is not the site's own."""
    centres = np.asarray(predictive.members.loc)
    assert_mean(centres, means)
    assert_mean((centres - means) ** 2 + predictive.members.scale**2, np.square(stds))


def walk_cov(steps):
    return np.minimum.outer(np.arange(1.0, steps + 1), np.arange(1.0, steps + 1))


def scanned(y, future=0):
    def step(last, _):
        z = numpyro.sample("z", dist.Normal(last, 1))
        numpyro.sample("y", dist.Normal(z, 0.1))
        return z, None

    with handlers.condition(data={"y": y}):
        scan(step, 0.0, None, length=len(y) + future)


def summed(y, future=0):
    with numpyro.plate("steps", len(y) + future):
        z = jnp.cumsum(numpyro.sample("z", dist.Normal()))
        numpyro.sample("y", dist.Normal(z, 0.1), obs=None if future else y)


def walked(y, future=0):
    z = numpyro.sample("z", dist.GaussianRandomWalk(1.0, len(y) + future))
    numpyro.sample("y", dist.Normal(z, 0.1), obs=None if future else y)


def process(y, future=0):
    z = numpyro.sample("z", dist.MultivariateNormal(0.0, walk_cov(len(y) + future)))
    numpyro.sample("y", dist.Normal(z, 0.1), obs=None if future else y)


def fitted(model, arguments, **options):
    cov = np.linalg.inv(np.linalg.inv(walk_cov(3)) + 100 * np.eye(3))
    z = np.random.default_rng(0).multivariate_normal(cov @ (100 * Y), cov, DRAWS)
    joint = rj.log_joint(model, arguments, **options)
    draws = z if model in (scanned, walked, process) else np.diff(z, prepend=0)
    return rj.Posterior.from_draws(joint, {"z": draws}), joint, cov


@pytest.mark.slow
@pytest.mark.parametrize("rows", [(), "y"], ids=["inferred", "named"])
@pytest.mark.parametrize("model", [scanned, summed, walked, process])
def test_new_steps_go_on_from_the_fitted_ones(model, rows):
    posterior, joint, cov = fitted(model, {"y": Y}, rows=rows)
    forecast = rj.predict(KEY, posterior, joint, {"future": 2}, draws=DRAWS)
    means = [*(cov @ (100 * Y)), 2.99010, 2.99010]
    stds = [*np.sqrt(np.diag(cov) + 0.01), 1.00990, np.hypot(1.00990, 1)]
    assert_normal(forecast, means, stds)


def timed(t, y=None):
    z = jnp.cumsum(numpyro.sample("z", dist.Normal().expand(t.shape)))
    numpyro.sample("y", dist.Normal(z + 0 * t, 0.1), obs=y)


@pytest.mark.slow
def test_other_rows_than_the_fitted_ones_need_keep_or_redraw():
    t = 739_000 + np.arange(5.0)  # dates, which differ only in their last digits
    posterior, joint, _ = fitted(timed, {"t": t[:3], "y": Y}, rows=("t", "y"))

    def predict(t, **options):
        return rj.predict(KEY, posterior, joint, {"t": t}, draws=DRAWS, **options)

    assert_mean(predict(t).members.loc[:, 2:], [2.99010] * 3)
    for later in (t[3:], t[1:]):
        with pytest.raises(ValueError, match="'z' cannot be drawn for new rows"):
            predict(later)
    assert np.isnan(jax.jit(predict)(t[1:]).mean).all()
    assert_mean(predict(t[1:], keep="z").members.loc[:, 2], 2.99010)
    assert_normal(predict(t, redraw="z"), 0 * t, np.sqrt(np.arange(5) + 1.01))


def test_each_of_several_series_goes_on():
    def model(y, future=0):
        with numpyro.plate("series", len(y), dim=-2):
            level = numpyro.sample("level", dist.Normal(0, 10))
            with numpyro.plate("steps", y.shape[1] + future, dim=-1):
                numpyro.sample("y", dist.Normal(level), obs=None if future else y)

    joint = rj.log_joint(model, {"y": np.c_[Y, Y]})
    posterior = rj.Posterior.from_draws(joint, {"level": Y[None, :, None]})
    forecast = rj.predict(KEY, posterior, joint, {"future": 1}, draws=1)
    np.testing.assert_allclose(forecast.mean, np.c_[Y, Y, Y])


def test_an_autoregression_needs_its_past():
    def model(x, y=None):
        slope = numpyro.sample("slope", dist.Normal())

        def step(last, own):
            return numpyro.sample("y", dist.Normal(slope * last + own)), None

        with handlers.condition(data={"y": y}):
            scan(step, 0.0, x)

    joint = rj.log_joint(model, {"x": np.zeros(3), "y": Y}, rows=("x", "y"))
    posterior = rj.Posterior.from_draws(joint, {"slope": [0.5]})
    with pytest.raises(ValueError, match="reads its past from 'y'"):
        rj.predict(KEY, posterior, joint, {"x": np.zeros(4)}, draws=1)
    forecast = rj.predict(KEY, posterior, joint, {"x": np.zeros(4), "y": Y}, draws=1)
    np.testing.assert_allclose(forecast.mean, [0, 0.5, 1, 1.5])


def test_a_reversed_scan_keeps_its_steps_in_order():
    def model(y):
        def step(last, own):
            z = numpyro.sample("z", dist.LogNormal(last))
            numpyro.sample("y", dist.Normal(z), obs=own)
            return z, None

        scan(step, 0.0, y, reverse=True)

    joint = rj.log_joint(model, {"y": Y})
    np.testing.assert_allclose(joint.constrain(joint.unconstrain({"z": Y}))["z"], Y, 1e-12)


def grouped(g, y=None, groups=3):
    mu = numpyro.sample("mu", dist.Normal())
    with numpyro.plate("groups", groups):
        a = numpyro.sample("a", dist.Normal(mu, 2))
    numpyro.sample("y", dist.Normal(a[g], 1), obs=y)


GROUPS = {"g": np.arange(3), "y": np.array([0.0, 3.0, 6.0])}


@pytest.fixture(scope="module")
def groups():
    prior = 1 + np.diag([4.0, 4.0, 4.0, 0.0])
    cov = np.linalg.inv(np.linalg.inv(prior) + np.diag([1.0, 1.0, 1.0, 0.0]))
    mean = cov[:, :3] @ GROUPS["y"]
    draws = np.random.default_rng(0).multivariate_normal(mean, cov, DRAWS)
    joint = rj.log_joint(grouped, GROUPS, rows=("g", "y"))
    posterior = rj.Posterior.from_draws(joint, {"a": draws[:, :3], "mu": draws[:, 3]})
    return posterior, joint, (mean[2], np.sqrt(cov[2, 2] + 1))


@pytest.mark.parametrize(
    ("arguments", "redraw", "known"),
    [
        ({"g": [0, 2]}, "a", False),
        ({"g": [3, 2], "groups": 4}, "a", True),
        ({"g": [3, 2], "groups": 4}, (), True),
        ({"g": [0, 2]}, {"a": [True, False, False]}, True),
        ({"g": [3, 2], "groups": 4}, {"a": True}, False),
    ],
)
def test_new_groups_beside_known_ones(groups, arguments, redraw, known):
    posterior, joint, last = groups
    predictive = rj.predict(KEY, posterior, joint, arguments, redraw=redraw, draws=DRAWS)
    new = 1.125, 2.37171
    assert_normal(predictive, *np.transpose([new, last if known else new]))


def test_redrawing_a_parent_alone_is_refused(groups):
    with pytest.raises(ValueError, match="its child 'a' keeps"):
        rj.predict(KEY, *groups[:2], {"g": [0]}, redraw="mu")


def test_a_negative_argument_may_make_an_index_in_range():
    def model(k, y=None):
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("b", dist.Normal().expand([5]))[k + 2]), obs=y
        )

    joint = rj.log_joint(model, {"k": [0, 1, 2], "y": Y}, rows=("k", "y"))
    posterior = rj.Posterior.from_draws(joint, {"b": np.arange(5.0)[None]})
    assert rj.predict(KEY, posterior, joint, {"k": [-1]}, draws=1).mean == 1


@pytest.mark.parametrize("index", [3, -1])
def test_an_index_out_of_range_in_a_prediction(groups, index):
    def predict(g):
        return rj.predict(KEY, *groups[:2], {"g": g}, draws=2)

    with pytest.raises(ValueError, match=rf"'y' reads an index that is out of range. 'g'.*{index}"):
        predict(np.array([0, index]))
    assert np.isnan(jax.jit(predict)(np.array([0, index])).mean).all()


def stepwise(g, y):
    a = numpyro.sample("a", dist.Normal().expand([3]))
    scan(lambda _, row: (0, numpyro.sample("y", dist.Normal(a[row[0]]), obs=row[1])), 0, (g, y))


def two_levels(g, y):
    a = numpyro.sample("a", dist.Normal().expand([2]))
    numpyro.sample("y", dist.Normal(a[jnp.array([0, 1, 1])[g]]), obs=y)


@pytest.mark.parametrize("model", [grouped, stepwise, two_levels])
def test_an_index_out_of_range_in_a_fit(model):
    def density(g):
        joint = rj.log_joint(model, GROUPS | {"g": g})
        return joint.log_density(joint.unflatten(jnp.zeros(joint.size)))

    with pytest.raises(ValueError, match=r"out of range. 'g' runs from 1 to 3"):
        density(np.arange(1, 4))
    found = jax.vmap(density)(np.array([[0, 1, 2], [1, 2, 3]]))
    np.testing.assert_array_equal(np.isnan(found), [False, True])


def test_a_masked_index_may_be_anything():
    def model(g, y):
        a = numpyro.sample("a", dist.Normal().expand([3]))
        numpyro.sample("y", dist.Normal(a[g]).mask(g < 3), obs=y)

    rows = rj.log_joint(model, GROUPS | {"g": [0, 1, 99]}).log_likelihood({"a": jnp.zeros(3)})
    np.testing.assert_allclose(rows, [-0.918939, -5.418939, 0], 1e-6)


def test_a_missing_category_is_not_fitted_as_the_last_group():
    def rows(g):
        joint = rj.log_joint(grouped, GROUPS | {"g": g})
        return joint.log_likelihood({"a": GROUPS["y"], "mu": 0.0})

    with pytest.raises(ValueError, match="'g' has a negative index"):
        rows(np.array([0, -1, 2]))
    found = jax.vmap(rows)(np.array([[0, 1, -1], [0, -1, 2]]))
    np.testing.assert_allclose(found, [[-np.log(2 * np.pi) / 2] * 3, [np.nan] * 3], 1e-12)


def test_a_negative_index_of_no_weight_is_padding():
    def model(g, w, y):
        a = numpyro.sample("a", dist.Normal().expand([3]))
        numpyro.sample("y", dist.Normal((a[g] * w).sum(axis=1)), obs=y)

    data = {"g": np.array([[0, 2], [1, -1]]), "y": [2.0, 2.0]}
    joint = rj.log_joint(model, data | {"w": np.array([[0.5, 0.5], [1, 0]])})
    np.testing.assert_allclose(joint.log_likelihood({"a": Y}), -np.log(2 * np.pi) / 2, 1e-12)
    with pytest.raises(ValueError, match="'g' has a negative index"):
        rj.log_joint(model, data | {"w": np.full((2, 2), 0.5)})


def test_a_new_group_may_not_move_the_fitted_ones():
    def centred(g, y=None, groups=3):
        a = numpyro.sample("a", dist.Normal().expand([groups]))
        numpyro.sample("y", dist.Normal((a - a.mean())[g]), obs=y)

    joint = rj.log_joint(centred, GROUPS, rows=("g", "y"))
    posterior = rj.Posterior.from_draws(joint, {"a": Y[None]})
    with pytest.raises(ValueError, match=r"added to \['a'\] would change the fitted rows"):
        rj.predict(KEY, posterior, joint, {"g": [0, 3], "groups": 4}, draws=1)
