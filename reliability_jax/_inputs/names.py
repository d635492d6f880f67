"""Column names and values as people type them."""

import re
import unicodedata
from collections.abc import Iterable
from numbers import Integral, Real

import numpy as np
import pandas as pd

MISSING_MARKS = ("", "na", "n/a", "nan", "#n/a", "<na>", "null", "none", "?", ".")
# How a gap is shown where it counts as a value, as among groups.
MISSING = "(missing)"
_SPACES = str.maketrans("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}", "  ")


def clean(text: str) -> str:
    """Without the differences that nobody can see. A reader does this to all of a file's text."""
    return unicodedata.normalize("NFC", text.translate(_SPACES)).strip()


def plain_name(name: str) -> str:
    """The name without its letter case, or the difference between spaces, `_` and `-`."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name).casefold()).strip()


def as_text(column: pd.Series) -> pd.Series:
    """Values as they would be typed, so 1.0 is "1". Missing ones stay missing."""

    def spell(value: object) -> str:
        if isinstance(value, Integral):  # a long id keeps every digit
            return str(int(value))
        return f"{float(value):.15g}" if isinstance(value, Real | np.bool_) else str(value)

    return column.astype(object).map(spell, na_action="ignore").astype(object)


def with_categories(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The named columns of text as categorical ones, in which every spelling stays a value."""
    named = set(map(plain_name, names))
    texts = [name for name in frame.select_dtypes(exclude="number") if plain_name(name) in named]
    return frame.astype(dict.fromkeys(texts, "category"))


def stacked(first: pd.DataFrame, *others: pd.DataFrame) -> pd.DataFrame:
    """Their rows in turn. A column that is categorical in the first stays so."""
    kinds = dict.fromkeys(first.select_dtypes("category"), "category")
    return pd.concat([first, *others], ignore_index=True).astype(kinds)
