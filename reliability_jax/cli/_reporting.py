"""How `audit` and `score` end: their files, what they print, and the release gate."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import typer
import xarray as xr

import reliability_jax as rj
from reliability_jax._catalogue.metrics import Metric, metrics_in
from reliability_jax._errors import InputError
from reliability_jax._inputs.bounds import gate_line, gated_verdict
from reliability_jax._text import printable
from reliability_jax.cli._messages import print_table, say

# Files that only some runs write. One may be the user's own, so it is named and not removed.
_EXTRA_FILES = {"audit": ["predictions.csv"], "score": ["calibrated.csv", "calibrated.npz"]}


@dataclass(frozen=True)
class Reporting:
    """What the report says of its run, where it goes, and the bounds that it must meet."""

    title: str
    command: str
    requirements: Sequence[str]
    out: Path
    as_json: bool

    @contextmanager
    def running(self) -> Iterator[None]:
        """A locked folder costs no work."""
        with rj.io.replacing_files(self.out):
            yield

    def finish(self, result: xr.Dataset, notes: Sequence[str]) -> None:
        """A requirement that names something which the report lacks is bad input.

        The report is then kept, to show what it has, unless that would replace an earlier one.
        """
        result = result.assign_attrs(notes=[*notes, *result.attrs["notes"]])
        try:
            checked = rj.studies.check_requirements(result, self.requirements)
        except InputError:
            earlier = (f"{result.attrs['study']}.*", "calibrator.json", "predictions.csv")
            if not any(any(self.out.glob(name)) for name in earlier):
                self._write(result, None)
            raise
        paths = self._write(result, checked)
        lines = checked.to_dict("records")
        if self.as_json:
            print(paths[1].read_text("utf-8"))
        else:
            print_verdict(result, lines)
            _print_summary(result)
        close_gate(lines)

    def _write(self, result: xr.Dataset, checked: pd.DataFrame | None) -> list[Path]:
        paths = rj.report.write_report(
            result, self.out, title=self.title, command=self.command, requirements=checked
        )
        say(f"Wrote {', '.join(map(str, paths))}")
        for path in (self.out / name for name in _EXTRA_FILES[result.attrs["study"]]):
            if path.exists() and path not in paths:
                say(f"Warning: {path} is not from this run, so this report does not describe it.")
        return paths


def close_gate(checked: Sequence[dict[str, Any]]) -> None:
    """Say what each requirement judged, and exit with 1 unless all are met."""
    for row in checked:
        say(f"{'Met' if row['met'] else 'NOT MET'}: {gate_line(row)}")
    if not all(row["met"] for row in checked):
        raise typer.Exit(1)


def print_verdict(result: xr.Dataset, checked: Sequence[dict[str, Any]]) -> None:
    """The top of the page."""
    top = gated_verdict(result.attrs["verdict"], checked)
    _print_wrapped(f"Can I use it? {top['answer']} {top['evidence']}")
    _print_wrapped(f"Where does it fail? {top['fails']}")
    _print_wrapped(f"What should I do? {top['advice']}")
    print()


def _print_wrapped(text: str, bullet: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, 100)
    print(textwrap.fill(printable(text), width, initial_indent=bullet, subsequent_indent="  "))


def _print_summary(result: xr.Dataset) -> None:
    failures = [f"{name} failed: {why}." for name, why in result.attrs["failures"].items()]
    for text in [*(found["text"] for found in result.attrs["findings"]), *failures]:
        _print_wrapped(text, "- ")
    chosen = result.sel(model=result.attrs["model"], statistic="value")
    columns: dict[tuple[str, str], Metric] = {}
    for kind in ("raw", "recalibrated", "conformal", "weighted"):
        treatment = result.attrs["recalibration"] if kind == "recalibrated" else kind
        for name, metric in metrics_in(result).items():
            is_needed = name != "estimated_error" or "unlabelled" in result["kind"]
            if kind in metric.printed and treatment in result["treatment"] and is_needed:
                columns[treatment, name] = metric
    rows = []
    for domain in result["domain"].values.tolist():
        own = chosen.sel(domain=domain)
        figures = (m.shown(own[name].sel(treatment=t).item()) for (t, name), m in columns.items())
        if any(cells := list(figures)):
            rows.append([domain, f"{own['rows'].item():,}", *cells])
    headers = (f"{treatment}\n{m.short or m.title}" for (treatment, _), m in columns.items())
    print_table(f"Computed in {result.attrs['precision']}:", ["domain", "rows", *headers], rows)
