"""The page: a verdict, a little more at a glance, and the rest in sections that open."""

import base64
import io
import warnings
from collections.abc import Sequence
from importlib import metadata, resources
from typing import Any, NamedTuple

import jinja2
import matplotlib
import pandas as pd
import xarray as xr
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from reliability_jax._catalogue.methods import METHODS
from reliability_jax._catalogue.metrics import metrics_in
from reliability_jax._inputs.bounds import gate_line, gated_verdict
from reliability_jax._text import printable
from reliability_jax.report._page.pictures import pictures
from reliability_jax.report._page.tables import domain_tables
from reliability_jax.report._page.words import shown, treatment_meanings

_STYLE: Any = {
    # Users' names are text, never formulas; and the browser's fonts have more glyphs than ours.
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "reliability_jax",
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
# What the three lists may show unopened, so that the whole page stays under 1,200 words.
_MOST_WORDS = 640


class _Item(NamedTuple):
    kind: str
    lead: str
    text: str


class _Part(NamedTuple):
    shown: list[_Item]
    hidden: list[_Item]


def page(result: xr.Dataset, title: str, command: str, requirements: pd.DataFrame | None) -> str:
    """As HTML that needs no network and runs no script."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(str(value)),
    )
    template = environment.from_string(
        (resources.files(__package__) / "page.html").read_text("utf-8")
    )
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        drawn = [
            each._asdict() | {"panels": list(map(_embedded, each.panels))}
            for each in pictures(result)
        ]
    checked = [] if requirements is None else requirements.to_dict("records")
    bounds, cautions, found = _parts(_bounds(checked), _cautions(result), _findings(result))
    domains = zip(result["domain"].values.tolist(), result["rows"].values.tolist(), strict=True)
    return template.render(
        result.attrs,
        title=title,
        command=command,
        top=gated_verdict(result.attrs["verdict"], checked),
        bounds=bounds,
        cautions=cautions,
        found=found,
        pictures=drawn,
        domains=[(shown("domain", k), rows, domain_tables(result, k)) for k, rows in domains],
        glossary=_glossary(result),
        versions=[f"{name} {metadata.version(name)}" for name in ("reliability-jax", "jax")],
    )


def _bounds(checked: Sequence[dict[str, Any]]) -> list[_Item]:
    """Those that are not met come first."""
    kinds = {True: ("met", "Met:"), False: ("unmet", "Not met:")}
    ordered = sorted(checked, key=lambda row: row["met"])
    return [_Item(*kinds[row["met"]], f"{gate_line(row)}.") for row in ordered]


def _cautions(result: xr.Dataset) -> list[_Item]:
    failures = result.attrs["failures"].items()
    return [
        *(_Item("warning", "Warning:", text) for text in result.attrs["warnings"]),
        *(_Item("warning", f"{name} failed:", f"{why.rstrip('.')}.") for name, why in failures),
    ]


def _findings(result: xr.Dataset) -> list[_Item]:
    ordered = sorted(result.attrs["findings"], key=lambda found: found["topic"] != "swapped")
    return [_Item(found["topic"], "", found["text"]) for found in ordered]


def _parts(*lists: list[_Item]) -> list[_Part]:
    """Each list may take its share of the words that those before it have left."""
    parts, left = [], _MOST_WORDS
    for place, items in enumerate(lists):
        room, count = left // (len(lists) - place), 0
        for item in items:
            if (words := len(f"{item.lead} {item.text}".split())) > room:
                break
            room, left, count = room - words, left - words, count + 1
        parts.append(_Part(items[:count], items[count:]))
    return parts


def _glossary(result: xr.Dataset) -> list[tuple[str, str, str]]:
    """Each term, its meaning, and its name in files."""
    methods = [METHODS[name] for name in result["model"].values.tolist() if name in METHODS]
    return [
        *((shown("treatment", k), meaning, k) for k, meaning in treatment_meanings(result).items()),
        *((each.title, each.meaning, each.name) for each in methods),
        *((each.title, each.meaning, each.name) for each in metrics_in(result).values()),
    ]


def _embedded(figure: Figure) -> tuple[str, str]:
    """Its title, and itself as an image, in which a browser runs no script."""
    svg = io.BytesIO()
    # Not savefig, which draws a figure with a layout twice.
    FigureCanvasSVG(figure).print_svg(
        svg, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return figure.axes[0].get_title(), source
