"""Every method of the UCI benchmark, with the settings among which validation rows choose."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax

import reliability_jax as rj
from reliability_jax import bnn


class Method(NamedTuple):
    """`fit(key, x, y, mask=, epochs=, **setting)` gives a fitted network and its report."""

    fit: Callable[..., Any]
    epochs: tuple[int, ...]
    settings: tuple[dict[str, float], ...] = ({},)
    # Dropout's learned noise has absorbed its masks' own, so it is rescaled on validation rows.
    noise_factors: tuple[float, ...] = (1.0,)
    # Score one normal with the mixture's moments, as the ensembles' paper does.
    collapse: bool = False
    # Never train on the validation rows, and let `tune_noise` set the noise from them.
    held_out_noise: bool = False


def _one_noise(
    fit: Any, key: jax.Array, x: Any, y: Any, **options: Any
) -> tuple[bnn.Fitted, rj.infer.Info]:
    rates = {name: options.pop(name, 0) for name in ("dropout", "input_dropout")}
    fitted: tuple[bnn.Fitted, rj.infer.Info] = fit(
        key, bnn.mlp(1, **rates), bnn.Gaussian(), x, y, **options
    )
    return fitted


def _ensemble(key: jax.Array, x: Any, y: Any, **options: Any) -> tuple[bnn.Fitted, rj.infer.Info]:
    return bnn.ensemble(key, bnn.mlp(2), bnn.Heteroscedastic(), x, y, learning_rate=0.03, **options)


def _rates(*rates: float) -> tuple[dict[str, float], ...]:
    return tuple({"dropout": rate} for rate in rates)


_FACTORS = tuple(2 ** (step / 4) for step in range(-6, 5))
NETWORKS = {
    "single": Method(partial(_one_noise, bnn.single), (30, 500)),
    "single, tuned noise": Method(partial(_one_noise, bnn.single), (30, 500), held_out_noise=True),
    "ensemble": Method(
        _ensemble, (30, 100, 400), ({"prior_std": 1.0}, {"prior_std": 0.3}), collapse=True
    ),
    "dropout": Method(
        partial(_one_noise, bnn.dropout),
        (400, 2000),
        tuple({"dropout": p, "input_dropout": q} for p, q in [(0.005, 0), (0.05, 0), (0.1, 0.1)]),
        _FACTORS,
    ),
    "dropout ensemble": Method(
        partial(_one_noise, bnn.dropout, members=5), (1000,), _rates(0.005, 0.05), _FACTORS
    ),
    "vi": Method(partial(_one_noise, bnn.vi), (1000,)),
    "ivon": Method(partial(_one_noise, bnn.ivon), (1000,)),
    "swag": Method(partial(_one_noise, bnn.swag), (30, 500), held_out_noise=True),
    "multiswag": Method(partial(_one_noise, bnn.swag, members=5), (30, 500), held_out_noise=True),
    "laplace, last layer": Method(partial(_one_noise, bnn.laplace), (30, 500)),
    "laplace, all": Method(partial(_one_noise, bnn.laplace, subset="all"), (30, 500)),
    "laplace, kronecker": Method(
        partial(_one_noise, bnn.laplace, subset="all", curvature="kronecker"), (30, 500)
    ),
    "sgld": Method(partial(_one_noise, bnn.sgmcmc, method="sgld"), (200,)),
    "sghmc": Method(partial(_one_noise, bnn.sgmcmc), (200,)),
    "mclmc": Method(
        partial(_one_noise, bnn.mcmc, chains=2, warmup=1500, draws=50, thin=40), (200,)
    ),
}


def gaussian_process(x: Any, y: Any, distinct: Any) -> rj.gp.Regression:
    """Hyperparameters from the rows `distinct`, since repeated rows would drive the noise to 0."""
    kernel = rj.gp.Matern52(jax.numpy.full(x.shape[1], 3.0))
    chosen = rj.gp.by_evidence(kernel, x[distinct], y[distinct], noise_std=0.3, tolerance=0.01)
    assert isinstance(chosen, rj.gp.Regression)
    return rj.gp.condition(chosen.kernel, x, y, noise_std=chosen.noise_std)
