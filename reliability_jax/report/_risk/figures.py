"""Figures of the risk studies."""

from typing import Any

import xarray as xr
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from reliability_jax._numerics.risk_grid import Slice
from reliability_jax.report._risk.curves import (
    LIMIT,
    POINTS,
    Curves,
    Penalty,
    draw_blocks,
    log_scale,
    say_if_empty,
)
from reliability_jax.report._risk.reading import classification_lines, risk_lines, table_lines

_REAL: dict[str, Any] = {"linestyle": (0, (3, 1.5)), "linewidth": 1.1}
_BEST: dict[str, Any] = {"color": "black", "linestyle": (0, (1, 1)), "linewidth": 1.6}
_REFERENCE: dict[str, Any] = {"color": "0.3", "linewidth": 0.8}


def risk_figure(result: xr.Dataset) -> Figure:
    """Draw what `rj.studies.gaussian_risk` or `spectrum_risk` returns, or your sweep of a `Risk`.

    The horizontal axis is the first of d, n, your own axes, ridge and the scales that has several
    values. Up to eight penalties get a curve, and up to four combinations of the other axes a block
    of panels. Draws, along `repeat` or `trial` or in a `rj.sweep.summary`, give means and bands.
    Every other dimension needs labels. A panel names the results that it lacks. A study's two
    risks also get their large-size limit and their simulated points.

    Example:
        >>> result = rj.studies.gaussian_risk(jax.random.key(0), d=200, ridge=50, trials=10)
        >>> rj.report.risk_figure(result).savefig(scratch / "risk.png")
    """
    data, caption = risk_lines(result)
    heading = _with_inputs("Gaussian designs" if "best_id_risk" in data else "Risk", result)
    return draw_blocks(data, _draw_risk, heading=heading, caption=caption)


def classification_risk_figure(result: xr.Dataset) -> Figure:
    """Draw what `rj.studies.classification_risk` returns, or your sweep of a `LogisticRisk`.

    Each setting gets a block of panels along d, or the axis that `risk_figure` would take, with a
    curve for each `prior_std`; and a second block with the two exchanged.

    Example:
        >>> sizes = {"n": 400, "d": 100, "prior_std": 1, "signal_norm": 2}
        >>> result = rj.studies.classification_risk(jax.random.key(0), trials=0, **sizes)
        >>> rj.report.classification_risk_figure(result).savefig(scratch / "risk.png")
    """
    data, caption = classification_lines(result)
    heading = _with_inputs("Logistic regression", result)
    return draw_blocks(data, _draw_classes, heading=heading, caption=caption, views=_both_ways)


def table_risk_figure(summary: xr.Dataset) -> Figure:
    """Draw what `rj.studies.table_risk` returns, or its `rj.sweep.summary`, as `risk_figure` does.

    Lines are medians, because the mean error near d = n is ruled by its worst trial. A sweep of
    your own needs `id_error` and `ood_error`, and may have the study's other scores.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"x": np.arange(40.0), "y": np.sin(np.arange(40.0) / 9)})
        >>> result = rj.studies.table_risk(jax.random.key(0), frame, "y", d=[2, 4], trials=3)
        >>> rj.report.table_risk_figure(rj.sweep.summary(result)).savefig(scratch / "risk.png")
    """
    data, caption = table_lines(summary)
    target = " ".join(str(summary.attrs.get("target", "")).split())[:40]
    heading = f"{target} from random features" if target else "Held-out scores"
    return draw_blocks(data, _draw_table, heading=heading, caption=caption)


def _with_inputs(heading: str, result: xr.Dataset) -> str:
    """Without the range of a list of eigenvalues, for which a title has no room."""
    words = {"spectrum": "spectrum", "ood_spectrum": "shifted", "signal_decay": "signal decay"}
    facts = [
        f"{word} {value}".partition(" from ")[0].removesuffix(".0")
        for name, word in words.items()
        if (value := result.attrs.get(name))
    ]
    if facts in ([], ["spectrum isotropic"]):
        return heading
    return f"{heading} ({'; '.join(facts)})"


def _both_ways(data: xr.Dataset) -> list[list[Slice]]:
    parts = Slice.all_of(data.indexes, "prior_std")
    if parts[0].along == "prior_std" or data.sizes.get("prior_std", 1) == 1:
        return [[part] for part in parts]
    return [[part, Slice("prior_std", part.fixed, part.along)] for part in parts]


