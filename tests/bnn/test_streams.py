"""Batches and memory maps, held to arrays in memory and to gradient descent written in NumPy."""

import gc
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import reliability_jax as rj
from reliability_jax import bnn
from reliability_jax.bnn._loops import fold_batches
from reliability_jax.bnn._problem import checked_problem

RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((11, 2)), RNG.standard_normal(11)
KEY, SGD = jax.random.key(0), optax.sgd(0.1)
LINEAR = bnn.Network(
    lambda key, x: (jnp.zeros(x.shape[1]), None),
    lambda params, state, x, **_: (x @ params, state),
)
# The same sums in another order differ by float64's rounding, which a few steps magnify.
CLOSE = {"rtol": 1e-9, "atol": 1e-9}


def batches(x=X, y=Y, size=4):
    return [(x[at : at + size], y[at : at + size]) for at in range(0, len(y), size)]


class Loader:
    """Gives whatever `each_pass(number)` does."""

    def __init__(self, each_pass):
        self._each_pass, self._numbers = each_pass, itertools.count()

    def __iter__(self):
        return iter(self._each_pass(next(self._numbers)))


def mapped(folder, array):
    np.save(path := folder / f"{len(list(folder.iterdir()))}.npy", array)
    return np.load(path, mmap_mode="r")


def descend(data, validation):
    options = {"epochs": 3, "optimizer": SGD, "validation": validation}
    return bnn.single(KEY, LINEAR, bnn.Gaussian(1.0), data, **options)


def in_one_buffer(_):
    """As loaders do that allocate nothing. They give lists, as PyTorch's does."""
    buffer = np.empty((4, 2))
    for x, y in batches():
        buffer[: len(x)] = x
        yield [buffer[: len(x)], y]


@pytest.mark.parametrize("data", [batches(), Loader(in_one_buffer)], ids=["list", "loader"])
def test_each_row_of_a_ragged_stream_counts_once(data):
    w, held_out, kept = np.zeros(2), [], []
    for _ in range(3):
        for x, y in batches():
            w = w - 0.1 * (3 * x.T @ (x @ w - y) + w) / 11
        held_out.append(np.mean((X[:7] @ w - Y[:7]) ** 2 + np.log(2 * np.pi)) / 2)
        kept.append(w)
    fitted, info = descend(data, batches(X[:7], Y[:7]))
    np.testing.assert_allclose(info.validation_losses, held_out, **CLOSE)
    np.testing.assert_allclose(fitted.params[0], [np.zeros(2), *kept][info.epochs], **CLOSE)
    assert info.ok


def from_torch():
    torch = pytest.importorskip("torch", reason="PyTorch is only in the benchmarks' environment")
    rows = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    return torch.utils.data.DataLoader(rows, batch_size=4)


def from_grain():
    grain = pytest.importorskip("grain", reason="Grain is not installed")
    return grain.MapDataset.source(list(zip(X, Y, strict=True))).batch(4)


@pytest.mark.parametrize("make", [from_torch, from_grain])
def test_a_loader_gives_the_fit_of_its_batches(make):
    own, other = (descend(data, data)[0].params for data in (make(), batches()))
    np.testing.assert_array_equal(own, other)


def test_sums_and_folds_meet_each_row_once_wherever_it_is(tmp_path):
    def moments(x, y, shown):
        return shown.sum(), (x * y[:, None]).sum(axis=0, where=shown[:, None])

    def counted(count, key, batch):
        return count + (len(batch.rows.y) if batch.mask is None else batch.mask.sum())

    # The last batch of arrays is filled up from the first.
    for x, y, met in (X, Y, 12), (mapped(tmp_path, X), Y, 12), (batches(), None, 11):
        options = {} if y is None else {"batch_size": 4}
        problem = checked_problem(LINEAR, bnn.Gaussian(1.0), x, y, options, retrain=True)
        count, product = problem.data.sum(moments, size=3)
        folded = [fold_batches(KEY, problem, counted, jnp.zeros((), int), most) for most in (9, 1)]
        assert (count, folded[0]) == (11, met)
        assert 0 < folded[1] <= problem.batch_size
        np.testing.assert_allclose(product, Y @ X, **CLOSE)


