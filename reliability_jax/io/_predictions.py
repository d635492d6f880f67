"""Saved predictions of any framework."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import clean
from reliability_jax._inputs.spellings import respellings, respelt
from reliability_jax._inputs.stated import stated_predictive
from reliability_jax._numerics.allowed import check_choice
from reliability_jax._text import argument, listed, named, several
from reliability_jax.io._kinds import Columns, stated, with_points_settled
from reliability_jax.io._prediction_files import (
    NUMBERS,
    REAL,
    Contents,
    Request,
    naming,
    read_contents,
    read_others,
)
from reliability_jax.io._roles import KINDS, POINTS, Roles
from reliability_jax.io._table import Reading
from reliability_jax.io._verbatim import slice_values

_TASKS = {"confidence": "confidence", "mean": "regression", "quantiles": "regression"}
_MATRICES = dict.fromkeys(("logits", "probs"), "(rows, classes) or (rows,)")
_MATRICES["quantiles"] = "(rows, levels)"


@dataclass(frozen=True, eq=False)
class Predictions:
    """What `rj.studies.score` takes.

    Attributes:
        predictive: A `Categorical`, a `Normal` or `Quantiles`; or a vector of confidences, or of
            point predictions.
        y: Labels from 0, real targets, or whether the model was right. None if none were read.
        classes: The name of each class.
        groups: Each row's group, if a column was named.
        notes: Sentences that say what the reader decided.
        arrays: The predictions in the file's own precision, by the keywords of a `SavedCalibrator`.
        task: "classification", "confidence" or "regression".
        kind: What was read: "logits", "probs", "confidence", "mean", "quantiles" or "predicted".
        slices: For each column that was named, each row's value as text.
        others: If asked for, the columns that are no predictions, as the text that the file has.
    """

    predictive: Any
    y: NDArray[Any] | None
    classes: tuple[str, ...]
    groups: NDArray[Any] | None
    notes: tuple[str, ...]
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    task: str = "classification"
    kind: str = "probs"
    slices: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)
    others: pd.DataFrame | None = field(default=None, repr=False)


def read_predictions(
    path: str | os.PathLike[str],
    *,
    logits: str | Iterable[str] = (),
    probs: str | Iterable[str] = (),
    confidence: str | None = None,
    mean: str | None = None,
    std: str | None = None,
    quantiles: str | Iterable[str] = (),
    levels: Sequence[float] | None = None,
    target: str | None = None,
    predicted: str | None = None,
    groups: str | None = None,
    slices: str | Iterable[str] = (),
    labels: str | os.PathLike[str] | None = None,
    kind: str | None = None,
    labelled: bool | None = True,
    classes: Sequence[str] | None = None,
    keep_others: bool = False,
    **reading: Any,
) -> Predictions:
    """Read an `.npz` or `.npy` of up to 1 GiB, or a table. Names say what the numbers are.

    Without arguments, the usual names are looked for: `logits` or `logit_CLASS`, `probs` or
    `prob_CLASS`, `confidence`, or `mean` and `std`; else the likes of `q05` and `q95`; else
    `prediction`; and `label`, `target`, `y` or `correct`.

    Args:
        path: The file.
        logits, probs: An array `(rows, classes)`; columns, or a pattern such as "p_*"; or one
            column, for class 1 of two.
        confidence: The model's probability of being right.
        mean, std: Of normal predictions. Means alone are point predictions.
        quantiles: An array `(rows, levels)`, columns, or a pattern.
        levels: One for each of those, between 0 and 1. By default their names give them.
        target: The true values. With `confidence`, 1 for right and 0 for wrong; or true labels, if
            there are `predicted` ones.
        predicted: Predicted labels. Without `confidence`, they become one-hot probabilities.
        groups: What related rows share, such as a patient's number.
        slices: Columns by whose values results are to be broken down.
        labels: An `.npy` file of the true values, in place of `target`.
        kind: "logits", "probs", "confidence", "mean", "quantiles" or "predicted": what an `.npy`
            holds, if its name does not say, or which to read from a file that has several.
        labelled: If false, targets and groups are not read and every row is kept. If None, targets
            are read if the file has any.
        classes: Put the classes in this order, and refuse others. `()` asks for real numbers.
        keep_others: Also give the columns that are no predictions.
        reading: The arguments of `read_table`, but `numeric`, `drop`, `like` and `verbatim`.

    Example:
        >>> _ = (scratch / "p.csv").write_text("prob_cat,prob_dog,label\\n.9,.1,cat\\n.3,.7,dog")
        >>> read = rj.io.read_predictions(scratch / "p.csv")
        >>> read.classes, read.y
        (('cat', 'dog'), array([0, 1]))
    """
    flags = {"logits": logits, "probs": probs, "confidence": confidence, "mean": mean, "std": std}
    flags |= {"quantiles": quantiles, "target": target, "predicted": predicted, "groups": groups}
    texts, marks = (several(reading.pop(name, ())) for name in ("categorical", "missing"))
    request = Request(
        Path(path),
        flags,
        kind or (None if levels is None else "quantiles"),
        None if labels is None or labelled is False else Path(labels),
        labelled if labelled is None else bool(labelled),
        None if classes is None else [clean(name) for name in classes],
        levels,
        texts,
        Reading(marks, **reading),
    )
    sliced = several(slices)
    _check(request, sliced)
    contents = read_contents(request)
    with naming(request.path):
        read, keep = _assembled(request, contents)
    if not (sliced or keep_others):
        return read
    columns, others = read_others(request, contents, len(keep), sliced, keep_others)
    notes = list(read.notes)
    found = {name: _slice(own[keep], name, request, notes) for name, own in columns.items()}
    others = others[keep].reset_index(drop=True) if keep_others else None
    return replace(read, notes=tuple(notes), slices=found, others=others)


def _check(request: Request, slices: list[str]) -> None:
    if request.kind is not None:
        check_choice(named("kind"), request.kind, KINDS)
    if request.levels is not None and request.kind != "quantiles":
        raise InputError(f"{argument('levels')} goes with quantiles, not with {request.kind}")
    if request.labels is not None and request.flags["target"]:
        raise InputError(f"give the true values as a file or with {argument('target')}, not both")
    if request.suffix == ".npy" and slices:
        raise InputError(
            f"{request.path.name}: it is one bare array, so it has none for {argument('slices')}"
        )


def _assembled(request: Request, contents: Contents) -> tuple[Predictions, NDArray[np.bool_]]:
    """The predictions, and which of the file's rows they are."""
    roles, arrays, notes = contents
    columns = _by_role(roles, arrays)
    keep = _rows_kept(request, roles, columns, notes)
    roles = {role: own for role, own in roles.items() if role in columns}
    if POINTS in roles:
        roles, columns = with_points_settled(roles, columns, notes)
    kind = next(iter(roles))
    if kind in REAL and "target" in columns and columns["target"].dtype.kind not in "biuf":
        raise InputError(f"{_brief(roles['target'])} must hold numbers, as the predictions do")
    read = "; ".join(f"{role} from {_brief(own)}" for role, own in roles.items())
    notes.insert(0, f"Read {read}.")
    numbers, y, classes = stated(request, Contents(roles, arrays, notes), columns)
    if request.classes is not None and request.classes != classes:
        both = classes, request.classes
        kinds = [f"the classes {listed(own)}" if own else "real numbers" for own in both]
        raise InputError(f"it predicts {kinds[0]}, where {kinds[1]} are needed")
    predictive: Any = numbers["mean"] if set(numbers) == {"mean"} else stated_predictive(**numbers)
    predictive = predictive.probs[:, 1] if kind == "confidence" else predictive
    task, groups = _TASKS.get(kind, "classification"), columns.get("groups")
    found = Predictions(predictive, y, tuple(classes), groups, tuple(notes), numbers, task, kind)
    return found, keep


