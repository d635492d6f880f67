"""The levels of quantiles, from the names of their columns."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import plain_name
from reliability_jax._text import argument, listed, named

_NUMBER = re.compile(r"(?<![0-9])0_[0-9]+|[0-9]+(?:\.[0-9]+)?|\.[0-9]+")


def is_median(name: str) -> bool:
    """The one level that is known by a word."""
    return re.fullmatch("((y|pred) )?median", plain_name(name)) is not None


def checked_levels(levels: object, count: int) -> NDArray[np.float64]:
    """Levels that were given, one for each of `count` columns."""
    try:
        numbers = np.array(levels, float, ndmin=1)
    except (TypeError, ValueError):
        raise InputError(f"{named('levels')} must be numbers") from None
    if numbers.shape != (count,):
        raise InputError(
            f"{named('levels')} must have one number for each of the {count:,} quantiles in a row, "
            f"but has {numbers.size:,}"
        )
    if not _are_levels(numbers):
        raise InputError(
            f"{named('levels')} must be distinct, and between 0 and 1 as 0.05 is, but they are "
            f"{', '.join(f'{level:g}' for level in numbers[:20])}"
        )
    return numbers


def levels_in(names: Sequence[str]) -> NDArray[np.float64]:
    """q05, q5, 5% and q0.05 are all 0.05. What could mean something else is refused."""
    found = [_NUMBER.findall(name) for name in names if not is_median(name)]
    if all(len(numbers) == 1 for numbers in found):
        texts = [numbers[0].replace("_", ".") for numbers in found]
        if (stated := _reading(texts, any("%" in name for name in names))) is not None:
            others = iter(stated.round(12))
            levels = np.array([0.5 if is_median(name) else next(others) for name in names])
            if _are_levels(levels):
                return levels
    raise InputError(
        f"the names {listed(names)} do not settle the levels of quantiles. Give "
        f"{argument('levels')} with one for each, between 0 and 1, or choose columns with "
        f"{argument('quantiles')}. If they are no quantiles, name the predictions with "
        f"{argument('probs')}, {argument('mean')} or {argument('predicted')}"
    )


def _reading(texts: list[str], has_sign: bool) -> NDArray[np.float64] | None:
    numbers: NDArray[np.float64] = np.array(texts, float)
    if not has_sign and (numbers < 1).all():
        return numbers
    percents = numbers / 100
    if has_sign or _are_paired(percents):
        return percents
    # The point may have been left out, as in q025 and q975, or q5 for the median.
    whole = [text for text in texts if text.isdigit()]
    decimals: NDArray[np.float64] = np.array([f"0.{text}" for text in whole], float)
    could_be_decimals = whole == texts and _are_levels(decimals)
    lengths = set(map(len, whole))
    if max(lengths, default=0) > 2:
        return decimals if could_be_decimals and _are_paired(decimals) else None
    # Classes, quartiles and the items of a questionnaire are numbered too.
    counted = len(numbers) > 2 and (np.diff(np.sort(numbers)) == 1).all()
    if counted or numbers.max() < 50 or numbers.min() < 1 or (1 in lengths and could_be_decimals):
        return None
    return percents


def _are_levels(numbers: NDArray[np.float64]) -> bool:
    return bool(((numbers > 0) & (numbers < 1)).all()) and len(set(numbers)) == len(numbers)


def _are_paired(numbers: NDArray[np.float64]) -> bool:
    """Whether they are the ends of central intervals, which is no accident."""
    return _are_levels(numbers) and np.allclose(np.sort(numbers), np.sort(1 - numbers))
