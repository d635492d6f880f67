"""What commands print: refusals, notes, tables and JSON."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from reliability_jax._text import printable, strict_json


@contextmanager
def refusing_bad_input() -> Iterator[None]:
    """Turn an error in the user's input into one message and exit status 2."""
    try:
        yield
    except BrokenPipeError:
        raise  # Typer ends quietly when the reader of our output has gone
    except (ValueError, OSError, MemoryError) as error:
        say(f"Error: {error}")
        raise typer.Exit(2) from None


def say(message: str) -> None:
    """Print to standard error."""
    print(printable(message), file=sys.stderr)


def print_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[float | str]]) -> None:
    """Print numbers to four digits. A narrow terminal wraps the lines rather than cut a number."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(header, justify="right")
    for row in rows:
        table.add_row(*map(_cell, row))
    print(title)
    Console(width=160).print(table)


def print_json(document: Any) -> None:
    """Print strict JSON."""
    print(strict_json(document))


def _cell(value: float | str) -> Text:
    """As `Text`, in which Rich finds no markup."""
    if isinstance(value, str):
        return Text(printable(value))
    return Text(f"{value:.0f}" if 1e4 <= value < 1e7 else f"{value:.4g}")
