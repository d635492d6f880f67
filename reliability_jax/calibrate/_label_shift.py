"""Recalibration for new shares of the classes."""

from __future__ import annotations

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from reliability_jax._errors import InputError
from reliability_jax._numerics import checks, weighted
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.extended import safe_log, spoiled_by
from reliability_jax._numerics.gradients import refusing_gradient
from reliability_jax._numerics.linalg import guarded
from reliability_jax._numerics.maps import map_leading
from reliability_jax._numerics.pytree import pytree
from reliability_jax._numerics.shares import likeliest_shares
from reliability_jax._numerics.typed import jit, vmap
from reliability_jax.calibrate._base import Calibrator, with_logits
from reliability_jax.predictive import (
    Categorical,
    Predictive,
    as_categorical,
    checked_targets,
    checked_unlabelled,
)

_ROUNDINGS = 64  # a matrix that is this near to a singular one counts as singular


@pytree
class LabelShift(Calibrator):
    """Multiplies each row's probabilities by `ratios`, and renormalises: Bayes' rule.

    A row whose mass lies only on classes of ratio 0 is left as it is.

    Attributes:
        source_shares, shares: Of each class, in the labelled and the target rows: `(..., classes)`.
    """

    source_shares: jax.Array
    shares: jax.Array

    remedies: ClassVar = {
        "not_fitted": (
            "The predictions do not tell the classes apart, the search did not converge, or an "
            "input is invalid. Use more labelled rows, or merge the classes that look alike."
        )
    }

    @property
    def ratios(self) -> jax.Array:
        """shares / source_shares, and 0 for a class that the source lacks."""
        source, shares = jnp.asarray(self.source_shares), jnp.asarray(self.shares)
        return jnp.where(source == 0, 0 * shares, weighted.ratio(shares, source))

    def apply(self, predictive: Predictive) -> Categorical:
        """For one fit and one set of rows."""
        original, ratios = as_categorical(predictive), self.ratios
        if ratios.shape != (original.class_count,):
            raise InputError(
                f"its shares have shape {ratios.shape}, "
                f"but these predict {original.class_count} classes"
            )
        logs = safe_log(checks.checked("ratios", ratios, checks.NON_NEGATIVE, ratios.dtype))
        logits = original.log_probs + jnp.broadcast_to(logs, original.probs.shape)
        emptied = (logits == -jnp.inf).all(axis=-1, keepdims=True)
        return with_logits(original, jnp.where(emptied, original.log_probs, logits))


def label_shift(
    predictive: Predictive,
    y: Numbers,
    target: Predictive,
    *,
    method: str = "confusion",
    weights: Numbers | None = None,
    target_weights: Numbers | None = None,
) -> LabelShift:
    """Estimate the classes' shares in the unlabelled `target`, if p(x | y) has not moved.

    "confusion" solves C shares = the target's mean probabilities, where column k of C is the mean
    probabilities of the rows labelled k. Negative shares are cut to 0, and the rest renormalised.
    The model need not be calibrated, and the result is differentiable. Lipton, Wang and Smola
    (2018), arXiv:1802.03916.

    "em" gives the shares of greatest likelihood, which equal the target's mean probabilities after
    the correction. It is less noisy, but biased unless each class's probability is calibrated on
    the labelled rows. Asking it for a gradient raises. Saerens, Latinne and Decaestecker (2002),
    doi:10.1162/089976602753284446; Alexandari, Kundaje and Shrikumar (2020), arXiv:1901.06852.

    A class that no labelled row has gets the share 0. If C is singular to working precision, as for
    a constant model, or "em" does not converge, `ok` is false and the shares are the source's.

    Args:
        predictive, y, weights: Held-out predictions of classes, as in `temperature`.
        target: The same model's predictions for any number of other rows, `(..., rows)`.
        method: "confusion" or "em".
        target_weights: For each of those. A row of weight 0 is ignored, whatever it holds.

    Example:
        >>> known = rj.Categorical(probs=[[0.8, 0.2], [0.2, 0.8]])
        >>> shift = rj.calibrate.label_shift(known, [0, 1], rj.take_rows(known, [0, 1, 1, 1]))
        >>> shift.shares, shift.ratios
        (Array([0.25, 0.75], dtype=float32), Array([0.5, 1.5], dtype=float32))
    """
    checks.check_choice("method", method, ("confusion", "em"))
    y, weights = checked_targets(predictive, y, weights)
    target, target_weights = checked_unlabelled(predictive, target, target_weights)
    rows = (
        as_categorical(predictive).probs,
        y,
        weights,
        as_categorical(target).probs,
        target_weights,
    )
    if method == "em":
        return refusing_gradient(_fit(method, *rows), rows, 'label_shift(method="em")')
    return _fit(method, *rows)


