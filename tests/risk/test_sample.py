from functools import partial

import jax
import numpy as np
import pytest
from oracles import assert_gradients, assert_mean, fields
from scipy import stats

import reliability_jax as rj
from reliability_jax.risk import _sample

HALVES = {"noise_std": 0.5, "input_noise_std": 0.5}
N, D = (
    np.array([[1], [1], [9], [7], [8], [7], [6], [30]]),
    np.array([[1], [9], [1], [7], [7], [8], [19], [12]]),
)


def sample(*args, **kwargs):
    return rj.risk.sample(jax.random.key(0), *args, **HALVES | kwargs)


@pytest.mark.slow
@pytest.mark.parametrize("ridges", [np.array([0.3, 20.0]), np.logspace(-0.5, 6, 16)])
def test_means_are_the_expected_risk(ridges):
    expected = fields(rj.risk.expected(N, D, ridges, **HALVES))
    for name, draws in fields(sample(N, D, ridges, trials=20_000)).items():
        assert_mean(draws, expected[name])


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("pair", range(len(N)))
def test_joint_distribution_is_that_of_real_designs(pair):
    n, d, ridges, trials = N[pair, 0], D[pair, 0], np.array([0, 0.1, 5]), 4000
    X = np.random.default_rng(0).standard_normal((trials, n, d))
    conditional = partial(rj.risk.conditional, id_cov=1, **HALVES)
    real = jax.vmap(conditional, (0, None, None))(X, np.full(d, d**-0.5), ridges)
    drawn = jax.tree.map(lambda x: x[:, pair], sample(N, D, ridges, trials=trials))

    def statistics(risk):
        # Ratios across fields and penalties would expose right marginals that are wrongly coupled.
        yield from (risk.variance[:, 0], risk.ood_risk[:, 1], risk.id_honesty[:, 2])
        yield risk.id_risk[:, 0] / risk.id_risk[:, 2]
        yield risk.squared_bias[:, 1] * risk.gap_variance[:, 2] / risk.gap_signal[:, 2]

    for first, second in zip(statistics(real), statistics(drawn), strict=True):
        assert stats.ks_2samp(first, second).pvalue > 1e-5


@pytest.mark.slow
@pytest.mark.optimised
def test_float32_keeps_its_digits(monkeypatch):
    def shared_draws(key, labels, dof, dtype):
        return chi_square(key, labels, dof, np.float32).astype(dtype)

    chi_square = _sample.chi_square
    monkeypatch.setattr(_sample, "chi_square", shared_draws)
    ridges = np.r_[0, np.logspace(-6, 6, 13)]
    grid = (500, np.array([[1], [250], [499], [500], [501], [2000]]))
    low, high = (fields(sample(*grid, ridges.astype(t), trials=201)) for t in ("f4", "f8"))
    for name in low:
        assert low[name].dtype == np.float32
        np.testing.assert_allclose(low[name], high[name], rtol=1e-4)


@pytest.mark.slow
def test_a_draw_depends_only_on_its_trial_and_sizes(monkeypatch):
    whole = sample(N, D, [0.0, 2.0], trials=11).ood_risk
    np.testing.assert_allclose(sample(6, 19, 2.0, trials=4).ood_risk, whole[:4, 6, 1], rtol=1e-12)
    traced = jax.jit(jax.vmap(lambda n, d: sample(n, d, [0.0, 2.0], trials=11, max_size=30)))
    np.testing.assert_allclose(traced(N, D).ood_risk.swapaxes(0, 1), whole, rtol=1e-12)
    monkeypatch.setattr(_sample, "_WORKING_CELLS", 2000)
    monkeypatch.setattr(_sample, "_CPU_TILE_BYTES", 240)
    np.testing.assert_allclose(sample(N, D, [0.0, 2.0], trials=13).ood_risk[:11], whole, rtol=1e-12)


def test_scales_add_axes_after_the_trials():
    risk = sample(5, [2, 3, 9], 1.0, trials=4, noise_std=np.array([[1.0], [2.0]]))
    assert risk.variance.shape == (4, 2, 3)
    np.testing.assert_allclose(risk.variance[:, 1], 4 * risk.variance[:, 0])


@pytest.mark.slow
def test_gradients_are_pathwise():
    risk = jax.jit(
        lambda ridge, noise: sample(6, [[3], [9]], ridge, trials=3, noise_std=noise).ood_risk
    )
    for order in (1, 2):
        assert_gradients(risk, [0.5, 3.0], 0.7, order=order)


@pytest.mark.parametrize("trials", [0, -1, 2.5, True])
def test_bad_trials(trials):
    with pytest.raises(ValueError, match="trials must be a positive"):
        sample(5, 5, 1.0, trials=trials)
