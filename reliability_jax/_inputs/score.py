"""The options of a score, checked with nothing heavy imported."""

from reliability_jax._errors import InputError
from reliability_jax._numerics.allowed import FRACTION, check_choice, require
from reliability_jax._text import argument, named

ALPHA, CERTAINTY = 0.1, 0.95


def check_options(
    alpha: float = ALPHA,
    score: str | None = None,
    max_error: float | None = None,
    certainty: float = CERTAINTY,
    label_shift: bool = False,
    has_test: bool = False,
    fits: bool = True,
    task: str | None = None,
) -> None:
    """`fits` is false if a saved calibrator is given."""
    require(named("alpha"), alpha, FRACTION)
    require(named("certainty"), certainty, FRACTION)
    if task is not None:
        check_choice("task", task, ("regression", "classification", "confidence"))
    if max_error is not None:
        require(named("max_error"), max_error, FRACTION)
    elif certainty != CERTAINTY:
        raise InputError(f"{argument('certainty')} goes with {argument('max_error')}")
    correcting = argument("label_shift", True)
    if not fits and (alpha != ALPHA or score or max_error or label_shift):
        raise InputError("a saved calibrator has its own alpha, score, max_error and label_shift")
    if label_shift and not has_test:
        raise InputError(
            f"{correcting} needs {argument('test')}, whose class shares it corrects for"
        )
    if label_shift and max_error is not None:
        raise InputError(
            f"the guarantee of {argument('max_error')} is for rows like the labelled ones, so it "
            f"cannot go with {correcting}"
        )
