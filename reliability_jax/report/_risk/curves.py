"""The frame that the risk figures share: one curve for each penalty, along the swept axis."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator
from numpy.typing import NDArray

from reliability_jax._numerics.risk_grid import MOST_SLICES_DRAWN, Slice, spread
from reliability_jax._numerics.risk_settings import SETTINGS

Penalty = tuple[xr.Dataset, str, str]  # the data, colour and label of a curve

LIMIT: dict[str, Any] = {"linestyle": (0, (5, 2, 1, 2)), "linewidth": 0.9, "zorder": 2.6}
POINTS: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 3.4, "zorder": 2.7}
POINTS |= {"markerfacecolor": "white", "markeredgewidth": 0.9}

_MAX_CURVES = 8
_MAX_POINTS, _THINNED_POINTS = 30, 13
_SYMBOLS = {"ridge": "λ", "n": "n", "d": "d"}
# Fixed, because an automatic layout draws every panel several times over.
_MARGINS = {"left": 0.06, "right": 0.99, "top": 0.87, "bottom": 0.13, "wspace": 0.32, "hspace": 0.2}
_MINIMUM_NORM = "#d62728"
_PLAIN = "{x:g}"
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "lines.linewidth": 1.4,
    "legend.frameon": False,
}


@dataclass
class Curves:
    """One block of panels, in which only `along` varies, and the axis that gets the `curves`."""

    data: xr.Dataset
    along: str
    panels: list[Axes]
    curves: str = "ridge"

    @property
    def x(self) -> NDArray[Any]:
        """The values along the horizontal axis."""
        return self.data[self.along].values

    def penalties(self) -> list[Penalty]:
        """Those that get a curve."""
        name = self.curves
        if self.along == name or name not in self.data.dims:
            return [(self.data, "tab:blue", "")]
        shown = spread(self.data[name].values, _MAX_CURVES)
        special = (shown == 0) & (name == "ridge")
        shades = iter(mpl.colormaps["viridis"](np.linspace(0.0, 0.85, (~special).sum())))
        symbol = _SYMBOLS.get(name) or (SETTINGS[name].label if name in SETTINGS else name)
        digits = "" if shown.dtype.kind in "iu" and name != "ridge" else ".3g"
        return [
            (self.data.sel({name: value}), _MINIMUM_NORM, "minimum norm (λ = 0)")
            if is_special
            else (
                self.data.sel({name: value}),
                to_hex(next(shades)),
                f"{symbol} = {value:{digits}}",
            )
            for value, is_special in zip(shown, special, strict=True)
        ]

    def line(self, panel: Axes, values: Any, **style: Any) -> None:
        """Draw a curve, with a gap where it is infinite and a dot where a point stands alone."""
        y = np.broadcast_to(values, self.x.shape)
        finite = np.pad(np.isfinite(y), 1)
        if (alone := finite[1:-1] & ~finite[:-2] & ~finite[2:]).any():
            style |= {"marker": "o", "markersize": 3, "markevery": list(alone)}
        if style["color"] == _MINIMUM_NORM:
            style["zorder"] = 2.5  # small penalties would hide it
        panel.plot(self.x, y, **style)

    def result(self, panel: Axes, data: xr.Dataset, name: str, colour: str) -> None:
        """Draw a result and its band, as far as the data has them."""
        if name in data:
            self.line(panel, data[name], color=colour)
        if f"{name}_q05" in data and f"{name}_q95" in data:
            edges = (np.broadcast_to(data[f"{name}_{q}"], self.x.shape) for q in ("q05", "q95"))
            self._band(panel, colour, *edges)

    def checks(self, panel: Axes, data: xr.Dataset, name: str, colour: str) -> None:
        """Draw a result's large-size limit and its simulated points, if the data has them."""
        if f"{name}_limit" in data:
            red, green, blue = (0.5 * part for part in to_rgb(colour))
            darker = to_hex((red, green, blue))
            self.line(panel, data[f"{name}_limit"], color=darker, **LIMIT)
        if not (found := [k for k in (f"{name}_simulated", f"{name}_q50") if k in data]):
            return
        y = np.broadcast_to(data[found[0]], self.x.shape)
        if found[0].endswith("simulated"):  # it would pass for an estimate of an infinite mean
            y = np.where(np.broadcast_to(data[name], y.shape) == np.inf, np.nan, y)
        if (known := np.flatnonzero(np.isfinite(y))).size:
            shown = known if len(known) <= _MAX_POINTS else spread(known, _THINNED_POINTS)
            panel.plot(self.x[shown], y[shown], color=colour, **POINTS)
            if f"{name}_standard_error" in data:
                reach = 2 * np.broadcast_to(data[f"{name}_standard_error"], y.shape)[shown]
                ends = y[shown] - reach, y[shown] + reach
                panel.vlines(self.x[shown], *ends, color=colour, linewidth=0.8)

    def _band(self, panel: Axes, colour: str, low: Any, high: Any) -> None:
        if len(self.x) == 1:
            panel.vlines(
                self.x, float(low[0]), float(high[0]), color=colour, alpha=0.3, linewidth=4
            )
        else:
            panel.fill_between(self.x, low, high, color=colour, alpha=0.17, linewidth=0)


