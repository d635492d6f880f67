"""Refuse bad flags and missing files before JAX and pandas load. The studies hold the rules."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from reliability_jax._errors import InputError
from reliability_jax._inputs.audit import checked_options
from reliability_jax._inputs.bounds import Requirement
from reliability_jax._inputs.reading import check_reading
from reliability_jax._inputs.score import check_options
from reliability_jax._numerics import allowed
from reliability_jax._numerics.score_names import CLASSES, REAL
from reliability_jax.cli._flags import given


def audit(options: dict[str, Any], requirements: Iterable[str]) -> None:
    """`options` are those of the study."""
    names = "task", "methods", "input_noise_std", "alpha", "splits"
    checked_options(**{name: options[name] for name in names if name in options})
    _check_requirements(requirements)


def score(options: dict[str, Any], has_test: bool, requirements: Iterable[str]) -> None:
    """Whether they suit the predictions shows only once those are read."""
    if name := options.get("score"):
        allowed.check_choice("--score", name, (*CLASSES, *REAL))
    check_options(**options, has_test=has_test)
    _check_requirements(requirements)


def precision(name: str | None) -> None:
    """The default is known only once JAX has found its devices."""
    if name is not None:
        allowed.check_choice("--precision", name, ("float32", "float64"))


def files(flags: dict[str, Any], inputs: Iterable[Path | None], results: Sequence[str]) -> None:
    """Refuse an input that cannot be read as the flags say, or that a result would overwrite."""
    reading = given(flags, ("delimiter", "decimal", "encoding", "header_line", "data_line"))
    taken = [path for name in results if (path := Path(flags["out"], name)).exists()]
    for path in filter(None, inputs):
        check_reading(path, **reading)
        if any(map(path.samefile, taken)):
            raise InputError(f"the results would overwrite {path}: give another --out")


def _check_requirements(texts: Iterable[str]) -> None:
    for text in texts:
        Requirement.parse(text)
