"""The findings of an audit."""

from collections.abc import Sequence

from reliability_jax._catalogue.methods import METHODS, title_of
from reliability_jax._numerics.jackknife import Estimate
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


def _loss(tell: Narrator, method: str, domain: str, name: str) -> Estimate:
    return tell.cells[domain, method, "raw"].figures[name]


def _side(tell: Narrator, other: str, domain: str, level: float, name: str = "") -> int:
    """-1 if another method's loss is clearly below that of the chosen one."""
    name = name or tell.loss_against(other).name
    return paired_side(_loss(tell, other, domain, name), tell.figure(domain, name, "raw"), level)


def _best(tell: Narrator, methods: Sequence[str], domain: str) -> str:
    name = tell.loss_against(tell.method).name
    return min(methods, key=lambda method: _loss(tell, method, domain, name).value)


def _losses(tell: Narrator, other: str, domain: str) -> str:
    """As in "its Brier score is 0.2 against 0.3, and its error rate 12% against 20%"."""
    loss, both = tell.loss_against(other), (other, tell.method)
    errors = " against ".join(tell.error(_loss(tell, k, domain, "error").value) for k in both)
    if loss.name == "error":
        return f"its {loss.title} is {errors}"
    scores = " against ".join(loss.shown(_loss(tell, k, domain, loss.name).value) for k in both)
    return f"its {loss.title} is {scores}, and its {tell.error_name} {errors}"


def _ladder(tell: Narrator, against: Standing) -> Finding:
    others = [method for method in _others(tell) if method != "constant"]
    text = f"The report is on {tell.title}, judged on rows like its training rows. {against.text}"
    claims = ["beats_constant"] if against.claim == "beats_constant" else []
    level = FALSE_ALARM / max(len(others), 1)
    remedy = f"Use {tell.title}, with its conformal {tell.regions}."
    if better := [method for method in others if _side(tell, method, ID, level) < 0]:
        claims.append("beaten")
        best = _best(tell, better, ID)
        titles = joined(list(map(title_of, better)))
        text += f" By the {tell.loss_against(best).title}, it is behind {titles}."
        remedy = f"Consider {title_of(best)}, which is clearly better: {_losses(tell, best, ID)}."
    elif others:
        text += " No other method is clearly better."
    return finding("method", text, claims, remedy=remedy)


def _own_models(tell: Narrator) -> list[Finding]:
    """The user's models that were not chosen."""
    own, found = [method for method in _others(tell) if method not in METHODS], []
    for method in own:
        level, area = FALSE_ALARM / len(own), tell.cells[ID, method, "raw"].figures.get("auc")
        behind = _side(tell, method, ID, level) > 0
        text = f"Your model {method!r} is {'' if behind else 'not '}clearly behind: "
        text += f"{_losses(tell, method, ID)}."
        if area is not None and area.side(0.5, level) < 0:
            text += " Its classes look swapped."
        found.append(finding("own_model", text, ["own_model_behind"] * behind, brief=text * behind))
    return found


def _rivals(tell: Narrator, shifted: Sequence[Domain]) -> list[Finding]:
    """For each domain, the best of the methods that score clearly better there."""
    others = _others(tell)
    found: list[Finding] = []
    level = FALSE_ALARM / max(len(others) * len(shifted), 1)
    for domain in (each.name for each in shifted):
        better = [
            method
            for method in others
            if _side(tell, method, domain, level) < 0
            and _side(tell, method, domain, level, "error") <= 0
        ]
        if not better:
            continue
        best, place = _best(tell, better, domain), place_of(domain)
        text = (
            f"For {place}, {title_of(best)} holds up clearly better: {_losses(tell, best, domain)}."
            " The shifted rows were used to see this, so confirm it on new ones."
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
