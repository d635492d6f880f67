"""Labels as people write them, matched to the classes of a model's outputs."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import MISSING_MARKS, as_text, plain_name
from reliability_jax._inputs.spellings import respellings, respelt, spellings_in
from reliability_jax._text import argument, listed

_TRUTHS = {"false": "0", "true": "1"}
_MOST_CELLS = 100_000_000


def spelt(values: Any) -> pd.Series:
    """As text, in which "1", "1.0" and 1 are the same."""
    column = pd.Series(values)
    places, distinct = pd.factorize(column.astype(object), use_na_sentinel=False)
    texts = as_text(pd.Series(distinct, dtype=object))
    numbers = pd.to_numeric(texts, errors="coerce") + 0  # rounding can leave -0.0
    texts = texts.where(numbers.isna() | (numbers.abs() >= 1e15), as_text(numbers))
    return pd.Series(texts.to_numpy()[places], column.index, object, column.name)


def label_numbers(
    labels: pd.Series, classes: list[str], by_place: bool, notes: list[str]
) -> NDArray[np.int64]:
    """By name; or, if `by_place` and the classes are words and the labels numbers, by place."""
    texts, numbered = spelt(labels), [str(place) for place in range(len(classes))]
    places: NDArray[np.int64] = pd.Index(classes).get_indexer(texts)
    plain = pd.Index([_folded(name) for name in classes])
    if (places < 0).any() and plain.is_unique:
        exact, places = places, np.where(places < 0, plain.get_indexer(texts.map(_folded)), places)
        if (loose := places != exact).any():
            first = int(loose.argmax())
            notes.append(
                f"In {labels.name!r}, {loose.sum():,} labels match a class but for letter case or "
                f"spacing, as {texts.iloc[first]!r} does {classes[places[first]]!r}."
            )
    if (places < 0).all() and texts.isin(numbered).all() and not any(map(str.isdigit, classes)):
        if not by_place:
            raise InputError(
                "its labels are numbers, and its classes stand in another order than those of the "
                "first file. Put them in the same order, or write the labels as names"
            )
        notes.append(f"The labels count the classes from 0, in the order {listed(classes)}.")
        return np.asarray(pd.Index(numbered).get_indexer(texts))
    if (places < 0).any():
        advice = (
            ". Count labels from 0, and remove rows that have none" if classes == numbered else ""
        )
        raise InputError(
            f"{(places < 0).sum():,} rows of {labels.name!r} have a label that is none of the "
            f"predicted classes: {listed(texts[places < 0].unique())}. "
            f"The classes are {listed(classes)}{advice}"
        )
    return places


def outcomes(labels: pd.Series, event: str, notes: list[str]) -> NDArray[np.int64]:
    """1 where the event came about: where the label is its name, or else is 1 or true."""
    for alike in spellings_in(labels)[:2]:
        notes.append(f"In {labels.name!r}, {listed(alike)} count as one label.")
    texts, event = spelt(labels).map(_folded).replace(_TRUTHS), _folded(spelt([event or "1"])[0])
    event, present = _TRUTHS.get(event, event), set(texts)
    if present <= {"0", "1"} and not event.lstrip("-").isdigit():
        event = "1"
    if len(present | {event}) > 2 or (event == "1" and not present <= {"0", "1"}):
        needed = "0 and 1, or true and false" if event == "1" else f"{event!r} and one other label"
        raise InputError(
            f"with one prediction for each row, {labels.name!r} must hold {needed}, but it has "
            f"{listed(sorted(present))}"
        )
    return np.asarray(texts == event, int)


def one_hot(
    truth: pd.Series | None,
    predicted: pd.Series,
    classes: list[str] | None,
    by_place: bool,
    notes: list[str],
) -> tuple[NDArray[np.float64], NDArray[np.int64] | None, list[str]]:
    """Bare labels as probabilities; the true labels' numbers; and the classes, unless given."""
    if classes is None:
        labels = set(spelt(predicted)) | set(() if truth is None else spelt(truth))
        numbers = pd.to_numeric(pd.Series(sorted(labels)), errors="coerce")
        classes = sorted(labels, key=None if numbers.hasnans else float)
        if marks := [label for label in classes if label.lower() in MISSING_MARKS]:
            notes.append(
                f"{listed(marks)} counts as a class, unless given as {argument('missing')}."
            )
    if len(classes) < 2:
        raise InputError(f"it has only the label {listed(classes)}, so there is nothing to judge")
    if len(predicted) * len(classes) > _MOST_CELLS:
        raise InputError(
            f"its {len(classes):,} labels in {len(predicted):,} rows are past the limit of "
            f"{_MOST_CELLS:,} rows x classes. If they are amounts, give {argument('mean')}"
        )
    probs = np.zeros((len(predicted), len(classes)))
    probs[np.arange(len(probs)), label_numbers(predicted, classes, by_place, notes)] = 1
    return probs, None if truth is None else label_numbers(truth, classes, by_place, notes), classes


def in_one_spelling(
    truth: pd.Series, predicted: pd.Series, as_typed: bool, notes: list[str]
) -> tuple[pd.Series, pd.Series]:
    """True and predicted labels that are equal where they mean one class."""
    true, said = spelt(truth), spelt(predicted)
    # Case is forgiven, unless it tells classes apart, as with letters.
    if letters := [group for group in spellings_in(said) if len(group[0]) == 1]:
        notes.append(f"{listed(letters[0])} stay apart as labels, since the model predicts each.")
    elif not as_typed:
        remedy = f"{argument('categorical', truth.name)} keeps them apart."
        changes, remarks = respellings(pd.concat([true, said]), "the labels", remedy)
        true, said = respelt(true, changes), respelt(said, changes)
        notes += remarks
    true_names, said_names = ({_folded(v): v for v in own.unique()} for own in (true, said))
    if len(true_names) == true.nunique() and len(said_names) == said.nunique():
        said = said.map({v: true_names.get(folded, v) for folded, v in said_names.items()})
    if len(true) and not set(true) & set(said):
        raise InputError(
            f"the true labels ({listed(true.unique())}) and the predicted ones "
            f"({listed(said.unique())}) have no value in common: write them one way"
        )
    return true, said


def _folded(label: str) -> str:
    """Without case or spacing. The signs of -1 and of A- stay."""
    return plain_name(label) if label[:1].isalpha() and label[-1].isalnum() else label.casefold()
