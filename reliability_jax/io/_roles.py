"""Which arrays or columns hold a model's outputs. Names decide it, and values never."""

import fnmatch
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import plain_name
from reliability_jax._text import argument, listed, several
from reliability_jax.io._levels import is_median
from reliability_jax.io._names import find_column

KINDS = ("logits", "probs", "confidence", "mean", "quantiles", "predicted")
# The role of a name such as y_pred, which fits both numbers and labels.
POINTS = "predictions"
_LABELS = "(true )?(label|target)s?|y( true)?|true class"
_OUTCOMES = "(is )?correct|outcomes?"
_OTHER_TRUTHS = (
    "(y )?(actuals?|obs|observed|observations?)|y ?(test|val|true)|(ground )?truth|gt|true( y)?"
    "|(true|actual|observed|gold) (value|label|class)s?|gold"
)
_USUAL = {
    "logits": "(y )?logits?",
    "probs": "(y |pred )?prob(s|as?|ability|abilities)?",
    "confidence": "confidences?|conf",
    "mean": "(y |pred )?means?|mu|loc",
    "std": "(y |pred )?(stds?|std ?dev)|sd|sigma|scale",
    "predicted": "pred(icted)? (label|class)s?|y pred|preds?|predictions?|predicted",
}
_FOR_EACH_CLASS = {"logits": "logits?", "probs": "prob(?:s|a|ability)?"}
_POINT = "y ?(preds?|hat|predicted)|preds?|predictions?|predicted|forecasts?"
# Without a standard deviation beside it, "loc" is more often a place.
_POINT_NAMES = {
    "mean": "(y |pred |predicted |forecast )?means?|mu|(pred|predicted) values?",
    "predicted": "(pred|predicted|prediction) (label|class|classe)s?|(label|class) pred(icted)?",
    POINTS: _POINT,
}
_OF_POINTS = f"((y|{_POINT}) )?"
_POINT_STD = f"{_OF_POINTS}(stds?|std ?dev|sd|sigma)"
_VARIANCE = f"{_OF_POINTS}(log ?)?var(iance)?s?"
_LEVEL = r"(\d*[. ])?\d+"
_QUANTILE = (
    rf"{_OF_POINTS}((q|p|quantiles?|percentiles?) ?{_LEVEL} ?%?|{_LEVEL} ?%|0?\.\d+|quantiles)"
)
_HALF = re.compile(r"(?<![\d.])(0?\.50*|0_50*|0?500?(\.0+)?)\W*$")
_ENDS = [f"{_OF_POINTS}{end}( bound)?" for end in ("(lower|lo|lwr)", "(upper|hi|upr)")]

# For each role, its columns. For logits and probs, each one's class, or "" if it names none.
Roles = dict[str, dict[str, str]]


def find_roles(
    names: Sequence[str],
    flags: Mapping[str, Any],
    labelled: bool | None,
    kind: str | None,
    *,
    lacks_target: bool = False,
) -> Roles:
    """The roles of the one kind of prediction in a file, which comes first.

    `kind` picks among those that are there. With `labelled=None`, there may be no target.
    """
    if labelled is None and flags.get("target") and not _has(names, flags["target"]):
        flags, lacks_target = {**flags, "target": None}, True
    roles = {role: _flagged(names, role, given) for role, given in flags.items() if given}
    free = [name for name in names if not any(name in own for own in roles.values())]
    kinds = _flagged_kinds(free, roles, kind) or _usual_kinds(free, kind, "std" in roles)
    if len(kinds) != 1:
        raise _no_one_kind(names, list(kinds), kind)
    (found,) = kinds
    for role, only in (("std", "mean"), ("predicted", "confidence")):
        if role in roles and found not in (role, only):
            raise InputError(f"{argument(role)} goes with {argument(only)}, but these are {found}")
    is_chosen = kind is not None or found in roles
    roles = kinds | roles
    if found == "mean" and "std" not in roles and (spreads := _spreads(free)):
        roles["std"] = _one_of(spreads, free, "std", "standard deviations")
    if found in ("mean", POINTS) and "std" not in roles and not is_chosen:
        _refuse_variances(free, next(iter(roles[found])))
    if labelled is False:
        return {role: own for role, own in roles.items() if role in (found, "std")}
    truths = _truths(free, f"{_LABELS}|{_OUTCOMES if found == 'confidence' else 'outcomes?'}")
    if lacks_target or (labelled is None and "target" not in roles and not truths):
        return {role: own for role, own in roles.items() if role != "predicted" or role == found}
    if found == "confidence":
        return roles | _outcome_roles(free, roles)
    if "target" not in roles:
        roles["target"] = _one_of(truths, free, "target", "true values")
    return roles


