"""The slice where coverage or error is furthest off, allowing for how many were looked at."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from reliability_jax._text import percent
from reliability_jax.studies._assessment.domains import ID, Domain
from reliability_jax.studies._assessment.findings import Finding, Narrator, finding, place_of
from reliability_jax.studies._assessment.slices import Way
from reliability_jax.studies._assessment.subject import Subject

# Under the 5% that is promised, since a recalibration has errors of its own.
_FALSE_ALARM = 0.04
# A slice is named only if it misses this many times as often as it should, and this much more.
_TIMES, _MARGIN = 1.5, 0.02
_LARGE_ERRORS = 0.2


class _Test(NamedTuple):
    """Whether some slice has too many misses: than the other rows, or than were `expected`."""

    figure: str
    way: Way
    domain: Domain
    missed: NDArray[Any]
    expected: NDArray[Any] | None = None


class _Suspect(NamedTuple):
    excess: float
    p_value: float
    test: _Test
    code: int


def weakest_slice(tell: Narrator, subject: Subject, ways: list[Way]) -> Finding:
    """Among the slices that are clearly off, the one with the most misses too many for each row."""
    tests = list(_tests(subject, ways))
    looked_at = sum(len(test.way.names) for test in tests)
    suspects = [each for test in tests for each in _suspects(test, subject.alpha)]
    if clear := [each for each in suspects if each.p_value * looked_at <= _FALSE_ALARM]:
        return _described(tell, subject, max(clear, key=lambda each: each.excess))
    kinds = {"class": "classes", "group": "groups", "range": "ranges of predictions"}
    listed = ", ".join(dict.fromkeys(kinds[way.kind] for way in ways))
    count = sum(len(way.names) for way in ways)
    text = f"None of {count:,} slices ({listed}) is clearly worse than the rest."
    return finding(
        "slice", text if ways else "The rows have no classes, groups or ranges to compare."
    )


def _tests(subject: Subject, ways: list[Way]) -> Iterator[_Test]:
    """Less sure predictions are wrong more often by design, so a range is held to its own word.

    Under shift that word is judged as a whole, and only classes and groups are compared.
    """
    uncovered, shipped = 1 - subject.treatments["conformal"]["coverage"], subject.shipped
    for way in ways:
        if way.kind != "range":
            yield _Test("error", way, subject.every, _errors(subject, subject.every))
            yield _Test("coverage", way, subject.familiar, uncovered)
            for domain in (each for each in subject.shifted if each.is_labelled):
                known = domain.part(way.codes[domain.rows] >= 0)
                if len(known.rows):
                    yield _Test("error", way, known, _errors(subject, known))
                    yield _Test("coverage", way, known, uncovered)
        elif subject.task == "regression":
            yield _Test("coverage", way, subject.familiar, uncovered)
        else:
            yield _Test("error", way, subject.familiar, shipped["error"], shipped["expected"])


def _errors(subject: Subject, domain: Domain) -> NDArray[np.float64]:
    """1 for a wrong class, or for one of the domain's largest errors."""
    errors = subject.raw["error"]
    if subject.task != "regression":
        return errors
    return np.asarray(errors > np.quantile(errors[domain.rows], 1 - _LARGE_ERRORS), float)


def _suspects(test: _Test, alpha: float) -> Iterator[_Suspect]:
    """The slices whose misses matter, with the p-values of `rj.metrics.worst_slice`."""
    rows = test.domain.distinct()  # related rows would count as more evidence than they are
    codes, missed, count = test.way.codes[rows], test.missed[rows], len(test.way.names)
    sizes, misses = np.bincount(codes, None, count), np.bincount(codes, missed, count)
    rates, total = misses / np.maximum(sizes, 1), int(missed.sum())
    if test.expected is None:
        usual = (total - misses) / np.maximum(len(rows) - sizes, 1)
        usual = np.maximum(usual, alpha * (test.figure == "coverage"))
        chances = np.full(count, total / len(rows))
    else:
        usual = chances = np.bincount(codes, test.expected[rows], count) / np.maximum(sizes, 1)
    matters = (rates >= _TIMES * usual) & (rates >= usual + _MARGIN)
    # From one above the mean, binomial tails bound those of unequal chances (Hoeffding, 1956).
    for code in np.flatnonzero(matters & (misses >= sizes * chances + 1)).tolist():
        p_value = bdtrc(misses[code] - 1, sizes[code], chances[code])
        if test.expected is None:
            p_value = min(p_value, bdtrc(misses[code] - 1, total, sizes[code] / len(rows)))
        yield _Suspect(rates[code] - usual[code], p_value, test, code)


def _described(tell: Narrator, subject: Subject, worst: _Suspect) -> Finding:
    test, name = worst.test, worst.test.way.names[worst.code]
    inside = test.way.codes[test.domain.rows] == worst.code
    own, others = test.domain.rows[inside], test.domain.rows[~inside]
    place = f"class {subject.classes[worst.code]!r}" if test.way.kind == "class" else name
    if test.figure == "coverage":
        here, elsewhere = (percent(1 - test.missed[rows].mean()) for rows in (own, others))
        fault = f"{tell.regions} cover only {here}, against {elsewhere} elsewhere"
    elif test.expected is not None:
        here, stated = (percent(column[own].mean()) for column in (test.missed, test.expected))
        fault = f"it is wrong {here} of the time, where it expects {stated}"
    else:
        power = 0.5 if subject.task == "regression" else 1
        errors = (subject.raw["error"][rows].mean() ** power for rows in (own, others))
        here, elsewhere = map(tell.error, errors)
        fault = f"the {tell.error_name} is {here}, against {elsewhere} elsewhere"
    remedy = f"Check its answers for {place} by hand, or train on more such rows."
    if test.figure == "coverage" and test.way.kind == "range":
        remedy = f"Do not trust its intervals for {place}: let the spread vary with the prediction."
    domain = test.domain.name if test.domain.is_shifted else ID
    rows = "rows" if domain == ID else f"the rows of {place_of(domain)}"
    text = f"It is weakest for {place} ({percent(inside.mean())} of {rows}): {fault}."
    claim = "slice_undercovered" if test.figure == "coverage" else "slice_errs"
    return finding("slice", text, [claim], domain, text, remedy) | {"slice": name}
