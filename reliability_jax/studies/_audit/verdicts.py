"""The findings of an audit."""

from collections.abc import Sequence

from reliability_jax._catalogue.methods import METHODS, title_of
from reliability_jax.studies._assessment.domains import ID, Domain
from reliability_jax.studies._assessment.examining import Examination
from reliability_jax.studies._assessment.findings import (
    FALSE_ALARM,
    HARMS,
    Finding,
    Narrator,
    advice,
    finding,
    joined,
    paired_side,
    place_of,
)
from reliability_jax.studies._assessment.moved import most_moved
from reliability_jax.studies._assessment.verdict import Standing


def audit_findings(
    tell: Narrator, domains: Sequence[Domain], against: Standing, examined: Examination
) -> list[Finding]:
    """ID first, then each shifted domain, then noise, then what to do."""
    shifted = [domain for domain in domains if domain.kind == "shift"]
    shifts = [
        tell.shift(domain, len(shifted), list(most_moved(examined.figures, domain)))
        for domain in shifted
    ]
    noises = [
        d for d in domains if d.kind == "noise" and (d.name, tell.method, "raw") in tell.cells
    ]
    return [
        _ladder(tell, against),
        tell.calibration(ID),
        tell.conformal(),
        *tell.deferral(ID),
        *examined.familiar,
        *_own_models(tell),
        *shifts,
        *examined.unlabelled,
        *_rivals(tell, shifted),
        *_noise(tell, noises),
        *advice(shifts, "Use weighted conformal prediction"),
    ]


def _others(tell: Narrator) -> list[str]:
    return [m for d, m, t in tell.cells if (d, t) == (ID, "raw") and m != tell.method]


def _side(tell: Narrator, other: str, domain: str, name: str, level: float) -> int:
    """-1 if another method's loss is clearly below that of the chosen one."""
    loss = tell.cells[domain, other, "raw"].figures[name]
    return paired_side(loss, tell.figure(domain, name, "raw"), level)


def _error(tell: Narrator, method: str, domain: str) -> str:
    return tell.error(tell.cells[domain, method, "raw"].figures["error"].value)


def _ladder(tell: Narrator, against: Standing) -> Finding:
    others = [method for method in _others(tell) if method != "constant"]
    text = f"The report is on {tell.title}, judged on rows like its training rows. {against.text}"
    claims = ["beats_constant"] if against.claim == "beats_constant" else []
    level, score = FALSE_ALARM / max(len(others), 1), tell.score.name
    remedy = f"Use {tell.title}, with its conformal {tell.regions}."
    if better := [method for method in others if _side(tell, method, ID, score, level) < 0]:
        claims.append("beaten")
        text += f" By the {tell.score.title}, it is behind {joined(list(map(title_of, better)))}."
        best = min(better, key=lambda method: tell.cells[ID, method, "raw"].figures[score].value)
        error = f"{tell.error_name} {_error(tell, best, ID)}"
        remedy = f"Consider {title_of(best)}, which scores clearly better ({error})."
    elif others:
        text += " No other method is clearly better."
    return finding("method", text, claims, remedy=remedy)


def _own_models(tell: Narrator) -> list[Finding]:
    """The user's models that were not chosen."""
    own, found = [method for method in _others(tell) if method not in METHODS], []
    for method in own:
        behind = _side(tell, method, ID, tell.score.name, FALSE_ALARM / len(own)) > 0
        errors = f"{_error(tell, method, ID)}, against {_error(tell, tell.method, ID)}"
        text = (
            f"Your model {method!r} is {'' if behind else 'not '}clearly behind by the "
            f"{tell.score.title}; its {tell.error_name} is {errors}."
        )
        found.append(finding("own_model", text, ["own_model_behind"] * behind, brief=text * behind))
    return found


def _rivals(tell: Narrator, shifted: Sequence[Domain]) -> list[Finding]:
    """For each domain, the best of the methods that score clearly better there."""
    others, score = _others(tell), tell.score.name
    found: list[Finding] = []
    level = FALSE_ALARM / max(len(others) * len(shifted), 1)
    for domain in (each.name for each in shifted):
        losses = {
            method: tell.cells[domain, method, "raw"].figures[score].value
            for method in others
            if _side(tell, method, domain, score, level) < 0
            and _side(tell, method, domain, "error", level) <= 0
        }
        if not losses:
            continue
        best, place = min(losses, key=losses.__getitem__), place_of(domain)
        shown = map(tell.score.shown, (losses[best], tell.figure(domain, score, "raw").value))
        errors = (_error(tell, method, domain) for method in (best, tell.method))
        text = (
            f"For {place}, {title_of(best)} holds up clearly better: its {tell.score.title} is "
            f"{' against '.join(shown)}, and its {tell.error_name} {' against '.join(errors)}. The "
            "shifted rows were used to see this, so confirm it on new ones."
        )
        remedy = f"For {place}, {title_of(best)} holds up better, as judged on those shifted rows."
        found.append(
            finding("rival", text, ["beaten_under_shift"], domain, remedy=remedy * (not found))
            | {"model": best}
        )
    return found


def _noise(tell: Narrator, noises: Sequence[Domain]) -> list[Finding]:
    """The weakest noise that does harm; or else the strongest."""
    found = [tell.shift(domain, len(noises)) | {"topic": "noise"} for domain in noises]
    return [each for each in found if set(each["claims"]) & set(HARMS)][:1] or found[-1:]
