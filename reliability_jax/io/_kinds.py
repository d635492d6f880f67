"""For each kind of prediction: from a file's columns to its numbers, targets and classes."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.stated import CONFIDENCE_CLASSES
from reliability_jax._numerics.allowed import FINITE, require
from reliability_jax._text import argument, listed
from reliability_jax.io._labels import in_one_spelling, label_numbers, one_hot, outcomes, spelt
from reliability_jax.io._levels import checked_levels, levels_in
from reliability_jax.io._prediction_files import Contents, Request
from reliability_jax.io._roles import POINTS, Roles

_MOST_NUMBERED_LABELS = 10
_LEVELS_SHOWN = 9

Columns = dict[str, NDArray[Any]]  # by role


class Stated(NamedTuple):
    """The arguments of `stated_predictive`, the targets, and the names of the classes."""

    numbers: Columns
    y: NDArray[Any] | None
    classes: list[str]


def stated(request: Request, contents: Contents, columns: Columns) -> Stated:
    """Notes are added to those of `contents`."""
    kind = next(iter(contents.roles))
    readers = {"mean": _means, "quantiles": _quantiles, "predicted": _labels}
    return (readers | {"confidence": _confidences}).get(kind, _classes)(request, contents, columns)


def with_points_settled(roles: Roles, columns: Columns, notes: list[str]) -> tuple[Roles, Columns]:
    """With the kind, numbers or labels, of a name such as y_pred, which fits both."""
    (name,) = roles[POINTS]
    kind = _kind_of_points(name, columns[POINTS], columns.get("target"), notes)
    return (
        {kind if role == POINTS else role: own for role, own in roles.items()},
        {kind if role == POINTS else role: own for role, own in columns.items()},
    )


def _kind_of_points(
    name: str, points: NDArray[Any], truth: NDArray[Any] | None, notes: list[str]
) -> str:
    """Here alone the values have a say."""
    if points.dtype.kind not in "biuf":
        return "predicted"
    has_words = truth is not None and truth.dtype.kind not in "biuf"
    values = np.unique(points.astype(float))
    if truth is not None and not has_words:
        values = np.union1d(values, truth)
    if (values == values.round()).all():
        if has_words:
            return "predicted"
        if len(values) <= _MOST_NUMBERED_LABELS:
            notes.append(
                f"Took {name!r} for labels, as all its values and targets are among {len(values)} "
                f"whole numbers. If they are amounts, give {argument('mean', name)}."
            )
            return "predicted"
    advice = f"If {name!r} holds probabilities, give {argument('probs', name)}"
    if has_words:
        raise InputError(f"the predictions are numbers, but the true values are not. {advice}")
    if truth is not None and np.isin(truth, (0, 1)).all():
        notes.append(f"The true values are all 0 or 1. {advice}.")
    return "mean"


def _means(request: Request, contents: Contents, columns: Columns) -> Stated:
    y = columns.get("target")
    if "std" in columns:
        return Stated({role: columns[role] for role in ("mean", "std")}, y, [])
    require("the predictions", columns["mean"], FINITE)
    contents.notes.append(
        "These are point predictions, with no standard deviation. If the file states its "
        f"uncertainty, name it with {argument('std')}, or with {argument('quantiles')} and "
        f"{argument('levels')}."
    )
    return Stated({"mean": _real(columns["mean"])}, None if y is None else _real(y), [])


def _quantiles(request: Request, contents: Contents, columns: Columns) -> Stated:
    names, values = list(contents.roles["quantiles"]), _real(columns["quantiles"])
    if values.ndim < 2:
        raise InputError(
            f"quantiles need two levels or more, but {names[0]!r} is one. To judge it as a point "
            f"prediction, give {argument('mean', names[0])}"
        )
    require("the quantiles", values, FINITE)
    given = contents.arrays.get("levels") if request.levels is None else request.levels
    if given is None and len(names) == 1:
        raise InputError(f"give the level of each column of {names[0]!r} with {argument('levels')}")
    levels = levels_in(names) if given is None else checked_levels(given, values.shape[1])
    shown = [f"{level:g}" for level in levels]
    if len(names) > 1:
        shown = [f"{level} ({name!r})" for level, name in zip(shown, names, strict=True)]
    if len(shown) > _LEVELS_SHOWN:
        shown = [*shown[:2], "...", shown[-1]]
    contents.notes.append(
        f"The levels are {', '.join(shown)}. Between and beyond them the distribution is filled in."
    )
    values = values[:, np.argsort(levels)]
    if crossed := (values[:, 1:] < values[:, :-1]).any(axis=1).sum():
        doubt = " With so many, check the levels." if 2 * crossed > len(values) else ""
        contents.notes.append(
            f"The quantiles cross in {crossed:,} of {len(values):,} rows, which are sorted.{doubt}"
        )
    y = _real(columns["target"]) if "target" in columns else None
    return Stated({"quantiles": np.sort(values, axis=1), "levels": np.sort(levels)}, y, [])


def _labels(request: Request, contents: Contents, columns: Columns) -> Stated:
    if request.classes == []:
        raise InputError("it predicts labels, where real numbers are needed")
    truth, predicted = _true_and_predicted(request, contents, columns)
    saved = contents.arrays.get("classes")
    named = None if saved is None else _class_names([], saved, saved.size)
    classes = request.classes or named
    probs, y, classes = one_hot(truth, predicted, classes, classes == named, contents.notes)
    contents.notes.append(
        "These are bare labels, so each counts as certain. If the file has probabilities, name "
        f"them with {argument('probs')} or {argument('confidence')}."
    )
    return Stated({"probs": probs}, y, classes)


def _confidences(request: Request, contents: Contents, columns: Columns) -> Stated:
    y = None
    if "predicted" in columns:
        truth, predicted = _true_and_predicted(request, contents, columns)
        y = np.asarray(truth == predicted, int)
    elif "target" in columns:
        y = outcomes(_series("target", contents, columns), "", contents.notes)
    return Stated({"confidence": columns["confidence"]}, y, list(CONFIDENCE_CLASSES))


def _classes(request: Request, contents: Contents, columns: Columns) -> Stated:
    """From logits or probabilities."""
    (kind, own), *_ = contents.roles.items()
    values, labels, wanted = columns[kind], list(own.values()), request.classes
    truth = _series("target", contents, columns) if "target" in columns else None
    if values.ndim == 1:
        classes = ["0", "1"] if labels[0] in ("", "1") else [f"not {labels[0]}", labels[0]]
        classes = wanted if wanted and wanted[1:] == classes[1:] else classes
        y = None if truth is None else outcomes(truth, labels[0], contents.notes)
        return Stated({kind: values}, y, classes)
    named = _class_names(labels, contents.arrays.get("classes"), values.shape[1])
    classes = _in_order(named, len(labels) > 1, wanted)
    if classes != named:
        values = values[:, pd.Index(named).get_indexer(classes)]
    y = None if truth is None else label_numbers(truth, classes, classes == named, contents.notes)
    return Stated({kind: values}, y, classes)


def _true_and_predicted(
    request: Request, contents: Contents, columns: Columns
) -> tuple[pd.Series | None, pd.Series]:
    predicted = _series("predicted", contents, columns)
    truth = _series("target", contents, columns) if "target" in columns else None
    as_typed = any(request.is_as_typed(own.name) for own in (predicted, truth) if own is not None)
    stand_in = predicted.iloc[:0] if truth is None else truth
    true, said = in_one_spelling(stand_in, predicted, as_typed, contents.notes)
    return None if truth is None else true, said


def _series(role: str, contents: Contents, columns: Columns) -> pd.Series:
    return pd.Series(columns[role], name=next(iter(contents.roles[role])))


def _real(values: NDArray[Any]) -> NDArray[Any]:
    """Differences of unsigned integers would wrap round."""
    return values if values.dtype.kind == "f" else values.astype(float)


def _in_order(named: list[str], are_columns: bool, wanted: Sequence[str] | None) -> list[str]:
    if wanted is not None and set(wanted) == set(named):
        return list(wanted)
    # By number, since a spreadsheet sorts logit_10 before logit_2.
    return sorted(named, key=Decimal) if are_columns and all(map(str.isdecimal, named)) else named


def _class_names(of_columns: list[str], saved: NDArray[Any] | None, count: int) -> list[str]:
    of_array = np.arange(count) if saved is None else saved.ravel().astype(str)
    names = list(spelt(of_columns if len(of_columns) > 1 else of_array))
    if len(set(names)) != len(names) or len(names) != count:
        raise InputError(f"{count} classes need as many distinct names, not {listed(names)}")
    return names
