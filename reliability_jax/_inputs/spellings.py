"""Values that differ only in letter case or Unicode form, and whether they are one value."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import pandas as pd

from reliability_jax._text import listed

_SHOWN = 5
_FEWEST_CODES = 20
_FEWEST_LETTERS, _MOST_MISTYPED_LETTERS = 3, 8
_MOST_SLIPS = 0.2  # of the rows of the letters that come in both cases
_GENOTYPE = re.compile(r"(?:([a-z])\1)+")


def caseless(text: str) -> str:
    """What all spellings of a value share."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def respellings(values: pd.Series, place: str, remedy: str) -> tuple[dict[str, str], list[str]]:
    """{a rarer spelling: the commonest}, and notes. Where case has a meaning, it is kept.

    `place` is the values' name in the notes, and `remedy` says how to keep spellings apart.
    """
    counts = _text_counts(values)
    if not (alike := _spellings(counts, caseless)):
        return {}, []
    notes = []
    if reason := _why_case_matters(counts, alike):
        notes.append(
            f"In {place}, letter case tells values apart, as in {listed(alike[0])}, since {reason}."
        )
        alike = _spellings(counts, partial(unicodedata.normalize, "NFC"))
    changes = {rarer: commonest for commonest, *others in alike for rarer in others}
    if changes:
        shown = [f"{old!r} ({counts[old]:,}) as {new!r}" for old, new in changes.items()]
        more = f", and {len(shown) - _SHOWN:,} more likewise" if len(shown) > _SHOWN else ""
        notes.append(
            f"In {place}, read {', '.join(shown[:_SHOWN])}{more}: they differ only in letter case "
            f"or Unicode form. {remedy}".rstrip()
        )
    return changes, notes


def spellings_in(values: pd.Series) -> list[list[str]]:
    """The spellings of each value that has several, the commonest first."""
    return _spellings(_text_counts(values), caseless)


def respelt(values: pd.Series, changes: dict[str, str]) -> pd.Series:
    """With the changes of `respellings`, and the same dtype."""
    if not changes:
        return values
    values, rarer = values.copy(), values.isin(list(changes)).to_numpy()
    values[rarer] = [changes[text] for text in values[rarer]]
    return values


def _text_counts(values: pd.Series) -> dict[str, int]:
    counts = values.value_counts(sort=False)
    return {text: count for text, count in counts.items() if isinstance(text, str) and count}


def _spellings(counts: dict[str, int], key: Callable[[str], str]) -> list[list[str]]:
    groups = defaultdict(list)
    for text in counts:
        groups[key(text)].append(text)
    # Ties go by the alphabet, so that the order of the rows changes nothing.
    several = (group for group in groups.values() if len(group) > 1)
    return sorted(sorted(group, key=lambda text: (-counts[text], text)) for group in several)


def _why_case_matters(counts: dict[str, int], alike: list[list[str]]) -> str | None:
    letters = [group for group in alike if len(group[0]) == 1]
    rows = sum(counts[text] for group in letters for text in group)
    rarer = rows - sum(counts[group[0]] for group in letters)
    if len(letters) > _MOST_MISTYPED_LETTERS or (
        len(letters) >= _FEWEST_LETTERS and rarer > _MOST_SLIPS * rows
    ):
        return "it holds many single letters in both cases"
    if all(_GENOTYPE.fullmatch(text.lower()) for text in counts):
        return "they are pairs of letters, as genotypes are"
    if len(counts) < _FEWEST_CODES:
        return None
    mostly_distinct = 2 * len(counts) > sum(counts.values())
    mixed = sum(bool(re.search(r"[a-z]\d*[A-Z]", text)) for text in counts)
    return "they are codes or free text" if mostly_distinct or 2 * mixed > len(counts) else None
