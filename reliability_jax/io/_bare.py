"""Predictions and labels as bare arrays, where only a file's name says what it holds."""

import re
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._text import argument
from reliability_jax.io._roles import KINDS, POINTS

_WORDS = {
    "logits": "logits?",
    "probs": "prob(s|as?|ability|abilities)?",
    "confidence": "confidences?|confs?",
    "quantiles": "quantiles?",
}
_PREDICTED = "preds?|predict(ed|ions?)?|forecasts?|y?hat|ypreds?"
_LABELS = "labels?|class(es)?"
_TRUTHS = "labels?|targets?|true|ytrue|truths?|actuals?|observed|gt|correct|outcomes?"
# Logs of probabilities, and spreads, are none of the kinds.
_OTHERS = "log|stds?|sd|sigmas?|vars?|variances?|errors?|residuals?"


def kind_in_name(path: Path) -> str:
    """The kind that a word in the file's name says, as in val_logits.npy."""
    if (kind := _kind(path)) is not None:
        return kind
    slip = " Its name suggests true values, which come second." if _says(path, _TRUTHS) else ""
    raise InputError(
        f"its name does not say what it holds, and its values never do.{slip} Give "
        f"{argument('kind')} as one of {', '.join(KINDS)}"
    )


def says_outcomes(labels: Path) -> bool:
    """Whether the file says if each answer was right, and not what the answer is."""
    return _says(labels, "correct(ness)?|outcomes?")


def check_names(first: Path, labels: Path) -> None:
    """Refuse two files whose names show that they are not predictions and then true values."""
    if first.exists() and first.samefile(labels):
        raise InputError("it is given as the true values too")
    holds_truth = _says(first, f"{_TRUTHS}|y") and _kind(first) is None
    predicts = _kind(labels) is not None and not _says(labels, _TRUTHS)
    if labels.suffix.lower() != ".npy":
        slip = _swapped(labels) if first.suffix.lower() == ".npy" else "Save them with numpy.save"
        raise InputError(f"the true values must be an .npy file, not {labels.name!r}. {slip}")
    if holds_truth and predicts and first.suffix.lower() == ".npy":
        raise InputError(f"its name suggests true values. {_swapped(labels)}")


def check_shapes(predictions: NDArray[Any], truth: NDArray[Any], labels: Path) -> None:
    """Refuse true values that are not one for each row, and name the likely slip."""
    if not predictions.ndim or truth.shape in (predictions.shape[:1], (len(predictions), 1)):
        return
    if truth.ndim == 2 and predictions.ndim == 1:
        slip = _swapped(labels)
    elif truth.ndim == 2 and truth.shape == predictions.shape:
        slip = "If the labels are one-hot, save labels.argmax(axis=1)"
    elif truth.ndim == 1 and predictions.shape[1:] == truth.shape:
        slip = "Are the predictions transposed? Their rows must come first"
    elif truth.ndim == 1:
        slip = "Are they of different splits, or was a last batch dropped from one?"
    else:
        slip = "If they are in batches, join those with numpy.concatenate"
    raise InputError(
        f"the predictions have the shape {predictions.shape}, so {labels.name!r} needs "
        f"{len(predictions):,} true values, but it has the shape {truth.shape}. {slip}"
    )


def _swapped(labels: Path) -> str:
    return f"Are the two files swapped? The predictions come first, and {labels.name!r} is second"


def _kind(path: Path) -> str | None:
    kinds = [kind for kind, words in _WORDS.items() if _says(path, words)]
    if len(kinds) > 1 or _says(path, _OTHERS):
        return None
    if kinds:
        return kinds[0]
    if _says(path, "means?|mu"):
        return "mean"
    if _says(path, _PREDICTED):
        return "predicted" if _says(path, _LABELS) else POINTS
    return None


def _says(path: Path, pattern: str) -> bool:
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path.stem)
    return any(re.fullmatch(pattern, word.lower()) for word in words)
