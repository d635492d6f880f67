"""What a risk study found, in three sentences."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._numerics.risk_grid import Slice
from reliability_jax._numerics.risk_settings import SETTINGS
from reliability_jax._text import listed, number
from reliability_jax.report._risk.reading import table_lines

Mask = NDArray[np.bool_]

_SHIFTS = ("input_noise_std", "covariate_shift_std")
_LEAST_RISE = 1.002  # of a peak over both its sides; float32 is good to half of this
_CLEAR = 1.25  # the same, for a further peak, which a median's noise must not make
_HONEST_RATIO = 1.1
_HONEST_COVERAGE = 0.85, 0.95
_HONEST_ECE = 0.05
_MOST_RUNS = 3


class _Curves(NamedTuple):
    """One setting of a study, in which only a size and the penalty vary."""

    data: xr.Dataset
    part: Slice
    setting: str
    shifted: bool

    @property
    def sizes(self) -> NDArray[Any]:
        """The values of the size that varies."""
        return self.data[self.part.along].values

    @property
    def penalties(self) -> NDArray[Any]:
        """The ridges, or the priors."""
        return self.data[self.part.curves].values

    def values(self, name: str) -> NDArray[Any]:
        """A result, with the sizes first."""
        return self.data[name].transpose(self.part.along, ...).values

    def at(self, place: int) -> str:
        """One of the sizes, in words."""
        return f"{self.part.along} = {self.sizes[place]}"

    def where(self, mask: Mask) -> str:
        """Some of the sizes, in words."""
        along, sizes = self.part.along, self.sizes
        if len(sizes) > 1 and mask.all():
            return f"at every {along} swept"
        runs = np.flatnonzero(np.diff(np.r_[False, mask, False])).reshape(-1, 2)
        if len(runs) > _MOST_RUNS:
            first, last = sizes[mask][[0, -1]]
            count = (sizes >= first).sum() - (sizes > last).sum()
            return f"at {mask.sum()} of the {count} sizes from {along} = {first} to {last}"
        spans = (" to ".join(map(str, np.unique(sizes[[start, end - 1]]))) for start, end in runs)
        return f"at {along} = {' and '.join(spans)}"


def risk_conclusion(result: xr.Dataset) -> str:
    """Where the peak is, the best penalty in and out of distribution, and where honesty ends.

    It reads one setting, and names it: along d, or along n if d has one value, with the largest
    shifts and the smallest value of every other axis. Use `result.sel` to choose another.

    Args:
        result: What `gaussian_risk`, `spectrum_risk`, `classification_risk` or `table_risk` of
            `rj.studies` returns; for the last, its `rj.sweep.summary` will do.

    Example:
        >>> result = rj.studies.gaussian_risk(jax.random.key(0), d=200, ridge=50, trials=10)
        >>> rj.report.risk_conclusion(result).split(". ")[1]
        'At d = 200 the best ridge is 50 in distribution (risk 0.641) and 95.4 under shift (0.716)'
    """
    if "tuned_id_honesty" in result:
        sentences = _of_exact_means(_one_setting(result, "ridge"))
    elif "id_ece" in result:
        sentences = _of_classes(_one_setting(result, "prior_std"))
    elif "id_coverage" in result:
        sentences = _of_a_table(_one_setting(table_lines(result).data, "ridge"))
    else:
        raise InputError(
            "a conclusion needs the whole result of a risk study of rj.studies, but the results "
            f"are {listed(map(str, result))}"
        )
    return " ".join(f"{sentence}." for sentence in sentences)


def _one_setting(result: xr.Dataset, curves: str) -> _Curves:
    axes = [name for name in SETTINGS if name in result.coords]
    if lacking := [name for name in ("n", "d", curves) if name not in axes]:
        raise InputError(f"a conclusion needs the labels of {listed(lacking)}: do not drop them")
    values = {name: np.sort(result[name].values, axis=None) for name in axes}
    along = "n" if len(values["d"]) == 1 < len(values["n"]) else "d"
    held = [name for name in axes if name not in (along, curves)]
    fixed = {name: values[name][-1 if name in _SHIFTS else 0] for name in held}
    data = result.sel({name: fixed[name] for name in held if name in result.dims})
    for name in (along, curves):
        if name not in data.dims:
            # Not `Dataset.expand_dims`: results that never had this axis stay without it.
            own = [
                str(k) for k in data if name == along or not str(k).startswith(("best", "tuned"))
            ]
            data = data.drop_vars([*own, name]).assign(data[own].expand_dims(name))
        elif not data.indexes[name].is_monotonic_increasing:
            data = data.sortby(name)

    telling = {k: v for k, v in fixed.items() if SETTINGS[k].whole or len(values[k]) > 1}
    setting = Slice(along, telling).description
    if (count := math.prod(len(values[name]) for name in held)) > 1:
        setting += f" (one of {count:,} settings)"
    shifted = "ood_spectrum" in result.attrs or any(fixed.get(name) for name in _SHIFTS)
    return _Curves(data, Slice(along, fixed, curves), setting, shifted)


def _of_exact_means(curves: _Curves) -> list[str]:
    peak = _peak(curves, f"the mean ID risk {_with_ridge(curves.penalties[0])}", "id_risk", 0)
    names = "best_id_ridge", "best_id_risk", "best_ood_ridge", "best_ood_risk"
    best = _best(curves, "the best ridge", "risk", np.stack([curves.values(k) for k in names], 1))
    if not curves.part.fixed["noise_std"]:
        return [
            peak,
            best,
            "With no label noise the fit claims no variance, so it has no intervals",
        ]

    if len(curves.penalties) == 1:
        fit = f"ridge {number(curves.penalties[0])}"
        ratios = [curves.values(f"{side}_honesty")[:, 0] for side in ("id", "ood")]
    else:
        fit = "the best ID ridge for each size"
        ratios = [curves.values(f"tuned_{side}_honesty") for side in ("id", "ood")]
    faults = [
        _too_narrow_or_wide(1 / np.maximum(r, 1e-30), 1 / _HONEST_RATIO, _HONEST_RATIO)
        for r in ratios
    ]
    rule = f"real squared error and claimed variance within {_HONEST_RATIO - 1:.0%}"
    return [peak, best, _honesty(curves, f"With {fit}, the intervals", faults, rule)]


def _of_a_table(curves: _Curves) -> list[str]:
    subject = f"the median held-out error {_with_ridge(curves.penalties[0])}"
    peak = _peak(curves, subject, "id_error", 0)
    best = _best_swept(curves, "ridge", "error", "median error")
    chosen = _least(curves.values("id_error"))[:, None]
    coverages = (curves.values(f"{side}_coverage") for side in ("id", "ood"))
    faults = [
        _too_narrow_or_wide(np.take_along_axis(coverage, chosen, 1)[:, 0], *_HONEST_COVERAGE)
        for coverage in coverages
    ]
    fit = "that fit" if len(curves.penalties) == 1 else "the best ID ridge for each size"
    rule = "a median coverage of {:.0%} to {:.0%}".format(*_HONEST_COVERAGE)
    return [peak, best, _honesty(curves, f"With {fit}, the 90% intervals", faults, rule)]


def _of_classes(curves: _Curves) -> list[str]:
    prior = f"prior std {number(curves.penalties[-1])}"
    peak = _peak(curves, f"the ID NLL with {prior}", "id_nll", -1)
    best = _best_swept(curves, "prior std", "nll", "NLL")
    faults = []
    for side in ("id", "ood"):
        ece, excess = (curves.values(f"{side}_{k}")[:, -1] for k in ("ece", "overconfidence"))
        off = ece > _HONEST_ECE
        words = {"overconfident": off & (excess >= 0), "underconfident": off & (excess < 0)}
        faults.append(words | {"unknown": np.isnan(ece)})
    rule = f"an ECE of at most {_HONEST_ECE:g}"
    return [peak, best, _honesty(curves, f"With {prior}, the probabilities", faults, rule)]


def _value(value: float) -> str:
    return "unknown" if np.isnan(value) else "infinite" if np.isinf(value) else number(value)


def _with_ridge(ridge: float) -> str:
    return f"with ridge {number(ridge)}" if ridge else "of the minimum-norm fit"


def _peak(curves: _Curves, subject: str, name: str, penalty: int) -> str:
    values = curves.values(name)[:, penalty]
    opening, unknown = f"At {curves.setting}, {subject}", np.isnan(values)
    if unknown.all():
        return f"{opening} could not be computed {curves.where(unknown)}"
    gaps = f"; it could not be computed {curves.where(unknown)}" if unknown.any() else ""
    return f"{opening} {_shape(curves, values)}{_lower_peaks(curves, values)}{gaps}"


def _lower_peaks(curves: _Curves, values: NDArray[Any]) -> str:
    """Multiple descent: all but the highest of the peaks that stand clear of their two valleys."""
    known = np.flatnonzero(~np.isnan(values))
    y = values[known]

    def valley(side: NDArray[Any], height: float) -> float:
        """The least value before the curve climbs past this height."""
        return float(side[~np.logical_or.accumulate(side > height)].min(initial=height))

    def stands_clear(at: np.intp) -> bool:
        return bool(y[at] > _CLEAR * max(valley(y[at::-1], y[at]), valley(y[at:], y[at])))

    summits = 1 + np.flatnonzero((y[1:-1] > y[:-2]) & (y[1:-1] >= y[2:]))
    lower = [known[at] for at in summits if y[at] < y[summits].max() and stands_clear(at)]
    if len(lower) > _MOST_RUNS:
        return f", with {len(lower)} lower peaks"
    places = " and ".join(f"{curves.at(at)} ({number(values[at])})" for at in lower)
    return f", with {'lower peaks' if lower[1:] else 'a lower peak'} at {places}" if lower else ""


def _shape(curves: _Curves, values: NDArray[Any]) -> str:
    """How a curve runs along the sizes. It has at least one value."""
    infinite = np.isinf(values)
    if len(values) == 1:
        return f"is {_value(values[0])} at {curves.at(0)}, and one size cannot show a peak"
    if infinite.any():
        where = curves.where(infinite)
        return f"is infinite {where}" if infinite.all() else f"peaks {where}, where it is infinite"

    known = np.flatnonzero(~np.isnan(values))
    y = values[known]
    lowest_left, lowest_right = np.minimum.accumulate(y), np.minimum.accumulate(y[::-1])[::-1]
    around = np.pad(y, 1, constant_values=np.inf)
    is_summit = (y >= around[:-2]) & (y >= around[2:])
    peaks = known[is_summit & (y > _LEAST_RISE * np.maximum(lowest_left, lowest_right))]
    top, sizes, square = known[y.argmax()], curves.sizes, curves.part.peak
    swept = "among the sizes swept"
    if sizes[0] < square < sizes[-1] and square not in sizes:
        swept += ", which skip d = n"
    highest = f"highest at {curves.at(top)} ({number(values[top])})"
    if not peaks.size:
        is_level = y.max() <= _LEAST_RISE * y.min()
        return f"has no peak {swept}, and is {f'level at {number(y[0])}' if is_level else highest}"
    peak = peaks[values[peaks].argmax()]
    found = f"peaks at {curves.at(peak)} ({number(values[peak])}) {swept}"
    return found if values[peak] == values[top] else f"{found}, but is {highest}"


def _least(scores: NDArray[Any]) -> NDArray[np.intp]:
    """For each size, the place of the best penalty that has a score."""
    return np.argsort(scores, axis=1, kind="stable")[:, 0]  # NaN goes last


def _best_swept(curves: _Curves, penalty: str, name: str, score: str) -> str:
    """The best of the penalties that were swept, where no optimum is known."""
    columns = []
    for scores in (curves.values(f"{side}_{name}") for side in ("id", "ood")):
        columns += [curves.penalties[_least(scores)], np.fmin.reduce(scores, axis=1)]
    if len(curves.penalties) > 1:
        return _best(curves, f"the best {penalty} of those swept", score, np.stack(columns, 1))
    familiar, shifted = (_value(scores[-1]) for scores in columns[1::2])
    return (
        f"One {penalty} was swept, so none can be called best: at {curves.at(-1)} its {score} is "
        + _on_both_sides(curves, f"{familiar} in distribution", f"{shifted} under shift")
    )


def _best(curves: _Curves, subject: str, score: str, optima: NDArray[Any]) -> str:
    """At the largest size that has its row of `optima`: the ID penalty and score, then the OOD."""
    known = np.flatnonzero(~np.isnan(optima).any(axis=1))
    if not known.size:
        return f"{subject.capitalize()} could not be computed"
    id_penalty, id_score, ood_penalty, ood_score = map(_value, optima[known[-1]])
    return f"At {curves.at(known[-1])} {subject} is " + _on_both_sides(
        curves,
        f"{id_penalty} in distribution ({score} {id_score})",
        f"{ood_penalty} under shift ({ood_score})",
    )


def _on_both_sides(curves: _Curves, familiar: str, shifted: str) -> str:
    return f"{familiar} and {shifted}" if curves.shifted else f"{familiar}, and no shift was set"


def _too_narrow_or_wide(reach: NDArray[Any], least: float, most: float) -> dict[str, Mask]:
    return {"too narrow": reach < least, "too wide": reach > most, "undefined": np.isnan(reach)}


def _honesty(curves: _Curves, subject: str, faults: list[dict[str, Mask]], rule: str) -> str:
    """`faults` holds, for ID and for OOD, the sizes at which each word applies."""

    def verdict(own: Mapping[str, Mask]) -> str:
        found = {word: mask for word, mask in own.items() if mask.any()}
        found = found or {"honest": np.ones(len(curves.sizes), bool)}
        return " and ".join(f"{word} {curves.where(mask)}" for word, mask in found.items())

    familiar, shifted = map(verdict, faults)
    sentence = f"{subject} in distribution are {familiar}"
    if curves.shifted and shifted == familiar:
        sentence = f"{subject} are {familiar}, in distribution and under shift"
    elif curves.shifted:
        sentence += f"; under shift they are {shifted}"
    return f"{sentence} (honest means {rule})"
