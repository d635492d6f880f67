"""Plain sentences from the figures. A difference is claimed only if its interval excludes 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reliability_jax._catalogue.metrics import Metric, metrics_of, proper_score
from reliability_jax._numerics.jackknife import Estimate
from reliability_jax._text import number, percent
from reliability_jax.studies._assessment.domains import ID, Domain
from reliability_jax.studies._assessment.figures import KEPT, Cells

# The chance of each false claim. Claims that are tried on several domains or methods share it.
FALSE_ALARM = 0.01
# With very many rows, a gap below this in a share, or as a part of a loss, is real but harmless.
HARMLESS = 0.01
# An AUROC this near to 0.5 warns nobody.
_FAINT = 0.05
# Weighting is no remedy if it gives up on more of the rows than this.
_MOST_WHOLE = 0.25
HARMS = ("error_rises", "score_worsens", "undercovers", "calibration_slips")

Finding = dict[str, Any]


def finding(
    topic: str,
    text: str,
    claims: Sequence[str] = (),
    domain: str = ID,
    brief: str = "",
    remedy: str = "",
) -> Finding:
    """`claims` says to a program what `text` says to a person.

    Of a fault, the verdict may quote the `brief` account and the `remedy`.
    """
    found = {"topic": topic, "domain": domain, "claims": list(claims), "text": text}
    return found | {"brief": brief, "remedy": remedy}


def paired_side(loss: Estimate, other: Estimate, level: float) -> int:
    """1 if a loss is clearly above another on the same rows, -1 if below, and else 0."""
    return (loss - other).side(0, level) if _matters(loss, other) else 0


def _matters(loss: Estimate, other: Estimate) -> bool:
    return bool(abs(loss.value - other.value) > HARMLESS * max(loss.value, other.value))


def joined(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


@dataclass(frozen=True)
class Narrator:
    """Speaks of one method, whose point predictions are taken under one treatment.

    Attributes:
        recalibration: The treatment that would be shipped.
        title: What to call the method, if the report has several.
        has_ties: Whether targets often equal stated quantiles, which makes them seem too wide.
        bare: The methods that state no uncertainty, and were given one.
    """

    cells: Cells
    method: str
    treatment: str
    task: str
    alpha: float
    classes: Sequence[str]
    recalibration: str
    title: str = ""
    has_ties: bool = False
    bare: Sequence[str] = ()

    def figure(self, domain: str, name: str, treatment: str | None = None) -> Estimate:
        """One figure of the method."""
        return self.cells[domain, self.method, treatment or self.treatment].figures[name]

    @property
    def score(self) -> Metric:
        """The proper score."""
        return proper_score(self.task)

    def loss_against(self, other: str) -> Metric:
        """What the method is compared with another by: the error, unless both state a spread."""
        is_bare = {self.method, other} & set(self.bare)
        return metrics_of(self.task)["error"] if is_bare else self.score

    @property
    def error_name(self) -> str:
        """The error's name in a sentence."""
        return metrics_of(self.task)["error"].title

    @property
    def regions(self) -> str:
        """As in "90% intervals"."""
        return f"{100 * (1 - self.alpha):g}% {'intervals' if self.task == 'regression' else 'sets'}"

    def error(self, value: float) -> str:
        """An error, as a number or a percentage."""
        return number(value) if self.task == "regression" else percent(value)

    def is_miscalibrated(self, domain: str, treatment: str) -> bool:
        """Whether the error is both beyond chance, and large enough to matter."""
        if self.has_ties:
            return False
        beyond_chance = self.figure(domain, "calibration_p_value", treatment).value <= FALSE_ALARM
        return bool(beyond_chance and self.figure(domain, "ece", treatment).value >= HARMLESS)

    def calibration(self, domain: str) -> Finding:
        """Whether the raw predictions mean what they say."""
        if self.method in self.bare:
            text = "The predictions state no uncertainty, so they were given one from their errors."
            return finding("calibration", text, domain=domain)
        if self.task == "regression":
            coverage = self.figure(domain, "coverage", "raw")
            lean = -self._coverage_side(coverage, FALSE_ALARM)
            text = f"Its own {self.regions} cover {percent(coverage.value)}"
            if self.has_ties and lean <= 0:
                return finding("calibration", f"{text}.", domain=domain)
        else:
            gap = self.figure(domain, "overconfidence", "raw")
            errors = self.figure(domain, "error", "raw")
            accuracy, lean = 1 - errors.value, gap.side(0, FALSE_ALARM)
            # With hardly a mistake the gap has no spread, where the interval of a share has.
            agrees = errors.side(errors.value - gap.value, FALSE_ALARM) == lean
            lean = lean if agrees and abs(gap.value) >= HARMLESS else 0
            text = f"It is {accuracy + gap.value:.1%} sure on average, and {accuracy:.1%} right"
        claims = ["overconfident" if lean > 0 else "underconfident"] if lean else []
        text += f", so it is {claims[0]}" if lean else ""
        error = f"calibration error {self.figure(domain, 'ece', 'raw').value:.3f}"
        if self.is_miscalibrated(domain, "raw"):
            claims.append("miscalibrated")
            text += f" ({error})." if lean else f". Level by level, it is miscalibrated ({error})."
        else:
            text += "." if lean else f". These rows show no miscalibration that matters ({error})."
        brief = f"As given, it is {claims[0]}." if claims else ""
        return finding("calibration", text, claims, domain, brief)

    def conformal(self) -> Finding:
        """What the conformal regions give on ID rows."""
        coverage, width, whole = (
            self.figure(ID, name, "conformal").value for name in ("coverage", "width", "whole")
        )
        if whole == 1:
            text = f"Conformal {self.regions} rule nothing out: the calibration rows are too few, "
            text += "or the model knows too little."
            brief = f"Its {self.regions} rule nothing out."
            remedy = "Give probabilities." if self.method in self.bare else "Give it more rows."
            return finding("conformal", text, ["uninformative"], ID, brief, remedy)
        real = self.task == "regression"
        size = f"are {number(width)} wide" if real else f"have size {width:.2f}"
        text = f"Conformal {self.regions} cover {percent(coverage)}, and {size} on average."
        if not real and width < 1:
            text += " Doubtful rows get an empty set; a smaller alpha gives fewer of them."
        each = self.cells[ID, self.method, "conformal"].class_coverages
        # Classes always differ a little, so one is named if it is missed twice as often.
        short = [k for k in each if each[k].side(1 - 2 * self.alpha, FALSE_ALARM / len(each)) < 0]
        if not short:
            return finding("conformal", text)
        worst = min(short, key=lambda label: each[label].value)
        fault = f"{self.classes[worst]!r} is covered only {percent(each[worst].value)} of the time."
        remedy = "Calibrate a set for each class, if all must be covered."
        claims = ["class_undercovered"]
        return finding(
            "conformal", f"{text} But class {fault}", claims, ID, f"Class {fault}", remedy
        )

    def deferral(self, domain: str) -> list[Finding]:
        """Whether passing the doubtful rows to a person would help."""
        risks = self.cells[domain, self.method, "raw"].risks
        half, every = risks[int(np.searchsorted(KEPT, 0.5))], risks[-1]
        if paired_side(half, every, FALSE_ALARM) >= 0:
            return []
        text = (
            f"Its uncertainty picks out hard rows: on the surer half the {self.error_name} is "
            f"{self.error(half.value)}, not {self.error(every.value)}."
        )
        return [finding("deferral", text, ["deferral_helps"], domain)]

    def shift(self, domain: Domain, tried: int, moved: Sequence[str] = ()) -> Finding:
        """What changes on a shifted domain, which is one of `tried`."""
        level, name = FALSE_ALARM / tried, domain.name
        (error, claims), (coverage, more) = self._loss(domain, level), self._coverage(name, level)
        claims += more
        text = f"{error}. {coverage}."
        detection = self.figure(name, "auroc", "raw")
        side = detection.side(0.5, level)
        area = f"(beside a familiar row, {percent(detection.value)} of these are the less sure)"
        if side and abs(detection.value - 0.5) >= _FAINT:
            claims.append("uncertainty_rises" if side > 0 else "uncertainty_falls")
            text += f" The model is {'less sure' if side > 0 else 'surer'} there {area}."
        elif set(claims) & set(HARMS):
            text += f" Its uncertainty gives no clear warning {area}."
        if moved:
            claims.append("inputs_move")
            text += f" Most moved: {joined([repr(column) for column in moved[:3]])}."
        place = "In the test file" if name == "test" else f"At {name}"
        if domain.kind == "noise":
            place = f"Under input noise of {name.removeprefix('noise ')} standard deviation"
            place += "" if name == "noise 1" else "s"
        nothing = "" if claims else " no shift can be shown:"
        text = f"{place} ({len(domain.rows):,} rows){nothing} {text}"
        return finding("shift", text, claims, name, self._harm(place, name, error, claims))

    def _harm(self, place: str, domain: str, error: str, claims: Sequence[str]) -> str:
        harms = [error] if "error_rises" in claims else []
        if "score_worsens" in claims:
            harms.append("its stated uncertainty fits worse")
        if "undercovers" in claims:
            coverage = self.figure(domain, "coverage", "conformal").value
            harms.append(f"{self.regions} cover only {percent(coverage)}")
        return f"{place}, {joined(harms)}." if harms else ""

    def _change(self, domain: Domain, name: str, level: float) -> int:
        there, here = self.figure(domain.name, name), self.figure(ID, name)
        # Noise is added to the ID rows themselves, so that comparison is paired.
        if domain.kind == "noise":
            return paired_side(there, here, level)
        return there.against(here, level) if _matters(there, here) else 0

    def _loss(self, domain: Domain, level: float) -> tuple[str, list[str]]:
        here, there = (self.error(self.figure(d, "error").value) for d in (ID, domain.name))
        if side := self._change(domain, "error", level):
            verb = "rises" if side > 0 else "falls"
            return f"the {self.error_name} {verb} from {here} to {there}", [f"error_{verb}"]
        text = f"the {self.error_name} of {there} cannot be told from the familiar rows' {here}"
        if self._change(domain, self.score.name, level) <= 0:
            return text, []
        here, there = (number(self.figure(d, self.score.name).value) for d in (ID, domain.name))
        text += f", but the {self.score.title} worsens from {here} to {there}"
        return text, ["score_worsens"]

    def _coverage_side(self, coverage: Estimate, level: float) -> int:
        matters = abs(coverage.value - (1 - self.alpha)) >= HARMLESS
        return coverage.side(1 - self.alpha, level) if matters else 0

    def _coverage(self, domain: str, level: float) -> tuple[str, list[str]]:
        plain, familiar = (self.figure(d, "coverage", "conformal") for d in (domain, ID))
        text = f"Conformal {self.regions} cover"
        # Against ID too, since few calibration rows move the coverage of every domain alike.
        if self._coverage_side(plain, level) >= 0 or plain.against(familiar, level) >= 0:
            doubt = (
                ", a shortfall that may be chance" if plain.value < 1 - self.alpha - 0.02 else ""
            )
            return f"{text} {percent(plain.value)}{doubt}", []
        text += f" only {percent(plain.value)}"
        if (domain, self.method, "weighted") not in self.cells:
            return text, ["undercovers"]
        weighting, claims = self._weighting(domain, plain, level)
        return f"{text}; weighting {weighting}", ["undercovers", *claims]

    def _weighting(self, domain: str, plain: Estimate, level: float) -> tuple[str, list[str]]:
        coverage, width, whole = (
            self.figure(domain, name, "weighted") for name in ("coverage", "width", "whole")
        )
        share = percent(coverage.value)
        gain = coverage - plain
        is_clear = gain.side(0, level) > 0 or coverage.against(plain, level) > 0
        # Weights always widen the regions a little, so a sliver of the shortfall means nothing.
        if not is_clear or gain.value < (1 - self.alpha - plain.value) / 4:
            return f"does not clearly help ({share})", []
        if whole.value - self.figure(domain, "whole", "conformal").value > _MOST_WHOLE:
            text = f"reaches {share} only by ruling nothing out for {percent(whole.value)} of rows"
            return text, ["weighting_gives_up"]
        cost = f"at {width.value / self.figure(domain, 'width', 'conformal').value:.1f} times the "
        cost += "width" if self.task == "regression" else "size"
        if self.task == "regression" and whole.value >= HARMLESS:
            cost += f", and with {percent(whole.value)} of them unbounded"
        if self._coverage_side(coverage, 0.05) < 0:
            return f"raises that just to {share}, {cost}", ["weighting_helps"]
        return f"restores {share}, {cost}", ["weighting_restores"]