def _draw_risk(curves: Curves) -> list[Line2D]:
    rows = curves.panels[:4], curves.panels[4:]
    sources = {
        "id": ("gap_signal", "Gap from the signal"),
        "ood": ("gap_variance", "Gap from amplified variance"),
    }
    for (side, (source, title)), (risk, gap, claim, honesty) in zip(
        sources.items(), rows, strict=True
    ):
        claimed = f"{side}_predictive_variance"
        for data, colour, _ in curves.penalties():
            for panel, name in [
                (risk, f"{side}_risk"),
                (gap, source),
                (honesty, f"{side}_honesty"),
            ]:
                curves.result(panel, data, name, colour)
        for data, colour, _ in _few_bayesian(curves):
            curves.result(claim, data, claimed, colour)
            if claimed in data and "noise_variance" in data:
                real = data[f"{side}_risk"] + data["noise_variance"]
                curves.line(claim, real, color=colour, **_REAL)
        if f"best_{side}_risk" in curves.data:
            curves.line(risk, curves.data[f"best_{side}_risk"], **_BEST)
        for data, colour, _ in curves.penalties():
            curves.checks(risk, data, f"{side}_risk", colour)

        label = side.upper()
        risk.set(title=f"{label} risk", ylabel="excess squared error")
        gap.set(title=title, ylabel="part of OOD risk less ID risk")
        claim.set(title=f"{label} predictive variance", ylabel="claimed variance, real error")
        honesty.set(title=f"{label} honesty", ylabel="real error / claimed variance")
        wider = "spectrum" in curves.data.attrs  # its penalties' curves lie further apart
        log_scale(risk, below=1.2 + wider, above=1.5 + wider)
        log_scale(gap, below=1.5 + wider, above=2.5)
        log_scale(claim, below=1.5, above=1.5)
        log_scale(honesty, below=1.5, above=2)
        honesty.axhline(1, **_REFERENCE)
        say_if_empty(gap, curves.data, source)
        say_if_empty(claim, curves.data, claimed)
        say_if_empty(honesty, curves.data, claimed, "noise_variance")
    handles = {
        "best_id_risk": Line2D([], [], label="best λ for each risk", **_BEST),
        "id_risk_limit": Line2D([], [], color="0.2", label="large-size limit", **LIMIT),
        "id_risk_q50": _simulated_handle(),
        "id_risk_simulated": _simulated_handle(),
        "id_honesty": _real_error_handle(),
    }
    return [handle for name, handle in handles.items() if name in curves.data]


def _draw_classes(curves: Curves) -> list[Line2D]:
    rows = curves.panels[:4], curves.panels[4:]
    for side, best, panels in zip(("id", "ood"), ("", "ood_"), rows, strict=True):
        shown = {
            f"{side}_error": ("error", "share of wrong classes"),
            f"{side}_ece": ("calibration error (ECE)", "mean |probability - frequency|"),
            f"{side}_nll": ("NLL", "nats for each row"),
            f"{best}temperature": ("best temperature", "above 1 is overconfident"),
        }
        for panel, (name, (title, unit)) in zip(panels, shown.items(), strict=True):
            for draw in (curves.result, curves.checks):
                for data, colour, _ in curves.penalties():
                    draw(panel, data, name, colour)
            panel.set(title=f"{side.upper()} {title}", ylabel=unit)
            say_if_empty(panel, curves.data, name)
        _, ece, nll, temperature = panels
        ece.set_ylim(bottom=0)
        log_scale(nll, below=2, above=2)
        log_scale(temperature, below=3, above=3)
        temperature.axhline(1, **_REFERENCE)
    return [_simulated_handle()] if "id_error_simulated" in curves.data else []


def _draw_table(curves: Curves) -> list[Line2D]:
    rows = curves.panels[:4], curves.panels[4:]
    for side, (error, nll, coverage, claim) in zip(("id", "ood"), rows, strict=True):
        for data, colour, _ in curves.penalties():
            for panel, score in [(error, "error"), (nll, "nll"), (coverage, "coverage")]:
                curves.result(panel, data, f"{side}_{score}", colour)
        for data, colour, _ in _few_bayesian(curves):
            if f"{side}_predictive_variance" in data:
                curves.result(claim, data, f"{side}_predictive_variance", colour)
                curves.line(claim, data[f"{side}_error"], color=colour, **_REAL)

        shift = "Input noise" if "input_noise_std" in curves.data.coords else "Shifted"
        label = "Clean" if side == "id" else shift
        error.set(title=f"{label}: error", ylabel="held-out mean squared error")
        nll.set(title=f"{label}: NLL", ylabel="nats for each row")
        coverage.set(title=f"{label}: coverage", ylabel="share inside the 90% interval")
        claim.set(title=f"{label}: predictive variance", ylabel="claimed variance, real error")
        log_scale(error, below=2, above=5)
        log_scale(claim, below=2, above=5)
        coverage.axhline(0.9, **_REFERENCE)
        coverage.set_ylim(top=1.01)
        for panel, score in [(nll, "nll"), (coverage, "coverage"), (claim, "predictive_variance")]:
            say_if_empty(panel, curves.data, f"{side}_{score}")
    return [_real_error_handle()] if "id_predictive_variance" in curves.data else []


def _few_bayesian(curves: Curves) -> list[Penalty]:
    """At most three penalties, since each takes two lines; a proper prior if there is one."""
    penalties = curves.penalties()
    proper = [curve for curve in penalties if curve[2] and curve[0]["ridge"] > 0] or penalties
    return [proper[i] for i in sorted({0, len(proper) // 2, len(proper) - 1})]


def _simulated_handle() -> Line2D:
    return Line2D([], [], color="0.3", label="simulated", **POINTS)


def _real_error_handle() -> Line2D:
    return Line2D([], [], color="0.3", label="real squared error", **_REAL)
