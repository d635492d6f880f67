"""What commands print: refusals, notes, tables and JSON."""

import sys
import traceback
from collections.abc import Callable, Sequence
from functools import wraps
from typing import ParamSpec

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from reliability_jax._errors import InputError
from reliability_jax._text import naming_flags, printable, strict_json
from reliability_jax.cli._flags import flag

P = ParamSpec("P")
# 1 is a requirement that is not met. The last is EX_SOFTWARE.
_BAD_INPUT, _OUR_FAULT = 2, 70


def reporting_errors(command: Callable[P, None]) -> Callable[P, None]:
    """The command, with messages that name its flags, and an exit status that says who erred."""

    @wraps(command)
    def run(*args: P.args, **options: P.kwargs) -> None:
        try:
            with naming_flags({name: flag(name) for name in options}):
                command(*args, **options)
        except (typer.Exit, BrokenPipeError):
            raise  # `main` ends quietly when the reader of our output has gone
        except (InputError, OSError, MemoryError) as error:
            say(f"Error: {str(error) or 'there is not enough memory'}")
            raise typer.Exit(_BAD_INPUT) from None
        except Exception:
            for line in traceback.format_exc().splitlines():
                say(line)
            say("This is a bug in reliability_jax, not a mistake of yours. Please report it.")
            raise typer.Exit(_OUR_FAULT) from None

    return run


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


def print_json(document: object) -> None:
    """Print strict JSON."""
    print(strict_json(document))


def _cell(value: float | str) -> Text:
    """As `Text`, in which Rich finds no markup."""
    if isinstance(value, str):
        return Text(printable(value))
    return Text(f"{value:.0f}" if 1e4 <= value < 1e7 else f"{value:.4g}")