def too_few(rows: int, alpha: float) -> list[str]:
    """A warning, if this many calibration rows cannot give a finite conformal threshold."""
    text = f"{rows} calibration rows are too few for alpha = {alpha:g}: regions are whole."
    return [text] if (rows + 1) * alpha < 1 else []


def place_of(domain: str) -> str:
    """A domain in a sentence."""
    return "the test file" if domain == "test" else domain


def advice(shifts: Sequence[Finding], weighting: str) -> list[Finding]:
    """What to do about the domains where something went wrong. `weighting` says how to weight."""
    harmed = [found for found in shifts if set(found["claims"]) & set(HARMS)]
    mended = [found["domain"] for found in harmed if "weighting_restores" in found["claims"]]
    others = list(dict.fromkeys(f["domain"] for f in harmed if f["domain"] not in mended))
    mended, others = ([place_of(name) for name in names] for names in (mended, others))
    sentences, remedies = [], []
    if mended:
        sentences.append(f"{weighting} for {joined(mended)}.")
        remedies.append(f"{weighting} for {_few(mended)}.")
    if others:
        action = "and recalibrate or retrain on them."
        sentences.append(
            f"Do not carry the familiar rows' figures over to {joined(others)}: label some rows "
            f"from there, {action}"
        )
        remedies.insert(0, f"Label some rows from {_few(others)}, {action}")
    return [finding("advice", " ".join(sentences), remedy=" ".join(remedies))] if harmed else []


def _few(places: Sequence[str]) -> str:
    return places[0] if len(places) == 1 else f"each of those {len(places)} domains"
