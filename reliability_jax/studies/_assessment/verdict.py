"""The top of a report: can I use it, where does it fail, and what should I do."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from reliability_jax._text import number, percent
from reliability_jax.studies._assessment.domains import ID
from reliability_jax.studies._assessment.findings import (
    FALSE_ALARM,
    HARMLESS,
    HARMS,
    Finding,
    Narrator,
    paired_side,
)

# The page adds the three questions, and perhaps a word on the requirements, and stays under 150.
_MOST_WORDS = {"evidence": 40, "fails": 40, "advice": 42}
# Topics, from the one that matters most.
# fmt: off
_URGENCY = (
    "swapped", "calibrator", "own_model", "acceptance", "shift", "slip", "correction", "unlabelled",
    "advice", "rival", "slice", "conformal",
)
# fmt: on


class Standing(NamedTuple):
    """How a model compares with the constant guess.

    Attributes:
        claim: "beats_constant", "beats_constant_if_recalibrated" or "no_better_than_constant".
        text: The comparison, as a sentence.
    """

    claim: str
    text: str


def standing(tell: Narrator, domain: str) -> Standing:
    """By the proper score, the error or the AUC, on the rows that may judge the raw predictions."""

    def side(name: str, constant: str, domain: str = domain, treatment: str = "raw") -> int:
        if constant not in tell.cells[domain, tell.method, "raw"].figures:
            return 0
        own, guess = tell.figure(domain, name, treatment), tell.figure(domain, constant, "raw")
        return paired_side(own, guess, FALSE_ALARM)

    score = tell.score.name
    by_score, by_error = side(score, "constant_score"), side("error", "constant_error")
    if tell.method in tell.bare:  # the spread is ours, and so is what it gains
        by_score = by_error
    scores = [number(tell.figure(domain, name, "raw").value) for name in (score, "constant_score")]
    text = f"its {tell.score.title} is {scores[0]}, and a constant's {scores[1]}"
    if tell.task != "confidence":
        own, guess = (tell.figure(domain, k, "raw").value for k in ("error", "constant_error"))
        errors = f"its {tell.error_name} is {tell.error(own)}, and a constant's {tell.error(guess)}"
        text = errors if tell.method in tell.bare else f"{errors}; {text}"
    subject = "Its confidence is" if tell.task == "confidence" else "It is"
    # Of a rare class, the ranking shows skill long before a score does.
    area = tell.cells[domain, tell.method, "raw"].figures.get("auc")
    ranks = area is not None and area.side(0.5, FALSE_ALARM) > 0 and area.value > 0.5 + HARMLESS
    if area is not None and ranks and by_score >= 0:
        text += f"; but its AUC is {area.value:.2f}, where guessing gives 0.5"
    if by_score < 0 or by_error < 0 or (ranks and by_score == 0):
        return Standing("beats_constant", f"{subject} better than a constant guess: {text}.")
    mended = side("error", "constant_error", ID, tell.recalibration)
    if tell.method not in tell.bare:
        mended = side(score, "constant_score", ID, tell.recalibration)
    if ranks or mended < 0:
        opening = f"{subject} better than a constant guess only once recalibrated. As given,"
        return Standing("beats_constant_if_recalibrated", f"{opening} {text}.")
    return Standing(
        "no_better_than_constant", f"{subject} no better than a constant guess: {text}."
    )


def verdict(
    tell: Narrator, domain: str, against: Standing, findings: Sequence[Finding], warnings: int
) -> dict[str, Any]:
    """`usable` and `claims` are for programs. The others are sentences, from the findings'."""
    ordered = sorted(
        findings, key=lambda f: _URGENCY.index(f["topic"]) if f["topic"] in _URGENCY else 99
    )
    claims = {claim for found in findings for claim in found["claims"]}
    if "advice" in (found["topic"] for found in findings):  # it must not follow with "Use it"
        ordered = [f for f in ordered if f["topic"] != "method" or "beaten" in f["claims"]]
    if any(found.get("slice", "").startswith("class ") for found in findings):  # once is enough
        ordered = [found for found in ordered if "class_undercovered" not in found["claims"]]
    fails, advice = ([found[k] for found in ordered if found[k]] for k in ("brief", "remedy"))
    evidence = _evidence(tell, domain)
    if "classes_swapped" in claims:
        usable, answer = "no", "No."
        evidence, advice = [fails[0], _error(tell, domain, "As given, its")], advice[:1]
        fails = ["Wherever those classes occur, until they are put right."]
    elif against.claim == "no_better_than_constant" and tell.task != "confidence":
        usable, answer, evidence = "no", "No.", [against.text]
        fails = ["Everywhere, as far as these rows show: its predictions add nothing clear."]
        advice = [
            "Check that predictions and targets line up. Then find better inputs, or more rows."
        ]
    else:
        usable, answer = _answer(findings, claims, against, warnings)
        if against.claim != "beats_constant":
            if against.claim == "beats_constant_if_recalibrated" and tell.title:
                advice[:0] = ["Recalibrate it with `score`, which can also move its threshold."]
            evidence = [against.text, *evidence[:1] * (tell.task == "confidence")]
    if "calibrator_undercovers" in claims:
        advice = advice[:1]
    if warnings:
        advice.insert(0, f"First read the warning{'s' * (warnings > 1)}.")
    return {
        "usable": usable,
        "claims": [against.claim, *sorted(claims & {"classes_swapped"})],
        "answer": answer,
        "evidence": _within(_MOST_WORDS["evidence"], evidence),
        "fails": _within(_MOST_WORDS["fails"], fails or [_nothing_found(findings)]),
        "advice": _within(_MOST_WORDS["advice"], advice or ["Use it as it is."]),
    }


