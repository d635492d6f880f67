"""Text and JSON that are safe to hand on. It imports nothing heavy, so refusals stay quick."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar, overload

T = TypeVar("T")
_NAMES_SHOWN = 20
_PLAIN_NUMBER = re.compile(r" *[-+]([0-9]+([.,][0-9]*)?|[.,][0-9]+)([eE][-+]?[0-9]+)?%? *")
_FLAGS: ContextVar[Mapping[str, str]] = ContextVar("flags")


@contextmanager
def naming_flags(flags: Mapping[str, str]) -> Iterator[None]:
    """Messages that are made meanwhile name these flags, {argument: flag}, and not the arguments.

    No finished message is searched or rewritten, so users' text in it stays as it is.
    """
    token = _FLAGS.set(flags)
    try:
        yield
    finally:
        _FLAGS.reset(token)


def named(name: str) -> str:
    """An argument as the subject of a message: its name, or its flag under a command."""
    return _FLAGS.get({}).get(name, name)


def argument(name: str, value: object = None) -> str:
    """What to give, for a message: `missing=` or `missing='x'`; under a command, `--missing x`."""
    if (flag := named(name)) == name:
        return f"{name}={'' if value is None else repr(value)}"
    if value is False:
        return flag.replace("--", "--no-")
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


def printable(text: str) -> str:
    """Control characters in users' text are shown, not obeyed."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def spreadsheet_safe(cell: object, *, keep_numbers: bool = False) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it.

    With `keep_numbers`, text that is plainly a number, such as -3.5, gets none.
    """
    if keep_numbers and isinstance(cell, str) and _PLAIN_NUMBER.fullmatch(cell):
        return cell
    formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell


def strict_json(document: object, indent: int | None = None) -> str:
    """NaN becomes null, and infinities "Infinity" and "-Infinity"."""
    return json.dumps(_strict(document), allow_nan=False, indent=indent)


def number(value: float) -> str:
    """Three digits, or the whole part of a larger number."""
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e9 else f"{value:.3g}"


def percent(share: float) -> str:
    """With a decimal only near the ends, where it matters."""
    return f"{share:.1%}" if 0 < share < 0.095 or 0.955 < share < 1 else f"{share:.0%}"


def listed(names: Iterable[str]) -> str:
    """Quoted names for a message, cut short if there are many."""
    names = list(names)
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(repr, names[:_NAMES_SHOWN])) + more


@overload
def several(values: Iterable[T]) -> list[T]: ...
@overload
def several(values: T | Iterable[T]) -> list[T]: ...
def several(values: object) -> object:
    """One value or many, as a list."""
    if not isinstance(values, Iterable) or isinstance(values, str | bytes):
        return [values]
    return [values] if getattr(values, "ndim", None) == 0 else list(values)


def _strict(value: object) -> object:
    if isinstance(value, dict):
        return {name: _strict(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else json.dumps(value)
    return value
