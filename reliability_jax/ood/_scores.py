"""Two scores of logits, and two distances from the features of familiar rows."""

from __future__ import annotations

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, linalg
from reliability_jax._numerics.checks import DType, Numbers
from reliability_jax._numerics.extended import safe_sqrt, spoiled_by
from reliability_jax._numerics.extremes import largest, smallest
from reliability_jax._numerics.linalg import matmul
from reliability_jax._numerics.maps import map_bounded, map_leading
from reliability_jax._numerics.rows import checked_labels
from reliability_jax._numerics.typed import jit
from reliability_jax.predictive import Predictive


def max_logit(logits: Numbers) -> jax.Array:
    """Minus each row's largest logit. Hendrycks and others (2022), arXiv:1911.11132.

    Args:
        logits: `(..., rows, classes)`, as the network gives them. Log probabilities have lost the
            common level that this score reads.

    Example:
        >>> rj.ood.max_logit([[5.0, 0.0], [0.5, 0.0]])
        Array([-5. , -0.5], dtype=float32)
    """
    return -largest(_checked_logits(logits), -1)


def energy(logits: Numbers, *, temperature: Numbers = 1.0) -> jax.Array:
    """-T log sum exp(logits / T), for `logits` as in `max_logit` and a `temperature` T.

    Liu, Wang, Owens and Li (2020), arXiv:2010.03759.

    Example:
        >>> rj.ood.energy([[5.0, 0.0], [0.0, 0.0]])
        Array([-5.0067, -0.6931], dtype=float32)
    """
    values = _checked_logits(logits)
    heat = checks.checked_scalar("temperature", temperature, checks.POSITIVE, values.dtype)
    return -heat * jax.nn.logsumexp(values / heat, axis=-1)


def mahalanobis(
    features: Numbers,
    reference: Numbers,
    labels: Numbers | None = None,
    *,
    classes: int | None = None,
    shrinkage: Numbers = 1e-3,
) -> jax.Array:
    """The least (f - m)' S^-1 (f - m) over the classes' means m, for their pooled covariance S.

    Lee, Lee, Lee and Shin (2018), arXiv:1807.03888, with one layer and no change to the input.

    Args:
        features: `(..., rows, features)`, of the rows to score.
        reference: `(..., familiar rows, features)`, usually of the training rows.
        labels: `(familiar rows,)`. Without them there is one class. An absent class is ignored.
        classes: Their number, which is needed only if the labels are traced.
        shrinkage: S is (1 - shrinkage) times the covariance, plus shrinkage times its mean variance
            on the diagonal. Without any, one dead unit makes it singular.

    Example:
        >>> rj.ood.mahalanobis([[1.0], [4.0]], [[0.0], [2.0], [10.0], [12.0]], [0, 0, 1, 1])
        Array([0., 9.], dtype=float32)
    """
    new, known = _checked_pair(features, reference)
    share = checks.checked_scalar("shrinkage", shrinkage, checks.PROBABILITY, new.dtype)
    rows = known.shape[-2]
    with jax.ensure_compile_time_eval():
        given = checks.as_array(np.zeros(rows, int) if labels is None else labels)
    if given.shape != (rows,):
        raise InputError(f"labels has shape {given.shape}, but reference has {rows} rows")
    if classes is None:
        if checks.is_traced(given):
            raise InputError("traced labels need classes=, their number")
        checks.require("labels", given, checks.NON_NEGATIVE)
        classes = int(np.max(np.asarray(given))) + 1
    count = checks.checked_count("classes", classes)
    scores = _mahalanobis(new, known, *checked_labels(given, count), share, count)
    if not checks.is_traced(scores) and np.isnan(scores).any():
        raise InputError(
            "the covariance of reference within its classes is singular: raise shrinkage, or give "
            "more rows"
        )
    return scores


def nearest_neighbour(
    features: Numbers, reference: Numbers, *, k: int = 1, normalise: bool = True
) -> jax.Array:
    """The Euclidean distance to the k-th nearest row of `reference`, a chunk of rows at a time.

    A row that is itself in `reference` is its own nearest. Sun, Ming, Zhu and Li (2022),
    arXiv:2204.06507.

    Args:
        features, reference: As in `mahalanobis`.
        k: Which neighbour counts.
        normalise: Scale each row to length 1 first, as the paper does. A row of zeros stays so.

    Example:
        >>> rj.ood.nearest_neighbour([[3.0, 4.0]], [[0.0, 0.0], [3.0, 3.0]], k=2, normalise=False)
        Array([5.], dtype=float32)
    """
    new, known = _checked_pair(features, reference)
    if checks.checked_count("k", k) > known.shape[-2]:
        raise InputError(f"k is {k}, but reference has only {known.shape[-2]} rows")
    return _nearest(new, known, int(k), bool(normalise))


