"""Classification by the Laplace approximation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import safe_sqrt
from reliability_jax._numerics.linalg import cholesky, cholesky_solve, matmul, with_diagonal
from reliability_jax._numerics.maps import map_bounded, map_leading
from reliability_jax._numerics.memory import on_cpu
from reliability_jax._numerics.pytree import pytree, set_fields
from reliability_jax._numerics.rows import checked_labels
from reliability_jax._numerics.typed import PyTree, jit, map_leaves
from reliability_jax.fit import Info
from reliability_jax.gp._kernels import Kernel, cast, checked_inputs, checked_matrix
from reliability_jax.gp._latent import LARGEST, Latent, Pair, Process
from reliability_jax.predictive import Categorical, Mixture, as_categorical

T = TypeVar("T")

_MOST_STEPS = 100
_MOST_ROUNDING = 0.25  # the bound on a logit's, at which probabilities are off by about 0.01
# The trapezoid rule, which stays accurate where a wide normal makes the sigmoid a step.
_NODES = np.linspace(-6, 6, 201)


@pytree
class Classification(Process):
    """What `classify` returns. Leading axes from `vmap` are allowed.

    Attributes:
        log_evidence: The approximate log p(y | X); for many classes, the sum over their problems.
    """

    _latents: Latent

    def predict(self, X: Numbers) -> Categorical:
        """The sigmoid, averaged over each row's latent value: `(..., rows, classes)`."""
        inputs = checked_inputs("X", X, self.log_evidence.dtype, self._latents.points)
        return map_leading(_predict, (self, inputs), (self.ok.shape, ()))

    def predictive(self, key: jax.Array, x: Numbers) -> Categorical:
        """`predict`."""
        return self.predict(x)


def classify(kernel: Kernel, X: Numbers, y: Numbers, *, classes: int = 2) -> Classification:
    """The Gaussian at the posterior's mode, for f ~ GP(0, kernel) and P(y = 1) = sigmoid(f(x)).

    More than two classes are each set against the rest, and renormalised. Derivatives in the kernel
    and the inputs are implicit. Williams and Barber (1998), doi:10.1109/34.735807.

    Args:
        kernel, X: As in `condition`.
        y: Labels from 0 to `classes - 1`, `(rows,)`.
        classes: Their number.

    Example:
        >>> fit = rj.gp.classify(rj.gp.RBF(amplitude=3.0), [-1.0, 1.0], [0, 1])
        >>> fit.predict([-1.0, 1.0]).probs.argmax(axis=-1)
        Array([0, 1], dtype=int32)
    """
    return fit_classes(*checked_classes(kernel, X, y, classes))


def checked_classes(
    kernel: Kernel, X: Numbers, y: Numbers, classes: int
) -> tuple[Kernel, jax.Array, jax.Array]:
    """The arguments of `fit_classes`."""
    inputs = checked_inputs("X", X, checks.float_dtype(X))
    labels, valid = checked_labels(y, checks.checked_count("classes", classes, 2))
    if labels.shape != inputs.shape[:1]:
        raise InputError(f"X has shape {inputs.shape}, and y has shape {labels.shape}")
    if len(inputs) > LARGEST:
        raise InputError(f"classify takes {LARGEST:,} rows, not {len(inputs):,}")
    outcomes = jax.nn.one_hot(labels, classes, dtype=inputs.dtype, axis=0)
    outcomes = outcomes[1:] if classes == 2 else outcomes
    return cast(kernel, inputs.dtype), inputs, jnp.where(valid[None], outcomes, jnp.nan)


@jit
def fit_classes(kernel: Kernel, X: jax.Array, outcomes: jax.Array) -> Classification:
    """`classify` for checked arguments: a row of outcomes for each problem."""
    prior = checked_matrix(kernel, X, X)
    modes, settled = _over_classes(
        partial(_mode, lax.stop_gradient(prior)), lax.stop_gradient(outcomes)
    )
    # Outside any loop, where JAX would drop the rule before a second derivative.
    modes = _at_modes(prior, modes)
    latents, evidences = _over_classes(lambda own: _gaussian(prior, X, *own), (outcomes, modes))
    invalid = jnp.isnan(prior).any() | jnp.isnan(outcomes).any()
    sound = (settled & jnp.isfinite(evidences)).all()
    info = Info.judged({"not_finite": invalid, "singular": ~sound})
    return Classification(info.ok, info.problems, evidences.sum(), kernel, latents)