def _answer(
    findings: Sequence[Finding], claims: set[str], against: Standing, warnings: int
) -> tuple[str, str]:
    real_shifts = [found for found in findings if found["topic"] != "noise"]
    harms = {*HARMS, "estimated_error_rises"}
    if "calibrator_undercovers" in claims:
        return "with care", "Not with this calibrator."
    if "stuck" in claims:
        return "with care", "Not on the new rows."
    if "accepts_too_many_errors" in claims:
        return "with care", "Its threshold does not hold everywhere."
    if any(harms & set(found["claims"]) for found in real_shifts):
        return "with care", "Only on familiar data."
    if against.claim == "no_better_than_constant":
        return "with care", "Not its confidence."
    if against.claim != "beats_constant":
        return "with care", "Only once recalibrated."
    if any(found["topic"] == "unlabelled" and found["claims"] for found in findings):
        return "with care", "On familiar data; the new rows differ."
    if claims & {"slice_undercovered", "slice_errs", "class_undercovered", "uninformative"}:
        return "with care", "Not for every row."
    if "miscalibrated" in claims:
        return "with care", "Yes, but not its uncertainty as given."
    if warnings:
        return "with care", "Yes, unless a warning applies."
    return "yes", "Yes, if this error will do."


def _error(tell: Narrator, domain: str, whose: str) -> str:
    error = tell.figure(domain, "error", "raw")
    name = "typical error (RMSE)" if tell.task == "regression" else tell.error_name
    low, high = map(tell.error, error.interval())
    text = f"{whose} {name} is {tell.error(error.value)} ({low} to {high})"
    if tell.task == "confidence":
        return f"{text}."
    guess = tell.figure(domain, "constant_error", "raw")
    return f"{text}, against {tell.error(guess.value)} for a constant guess."


def _evidence(tell: Narrator, domain: str) -> list[str]:
    coverage, width = (tell.figure(ID, name, "conformal").value for name in ("coverage", "width"))
    real = tell.task == "regression"
    size = f"are {number(width)} wide" if real else f"list {width:.2f} classes on average"
    regions = f"Its {tell.regions} hold the truth {percent(coverage)} of the time, and {size}."
    return [_error(tell, domain, f"For {tell.title}, the" if tell.title else "Its"), regions]


def _nothing_found(findings: Sequence[Finding]) -> str:
    shifted = any(found["topic"] == "shift" for found in findings)
    rest = "and no shift does clear harm" if shifted else "but no rows from elsewhere were tried"
    return f"No class, group or range of predictions stands out, {rest}."


def _within(most: int, sentences: Iterable[str]) -> str:
    """The first sentence, cut short if users' names are very long, and those others that fit."""
    first, *others = dict.fromkeys(sentences)
    words = first.split()
    words = words if len(words) <= most else [*words[: most - 1], "…"]
    for sentence in others:
        if len(words) + len(sentence.split()) <= most:
            words += sentence.split()
    return " ".join(words)
