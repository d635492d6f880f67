from functools import partial

import equinox as eqx
import jax
import numpy as np
import pytest

import reliability_jax as rj
from reliability_jax import bnn
from reliability_jax.bnn._problem import checked_problem
from reliability_jax.bnn._statistics import fresh_statistics

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X = (3 + RNG.standard_normal((64, 4))).astype(np.float32)
Y = X[:, 0] - X[:, 1]


@pytest.fixture(autouse=True)
def _as_users_run_them():
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        yield


class Equinox(eqx.Module):
    head: eqx.nn.Linear
    wide: eqx.nn.Linear
    norm: eqx.nn.BatchNorm
    dropout: eqx.nn.Dropout

    def __init__(self, key):
        first, second = jax.random.split(key)
        self.norm = eqx.nn.BatchNorm(4, "batch", momentum=0.5, mode="batch")
        self.wide, self.head = eqx.nn.Linear(4, 6, key=first), eqx.nn.Linear(6, 1, key=second)
        self.dropout = eqx.nn.Dropout(0.2)

    def features(self, x, state, key=None):
        x, state = self.norm(x, state)
        return self.dropout(jax.nn.tanh(self.wide(x)), key=key), state

    def __call__(self, x, state, key=None):
        features, state = self.features(x, state, key)
        return self.head(features), state


def flax_case():
    """The adapted module, whose statistics have seen a batch; and its own features and outputs."""
    # Flax reads JAX's internals, so its latest release can fail to import under the newest JAX.
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Flax(nnx.Module):
        def __init__(self, key):
            rngs = nnx.Rngs(key)
            self.norm, self.wide = (
                nnx.BatchNorm(4, momentum=0.5, rngs=rngs),
                nnx.Linear(4, 6, rngs=rngs),
            )
            self.dropout, self.head = nnx.Dropout(0.2, rngs=rngs), nnx.Linear(6, 1, rngs=rngs)

        def features(self, x):
            return self.dropout(jax.nn.tanh(self.wide(self.norm(x))))

        def __call__(self, x):
            return self.head(self.features(x))

    module = Flax(KEY)
    module(X)
    adapted = bnn.from_flax(module, Flax)
    module.eval()
    return *adapted, module.features(X), module(X)[:, 0]


def linen_case():  # COR-5
    nn = pytest.importorskip("flax.linen", exc_type=ImportError)

    class Linen(nn.Module):
        @nn.compact
        def __call__(self, x, train, features=False):
            x = nn.Dense(6)(nn.BatchNorm(use_running_average=not train, momentum=0.5)(x))
            x = nn.Dropout(0.2)(jax.nn.tanh(x), not train)
            return x if features else nn.Dense(1)(x)

    variables = Linen().init(KEY, X, False)
    variables |= Linen().apply(variables, X, True, rngs=KEY, mutable="batch_stats")[1]
    module = Linen().bind(variables)
    features, out = (Linen().apply(variables, X, False, own) for own in (True, False))
    return *bnn.from_flax(module), features, out[:, 0]


def equinox_case():
    module, state = eqx.nn.make_with_state(Equinox)(KEY)

    def over_rows(fn, *keys):
        return jax.vmap(lambda x, *key: fn(x, state, *key), out_axes=(0, None), axis_name="batch")(
            X, *keys
        )

    _, state = over_rows(module, jax.random.split(KEY, len(X)))
    adapted = bnn.from_equinox(module, state, lambda key: eqx.nn.make_with_state(Equinox)(key)[0])
    module = eqx.nn.inference_mode(module)
    return *adapted, over_rows(module.features)[0], over_rows(module)[0][:, 0]


CASES = pytest.mark.parametrize("case", [flax_case, linen_case, equinox_case])


