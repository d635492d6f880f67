"""Labels as people write them, matched to the classes of a model's outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax.io._names import as_text, listed, plain_name


def spelt(values: Any) -> pd.Series:
    """As text, in which "1", "1.0" and 1 are the same."""
    texts = as_text(pd.Series(values))
    numbers = pd.to_numeric(texts, errors="coerce")
    return texts.where(numbers.isna() | (numbers.abs() >= 1e15), as_text(numbers))


def label_numbers(labels: pd.Series, classes: Sequence[str], notes: list[str]) -> NDArray[np.int64]:
    """By name; or, if the classes are words and the labels numbers, by place."""
    texts, numbered = spelt(labels), [str(place) for place in range(len(classes))]
    places = pd.Index(classes).get_indexer(texts)
    plain = pd.Index([plain_name(name) for name in classes])
    if (places < 0).any() and plain.is_unique:
        places = np.where(places < 0, plain.get_indexer(texts.map(plain_name)), places)
    if (places < 0).all() and texts.isin(numbered).all() and not any(map(str.isdigit, classes)):
        notes.append(f"The labels count the classes from 0, in the order {listed(classes)}.")
        return pd.Index(numbered).get_indexer(texts)
    if (places < 0).any():
        raise ValueError(
            f"{(places < 0).sum():,} rows of {labels.name!r} have a label that is none of the "
            f"predicted classes: {listed(texts[places < 0].unique())}. "
            f"The classes are {listed(classes)}"
        )
    return places


def outcomes(labels: pd.Series, event: str, notes: list[str]) -> NDArray[np.int64]:
    """1 where the event came about. Unless its name is among two labels, they must be 0 and 1."""
    texts = spelt(labels).map(plain_name)
    named = texts == plain_name(event)
    if named.any() and texts.nunique() <= 2:
        notes.append(f"Class 1 is the label {event!r}.")
        return named.to_numpy(int)
    found = texts.map({"0": 0, "1": 1, "false": 0, "true": 1})
    if found.hasnans:
        raise ValueError(
            f"with one prediction for each row, {labels.name!r} must hold 0 and 1, or true and "
            f"false, but it has {listed(texts[found.isna()].unique())}"
        )
    return found.to_numpy(int)
