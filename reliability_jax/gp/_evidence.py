"""Choose hyperparameters by their evidence."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.fusions import fenced
from reliability_jax._numerics.gradients import refusing_gradient
from reliability_jax._numerics.newton import implicit_minimum
from reliability_jax._numerics.optimise import lbfgs
from reliability_jax._numerics.pytree import all_finite, path_name
from reliability_jax._numerics.typed import jit
from reliability_jax.gp._classification import Classification, checked_classes, fit_classes
from reliability_jax.gp._kernels import Kernel, variances
from reliability_jax.gp._latent import Pair
from reliability_jax.gp._regression import Observations, Regression, checked_problem, fit_regression


class _Hyperparameters(NamedTuple):
    kernel: Kernel
    noise_std: jax.Array | None


@overload
def by_evidence(
    kernel: Kernel, X: Numbers, y: Numbers, *, noise_std: Numbers, **options: Any
) -> Regression: ...
@overload
def by_evidence(kernel: Kernel, X: Numbers, y: Numbers, **options: Any) -> Classification: ...
def by_evidence(  # type: ignore[misc]
    kernel: Kernel,
    X: Numbers,
    y: Numbers,
    *,
    noise_std: Numbers | None = None,
    classes: int | None = None,
    fixed: str | Iterable[str] = (),
    hyperprior_std: Numbers = 10.0,
    prior_mean: Numbers = 0.0,
    jitter: Numbers = 0.0,
    inducing: Numbers | None = None,
    steps: int = 200,
    tolerance: float = 1e-4,
) -> Regression | Classification:
    """`condition`, or `classify`, at the hyperparameters of a local maximum of the evidence.

    L-BFGS runs in their logarithms, from the values given. For regression, the optimum
    differentiates implicitly; for classes, differentiating it raises. Rows that repeat with equal
    targets drive the noise to 0: drop them. Rasmussen and Williams (2006),
    doi:10.7551/mitpress/3206.001.0001, chapter 5.

    Args:
        kernel, X, y, prior_mean, jitter, inducing: As in `condition`.
        noise_std: Where the noise starts, for regression.
        classes: Their number, for classification.
        fixed: Hyperparameters to leave alone, by the end of their path: "noise_std", "period" or
            "left.amplitude".
        hyperprior_std: Of a normal prior on each logarithm, about its start. It keeps the
            length scale of a useless feature finite. +inf leaves the evidence alone.
        steps: The most steps to take. If they run out, `ok` is false.
        tolerance: The search ends after five steps that each gain fewer nats than this.

    Example:
        >>> x = jnp.linspace(0, 10, 200)
        >>> y = jnp.sin(x) + 0.2 * jax.random.normal(jax.random.key(0), x.shape)
        >>> print(f"{rj.gp.by_evidence(rj.gp.RBF(), x, y, noise_std=1.0).noise_std:.1f}")
        0.2
    """
    if (noise_std is None) == (classes is None):
        raise InputError("give noise_std= for regression, or classes= for classification")
    data: Observations | Pair
    if noise_std is not None:
        kernel, noise, data = checked_problem(kernel, X, y, noise_std, prior_mean, jitter, inducing)
        start = _Hyperparameters(kernel, noise)
    elif inducing is not None or not all(np.isscalar(v) and v == 0 for v in (prior_mean, jitter)):
        raise InputError("inducing, prior_mean and jitter are for regression")
    else:
        kernel, inputs, outcomes = checked_classes(kernel, X, y, classes or 0)
        start, data = _Hyperparameters(kernel, None), (inputs, outcomes)
    paths = ["." + path_name(path) for path, _ in jax.tree.leaves_with_path(start)]
    endings = tuple(f".{name}" for name in ([fixed] if isinstance(fixed, str) else fixed))
    if unknown := [end[1:] for end in endings if not any(path.endswith(end) for path in paths)]:
        raise InputError(f"fixed names {unknown}, but the paths are {[p[1:] for p in paths]}")
    free = tuple(not path.endswith(endings) for path in paths)
    if not any(free):
        raise InputError("fixed names every hyperparameter, so there is nothing to choose")
    width = checks.checked_scalar(
        "hyperprior_std", hyperprior_std, checks.POSITIVE_OR_INFINITE, data[0].dtype
    )
    count = checks.checked_count("steps", steps)
    if classes is None:
        return _search(start, data, width, tolerance, free, count)
    given = start, data, width, tolerance
    best = _search(*lax.stop_gradient(given), free, count)
    return refusing_gradient(
        best, given, "the search has no derivative for classes, so by_evidence"
    )


@jit(static_argnames=("free", "steps"))
def _search(
    start: _Hyperparameters,
    data: Observations | Pair,
    width: jax.Array,
    tolerance: float,
    free: tuple[bool, ...],
    steps: int,
) -> Regression | Classification:
    leaves, structure = jax.tree.flatten(start)
    zeros, unravel = ravel_pytree(
        [jnp.zeros_like(x) if f else None for x, f in zip(leaves, free, strict=True)]
    )

    def scaled(logs: jax.Array) -> _Hyperparameters:
        each = unravel(logs.astype(zeros.dtype))  # with x64, the line search widens them
        moved = [x if s is None else x * jnp.exp(s) for x, s in zip(leaves, each, strict=True)]
        return _Hyperparameters(*jax.tree.unflatten(structure, moved))

    def fit(logs: jax.Array) -> Regression | Classification:
        kernel, noise_std = scaled(logs)
        if isinstance(data, Observations):
            assert noise_std is not None
            return fit_regression(kernel, noise_std, data)
        return fit_classes(kernel, *data)

    def loss(logs: jax.Array) -> jax.Array:
        return jnp.sum((logs / width) ** 2) / 2 - fit(logs).log_evidence

    logs, taken = fenced(lbfgs)(loss, zeros, steps, tolerance)
    best = fit(logs if start.noise_std is None else implicit_minimum(loss, logs))
    # The search skips steps that are not finite, and would seem to have started at the optimum.
    slope = jax.grad(lambda logs: variances(scaled(logs).kernel, data[0][:1])[0])(zeros)
    return best.with_problems(out_of_steps=taken >= steps, no_slope=~all_finite(slope))