def predicted_labels(names: Sequence[str]) -> dict[str, str]:
    """The columns that may hold the answers which confidences are in."""
    return _matching(names, _USUAL["predicted"]) or _matching(names, _POINT)


def _flagged_kinds(free: Sequence[str], roles: Roles, kind: str | None) -> Roles:
    kinds = {own: roles[own] for own in (*KINDS, POINTS) if own in roles}
    # Beside confidences, predicted labels only say which rows were right.
    if len(kinds) > 1 or (kind != "predicted" and "predicted" in kinds and _has_confidence(free)):
        kinds.pop("predicted", None)
        kinds = kinds or {"confidence": _usual(free, "confidence")}
    if kinds and kind and kind not in kinds:
        raise InputError(f"{argument(next(iter(kinds)))} names predictions that are not {kind}")
    return kinds


def _has_confidence(names: Sequence[str]) -> bool:
    return bool(_matching(names, _USUAL["confidence"]))


def _usual_kinds(free: Sequence[str], kind: str | None, has_std: bool) -> Roles:
    """What says more comes first: whole distributions, then quantiles, then points."""
    points = {
        role: found for role, form in _POINT_NAMES.items() if (found := _matching(free, form))
    }
    if kind is not None:
        found = _of_kind(free, kind, points)
        return {kind: found} if found else {}
    kinds = {own: found for own in KINDS[:4] if (found := _usual(free, own))}
    if set(kinds) - {"mean"} or (kinds and (has_std or _spreads(free))):
        return kinds
    means = points.get("mean") or points.get(POINTS)
    # Beside a name such as "forecast", "scale" is as likely an input as a spread.
    if means and (has_std or _matching(free, _POINT_STD)):
        return {"mean": _one_of(means, free, "mean", "means")}
    if quantiles := _quantiles(free):
        return {"quantiles": quantiles}
    if len(every := [name for own in points.values() for name in own]) > 1:
        raise InputError(
            f"the predictions could be any of {listed(every)}. Name numbers with "
            f"{argument('mean')}, labels with {argument('predicted')}, or probabilities with "
            f"{argument('probs')}"
        )
    return points


def _of_kind(free: Sequence[str], kind: str, points: Roles) -> dict[str, str]:
    if kind == "quantiles":
        return _quantiles(free) or _ends(free)
    if kind not in _POINT_NAMES:
        return _usual(free, kind)
    found = points.get(kind) or points.get(POINTS) or _usual(free, kind)
    return _one_of(found, free, kind, "predictions")


def _no_one_kind(names: Sequence[str], kinds: list[str], asked: str | None) -> InputError:
    if kinds:
        cause = f"could be read as {' or '.join(kinds)}. Choose with {argument('kind')}, or name"
    else:
        cause = f"has none of the usual names{f' of {asked}' if asked else ''}. Name"
    ends = f" The ends of intervals need {argument('levels')}." if _ends(names) else ""
    return InputError(
        f"it {cause} the predictions with one of {', '.join(map(argument, KINDS))} (means may have "
        f"{argument('std')}).{ends} It has {listed(names)}"
    )


def _spreads(free: Sequence[str]) -> dict[str, str]:
    return _matching(free, _USUAL["std"]) or _matching(free, _POINT_STD)


def _refuse_variances(free: Sequence[str], mean: str) -> None:
    if variances := _matching(free, _VARIANCE):
        raise InputError(
            f"name the standard deviations with {argument('std')}: {listed(variances)} would be "
            f"their squares. To judge the points alone, give {argument('mean', mean)}"
        )


