"""Single panels that show one set of predictions. Each draws on `ax`, or on a new figure."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes

from reliability_jax import metrics
from reliability_jax._errors import InputError
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.rows import checked_columns
from reliability_jax.predictive import Predictive, as_real, checked_targets, uncertainty


def reliability_diagram(
    predictive: Predictive | Numbers,
    y: Numbers,
    *,
    bins: int = 15,
    binning: str = "width",
    form: str = "top_label",
    weights: Numbers | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Frequency against confidence in each bin, above the counts of rows on a log scale.

    A calibrated model's points lie in the band about the diagonal 95% of the time, by the normal
    approximation. Arguments are as in `rj.metrics.ece`, for one set of rows and one curve. See
    Guo, Pleiss, Sun and Weinberger (2017), arXiv:1706.04599.

    Example:
        >>> rj.report.reliability_diagram([0.1, 0.8, 0.9], [0, 0, 1]).get_xlabel()
        'stated probability'
    """
    options: dict[str, Any] = {"bins": bins, "binning": binning, "form": form, "weights": weights}
    curve = jax.device_get(metrics.reliability_curve(predictive, y, **options))
    _require_one(curve.weight)
    ax, filled = _panel(ax), curve.weight > 0
    x, reach = curve.confidence[filled], 1.96 * curve.standard_error[filled]
    ax.plot([0, 1], [0, 1], color="0.4", linewidth=0.8)
    low, high = np.maximum(x - reach, 0), np.minimum(x + reach, 1)
    ax.fill_between(x, low, high, color="0.85", label="95% band if calibrated")
    error = metrics.ece(predictive, y, **options)
    ax.plot(x, curve.frequency[filled], "o-", markersize=4, label=f"observed, ECE {error:.3f}")
    # The counts take a strip below zero, on a scale of their own.
    heights = 0.17 * np.log1p(curve.weight) / np.log1p(curve.weight.max())
    widths = np.diff(curve.edges)
    ax.bar(curve.edges[:-1], heights, widths, -0.22, align="edge", color="0.75", edgecolor="w")
    for left, width, count in zip(curve.edges, widths, curve.weight, strict=False):
        if count and width > 0.04:
            text = f"{count:,.0f}" if count >= 1 else f"{count:.1g}"
            ax.text(left + width / 2, -0.21, text, rotation=90, ha="center", va="bottom", size=6)
    ax.set_yticks([-0.13, *np.linspace(0, 1, 6)], ["rows", "0", "0.2", "0.4", "0.6", "0.8", "1"])
    ax.set(xlim=(0, 1.01), ylim=(-0.22, 1.02), xlabel="stated probability", ylabel="frequency")
    return _with_legend(ax, "upper left")