def _over_classes(fn: Callable[[PyTree], T], each: PyTree) -> T:
    """A CPU takes one at a time, which stays in its cache. An accelerator takes as many as fit."""
    results: T = lax.map(fn, each) if on_cpu() else map_bounded(fn, each)
    return results


def _gaussian(
    prior: jax.Array, X: jax.Array, y: jax.Array, coefficients: jax.Array
) -> tuple[Latent, jax.Array]:
    """In the coefficients a of f = prior a, so that the prior is never inverted."""
    scales, factor = _curvature(prior, matmul(prior, coefficients))
    evidence = _log_posterior(prior, y, coefficients) - jnp.log(jnp.diagonal(factor)).sum()
    return Latent(X, coefficients, factor, scales), evidence


class _Search(NamedTuple):
    steps: jax.Array
    coefficients: jax.Array
    value: jax.Array
    rising: jax.Array


def _mode(prior: jax.Array, y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Its coefficients, and whether they can be trusted."""
    fractions, eps = (0.5 ** np.arange(10)).astype(y.dtype), jnp.finfo(y.dtype).eps

    def step(now: _Search) -> _Search:
        move = _newton_step(prior, y, now.coefficients)
        trials = now.coefficients[None] + fractions[:, None] * move[None]
        values = jax.vmap(partial(_log_posterior, prior, y))(trials)
        rising = values.max() - now.value > 8 * eps * abs(now.value)
        return _Search(now.steps + 1, trials[jnp.argmax(values)], values.max(), rising)

    zeros = jnp.zeros_like(y)
    start = _Search(jnp.array(0), zeros, _log_posterior(prior, y, zeros), jnp.array(True))
    end = lax.while_loop(lambda now: now.rising & (now.steps < _MOST_STEPS), step, start)
    rounding = eps * matmul(abs(prior), abs(end.coefficients)).max()
    # A last full step finds digits that the rounding of the log posterior hides from the search.
    mode = end.coefficients + _newton_step(prior, y, end.coefficients)
    return mode, ~end.rising & (rounding < _MOST_ROUNDING)


@jax.custom_jvp
def _at_modes(prior: jax.Array, modes: jax.Array) -> jax.Array:
    """Each problem's coefficients, differentiated through a = y - sigmoid(prior a)."""
    return modes


@_at_modes.defjvp
def _(primals: Pair, tangents: Pair) -> Pair:
    prior, modes = primals[0], _at_modes(*primals)

    def change(mode: jax.Array) -> jax.Array:
        scales, factor = _curvature(prior, matmul(prior, mode))
        return -scales * cholesky_solve(factor, scales * matmul(tangents[0], mode))

    return modes, _over_classes(change, modes)


def _log_posterior(prior: jax.Array, y: jax.Array, coefficients: jax.Array) -> jax.Array:
    f = matmul(prior, coefficients)
    return jnp.sum(jax.nn.log_sigmoid((2 * y - 1) * f) - coefficients * f / 2)


def _curvature(prior: jax.Array, f: jax.Array) -> tuple[jax.Array, jax.Array]:
    scales = jnp.exp((jax.nn.log_sigmoid(f) + jax.nn.log_sigmoid(-f)) / 2)
    return scales, cholesky(with_diagonal(scales[:, None] * prior * scales[None], 1))


def _newton_step(prior: jax.Array, y: jax.Array, coefficients: jax.Array) -> jax.Array:
    f = matmul(prior, coefficients)
    slope = y - jax.nn.sigmoid(f) - coefficients
    scales, factor = _curvature(prior, f)
    return slope - scales * cholesky_solve(factor, scales * matmul(prior, slope))


@jit
def _predict(fit: Classification, X: jax.Array) -> Categorical:
    def one(latent: Latent) -> Categorical:
        mean, variance = latent.marginals(fit.kernel, X)
        nodes = _NODES.astype(mean.dtype)
        f = mean[None] + nodes[:, None] * safe_sqrt(variance)[None]
        members = Categorical(logits=jax.nn.log_sigmoid(jnp.stack([-f, f], axis=-1)))
        return as_categorical(Mixture(members, -(nodes**2) / 2))

    each: Categorical = _over_classes(one, fit._latents)
    if len(each.probs) == 1:
        return map_leaves(lambda x: x[0], each)
    pooled = Categorical(logits=each.log_probs[..., 1].T)
    share = weighted.ratio(each.epistemic_entropy.sum(axis=0), each.entropy.sum(axis=0))
    return set_fields(pooled, epistemic_entropy=share * pooled.entropy)