@pytest.mark.slow
def test_a_memory_map_trains_as_its_array_does(tmp_path):
    x = np.where(np.arange(11)[:, None] == 3, np.nan, X)
    options = {"members": 2, "epochs": 4, "batch_size": 4, "mask": ~np.isnan(x[:, 0])}

    def fit(x, held_out):
        problem = KEY, LINEAR, bnn.Gaussian(), x, Y
        more = {"validation": (held_out, -Y), "patience": 1, "optimizer": SGD}
        fitted, info = bnn.ensemble(*problem, **options, **more)
        return fitted.params, info.losses, info.validation_losses, info.epochs

    for own, other in zip(fit(mapped(tmp_path, x), mapped(tmp_path, X)), fit(x, X), strict=True):
        np.testing.assert_allclose(own, other, **CLOSE)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (iter(batches()), {}, "read only once"),
        (X, {}, "has no targets"),
        ([], {}, "gives no batch"),
        ([{"x": X, "y": Y}], {}, "must be a pair"),
        ([(X, Y[:3])], {}, "x has 11 rows"),
        ([(X, Y), (X[:, :1], Y)], {}, "batch 1 of x .* pad or cast"),
        ([(X, Y), (X * np.nan, Y)], {}, "starts at row 11, x must be finite"),
        (batches(), {"batch_size": 4}, "batch_size is for x and y as arrays"),
        (batches(), {"validation": iter(batches())}, "validation is a .* only once"),
    ],
)
def test_bad_batches_are_refused(data, options, message):
    with pytest.raises(rj.InputError, match=message):
        bnn.single(KEY, LINEAR, bnn.Gaussian(1.0), data, **options)


@pytest.mark.parametrize("later", [[], batches()[:2], batches() * 2, batches(size=5)])
def test_a_stream_that_changes_its_length_is_refused(later):
    with pytest.raises(rj.InputError, match="first gave 11 rows in 3 batches"):
        descend(Loader(lambda number: later if number else batches()), batches(X[:7], Y[:7]))


@pytest.mark.parametrize("method", [bnn.mcmc, bnn.sgmcmc])
def test_a_method_that_needs_all_rows_says_so(method):
    with pytest.raises(rj.InputError, match=f"{method.__name__} needs all rows"):
        method(KEY, LINEAR, bnn.Gaussian(1.0), batches())


def test_under_a_transformation_a_stream_is_refused_and_a_memory_map_is_read(tmp_path):
    def fit(*data):
        return lambda key: bnn.single(key, LINEAR, bnn.Gaussian(1.0), *data)[0].params

    for transformed, key in (jax.eval_shape, KEY), (lambda f, k: jax.vmap(f)(k), KEY[None]):
        with pytest.raises(rj.InputError, match="on the host"):
            transformed(fit(batches()), key)
    assert jax.eval_shape(fit(mapped(tmp_path, X), Y), KEY).shape == (1, 2)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_memory_map_works_under_vmap(tmp_path):
    def fit(x):
        one = lambda key: bnn.single(key, LINEAR, bnn.Gaussian(), x, Y, batch_size=4)[0].params  # noqa: E731
        return jax.vmap(one)(jax.random.split(KEY))

    np.testing.assert_array_equal(fit(mapped(tmp_path, X)), fit(X))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("method", "options"),
    [
        (bnn.dropout, {"members": 2}),
        (bnn.vi, {}),
        (bnn.ivon, {}),
        (bnn.laplace, {}),
    ],
)
def test_one_batch_of_all_rows_gives_the_fit_of_the_arrays(method, options):
    def mean(*data):
        network = bnn.mlp(1, [3], dropout=0.2)
        fitted, info = method(KEY, network, bnn.Gaussian(), *data, epochs=3, **options)
        # Three steps are too few for IVON's own check, which must then fail on both.
        assert info.ok.all() or method is bnn.ivon
        return np.append(fitted.predict(KEY, X, draws=4).mean, list(fitted.problems.values()))

    np.testing.assert_allclose(mean([(X, Y)]), mean(X, Y), equal_nan=False, **CLOSE)


@rj.pytree
class Robust(bnn.Likelihood):
    outputs, learns_noise = 1, True

    def predictive(self, out, noise):
        return rj.StudentT(2.0, out[:, 0], noise)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("likelihood", [bnn.Gaussian(), Robust()])
@pytest.mark.parametrize("scale", [0, 1e-4, 1])
def test_given_weights_take_the_likeliest_noise_of_all_batches(likelihood, scale):
    y = scale * Y**3

    def noise(*data):
        fitted, _ = bnn.single(KEY, LINEAR, likelihood, *data, params=jnp.zeros(2), epochs=0)
        return fitted._weights.noise

    # The search ends at a step below the root of float64's epsilon.
    np.testing.assert_allclose(noise(batches(X, y)), noise(X, y), rtol=1.5e-8)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_device_holds_a_few_batches_of_bytes_however_many_there_are():
    seen, most = set(), []

    def apply(params, state, x, **_):
        seen.add(x.dtype.name)
        return x.reshape(len(x), -1) / 255 @ params, state

    def images(_):
        for index in range(200):
            if index % 50 == 49:
                gc.collect()
                most.append(sum(a.shape == (8, 16, 16) for a in jax.live_arrays()))
            yield np.full((8, 16, 16), index, np.uint8), np.arange(8) % 2

    network = bnn.Network(lambda key, x: (jnp.zeros((256, 2)), None), apply)
    data = Loader(images)
    assert bnn.single(KEY, network, bnn.Categorical(), data, validation=data, epochs=1)[1].ok
    assert seen == {"uint8"}
    # The first batch of each stream, the one in use and the one before it.
    assert max(most) <= 4