def _quantiles(free: Sequence[str]) -> dict[str, str]:
    found = _matching(free, _QUANTILE)
    if len(found) < 2:
        return _matching(free, "quantiles")  # an array
    if any(map(_HALF.search, found)):
        return found
    return {name: "" for name in free if name in found or is_median(name)}


def _ends(free: Sequence[str]) -> dict[str, str]:
    lower, upper = (_matching(free, form) for form in _ENDS)
    return lower | upper if len(lower) == len(upper) == 1 else {}


def _has(names: Sequence[str], name: str) -> bool:
    return plain_name(name) in map(plain_name, names)


def _truths(names: Sequence[str], usual: str) -> dict[str, str]:
    return _matching(names, usual) or _matching(names, _OTHER_TRUTHS)


def _outcome_roles(names: Sequence[str], roles: Roles) -> Roles:
    """Whether the model was right: from 0 and 1, or from the true and the predicted labels."""
    target = roles.get("target", {})
    said = _matching(names, _USUAL["predicted"])
    if "predicted" not in roles:
        if not target and (outcomes := _matching(names, _OUTCOMES)):
            return {"target": _one_of(outcomes, names, "target", "outcomes")}
        if target and (not said or _matching(list(target), _OUTCOMES)):
            return {}
        if target and not _matching(list(target), _LABELS):
            raise InputError(
                f"{listed(target)} could hold true labels, or whether {listed(said)} was right. "
                f"For the first give {argument('predicted')}, and for the second call it 'correct'"
            )
    instead = f", or 0 and 1 for wrong and right with {argument('target')}"
    return {
        "predicted": roles.get("predicted")
        or _one_of(predicted_labels(names), names, "predicted", "predicted labels", instead),
        "target": target or _one_of(_truths(names, _LABELS), names, "target", "true labels"),
    }


def _matching(names: Sequence[str], pattern: str) -> dict[str, str]:
    return {name: "" for name in names if re.fullmatch(pattern, plain_name(name))}


def _one_of(
    found: dict[str, str], names: Sequence[str], role: str, what: str, instead: str = ""
) -> dict[str, str]:
    if len(found) != 1:
        raise InputError(
            f"name the {what} with {argument(role)}{instead}: it could be any of "
            f"{listed(found or names)}"
        )
    return found


def _usual(names: Sequence[str], kind: str) -> dict[str, str]:
    whole = _matching(names, _USUAL[kind])
    if kind in _FOR_EACH_CLASS:
        form = re.compile(rf"(?is){_FOR_EACH_CLASS[kind]}(?:[ _.:-]|(?=\d))(.+)")
        whole |= {name: found[1] for name in names if (found := form.fullmatch(name))}
    if len(whole) > 1 and "" in whole.values():
        raise InputError(
            f"name the {kind} with {argument(kind)}: they could be any of {listed(whole)}"
        )
    return whole


def _flagged(names: Sequence[str], role: str, given: Any) -> dict[str, str]:
    """In a pattern such as "p_*", the star stands for the class. Several names may share a stem."""
    found: dict[str, str] = {}
    for text in several(given):
        if role not in (*_FOR_EACH_CLASS, "quantiles") or text in names or text.count("*") != 1:
            found[find_column(names, text)] = ""
            continue
        before, after = text.split("*")
        pattern = text.lower().replace("[", "[[]").replace("*", "?*")
        matches = [name for name in names if fnmatch.fnmatchcase(name.lower(), pattern)]
        if not matches:
            raise InputError(f"{argument(role, text)} matches none of {listed(names)}")
        found |= {name: name[len(before) : len(name) - len(after)] for name in matches}
    if role == "quantiles":
        return dict.fromkeys(found, "")
    if len(found) > 1 and "" in found.values():
        shared = os.path.commonprefix(list(found))  # noqa: RUF071
        # As in p_cat and p_cow, or p10 and p11; but "cat" and "cow" keep their c.
        numbered = all(re.fullmatch(r"\D*\d+", name) for name in found)
        stem = re.sub(r"\d*$" if numbered else "[^ _.:-]*$", "", shared)
        return {name: name.removeprefix(stem) for name in found}
    return found
