"""Scores, calibrators and conformal regions as they are on an accelerator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import rankdata

import reliability_jax as rj
from reliability_jax._numerics import programs, weighted
from reliability_jax.metrics import _resampling

KEY, X, Y = jax.random.key(0), np.ones((6, 2), np.float32), np.arange(6) % 2


@rj.pytree
class Line(rj.Predictive):
    x: jax.Array

    @property
    def mean(self):
        return self.x @ jnp.ones(2, self.x.dtype)

    def log_prob(self, y):
        return -abs(y - self.mean)

    def cdf(self, y):
        return jax.nn.sigmoid(y - self.mean)

    def quantile(self, q):
        return self.mean + q

    def sample(self, key, draws):
        return self.mean[None]


@rj.pytree
class Classes(rj.Predictive):
    x: jax.Array

    @property
    def log_probs(self):
        return jax.nn.log_softmax(self.x @ jnp.eye(2, dtype=self.x.dtype))


@rj.pytree
class Shift(rj.calibrate.Calibrator):
    bias: jax.Array

    def apply(self, predictive):
        return rj.Normal(predictive.mean + self.bias, 1.0)


def _shift(predictive, y, weights):
    return Shift(True, weights @ (y - predictive.mean))


CALLS = {
    "nll": lambda x: rj.metrics.nll(Line(x), Y),
    "pit": lambda x: rj.metrics.pit(Line(x), Y, key=KEY),
    "quantile error": lambda x: rj.metrics.quantile_calibration_error(Line(x), Y),
    "ece": lambda x: rj.metrics.ece(Classes(x), Y),
    "top label": lambda x: rj.metrics.top_label(Classes(x), Y),
    "bootstrap": lambda x: rj.metrics.bootstrap(KEY, jnp.dot, x[:, 0], x[:, 1], draws=2),
    "test": lambda x: rj.metrics.calibration_test(KEY, Classes(x), Y, draws=2),
    "own test": lambda x: rj.metrics.calibration_test(KEY, Line(x), Y, metric=rj.metrics.nll),
    "calibrator": lambda x: rj.calibrate.fitted(_shift, Line(x), Y)(Line(x)),
    "split": lambda x: rj.conformal.split(Line(x), Y, alpha=0.5)(Line(x)),
    "threshold": lambda x: rj.conformal.at_threshold(Line(x), 1.0, alpha=0.5),
    "stated": lambda x: rj.conformal.stated(Line(x), alpha=0.5),
    "adaptive": lambda x: rj.conformal.adaptive(Line(x), Y, alpha=0.5).update(Line(x), Y)[0](
        Line(x)
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_users_own_products_keep_their_digits(name):
    equations = programs.equations(jax.make_jaxpr(CALLS[name])(X))
    precisions = {e.params["precision"] for e in equations if e.primitive.name == "dot_general"}
    assert precisions == {(jax.lax.Precision.HIGHEST,) * 2}


def test_resamples_do_not_depend_on_the_devices_chunks(monkeypatch):
    def replicates():
        values = np.arange(50.0)
        return rj.metrics.bootstrap(KEY, lambda x: x.mean(), values, draws=7).replicates

    expected = replicates()
    monkeypatch.setattr(_resampling, "on_cpu", lambda: False)
    monkeypatch.setattr(_resampling, "_LEAST_BYTES", 0)
    np.testing.assert_allclose(replicates(), expected, 1e-14)


@pytest.fixture
def _off_the_cpu(monkeypatch):
    """The branch for other platforms runs here. No trace of either branch enters or leaves."""
    jax.clear_caches()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, default, cpu: default(*args))
    yield
    jax.clear_caches()


@pytest.mark.slow
@pytest.mark.usefixtures("_off_the_cpu")
def test_what_an_accelerator_does_in_place_of_a_cpus_rewrites():
    random = np.random.default_rng(0)
    values = np.r_[random.integers(-3, 4, 20), -0.0, np.inf, -np.inf]
    ranks = jnp.arange(len(values) + 2)
    found = jax.jit(jax.vmap(weighted.kth_smallest, (None, 0)))(values, ranks)
    np.testing.assert_array_equal(found, [-np.inf, *np.sort(values), np.inf])
    ends = [rankdata(values, end) - 1 for end in ("min", "max")]
    np.testing.assert_array_equal(jax.jit(weighted.rank_range)(values), ends)

    counts = random.integers(0, 4, (30, 20))
    probs, labels = counts / counts.sum(axis=1, keepdims=True), counts.argmax(axis=1)
    assert rj.metrics.accuracy(rj.Categorical(probs=probs), labels) == 1
    likelier = (probs[:, None] * (probs[:, None] > probs[..., None])).sum(axis=-1)
    sets = rj.conformal.stated(rj.Categorical(probs=probs), alpha=0.2345)
    np.testing.assert_array_equal(sets.members, likelier < 1 - 0.2345)
