"""The methods, from the simplest up. Each learns from standardised rows, and predicts others."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from reliability_jax import bnn, exact, gp
from reliability_jax.infer._info import verdict
from reliability_jax.predictive import Categorical, Normal

_WIDTH = 50
_LEAST_NOISE = 1e-4
_MOST_VALIDATION_ROWS = 5000
_MOST_LAPLACE_WEIGHTS = 2000
# The rows that choose a process's hyperparameters, and those that it is conditioned on exactly.
_GP_ROWS = {"regression": (500, 2000), "classification": (300, 1000)}
_INDUCING_POINTS = 500


class TrainingRows(NamedTuple):
    """Rows in a random order, with copies side by side; and where the distinct ones stand."""

    x: Any
    y: Any
    distinct: Any


# The predictions, and the fields of an `Info`.
Fitted = tuple[Any, tuple[jax.Array, dict[str, jax.Array]]]
# From a key, the training rows, other inputs and the number of classes (0 for real targets).
Method = Callable[[jax.Array, TrainingRows, jax.Array, int], Fitted]


def _constant(key: jax.Array, rows: TrainingRows, x: jax.Array, classes: int) -> Fitted:
    sound = verdict(not_finite=False)
    if not classes:
        return Normal(jnp.zeros(len(x)), 1.0), sound
    counts = jnp.bincount(rows.y, length=classes) + 0.5
    return Categorical(probs=jnp.tile(counts / counts.sum(), (len(x), 1))), sound


def _linear(
    key: jax.Array, rows: TrainingRows, x: jax.Array, classes: int, *, bayesian: bool
) -> Fitted:
    if classes:
        fit = partial(bnn.laplace, tune_prior=False) if bayesian else bnn.single
        return _network(fit, key, rows, x, classes, hidden=(), stop_early=False)
    inputs = rows.x.astype(float)
    # The evidence may peak at no signal or no noise, and the fit near that limit is still of use.
    chosen = exact.linear_by_evidence(inputs, rows.y)
    noise_std = jnp.maximum(chosen.noise_std, _LEAST_NOISE)
    posterior = exact.linear(inputs, rows.y, prior_std=chosen.prior_std, noise_std=noise_std)
    predictive = posterior.predict(x.astype(float))
    checked = verdict(singular=~posterior.ok)
    return predictive if bayesian else Normal(predictive.mean, noise_std), checked


def _process(key: jax.Array, rows: TrainingRows, x: jax.Array, classes: int) -> Fitted:
    inputs, x = rows.x.astype(float), x.astype(float)
    tuning, exactly = _GP_ROWS["classification" if classes else "regression"]
    few = rows.distinct[:tuning]
    search = partial(
        gp.by_evidence,
        gp.Matern52(length_scale=x.shape[1] ** 0.5),
        inputs[few],
        rows.y[few],
        hyperprior_std=2.0,
        tolerance=1e-3,
    )
    fit: Any
    if classes:
        kernel = search(classes=classes).kernel
        fit = gp.classify(kernel, inputs[:exactly], rows.y[:exactly], classes=classes)
        return fit.predict(x), (fit.ok, fit.problems)
    jitter = float(jnp.finfo(x.dtype).eps) ** 0.5
    tuned, points = search(noise_std=0.5, jitter=jitter), None
    if len(inputs) > exactly:
        points = gp.inducing_points(tuned.kernel, inputs[:exactly], _INDUCING_POINTS)
    fit = gp.condition(
        tuned.kernel, inputs, rows.y, noise_std=tuned.noise_std, jitter=jitter, inducing=points
    )
    return fit.predict(x), (fit.ok, fit.problems)


def _laplace(key: jax.Array, rows: TrainingRows, x: jax.Array, classes: int) -> Fitted:
    few = (x.shape[1] + classes + 3) * _WIDTH <= _MOST_LAPLACE_WEIGHTS
    fit = partial(bnn.laplace, subset="all" if few else "last_layer")
    return _network(fit, key, rows, x, classes)


def _network(
    fit: Callable[..., Any],
    key: jax.Array,
    rows: TrainingRows,
    x: jax.Array,
    classes: int,
    *,
    hidden: tuple[int, ...] = (_WIDTH,),
    dropout: float = 0.0,
    heteroscedastic: bool = False,
    stop_early: bool = True,
) -> Fitted:
    real: Any = bnn.Heteroscedastic() if heteroscedastic else bnn.Gaussian()
    network = bnn.mlp(classes or 1 + heteroscedastic, hidden, dropout=dropout)
    inputs, y = rows.x, rows.y if classes else rows.y.astype(rows.x.dtype)
    options: dict[str, Any] = {"batch_size": 64 if len(y) < 5000 else 256}
    if stop_early:
        cut = len(y) - min(len(y) // 6, _MOST_VALIDATION_ROWS)
        inputs, y, options["validation"] = inputs[:cut], y[:cut], (inputs[cut:], y[cut:])
    # About 4,000 steps, but enough passes over a large table, and not too many over a small one.
    options["epochs"] = min(max(4000 * options["batch_size"] // len(y), 20), 400)
    fit_key, predict_key = jax.random.split(key)
    likelihood = bnn.Categorical() if classes else real
    fitted, info = fit(fit_key, network, likelihood, inputs, y, **options)
    return fitted.predict(predict_key, x, collapse=True), (info.ok, info.problems)


LADDER: dict[str, Method] = {
    "constant": _constant,
    "linear": partial(_linear, bayesian=False),
    "bayesian_linear": partial(_linear, bayesian=True),
    "gp": _process,
    "single": partial(_network, bnn.single),
    "ensemble": partial(_network, bnn.ensemble, heteroscedastic=True),
    "dropout": partial(_network, bnn.dropout, dropout=0.1),
    "laplace": _laplace,
    "vi": partial(_network, bnn.vi, stop_early=False),
    "sgmcmc": partial(_network, bnn.sgmcmc),
}
