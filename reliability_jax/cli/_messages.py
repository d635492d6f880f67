"""What commands print: refusals, notes, tables and JSON."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table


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
    """Print to standard error; control characters in users' text are shown, not obeyed."""
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in message), file=sys.stderr)


def print_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[float]]) -> None:
    """Print numbers to four digits. A narrow terminal wraps the lines rather than cut a number."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(header, justify="right")
    for row in rows:
        table.add_row(*(f"{v:.0f}" if 1e4 <= v < 1e7 else f"{v:.4g}" for v in row))
    print(title)
    Console(width=160).print(table)


def print_json(document: Any) -> None:
    """Print strict JSON: NaN becomes null, and infinities "Infinity" and "-Infinity"."""
    print(json.dumps(_strict(document), allow_nan=False))


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value