@jit(static_argnums=0)
@guarded
def _fit(method: str, *rows: jax.Array) -> LabelShift:
    def one(
        probs: jax.Array, y: jax.Array, weights: jax.Array, new: jax.Array, new_weights: jax.Array
    ) -> LabelShift:
        probs = weighted.shown(probs, weights[:, None])
        source = weighted.bin_sums(weights, y, probs.shape[1]) / weights.sum()
        matrix, mean = _confusion(probs, y, weights, source), weighted.mean(new.T, new_weights)
        ok = _is_regular(lax.stop_gradient(matrix))
        if method == "em":
            shares, converged = _by_likelihood(*lax.stop_gradient((new, new_weights, source)))
            ok &= converged
        else:
            solvable = jnp.where(ok, matrix, jnp.eye(len(matrix), dtype=matrix.dtype))
            shares = jnp.maximum(jnp.linalg.solve(solvable, mean), 0)
        shares = jnp.where(source == 0, 0, shares)
        total = weighted.mean(probs.sum(axis=1), weights) + mean.sum()  # NaN if an input is invalid
        ok &= (jnp.where(source == 0, 0, mean).sum() > 0) & jnp.isfinite(total + shares.sum())
        shares = jnp.where(ok, weighted.ratio(shares, shares.sum()), source)
        return LabelShift(ok, source, spoiled_by(shares, total))

    leads = [x.shape[:-own] for x, own in zip(rows, (2, 1, 1, 2, 1), strict=True)]
    return map_leading(one, rows, leads)


def _confusion(probs: jax.Array, y: jax.Array, weights: jax.Array, source: jax.Array) -> jax.Array:
    """E[p_j | y = k]. A class that the source lacks has the row and column of the identity."""
    # Summing what differs from the mean leaves a constant model's columns equal to a rounding.
    classes, centre = len(source), weighted.mean(probs.T, weights)
    parts = (probs - centre[None]) * (weights / weights.sum())[:, None]
    sums = vmap(lambda part: weighted.bin_sums(part, y, classes), 1)(parts)
    matrix = centre[:, None] + weighted.ratio(sums, source[None])
    lacking = (source == 0)[:, None] | (source == 0)[None]
    return jnp.where(lacking, jnp.eye(classes, dtype=matrix.dtype), matrix)


def _is_regular(matrix: jax.Array) -> jax.Array:
    """By its condition number, with rows scaled to sum to 1: a rare class has a small row."""
    norms = abs(jnp.linalg.inv(matrix / matrix.sum(axis=1, keepdims=True))).sum(axis=1)
    return jnp.all(norms * _ROUNDINGS * jnp.finfo(matrix.dtype).eps < 1)


def _by_likelihood(
    probs: jax.Array, weights: jax.Array, source: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """p(y | x) / p(y) is p(x | y), up to a factor for each row."""
    known = (source != 0)[None]
    likelihoods = jnp.where(known, weighted.ratio(probs, source[None]), 0)
    # A hidden row, or one with no mass on the source's classes, favours none of them.
    totals = likelihoods.sum(axis=1, keepdims=True)
    silent = (weights[:, None] == 0) | (totals == 0)
    # Rows that sum to 1 do not underflow when they meet small shares.
    return likeliest_shares(jnp.where(silent, known, likelihoods / totals), weights)
