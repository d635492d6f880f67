"""What a result says about itself, and the advice that follows from it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from string import Formatter
from typing import TYPE_CHECKING, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from reliability_jax._numerics.pytree import pytree, static

_AT_SITE = " in the site "
_CLAUSE_END = re.compile(r"[.:](?: |$)|, (?!')|\(")  # not within a number, or a list of names


@pytree
class Status:
    """Whether a whole fit can be trusted. Every fit and every `info` has one, as `.status`.

    Checks can show that a result is wrong, not that it is right.

    Attributes:
        ok: True if no check failed, in any member or chain. Its only axes are those from `vmap`.
        problems: {check: whether it failed}, each like `ok`.

    Example:
        >>> status = rj.calibrate.variance_scaling(rj.Normal([0.0], 1.0), [0.0]).status
        >>> status
        Status(ok=False, problems={'not_fitted': True})
    """

    ok: jax.Array
    problems: dict[str, jax.Array]
    # As `problems`, with any axes of members.
    _flags: dict[str, jax.Array]
    _figures: dict[str, jax.Array]
    _remedies: tuple[tuple[str, str], ...] = static()

    def __repr__(self) -> str:
        problems = ", ".join(f"{name!r}: {failed}" for name, failed in self.problems.items())
        return f"Status(ok={self.ok}, problems={{{problems}}})"

    @property
    def advice(self) -> str:
        """A line for each check that failed, with its worst figure. Read it outside `jit`."""
        lines = [
            f"{failed.sum()} of {failed.size} fits: {remedy}" if failed.ndim else remedy
            for remedy, failed in self._failures()
        ]
        return "\n".join(lines) or "No check failed."

    @property
    def causes(self) -> str:
        """The first clause of each line of advice: what failed, without the remedy."""
        return "; ".join(_CLAUSE_END.split(remedy)[0].strip() for remedy, _ in self._failures())

    def over_members(self, axes: int = 1) -> Status:
        """One status for the fits along the last `axes`, such as an ensemble's: ok if all are.

        Example:
            >>> each = rj.calibrate.variance_scaling(rj.Normal([0.0], 1.0), [[0.0], [2.0]]).status
            >>> print(each.ok, each.over_members().ok)
            [False  True] False
        """
        last = tuple(range(-axes, 0))
        problems = {name: flags.any(last) for name, flags in self.problems.items()}
        return replace(self, ok=self.ok.all(last), problems=problems)

    def _failures(self) -> list[tuple[str, np.ndarray]]:
        """For each check that failed, its advice with the figures filled in, and where it did."""

        # Every other check fails on NaN, or on a fault at a site, and would only bury the cause.
        def rank(name: str) -> int:
            return 2 if _AT_SITE in name else name == "not_finite"

        flags = {name: np.asarray(failed) for name, failed in self._flags.items()}
        top = reduce(np.maximum, (rank(name) * failed for name, failed in flags.items()), 0)
        failures = [(remedy, flags[name] & (rank(name) >= top)) for name, remedy in self._remedies]
        return [(self._filled(text, failed), failed) for text, failed in failures if failed.any()]

    def _filled(self, remedy: str, failed: np.ndarray) -> str:
        worst = {name: _Figures(np.asarray(self._figures[name])[failed]) for name in _names(remedy)}
        return remedy.format(**worst)


class Judged:
    """Anything with an `ok`, and perhaps the `problems` behind it.

    Attributes:
        remedies: {problem: advice}, which a subclass adds to its parents'. Advice may quote a
            field: `{rhat:.2f}` is its largest value among the failures, `{ess.min:.0f}` its least.
            With no `problems`, a false `ok` is the problem "not_fitted". A problem
            "check in the site x" has the check's advice, with x for `{site}`, and hides the rest.
    """

    remedies: ClassVar[Mapping[str, str]] = {
        "not_fitted": "An input was invalid, or the rows did not determine the fit.",
        "not_finite": (
            "The result is not finite. Check the data and hyperparameters for NaN and for values "
            "outside their support; built outside jit, rj.log_joint names the site. If you chose a "
            "step size, lower it."
        ),
    }

    if TYPE_CHECKING:

        @property
        def ok(self) -> jax.Array: ...

    @property
    def status(self) -> Status:
        """Whether the whole of it is ok, and the advice if not."""
        ok = jnp.asarray(self.ok)
        problems = dict(getattr(self, "problems", None) or {"not_fitted": ~ok})
        known: dict[str, str] = {}
        for parent in reversed(type(self).__mro__):
            known |= vars(parent).get("remedies", {})
        remedies = {name: _remedy(name, known) for name in sorted(problems)}
        figures = {name: getattr(self, name) for text in remedies.values() for name in _names(text)}
        return Status(ok, problems, problems, figures, tuple(remedies.items()))


@pytree
class Info(Judged):
    """The base of every method's second result. It is a pytree, and keeps axes from `vmap`.

    Attributes:
        ok: True if no check failed.
        problems: {check: whether it failed}.

    Example:
        >>> @rj.pytree
        ... class WalkInfo(rj.infer.Info):
        ...     accepted: jax.Array
        ...     remedies = {"stuck": "Only {accepted.min:.0%} of the steps were accepted."}
        >>> WalkInfo.judged({"stuck": True}, accepted=0.02).status.advice
        'Only 2% of the steps were accepted.'
    """

    ok: jax.Array
    problems: dict[str, jax.Array]

    @classmethod
    def judged(cls, problems: Mapping[str, ArrayLike], **fields: object) -> Self:
        """One with these other fields, which is ok if none of the problems is true."""
        flags = {name: jnp.asarray(flag) for name, flag in problems.items()}
        return cls(~jnp.array(list(flags.values()), bool).any(axis=0), flags, **fields)

    def with_problems(self, **problems: ArrayLike) -> Self:
        """The same, with further checks, or with others in place of those of the same name.

        So `info.with_problems(moments=False)` waives one check, in every fit of a `vmap`.
        """
        given = {name: jnp.broadcast_arrays(flag, self.ok)[0] for name, flag in problems.items()}
        whole = Info.judged(self.problems | given)
        return replace(self, ok=whole.ok, problems=whole.problems)


class _Figures:
    """A field's values among the fits that failed, as advice quotes them."""

    def __init__(self, values: np.ndarray) -> None:
        self.min, self.max = values.min(), values.max()

    def __format__(self, form: str) -> str:
        return format(self.max, form)


def _remedy(problem: str, known: Mapping[str, str]) -> str:
    check, _, site = problem.partition(_AT_SITE)
    if site and problem not in known and check in known:
        return known[check].replace("{site}", site.replace("{", "{{").replace("}", "}}"))
    return known.get(problem, f"The check {problem!r} failed.")


def _names(remedy: str) -> list[str]:
    return [field.partition(".")[0] for _, field, _, _ in Formatter().parse(remedy) if field]
