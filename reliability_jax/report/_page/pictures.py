"""The page's pictures. Each panel is a figure of its own, so that a narrow screen stacks them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reliability_jax._catalogue.methods import title_of
from reliability_jax._catalogue.metrics import Metric, metrics_in, proper_score
from reliability_jax._text import printable
from reliability_jax.report._page.words import shown

# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
_MARKERS, _SYMBOLS = "osD^v", "●■◆▲▼"
_WIDTH, _COLUMNS_SHOWN = 3.9, 6


class Picture(NamedTuple):
    """The legend has a symbol, a colour and a name for each series."""

    title: str
    caption: str
    legend: list[tuple[str, str, str]]
    panels: list[Figure]


def pictures(result: xr.Dataset) -> Iterator[Picture]:
    """The first is shown at once."""
    of_audit = result.attrs["study"] == "audit"
    chosen = result.sel(model=result.attrs["model"])
    who = f"For {title_of(result.attrs['model'])}. " if of_audit else ""
    no_warning = ", and an uncertainty that gives no warning" if "auroc" in result else ""
    treatments = [name for name in ("raw", "conformal", "weighted") if name in chosen["treatment"]]
    yield Picture(
        "Where it can be trusted",
        f"{who}Bars are 95% intervals. Dashes mark the coverage that was asked for{no_warning}.",
        _legend("treatment", treatments),
        _overview(chosen, treatments),
    )
    domains = _worst_domains(chosen)
    yield Picture(
        "The methods side by side" if of_audit else "The recalibrators side by side",
        "Lower scores and errors are better. All are judged on the same rows, so a difference can "
        "be clear although the bars overlap.",
        _legend("domain", domains),
        _comparison(result, domains),
    )
    yield Picture(
        "Does it mean what it says?",
        f"{who}A calibrated model follows the diagonal; larger points hold more rows. In the last "
        "panel, the error falls towards the left if its uncertainty picks out the hard rows.",
        _legend("domain", domains, "●" * len(domains)),
        _curves(chosen, domains),
    )
    kinds = result["kind"].to_series()
    shifted = [name for name in domains if kinds[name] == "shift"]
    shifted += list(kinds.index[kinds == "unlabelled"])[:2]
    if shifted and "column_shift" in result:
        yield Picture(
            "Which columns moved",
            "The largest change in a share of the rows: those that are missing, have one value, or "
            "lie below some number. Grey changes may be chance.",
            [],
            [_moved(result, domain) for domain in shifted],
        )


def _worst_domains(chosen: xr.Dataset) -> list[str]:
    """ID, and the shifts that score worst; or without any, the noises. More would be unreadable."""
    proper = chosen[proper_score(chosen.attrs["task"]).name]
    scores = proper.sel(treatment="raw", statistic="value").to_series()
    kinds = chosen["kind"].values
    others = scores[kinds == ("shift" if "shift" in kinds else "noise")].dropna()
    return [
        scores.index[0],
        *others.index[others.index.isin(others.nlargest(len(_COLOURS) - 1).index)],
    ]


def _drawn_in(picture: str, result: xr.Dataset) -> list[Metric]:
    """The proper score comes first."""
    drawn = [
        metric
        for name, metric in metrics_in(result).items()
        if picture in metric.pictures and result[name].notnull().any()
    ]
    return sorted(drawn, key=lambda metric: not metric.is_proper)


def _overview(chosen: xr.Dataset, treatments: Sequence[str]) -> list[Figure]:
    has_figures = chosen["width"].notnull().any(["treatment", "statistic"]).values
    chosen = chosen.isel(domain=(chosen["kind"].values != "all") & has_figures)
    series = [chosen.sel(treatment=each) for each in treatments]
    labels = [shown("domain", name) for name in chosen["domain"].values.tolist()]
    if "unlabelled" not in chosen["kind"]:
        chosen = chosen.drop_vars("estimated_error", errors="ignore")
    return [_forest(metric, series, labels) for metric in _drawn_in("overview", chosen)]


def _comparison(result: xr.Dataset, domains: Sequence[str]) -> list[Figure]:
    if result.attrs["study"] == "audit":
        axis, result = "model", result.sel(treatment="raw")
    else:
        regions = ["conformal", "weighted"]
        axis, result = (
            "treatment",
            result.isel(model=0).drop_sel(treatment=regions, errors="ignore"),
        )
    failed, series = result.attrs["failures"], [result.sel(domain=each) for each in domains]
    labels = [shown(axis, k) + " (failed)" * (k in failed) for k in result[axis].values.tolist()]
    return [_forest(metric, series, labels) for metric in _drawn_in(result.attrs["study"], result)]


def _forest(metric: Metric, series: Sequence[xr.Dataset], labels: Sequence[str]) -> Figure:
    """A point and its interval for each row of each series."""
    figure, panel = _panel(0.7 + max(len(labels), 2) * (0.17 + 0.06 * len(series)))
    edge = {"transform": panel.get_yaxis_transform(), "ha": "right", "va": "center", "size": 8}
    for place, each in enumerate(series):
        values, colour = each[metric.name].values, _COLOURS[place]
        value, lower, upper = np.where(np.isinf(values), np.nan, values).T
        rows = np.arange(len(value)) + 0.7 * ((place + 0.5) / len(series) - 0.5)
        panel.hlines(rows, lower, upper, color=colour, linewidth=1.2)
        panel.plot(value, rows, _MARKERS[place], color=colour, markersize=4)
        for row in rows[np.isinf(values[:, 0])]:
            panel.text(1, row, "infinite", edge, color=colour)
    for row in range(0, len(labels), 2):
        panel.axhspan(row - 0.5, row + 0.5, color="0.96", zorder=0, linewidth=0)
    if metric.mark:
        mark, ends = metric.mark(series[0].attrs["alpha"]), [-0.5, len(labels) - 0.5]
        panel.plot([mark, mark], ends, "--", color="0.4", linewidth=0.8, zorder=1)
    if metric.form == "percent":
        panel.xaxis.set_major_formatter(_percent)
    panel.locator_params(axis="x", nbins=3)
    panel.set_yticks(range(len(labels)), [_label(row) for row in labels])
    panel.tick_params(axis="y", length=0)
    panel.set(title=metric.title, ylim=(len(labels) - 0.5, -0.5))
    return figure


def _curves(chosen: xr.Dataset, domains: Sequence[str]) -> list[Figure]:
    said = "level of the interval" if chosen.attrs["task"] == "regression" else "confidence"
    if chosen.attrs["task"] == "classification" and len(chosen.attrs["classes"]) == 2:
        said = f"probability of {_label(chosen.attrs['classes'][1], 20)}"
    curves, figures = chosen[["stated", "observed", "bin_rows"]], []
    for treatment in dict.fromkeys(["raw", chosen.attrs["recalibration"]]):
        figure, panel = _panel(3.4)
        panel.plot([0, 1], [0, 1], "--", color="0.4", linewidth=0.8)
        for colour, domain in zip(_COLOURS, domains, strict=False):
            curve = curves.sel(domain=domain, treatment=treatment)
            stated, observed, rows = curve.dropna("bin").to_array().values
            panel.plot(stated, observed, color=colour, linewidth=0.9, alpha=0.7)
            panel.scatter(stated, observed, 4 + 120 * rows / rows.sum(), color=colour, linewidth=0)
        title = shown("treatment", treatment)
        panel.set(title=title, xlabel=f"stated {said}", ylabel="observed frequency")
        figures.append(figure)
    return [*figures, _deferral(chosen, domains)]


def _deferral(chosen: xr.Dataset, domains: Sequence[str]) -> Figure:
    (figure, panel), error = _panel(3.4), metrics_in(chosen)["error"]
    for colour, domain in zip(_COLOURS, domains, strict=False):
        risk, lower, upper = chosen["risk"].sel(domain=domain).values.T
        panel.plot(chosen["kept"], risk, color=colour)
        panel.fill_between(chosen["kept"], lower, upper, color=colour, alpha=0.12, linewidth=0)
    panel.set(title="answering only when sure", xlabel="surest share of rows", ylabel=error.title)
    panel.xaxis.set_major_formatter(_percent)
    if error.form == "percent":
        panel.yaxis.set_major_formatter(_percent)
    return figure


def _moved(result: xr.Dataset, domain: str) -> Figure:
    figure, panel = _panel(0.8 + 0.26 * min(result.sizes["column"], _COLUMNS_SHOWN))
    columns = result[["column_shift", "column_moved"]].sel(domain=domain).to_dataframe()
    most = columns.nlargest(_COLUMNS_SHOWN, "column_shift")[::-1]
    rows, colours = range(len(most)), np.where(most["column_moved"], _COLOURS[1], "0.75")
    panel.barh(rows, most["column_shift"], color=colours)
    panel.set_yticks(rows, [_label(name, 24) for name in most.index])
    panel.set(title=_label(shown("domain", domain), 26), xlim=(0, 1))
    return figure


def _percent(share: float, _: float) -> str:
    return f"{100 * share:.4g}%"


def _panel(height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(_WIDTH, height), layout="constrained")
    return figure, figure.add_subplot()


def _legend(axis: str, names: Sequence[str], symbols: str = _SYMBOLS) -> list[tuple[str, str, str]]:
    return list(zip(symbols, _COLOURS, (shown(axis, name) for name in names), strict=False))


def _label(text: str, most: int = 30) -> str:
    """Cut in the middle, since names often differ only at their end."""
    text = printable(str(text))
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"