def _rows_kept(
    request: Request, roles: Roles, columns: Columns, notes: list[str]
) -> NDArray[np.bool_]:
    """Those with a target, if there are targets. The others are taken out of `columns`."""
    kind = next(iter(roles))
    if request.labelled is None and not _has_targets(columns):
        why = f"{_brief(roles['target'])} is empty" if "target" in roles else "it has none"
        if "target" not in roles and request.flags["target"]:
            why = f"it has no column {request.flags['target']!r}"
        notes.append(f"Read no true values, as {why}. Every row is kept.")
        for role in {"target", "predicted"} - {kind}:
            columns.pop(role, None)
    if kind in ("predicted", POINTS):  # in an array of text, a gap is an empty string
        for role in {kind, "target"} & set(columns):
            if columns[role].dtype.kind == "U":
                columns[role] = columns[role].astype(object)
                columns[role][columns[role] == ""] = None
    keep: NDArray[np.bool_] = pd.notna(columns.get("target", np.zeros(len(columns[kind]))))
    if not keep.all():
        notes.append(f"Left out {(~keep).sum():,} rows, as their target is missing.")
    for role, values in list(columns.items()):
        _require_present(values, keep, list(roles[role]))
        columns[role] = values if keep.all() else values[keep]
    if not keep.any():
        raise InputError("it has no rows with a target" if len(keep) else "it has no rows")
    return keep


