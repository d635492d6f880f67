"""The code of the audit's methods. Each learns from standardised rows, and predicts others."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import NDArray

from reliability_jax import bnn, exact, gp
from reliability_jax.fit import Info, Status
from reliability_jax.predictive import Categorical, Normal, Predictive

_WIDTH = 50
_LEAST_NOISE = 1e-4
_MOST_VALIDATION_ROWS = 5000
_MOST_LAPLACE_WEIGHTS = 2000
# The rows that choose a process's hyperparameters, and those that it is conditioned on exactly.
_GP_ROWS = {"regression": (500, 2000), "classification": (300, 1000)}
_INDUCING_POINTS = 500
_GP_ROUNDINGS = 64


class TrainingRows(NamedTuple):
    """Rows in a random order, with copies side by side; and where the distinct ones stand."""

    x: jax.Array | NDArray[Any]
    y: jax.Array | NDArray[Any]
    distinct: jax.Array | NDArray[Any]


Fitted = tuple[Predictive, Status]


def sound() -> Status:
    """The status of a method that raises if it fails."""
    return Info.judged({"not_finite": False}).status


def learned_rows(rows: int) -> int:
    """How many a method learns from, if it holds the others out."""
    return rows - min(rows // 6, _MOST_VALIDATION_ROWS)


def constant(key: jax.Array, rows: TrainingRows, x: jax.Array, classes: int) -> Fitted:
    """It ignores the inputs, and cannot fail."""
    if not classes:
        return Normal(jnp.zeros(len(x)), 1.0), sound()
    counts = jnp.bincount(rows.y, length=classes) + 0.5
    return Categorical(probs=jnp.tile(counts / counts.sum(), (len(x), 1))), sound()


def linear(
    key: jax.Array, rows: TrainingRows, x: jax.Array, classes: int, *, bayesian: bool = False
) -> Fitted:
    """Exact for real targets; for classes, a network with no hidden layer."""
    if classes:
        how: dict[str, Any] = {"method": "laplace", "tune_prior": False} if bayesian else {}
        return network(key, rows, x, classes, hidden=(), stop_early=False, **how)
    inputs = rows.x.astype(float)
    # The evidence may peak at no signal or no noise, and the fit near that limit is still of use.
    chosen = exact.linear_by_evidence(inputs, rows.y)
    noise_std = jnp.maximum(chosen.noise_std, _LEAST_NOISE)
    fit = exact.linear(inputs, rows.y, prior_std=chosen.prior_std, noise_std=noise_std)
    predictive = fit.predict(x.astype(float))
    return predictive if bayesian else Normal(predictive.mean, noise_std), fit.status


def process(key: jax.Array, rows: TrainingRows, x: jax.Array, classes: int) -> Fitted:
    """Tuned on a few of the rows, and conditioned on more."""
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
    if classes:
        kernel = search(classes=classes).kernel
        classifier = gp.classify(kernel, inputs[:exactly], rows.y[:exactly], classes=classes)
        return classifier.predict(x), classifier.status
    eps = float(jnp.finfo(x.dtype).eps)
    tuned, points = search(noise_std=0.5, jitter=eps**0.5), None
    # On smooth targets the search raises the amplitude until float32 barely resolves its rows.
    jitter = jnp.maximum(eps**0.5, _GP_ROUNDINGS * eps * tuned.kernel(x[:1], x[:1])[0, 0])
    if len(inputs) > exactly:
        points = gp.inducing_points(tuned.kernel, inputs[:exactly], _INDUCING_POINTS)
    fit = gp.condition(
        tuned.kernel, inputs, rows.y, noise_std=tuned.noise_std, jitter=jitter, inducing=points
    )
    return fit.predict(x), fit.status


def laplace(key: jax.Array, rows: TrainingRows, x: jax.Array, classes: int) -> Fitted:
    """On all the weights if they are few, and else on the last layer."""
    few = (x.shape[1] + classes + 3) * _WIDTH <= _MOST_LAPLACE_WEIGHTS
    return network(key, rows, x, classes, method="laplace", subset="all" if few else "last_layer")


def network(
    key: jax.Array,
    rows: TrainingRows,
    x: jax.Array,
    classes: int,
    *,
    method: str = "single",
    hidden: tuple[int, ...] = (_WIDTH,),
    dropout: float = 0.0,
    heteroscedastic: bool = False,
    stop_early: bool = True,
    **options: Any,
) -> Fitted:
    """`method` names a function of `rj.bnn`, which takes the other `options`."""
    real = bnn.Heteroscedastic() if heteroscedastic else bnn.Gaussian()
    mlp = bnn.mlp(classes or (2 if heteroscedastic else 1), hidden, dropout=dropout)
    inputs, y = rows.x, rows.y if classes else rows.y.astype(rows.x.dtype)
    options["batch_size"] = 64 if len(y) < 5000 else 256
    if stop_early:
        cut = learned_rows(len(y))
        inputs, y, options["validation"] = inputs[:cut], y[:cut], (inputs[cut:], y[cut:])
    # About 4,000 steps, but enough passes over a large table, and not too many over a small one.
    options["epochs"] = min(max(4000 * options["batch_size"] // len(y), 20), 400)
    fit_key, predict_key = jax.random.split(key)
    likelihood = bnn.Categorical() if classes else real
    fit, info = getattr(bnn, method)(fit_key, mlp, likelihood, inputs, y, **options)
    return fit.predict(predict_key, x, collapse=True), info.status