@pytest.mark.slow
@CASES
def test_last_layer_laplace_on_trained_weights(case):
    network, params, features, out = case()
    fitted, info = bnn.laplace(
        KEY, network, bnn.Gaussian(0.5), X, Y, params=params, tune_prior=False
    )
    design = np.c_[features, np.ones(len(X))]
    wanted = rj.exact.linear(design, Y, prior_std=1, noise_std=0.5).predict(design)
    np.testing.assert_allclose(fitted.predict(KEY, X).mean, out, atol=1e-5)
    np.testing.assert_allclose(fitted.predict(KEY, X).variance, wanted.variance, 1e-4)
    assert info.ok


@pytest.mark.slow
@CASES
def test_dropout_is_on_while_the_statistics_stay_fixed(case):
    network, params, _, out = case()
    fitted, _ = bnn.dropout(KEY, network, bnn.Gaussian(), X, Y, params=params)
    means = fitted.predict(KEY, X[:3], draws=2000).members.mean
    assert (abs(means.mean(0) - out[:3]) < 5 * means.std(0) / 2000**0.5).all()
    again = fitted._without_code()._with_code([case()[0], bnn.Gaussian()])
    np.testing.assert_array_equal(again.predict(KEY, X[:3], draws=2000).members.mean, means)


@pytest.mark.slow
@CASES
def test_ensembles_start_apart_and_learn_the_statistics(case):
    network, *_ = case()
    problem = network, bnn.Gaussian(0.1), X + 5, Y
    starts = bnn.ensemble(KEY, *problem, members=2, epochs=0)[0].predict(KEY, X).members.mean
    assert (starts[0] != starts[1]).all()
    fitted, info = bnn.ensemble(KEY, *problem, members=2, epochs=400, learning_rate=0.03)
    assert rj.metrics.rmse(fitted.predict(KEY, X + 5), Y) < Y.std() / 3
    assert info.ok.all()


def test_a_module_without_chance_is_refused_where_chance_is_the_method():
    network, _ = bnn.from_equinox(eqx.nn.MLP(4, 1, 8, 1, key=KEY))
    with pytest.raises(ValueError, match="has no dropout"):
        bnn.dropout(KEY, network, bnn.Gaussian(), X, Y)
    with pytest.raises(ValueError, match="rebuild="):
        bnn.ensemble(KEY, network, bnn.Gaussian(), X, Y)


def equinox_named(first, second):
    class Named(eqx.Module):
        norms: list
        head: eqx.nn.Linear
        dropout: eqx.nn.Dropout

        def __init__(self, key):
            self.norms = [
                eqx.nn.BatchNorm(4, name, 1e-5, True, 0.5, mode="batch") for name in (first, second)
            ]
            self.head, self.dropout = eqx.nn.Linear(4, 1, key=key), eqx.nn.Dropout(0.05)

        def __call__(self, x, state, key, inference=False):
            one, state = self.norms[0](x["a"], state, inference=inference)
            other, state = self.norms[1](x["a"], state)
            x = (one + other) / 2
            return self.head(self.dropout(x, key=key, inference=inference)), state

    return bnn.from_equinox(*eqx.nn.make_with_state(Named)(KEY), rebuild=Named)[0]


def nnx_told(flag_is_known=True):
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

    class Told(nnx.Module):
        def __init__(self, key):
            rngs = nnx.Rngs(key)
            self.norm = nnx.BatchNorm(4, momentum=0.5, axis_name="devices", rngs=rngs)
            self.dropout, self.head = nnx.Dropout(0.05, rngs=rngs), nnx.Linear(4, 1, rngs=rngs)

        def __call__(self, x, train=True):
            x = self.norm(x["a"], not train)
            return self.head(self.dropout(x, deterministic=not train))

    class Unknown(Told):
        def __call__(self, x, is_learning=True):
            return super().__call__(x, is_learning)

    kind = Told if flag_is_known else Unknown
    return bnn.from_flax(kind(KEY), kind)[0]