def log_scale(panel: Axes, *, below: float, above: float) -> None:
    """A logarithmic vertical axis for the curves, within so many decades of their median.

    It passes through 0 if some are negative, as a gap is where the shift helps.
    """
    values = np.concatenate([[], *(np.asarray(line.get_ydata(), float) for line in panel.lines)])
    values = values[np.isfinite(values) & (values != 0)]
    if not values.size:
        return
    middle = np.median(abs(values))
    if values.min() < -middle / 10**below:
        panel.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(middle) - 0.5))
        panel.autoscale(axis="y")
        return
    values = values[values > 0]
    low, high = max(values.min(), middle / 10**below), min(values.max(), middle * 10**above)
    panel.set(yscale="log", ylim=(low / 1.3, high * 1.3))
    if high < 100 * low:
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 3 * low else "all"))
    panel.yaxis.set_major_formatter(_PLAIN)
    panel.yaxis.set_minor_locator(NullLocator())


def say_if_empty(panel: Axes, data: xr.Dataset, *needed: str) -> None:
    """Name the results that a panel lacks."""
    if lacking := [name for name in needed if name not in data]:
        text = "\n".join(["The sweep lacks", *lacking])
        panel.text(0.5, 0.5, text, ha="center", va="center", color="0.4", transform=panel.transAxes)
        panel.set_yticks([])


def _by_ridge(dataset: xr.Dataset) -> list[list[Slice]]:
    return [[part] for part in Slice.all_of(dataset.indexes)]


def draw_blocks(
    dataset: xr.Dataset,
    draw: Callable[[Curves], Iterable[Line2D]],
    *,
    heading: str,
    caption: str,
    views: Callable[[xr.Dataset], list[list[Slice]]] = _by_ridge,
) -> Figure:
    """Stack a block of two rows of four panels for each view of the first settings.

    `draw` fills the panels and returns further handles for the legend.
    """
    settings = views(dataset)
    shown = [part for parts in settings[:MOST_SLICES_DRAWN] for part in parts]
    # Settings that `sel` has left as single values.
    chosen = {str(k): values.item() for k, values in dataset.coords.items() if not values.dims}
    if precision := dataset.attrs.get("precision"):
        caption += f" In {precision}."
    if len(settings) > MOST_SLICES_DRAWN:
        caption += f" {MOST_SLICES_DRAWN} of {len(settings):,} settings are shown."
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(13, 6.8 * len(shown)), dpi=150)
        blocks = figure.subfigures(len(shown), squeeze=False)[:, 0]
        for block, part in zip(blocks, shown, strict=True):
            panels = list(block.subplots(2, 4, sharex=True, gridspec_kw=_MARGINS).flat)
            curves = Curves(dataset.sel(part.fixed), part.along, panels, part.curves)
            extra = list(draw(curves))
            part = part._replace(fixed=chosen | part.fixed)
            _mark_horizontal_axes(curves, part.peak)
            title = ": ".join(filter(None, [heading, part.description])) + f"\n{caption}"
            block.suptitle(title, parse_math=False, fontsize=10)
            lines = [
                Line2D([], [], color=c, label=text) for _, c, text in curves.penalties() if text
            ]
            if handles := lines + extra:
                block.legend(handles=handles, loc="lower center", ncols=_columns(handles))
    return figure


def _columns(handles: list[Line2D]) -> int:
    """One row if it fits the figure's width, in which a line takes about nine letters."""
    fits = sum(len(str(handle.get_label())) + 9 for handle in handles) <= 205
    return len(handles) if fits else -(-len(handles) // 2)


def _suits_a_log_axis(x: NDArray[Any], unevenness: float) -> bool:
    """If its steps are this uneven, or if it covers a decade in nearly even ratios."""
    if len(x) <= 2:
        return False
    steps, ratios = np.diff(x), np.diff(np.log(x))
    geometric = x[-1] >= 10 * x[0] and ratios.max() < 2 * ratios.min()
    return bool(geometric or steps.max() > unevenness * steps.min())


def _mark_horizontal_axes(curves: Curves, peak: float) -> None:
    x, first = curves.x, curves.panels[0]
    positive = x[x > 0]
    if _suits_a_log_axis(positive, 30 if curves.curves == "ridge" else 2):
        if len(positive) == len(x):
            first.set_xscale("log")
        else:
            first.set_xscale("symlog", linthresh=positive[0])
        first.xaxis.set_major_formatter(_PLAIN)
        first.xaxis.set_minor_locator(NullLocator())
    for letter, panel in zip("abcdefgh", curves.panels, strict=False):
        panel.set_title(f"({letter}) {panel.get_title('left')}")
        panel.margins(x=0.02)
        if x.min() < peak < x.max():
            panel.axvline(peak, color="0.6", linewidth=0.7, linestyle=":", zorder=1)
    for panel in curves.panels[len(curves.panels) // 2 :]:
        known = SETTINGS.get(curves.along)
        panel.set_xlabel(known.label if known else curves.along, parse_math=False)
