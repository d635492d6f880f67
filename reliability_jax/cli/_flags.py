"""The flags that several commands share, and the checks that go with them."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.models import OptionInfo

from reliability_jax._catalogue.metrics import NAMES
from reliability_jax._text import several


def panel_option(panel: str, text: str, metavar: str, default: str | bool = False) -> OptionInfo:
    """A flag, shown in the named part of the help."""
    option = typer.Option(help=text, metavar=metavar, rich_help_panel=panel, show_default=default)
    return cast(OptionInfo, option)


def _reading(text: str, metavar: str) -> OptionInfo:
    return panel_option("Reading a table", text, metavar)


Drop = Annotated[list[str] | None, _reading("Leave out; repeatable.", "COLUMN")]
Categorical = Annotated[list[str] | None, _reading("Keep as text; repeatable.", "COLUMN")]
Missing = Annotated[list[str] | None, _reading("A mark of missing; repeatable.", "TEXT")]
Delimiter = Annotated[str | None, _reading("Between cells, or 'tab'.", "CHARACTER")]
Decimal = Annotated[str | None, _reading("The decimal mark: . or ,", "CHARACTER")]
Encoding = Annotated[str | None, _reading("If not UTF-8: cp1252, utf-16, ...", "NAME")]
HeaderLine = Annotated[int | None, _reading("Line of the names; 0 if none.", "LINE")]
DataLine = Annotated[int | None, _reading("First line of data.", "LINE")]
DateFormat = Annotated[str | None, _reading("If the order is unclear: %d/%m/%Y", "FORMAT")]
READING = ("categorical", "missing", "delimiter", "decimal", "encoding", "header_line", "data_line")

Out = Annotated[Path, typer.Option(help="Folder for the results.", metavar="DIR")]
Seed = Annotated[int, typer.Option(help="Random seed.", min=0, max=2**32 - 1)]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")]
Precision = Annotated[
    str | None,
    typer.Option(
        help="float32 or float64.", metavar="NAME", show_default="float32 on a TPU, else float64"
    ),
]
Alpha = Annotated[
    float | None, typer.Option(help="Miscoverage of sets and intervals.", show_default="0.1")
]
Slices = Annotated[
    list[str] | None,
    typer.Option(help="Give figures for each of its values; repeatable.", metavar="COLUMN"),
]
_REQUIRE = f'Exit with 1 unless, say, "coverage>=0.85"; repeatable. Figures: {", ".join(NAMES)}.'
Require = Annotated[list[str] | None, typer.Option(help=_REQUIRE, metavar="BOUND")]


def given(options: dict[str, Any], names: Iterable[str] | None = None) -> dict[str, Any]:
    """The options, or the named ones, that the user set."""
    return {name: options[name] for name in names or options if options[name] not in (None, (), [])}


def flag(name: str) -> str:
    """As it is typed."""
    return "--" + name.replace("_", "-")


def command_line(context: typer.Context) -> str:
    """The command that repeats this run, without the flags that only say where results go."""
    options = given(context.params)
    files = [str(options.pop(name)) for name in ("file", "labels") if name in options]
    words = [str(context.info_name), *files]
    for name in (name for name in options if name not in ("out", "json")):
        for value in several(options[name]):
            words += [flag(name)] if value is True else [flag(name), str(value)]
    return shlex.join(["reliability-jax", *words])
