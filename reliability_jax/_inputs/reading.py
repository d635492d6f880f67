"""What can be refused before a table is opened, and with nothing heavy imported."""

from pathlib import Path

from reliability_jax._errors import InputError
from reliability_jax._text import argument, named

TAB_NAMES = ("tab", "\\t")
_LAST_LINE = 1_000_000_000


class TextColumn(InputError):
    """A column that must be numeric is text throughout, and not just in a few bad cells."""


def check_reading(
    path: Path,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    header_line: int | None = None,
    data_line: int | None = None,
) -> None:
    """Refuse a missing file, and options of `read_table` that no file could meet."""
    spelt_out = delimiter in TAB_NAMES
    if delimiter is not None and not spelt_out and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise InputError(f"{named('delimiter')} must be one character or 'tab', not {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise InputError(f"{named('decimal')} must be '.' or ',', but is {decimal!r}")
    try:
        "".encode(encoding)
    except (LookupError, UnicodeError):
        raise InputError(f"{argument('encoding', encoding)} is no encoding of text") from None
    for name, line, least in (("header_line", header_line, 0), ("data_line", data_line, 1)):
        if line is not None and not least <= line <= _LAST_LINE:
            raise InputError(f"{named(name)} must be from {least} to {_LAST_LINE:,}, not {line}")
    if not path.exists():
        raise FileNotFoundError(f"there is no file {str(path)!r}")