def pit_histogram(
    predictive: Predictive | Numbers,
    y: Numbers | None = None,
    *,
    bins: int = 10,
    weights: Numbers | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The density of cdf(y): flat if honest, a U if too sure, and a hump if too wide.

    Each bar of an honest model lies in the band 95% of the time. Arguments are as in
    `rj.metrics.quantile_calibration_error`, for one set of rows. See Gneiting, Balabdaoui and
    Raftery (2007), doi:10.1111/j.1467-9868.2007.00587.x.

    Example:
        >>> rj.report.pit_histogram(rj.Normal([0.0, 0.0], 1.0), [0.3, -1.0]).get_ylabel()
        'density'
    """
    if isinstance(predictive, Predictive) != (y is not None):
        raise InputError("predictions need their targets y, and PIT values take none")
    if isinstance(predictive, Predictive) and y is not None:
        y, weights = checked_targets(predictive, y, weights)
        predictive = metrics.pit(predictive, y)
    columns = checked_columns(weights, pit_values=(predictive, checks.NEARLY_PROBABILITY))
    values, masses = np.clip(columns[0], 0, 1), np.asarray(columns[1])
    _require_one(masses)
    bins = checks.checked_count("bins", bins)
    heights, edges = np.histogram(values, bins, (0, 1), weights=masses, density=True)
    reach = 1.96 * np.sqrt((bins - 1) * np.sum((masses / masses.sum()) ** 2))
    ax = _panel(ax)
    ax.axhspan(max(1 - reach, 0), 1 + reach, color="0.85", label="95% band if calibrated")
    ax.stairs(heights, edges, linewidth=1.8, label="observed")
    top = 1.3 * max(heights.max(), 1 + reach)
    ax.set(xlim=(0, 1), ylim=(0, top), xlabel="predicted cdf at the target", ylabel="density")
    return _with_legend(ax, "upper center")


def risk_coverage_plot(
    uncertainty: Numbers,
    losses: Numbers,
    *,
    weights: Numbers | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean loss of the surest rows, between a random order and the best one.

    Arguments are as in `rj.metrics.risk_coverage`, for one set of rows. See Geifman and El-Yaniv
    (2017), arXiv:1705.08500.

    Example:
        >>> rj.report.risk_coverage_plot([0.9, 0.1, 0.5], [1, 0, 1]).get_xlabel()
        'share of rows kept'
    """
    curve = metrics.risk_coverage(uncertainty, losses, weights=weights)
    _require_one(curve.risk)
    ranks = np.argsort(np.argsort(np.asarray(losses)))
    best = metrics.risk_coverage(ranks, losses, weights=weights)
    ax, area = _panel(ax), metrics.aurc(uncertainty, losses, weights=weights)
    steps = np.append(0, curve.coverage), np.append(curve.risk[0], curve.risk)
    ax.step(*steps, label=f"by uncertainty, area {area:.3g}")
    ax.axhline(float(curve.risk[-1]), color="0.4", linestyle=":", label="at random")
    ax.plot(best.coverage, best.risk, color="0.4", linestyle="--", linewidth=1, label="at best")
    ax.set(xlim=(0, 1), xlabel="share of rows kept", ylabel="their mean loss")
    return _with_legend(ax, "best")


def predictive_bands(
    x: Numbers, predictive: Predictive, *, alpha: float = 0.1, ax: Axes | None = None
) -> Axes:
    """The mean and the central 1 - alpha interval along one input, split into its two sources.

    The outer band is the predictive's own quantiles. The inner one is that interval shrunk about
    the mean to the aleatoric standard deviation: what would be left with unlimited data.

    Args:
        x: `(rows,)`, in any order.
        predictive: Real-valued predictions for those rows.
        alpha: The miscoverage.
        ax: Where to draw.

    Example:
        >>> len(rj.report.predictive_bands([0, 1], rj.Normal([0.0, 1.0], 1.0)).collections)
        2
    """
    checks.require("alpha", alpha, checks.FRACTION)
    real, x = as_real(predictive), np.asarray(x)
    if real.mean.shape != x.shape or x.ndim != 1:
        raise InputError(
            f"x has shape {x.shape}, and the predictions {real.mean.shape}: not (rows,)"
        )
    parts, order = uncertainty(predictive), np.argsort(x)
    mean, low, high, share = (
        np.asarray(values)[order]
        for values in (
            real.mean,
            real.quantile(alpha / 2),
            real.quantile(1 - alpha / 2),
            (parts.aleatoric / parts.total) ** 0.5,
        )
    )
    ax, x = _panel(ax), x[order]
    inner = mean + share * (low - mean), mean + share * (high - mean)
    ax.fill_between(
        x, low, high, color="#fdd0a2", linewidth=0, label=f"{1 - alpha:.0%}, with epistemic"
    )
    ax.fill_between(x, *inner, color="#9ecae1", linewidth=0, label="aleatoric alone")
    ax.plot(x, mean, color="C0", label="mean")
    return _with_legend(ax, "best")


def _panel(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    # Only now, since pyplot picks a backend.
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(4.6, 4), layout="constrained")[1]


def _with_legend(ax: Axes, place: Any) -> Axes:
    ax.legend(frameon=False, fontsize=9, loc=place)
    return ax


def _require_one(values: Any) -> None:
    if values.ndim != 1:
        raise InputError(f"a plot shows one curve, but these have the axes {values.shape[:-1]}")
