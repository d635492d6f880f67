"""Run a risk study, write its files and print its result."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import xarray as xr

import reliability_jax as rj
from reliability_jax.cli._messages import print_json, print_table, say
from reliability_jax.cli._runtime import loading_matplotlib
from reliability_jax.report._risk import slices

_GAUSSIAN_COLUMNS = {
    "id_risk": "ID\nrisk",
    "ood_risk": "OOD\nrisk",
    "gap_signal": "gap:\nsignal",
    "gap_variance": "gap:\nvariance",
    "id_honesty": "ID\nhonesty",
    "ood_honesty": "OOD\nhonesty",
}
_TABLE_COLUMNS = {
    f"{side}_{score}": f"{side.upper()}\n{label}"
    for score, label in [("error", "error"), ("nll", "NLL"), ("coverage", "coverage")]
    for side in ("id", "ood")
}


def gaussian(
    grid: dict[str, Any], *, out: Path, files: Sequence[str], seed: int, as_json: bool
) -> None:
    """The study on Gaussian designs."""
    study = partial(rj.studies.gaussian_risk, jax.random.key(seed), **grid)
    if _only_helps(study):
        return
    with jax.enable_x64(True), rj.io.replacing_files(out, *files) as (csv, png):
        with loading_matplotlib():
            result = study()
        frame = rj.report.tidy(result)
        frame.to_csv(csv, index=False)
        rj.report.risk_figure(result).savefig(png)
    if as_json:
        print_json({"seed": seed, **result.attrs, "results": frame.to_dict("records")})
    else:
        _print_excerpt("Exact means", result, _GAUSSIAN_COLUMNS)
        print("Honesty is real squared error over predictive variance: above 1 is overconfident.")
    _say_written(result, out, files)


def table(
    path: Path,
    reading: dict[str, Any],
    grid: dict[str, Any],
    *,
    out: Path,
    files: Sequence[str],
    seed: int,
    as_json: bool,
) -> None:
    """The study on a user's table."""
    target = reading.pop("target")
    read = rj.io.read_table(path, numeric=target, **reading)
    study = partial(rj.studies.table_risk, jax.random.key(seed), read.frame, target, **grid)
    if _only_helps(study):
        return
    with jax.enable_x64(True), rj.io.replacing_files(out, *files) as (csv, png):
        with loading_matplotlib():
            result = study()
        # Failures are reported below; a glyph that the font lacks is drawn as a box.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "failed cells|Glyph")
            summary = rj.sweep.summary(result).drop_vars("ok")
            rj.report.table_risk_figure(summary).savefig(png)
        frame = rj.report.tidy(summary)
        frame.to_csv(csv, index=False)

    notes = [*read.notes, *result.attrs["notes"], *_failure_notes(summary)]
    say(
        "Used {rows:,} rows and {inputs:,} inputs; each trial holds out {held_out}.".format(
            **result.attrs
        )
    )
    for note in notes:
        say(note)
    if as_json:
        records = frame.to_dict("records")
        print_json({"seed": seed, **result.attrs, "notes": notes, "results": records})
    else:
        medians = summary.sel(statistic="q50", drop=True)
        _print_excerpt(f"Medians of {result.attrs['trials']} trials", medians, _TABLE_COLUMNS)
        print("Error is mean squared, in the target's units. Honest intervals cover 0.9.")
    _say_written(summary, out, files)


def _only_helps(study: Callable[[], xr.Dataset]) -> bool:
    """Every process computes, but only the first reports."""
    if helps := jax.process_index() > 0:
        with jax.enable_x64(True):
            study()
    return helps


def _failure_notes(summary: xr.Dataset) -> list[str]:
    failed, count = (int(summary["id_error"].sel(statistic=s).sum()) for s in ("failed", "count"))
    if not failed:
        return []
    return [
        f"{failed:,} of {failed + count:,} fits were too ill-conditioned even for float64, as "
        "minimum-norm fits to few inputs are. They are left out; the *_failed columns count them."
    ]


def _print_excerpt(title: str, result: xr.Dataset, columns: dict[str, str]) -> None:
    rows = slices.excerpt(result, list(columns)).rename(columns=columns)
    title = f"{title} at {slices.describe(slices.settings(result)[0])}"
    print_table(title, list(rows), rows.to_numpy().tolist())


def _say_written(result: xr.Dataset, out: Path, files: Sequence[str]) -> None:
    settings = len(slices.settings(result))
    if settings > slices.MAX_BLOCKS:
        say(f"The figure shows {slices.MAX_BLOCKS} of {settings} settings; the CSV has them all.")
    say(f"Wrote {' and '.join(str(out / name) for name in files)}")