def linen_named():
    nn = pytest.importorskip("flax.linen", exc_type=ImportError)

    class Named(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.BatchNorm(not train, momentum=0.5, axis_name="devices")(x["a"])
            return nn.Dense(1)(nn.Dropout(0.05)(x, not train))

    return bnn.from_flax(Named())[0]


METHODS = {
    "ensemble": partial(bnn.ensemble, members=2),
    "dropout": bnn.dropout,
    "vi": bnn.vi,
    "swag": bnn.swag,
    "ivon": bnn.ivon,
    "laplace": bnn.laplace,
    "kronecker": partial(bnn.laplace, subset="all", curvature="kronecker"),
    "low_rank": partial(bnn.laplace, subset="all", curvature="low_rank"),
    "sgmcmc": partial(bnn.sgmcmc, chains=2, warmup=100, draws=10, thin=10),
    "mcmc": partial(bnn.mcmc, chains=2, warmup=500, draws=10, thin=10),
}
AWKWARD = {
    "one name": lambda: equinox_named("rows", "rows"),
    "two names": lambda: equinox_named("rows", ("devices", "batch")),
    "nnx": nnx_told,
    "nnx, with a flag of another name": lambda: nnx_told(False),
    "linen": linen_named,
}


@pytest.mark.parametrize("name", AWKWARD)
def test_statistics_and_dropout_are_switched_apart_under_any_axis_name(name):
    network, x = AWKWARD[name](), {"a": X}

    @jax.jit
    def runs(key):
        params, state = network.init(key, x)

        def out(state, x, key, train):
            return network.apply(params, state, x, key=key, train=train)

        batch, moved = out(state, x, None, True)
        shifted, fixed = out(state, {"a": X + 5}, None, True)[0], out(moved, x, None, False)[0]
        dropped, still = out(moved, x, key, False)
        return (
            batch,
            shifted,
            fixed,
            dropped,
            out(moved, {"a": X[:1]}, None, False)[0],
            moved,
            still,
        )

    batch, shifted, fixed, dropped, alone, moved, still = runs(KEY)
    # A batch's own mean takes a shift away, to the rounding of a variance beside 8^2.
    np.testing.assert_allclose(shifted, batch, atol=1e-3)
    np.testing.assert_allclose(alone, fixed[:1], atol=1e-5)
    jax.tree.map(np.testing.assert_array_equal, moved, still)
    assert (dropped != fixed).any()


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["two names", "nnx", "linen"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_with_batch_statistics(method, name, tmp_path):
    code, x = (AWKWARD[name](), bnn.Gaussian(0.3)), {"a": X + 5}
    fitted, _ = METHODS[method](KEY, *code, x, Y, epochs=300, batch_size=32, learning_rate=0.03)
    assert not any(fitted.problems[cause] for cause in fitted.problems.keys() - {"unmixed"})
    rj.io.save(tmp_path / "fit.npz", fitted)
    again = rj.io.load(tmp_path / "fit.npz", like=(AWKWARD[name](), code[1]))
    assert rj.metrics.rmse(again.predict(KEY, x), Y) < Y.std() / 3
    assert again.features(x).shape[-2:] == (64, 4)


def test_a_module_with_state_is_refused_without_it():
    with pytest.raises(rj.InputError, match="make_with_state"):
        bnn.from_equinox(Equinox(KEY))


def test_a_list_of_layers_passes_through_a_log_joint():
    class Listed(eqx.Module):
        layers: list

        def __call__(self, x):
            return self.layers[1](self.layers[0](x))

    network, _ = bnn.from_equinox(Listed([eqx.nn.Linear(4, 1, key=KEY), jax.nn.tanh]))
    fitted, _ = jax.eval_shape(lambda: bnn.vi(KEY, network, bnn.Gaussian(), X, Y))
    assert fitted.stds.layers[0].weight.shape == (1, 4)


def two_norms_in_nnx():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    rngs = nnx.Rngs(0)
    norms = [nnx.BatchNorm(4, rngs=rngs) for _ in range(2)]
    layers = (
        norms[0],
        nnx.Linear(4, 4, rngs=rngs),
        jax.nn.tanh,
        norms[1],
        nnx.Linear(4, 1, rngs=rngs),
    )
    return bnn.from_flax(nnx.Sequential(*layers))[0]


def two_norms_in_equinox(mode):
    first, second = (eqx.nn.BatchNorm(4, "batch", mode=mode) for _ in range(2))
    hidden = eqx.nn.Linear(4, 4, key=KEY), eqx.nn.Lambda(jax.nn.tanh)
    layers = [first, *hidden, second, eqx.nn.Linear(4, 1, key=KEY)]
    return bnn.from_equinox(*eqx.nn.make_with_state(eqx.nn.Sequential)(layers))[0]


@pytest.mark.parametrize("library", ["nnx", "ema", "batch"])
def test_a_draws_statistics_are_its_own_at_the_libraries_default_momentum(library):
    adapted = two_norms_in_nnx() if library == "nnx" else two_norms_in_equinox(library)
    # Wrapped by hand, so that nothing can rest on knowing the adapter.
    network = bnn.Network(adapted.init, lambda *given, **options: adapted.apply(*given, **options))
    x = 3 + 2 * X
    problem = checked_problem(network, bnn.Gaussian(1.0), x, x[:, 0], {}, retrain=True)
    params, start = network.init(KEY, x)
    stale = network.apply(params, start, -X, key=None, train=True)[1]
    stacked = jax.tree.map(lambda leaf: leaf[None], (params, stale))
    fresh = jax.jit(lambda own: fresh_statistics(KEY, problem, lambda w: w, *own))(stacked)
    fresh = jax.tree.map(lambda leaf: leaf[0], fresh)
    # From its start, each library normalises a training batch by that batch's statistics.
    wanted = network.apply(params, start, x, key=None, train=True)[0]
    found = network.apply(params, fresh, x, key=None, train=False)[0]
    # Taking the start out divides float32's rounding by 1 - 0.99, in each of two layers.
    np.testing.assert_allclose(found, wanted, atol=2 * 64 * 100 * np.finfo(np.float32).eps)


def test_a_mean_field_draw_reads_its_statistics_whatever_equinoxs_count_of_batches():
    layers = [eqx.nn.Linear(4, 1, key=KEY), eqx.nn.BatchNorm(1, "b", 0.0, False, mode="batch")]
    network, _ = bnn.from_equinox(*eqx.nn.make_with_state(eqx.nn.Sequential)(layers))
    fitted, _ = bnn.vi(KEY, network, bnn.Gaussian(1.0), X, Y, epochs=20)
    # The network ends in a norm, so each draw standardises the training rows.
    outputs = fitted.predict(KEY, X, draws=3).members.mean
    within = 64 * 100 * np.finfo(np.float32).eps
    np.testing.assert_allclose([outputs.mean(1), outputs.std(1) - 1], 0, atol=within)


@pytest.mark.parametrize("name", ["one name", "nnx", "linen"])
def test_trained_weights_are_refused_beside_statistics_that_have_seen_no_data(name):
    network, x = AWKWARD[name](), {"a": X}
    params, state = network.init(KEY, x)

    def fit(params, **options):
        return bnn.laplace(KEY, network, bnn.Gaussian(1.0), x, Y, params=params, **options)[0].ok

    for call in fit, jax.jit(fit), lambda params: bnn.features(network, params, x):
        with pytest.raises(rj.InputError, match="need their batch statistics"):
            call(params)
    jax.eval_shape(partial(fit, tune_prior=False), params, state=state)


def test_further_training_of_a_flax_module_leaves_its_adapted_weights_alone():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    module = nnx.BatchNorm(4, rngs=nnx.Rngs(0))
    network, params = bnn.from_flax(module)
    module(X)
    module.bias[...] += 1
    np.testing.assert_array_equal([params["bias"][...], network.init(KEY, X)[1]["mean"][...]], 0)


def test_a_module_in_place_of_a_network_is_sent_to_its_adapter():
    with pytest.raises(TypeError, match="from_equinox"):
        bnn.single(KEY, eqx.nn.Linear(4, 1, key=KEY), bnn.Gaussian(), X, Y)