def _has_targets(columns: Columns) -> bool:
    values = columns.get("target", np.empty(0))
    return bool((values != "" if values.dtype.kind == "U" else pd.notna(values)).any())


def _slice(texts: pd.Series, name: str, request: Request, notes: list[str]) -> NDArray[Any]:
    values = slice_values(texts, request.reading.marks)
    if not request.is_as_typed(name):
        remedy = f"{argument('categorical', name)} keeps them apart."
        changes, said = respellings(values, repr(name), remedy)
        values = respelt(values, changes)
        notes += said
    return np.asarray(values, object)


def _by_role(roles: Roles, arrays: dict[str, NDArray[Any]]) -> Columns:
    """Vectors; or for logits, probs and quantiles, perhaps a matrix."""
    first = next(iter(next(iter(roles.values()))))
    rows, columns = arrays[first].shape[:1], {}
    for role, own in roles.items():
        parts = []
        for name in own:
            values = arrays[name]
            values = values[:, 0] if values.shape[1:] == (1,) else values
            most = 2 if role in _MATRICES and len(own) == 1 else 1
            if values.shape[:1] != rows or not 1 <= values.ndim <= most or 0 in values.shape[1:]:
                needed = _MATRICES[role] if most == 2 else "one value for each row"
                shape = f"{name!r} has the shape {values.shape}"
                if name != first:
                    shape += f", beside {first!r} of shape {arrays[first].shape}"
                elif values.ndim == 2 and role in ("mean", "predicted", POINTS):
                    needed += f". If these are for classes, give {_for_classes(name)}"
                raise InputError(f"{shape}; it needs {needed}")
            if role in NUMBERS and values.dtype.kind not in "biuf":
                raise InputError(f"{name!r} must hold numbers, not {values.dtype}")
            parts.append(values)
        columns[role] = parts[0] if len(parts) == 1 else np.stack(parts, axis=1)
    return columns


def _for_classes(name: str) -> str:
    return f"{argument('logits', name)} or {argument('probs', name)}"


def _require_present(values: NDArray[Any], keep: NDArray[np.bool_], names: list[str]) -> None:
    gaps = pd.isna(values).reshape(len(values), -1 if len(values) else 0) & keep[:, None]
    if gaps.any():
        row, column = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"{names[column if len(names) > 1 else 0]!r} is missing in row {row + 1:,} of the "
            f"data: {gaps.any(axis=1).sum():,} of the {len(gaps):,} rows hold NaN or nothing. "
            "Correct or remove them"
        )


def _brief(names: Iterable[str]) -> str:
    first, *rest = names
    return f"{len(rest) + 1:,} columns, {first!r} to {rest[-1]!r}" if rest else repr(first)
