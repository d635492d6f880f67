"""Run a risk study, write its files and print its result."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

import reliability_jax as rj
from reliability_jax._numerics.risk_grid import MOST_SLICES_DRAWN, Slice, spread
from reliability_jax.cli._messages import print_json, print_table, say
from reliability_jax.cli._runtime import loading_matplotlib


class _Display(NamedTuple):
    """How a study is shown. Functions of `rj.report` go by name, as matplotlib loads later."""

    figure: str
    title: str
    columns: dict[str, str]
    footnote: str
    curves: str = "ridge"


def _both_sides(**labels: str) -> dict[str, str]:
    sides = "id", "ood"
    return {f"{s}_{name}": f"{s.upper()}\n{label}" for name, label in labels.items() for s in sides}


_GAPS = {"gap_signal": "gap:\nsignal", "gap_variance": "gap:\nvariance"}
_MEANS = _Display(
    "risk_figure",
    "Exact means in {precision}",
    _both_sides(risk="risk") | _GAPS | _both_sides(honesty="honesty"),
    "Honesty is real squared error over predictive variance: above 1 is overconfident.",
)
_DISPLAYS = {
    "gaussian_risk": _MEANS,
    "spectrum_risk": _MEANS,
    "table_risk": _Display(
        "table_risk_figure",
        "Medians of {trials} trials in {precision}",
        _both_sides(error="error", nll="NLL", coverage="coverage"),
        "Error is mean squared, in the target's units. Honest intervals cover 0.9.",
    ),
    "classification_risk": _Display(
        "classification_risk_figure",
        "The large-size limit in {precision}",
        _both_sides(error="error", nll="NLL", ece="ECE") | {"temperature": "best\ntemperature"},
        "ECE is how far a probability is from the true frequency. A temperature above 1 is "
        "overconfident.",
        "prior_std",
    ),
}


def run(
    name: str,
    arguments: dict[str, Any],
    notes: Sequence[str],
    *,
    out: Path,
    files: Sequence[str],
    seed: int,
    as_json: bool,
) -> None:
    """The study of this name in `rj.studies`. `notes` are those of reading its files."""
    study: Callable[[], xr.Dataset]
    study = partial(getattr(rj.studies, name), jax.random.key(seed), **arguments)
    if jax.process_index() > 0:  # every process computes, but only the first reports
        study()
        return

    display, is_table = _DISPLAYS[name], name == "table_risk"
    with rj.io.replacing_files(out, *files) as (csv, png):
        with loading_matplotlib():
            result = study()
        # Failures are reported below; a glyph that the font lacks is drawn as a box.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "failed cells|Glyph")
            shown = _summary(result) if is_table else result
            getattr(rj.report, display.figure)(shown).savefig(png)
        frame, conclusion = rj.report.tidy(shown), rj.report.risk_conclusion(shown)
        frame.to_csv(csv, index=False)

    facts = dict(result.attrs)
    if "notes" in facts:
        facts["notes"] = [*notes, *facts["notes"], *(_failure_notes(shown) if is_table else ())]
    if is_table:
        used = "Used {rows:,} rows and {inputs:,} inputs; each trial holds out {held_out}."
        say(used.format(**facts))
        shown = shown.sel(statistic="q50", drop=True)
    for note in facts.get("notes", ()):
        say(note)
    slices = Slice.all_of(shown.indexes, display.curves)
    if len(slices) > MOST_SLICES_DRAWN:
        say(
            f"The figure shows {MOST_SLICES_DRAWN} of {len(slices)} settings; the CSV has them all."
        )
    say(f"Wrote {' and '.join(str(out / name) for name in files)}")
    if as_json:
        records = frame.to_dict("records")
        print_json({"seed": seed, **facts, "conclusion": conclusion, "results": records})
    else:
        _print_excerpt(display.title.format(**facts), shown, slices[0], display.columns)
        print(f"{display.footnote}\n\n{conclusion}")


def _summary(result: xr.Dataset) -> xr.Dataset:
    summary = rj.sweep.summary(result).drop_vars("ok")
    if result.attrs["precision"] == "float64":
        return summary
    # The fits that float32 loses are those with the largest errors, so the rest would flatter.
    is_count = summary["statistic"].isin(["count", "failed", "infinite"])
    return summary.where((summary.sel(statistic="failed", drop=True) == 0) | is_count)


def _failure_notes(summary: xr.Dataset) -> list[str]:
    failed, count = (int(summary["id_error"].sel(statistic=s).sum()) for s in ("failed", "count"))
    if not failed:
        return []
    fits = f"{failed:,} of {failed + count:,} fits were too ill-conditioned"
    if summary.attrs["precision"] == "float32":
        return [
            f"{fits} for float32, as minimum-norm fits near d = n are. Their cells are blank, and "
            "the *_failed columns count them. --precision float64 resolves more."
        ]
    return [
        f"{fits} even for float64, as "
        "minimum-norm fits to few inputs are. They are left out; the *_failed columns count them."
    ]


def _print_excerpt(title: str, result: xr.Dataset, first: Slice, columns: dict[str, str]) -> None:
    """A few rows of one slice, the peak among them."""
    values = result[first.along].values
    shown = np.union1d(spread(values, 4), values[values == first.peak])
    picks = {first.along: shown}
    picks.setdefault(first.curves, spread(result[first.curves].values, 3))
    rows = result[list(columns)].sel(first.fixed, drop=True).sel(picks).to_dataframe(list(picks))
    rows = rows.reset_index()[[*picks, *columns]].rename(columns=columns)
    print_table(f"{title} at {first.description}", list(rows), rows.to_numpy().tolist())