def _checked(
    name: str, values: Numbers, dtype: DType, domain: checks.Domain = checks.FINITE
) -> jax.Array:
    if isinstance(values, Predictive):
        raise TypeError(f"{name} must be an array, such as fitted.outputs(x) or fitted.features(x)")
    array = checks.checked(name, values, domain, dtype)
    if array.ndim < 2 or 0 in array.shape:
        raise InputError(f"{name} must have shape (..., rows, columns), but has {array.shape}")
    return array


def _checked_logits(logits: Numbers) -> jax.Array:
    values = _checked("logits", logits, checks.float_dtype(logits), checks.LOGIT)
    if values.shape[-1] == 1:
        raise InputError(
            "logits need a column for each class: for one logit z of two classes, give "
            "the columns -z / 2 and z / 2"
        )
    return values


def _checked_pair(features: Numbers, reference: Numbers) -> tuple[jax.Array, jax.Array]:
    dtype = checks.float_dtype(features, reference)
    new, known = _checked("features", features, dtype), _checked("reference", reference, dtype)
    if new.shape[-1] != known.shape[-1]:
        raise InputError(f"features has {new.shape[-1]} columns, and reference {known.shape[-1]}")
    return new, known


@jit(static_argnums=5)
def _mahalanobis(
    new: jax.Array,
    known: jax.Array,
    labels: jax.Array,
    valid: jax.Array,
    shrinkage: jax.Array,
    classes: int,
) -> jax.Array:
    counts = jnp.bincount(labels, length=classes)

    def one(new: jax.Array, known: jax.Array) -> jax.Array:
        # A large common part would take the digits of the sums below.
        centre = lax.stop_gradient(known.mean(axis=0, keepdims=True))
        new, known = new - centre, known - centre
        means = jax.ops.segment_sum(known, labels, classes) / jnp.maximum(counts, 1)[:, None]
        spread = known - means[labels]
        pooled = matmul(spread.T, spread) / len(known)
        extra = shrinkage * jnp.trace(pooled) / len(pooled)
        factor = linalg.cholesky(linalg.with_diagonal((1 - shrinkage) * pooled, extra))
        new, means = (linalg.lower_solve(factor, part.T).T for part in (new, means))

        def of_row(row: jax.Array) -> jax.Array:
            squares = jnp.sum((row[None] - means) ** 2, axis=1)
            return smallest(jnp.where(counts > 0, squares, jnp.inf))

        return map_bounded(of_row, new)

    scores = map_leading(one, (new, known), (new.shape[:-2], known.shape[:-2]))
    return scores * jnp.where(valid.all(), 1, jnp.nan).astype(scores.dtype)


@jit(static_argnums=(2, 3))
def _nearest(new: jax.Array, known: jax.Array, k: int, normalise: bool) -> jax.Array:
    def one(new: jax.Array, known: jax.Array) -> jax.Array:
        if normalise:
            new, known = _unit_rows(new), _unit_rows(known)
        centre = lax.stop_gradient(known.mean(axis=0, keepdims=True))
        new, known = new - centre, known - centre
        squares = map_bounded(partial(_kth_square, known, jnp.sum(known**2, axis=1), k), new)
        return spoiled_by(safe_sqrt(squares), squares)

    return map_leading(one, (new, known), (new.shape[:-2], known.shape[:-2]))


def _kth_square(known: jax.Array, lengths: jax.Array, k: int, row: jax.Array) -> jax.Array:
    """One product finds the neighbour, but loses a small distance's digits. So it is measured."""
    nearness = lax.stop_gradient(2 * matmul(known, row) - lengths)
    place = jnp.argmax(nearness) if k == 1 else lax.top_k(nearness, k)[1][-1]
    return jnp.sum((row - known[place]) ** 2)


def _unit_rows(rows: jax.Array) -> jax.Array:
    squares = jnp.sum(rows**2, axis=1, keepdims=True)
    return rows * lax.rsqrt(jnp.where(squares == 0, 1, squares))
