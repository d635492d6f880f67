"""How `audit` and `score` end: their files, what they print, and the release gate."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import jax
import typer
import xarray as xr

import reliability_jax as rj
from reliability_jax._text import printable
from reliability_jax.cli._messages import print_table, say
from reliability_jax.report._page.words import meanings, shown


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
        """In float64. A locked folder costs no work."""
        with rj.io.replacing_files(self.out), jax.enable_x64(True):
            yield

    def finish(self, result: xr.Dataset, notes: Sequence[str]) -> None:
        """The report is kept even if a requirement names something that it lacks."""
        result = result.assign_attrs(notes=[*notes, *result.attrs["notes"]])
        checked = None
        try:
            checked = rj.studies.check_requirements(result, self.requirements)
        finally:
            paths = rj.report.write_report(
                result, self.out, title=self.title, command=self.command, requirements=checked
            )
            say(f"Wrote {', '.join(map(str, paths))}")
        if self.as_json:
            print(paths[1].read_text("utf-8"))
        else:
            _print_summary(result)
        for row in checked.itertuples():
            say(
                f"{'Met' if row.met else 'NOT MET'}: {row.requirement} at {row.domain}, "
                f"where it is {row.measured:.4g} ({row.model}, {row.treatment})"
            )
        if not checked["met"].all():
            raise typer.Exit(1)


def _print_summary(result: xr.Dataset) -> None:
    width = min(shutil.get_terminal_size().columns, 100)
    failures = [f"{name} failed: {why}." for name, why in result.attrs["failures"].items()]
    for text in [*(found["text"] for found in result.attrs["findings"]), *failures]:
        print(textwrap.fill(printable(text), width, initial_indent="- ", subsequent_indent="  "))
    chosen = result.sel(model=result.attrs["model"], statistic="value")
    mended = result.attrs["recalibration"]
    columns = [
        ("raw", "error"),
        ("raw", "ece"),
        (mended, "ece"),
        ("conformal", "coverage"),
        ("conformal", "width"),
    ]
    columns = list(dict.fromkeys([*columns, ("weighted", "coverage")]))
    columns = [(treatment, name) for treatment, name in columns if treatment in result["treatment"]]
    titles = {name: words[0] for name, words in meanings(result).items()} | {"ece": "ECE"}
    rows = [
        [
            domain,
            f"{chosen['rows'].sel(domain=domain).item():,}",
            *(
                shown(result, name, chosen[name].sel(domain=domain, treatment=t).item())
                for t, name in columns
            ),
        ]
        for domain in result["domain"].values.tolist()
    ]
    print_table("", ["domain", "rows", *(f"{t}\n{titles[name]}" for t, name in columns)], rows)
