"""A recalibration and a conformal threshold that outlive the run, as versioned JSON."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import warnings
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from reliability_jax import calibrate, conformal
from reliability_jax._catalogue.recalibrators import recalibrators_of
from reliability_jax._errors import InputError
from reliability_jax._inputs.rounding import blurred_recalibration, blurred_threshold
from reliability_jax._inputs.stated import CONFIDENCE_CLASSES, stated_predictive
from reliability_jax._numerics import checks
from reliability_jax._numerics.checks import Numbers
from reliability_jax._numerics.score_names import CLASSES, REAL
from reliability_jax._text import strict_json
from reliability_jax.io._cells import MAX_BYTES
from reliability_jax.io._output import replacing_files
from reliability_jax.predictive import Predictive, Quantiles, as_categorical, dtype_of

_FORMAT, _VERSION = "reliability_jax calibrator", 2
# The fields that version 2 added. A calibrator that has none of them is written in version 1.
_LISTS = ("levels", "class_ratios", "class_thresholds")
_ADDED = ("spread", *_LISTS, "max_error", "certainty", "most_doubt")


class Calibrated(NamedTuple):
    """Recalibrated predictions, and their conformal `Sets` or `Intervals`."""

    predictive: Predictive
    regions: conformal.Sets | conformal.Intervals


@dataclasses.dataclass(frozen=True, eq=False)
class SavedCalibrator:
    """What `rj.studies.score` chose. Call it on new predictions; that works under `jit` too.

    Attributes:
        task: "classification", "regression" or "confidence".
        classes: The names of the columns of logits or probabilities, in their order.
        method, parameters: The recalibration, "raw" for none, and its fitted fields.
        score, alpha, threshold, penalty, free_ranks: As in `rj.conformal.split`.
        precision: The dtype in which the threshold was found.
        spread: If it is for point predictions, the standard deviation that they are given.
        levels: If it is for quantiles, their levels.
        class_ratios, class_thresholds: If it corrects for label shift, each class's new share over
            its old one, and its own threshold in place of `threshold`.
        max_error, certainty, most_doubt: As in `rj.conformal.selective`; the last is the threshold
            of `accepts`, on the stated chance of being wrong.
    """

    task: str
    classes: tuple[str, ...]
    method: str
    parameters: dict[str, NDArray[np.float64]]
    score: str
    alpha: float
    threshold: float
    penalty: float
    free_ranks: int
    precision: str
    spread: float | None = None
    levels: tuple[float, ...] | None = None
    class_ratios: tuple[float, ...] | None = None
    class_thresholds: tuple[float, ...] | None = None
    max_error: float | None = None
    certainty: float | None = None
    most_doubt: float | None = None

    def __call__(self, predictive: Predictive | None = None, **arrays: Numbers) -> Calibrated:
        """Give a predictive; or `logits=`, `probs=`, `confidence=`, or `mean=` and `std=`.

        Confidences become the two classes "wrong" and "right". Point predictions are `mean=` alone,
        and a calibrator for those reads only the mean of a predictive. `quantiles=` are at its
        `levels`. It warns if it was fitted in float64, and rests on differences that float32
        predictions cannot hold.
        """
        predictive = self.recalibrated(predictive, **arrays)
        of_classes, dtype = predictive.class_count, dtype_of(predictive)
        # Whole plateaus of a curve tie with the threshold, and rounding must not put them out.
        slack = 4 * float(max(np.finfo(dtype).eps, np.finfo(self.precision).eps))
        limit = np.array(self.class_thresholds or self.threshold)
        limit = limit + slack * np.maximum(limit, 1) if of_classes else limit
        regions = conformal.at_threshold(
            predictive,
            limit,
            alpha=self.alpha,
            score=self.score,
            penalty=self.penalty,
            free_ranks=self.free_ranks,
        )
        return Calibrated(predictive, regions)

    def recalibrated(self, predictive: Predictive | None = None, **arrays: Numbers) -> Predictive:
        """The predictions that the call gives, without their regions."""
        if predictive is not None and arrays:
            raise InputError("give a predictive, or arrays by keyword, but not both")
        predictive = self._stated(arrays) if predictive is None else predictive
        of_classes = predictive.class_count
        shaped = as_categorical(predictive).probs if of_classes else predictive.mean
        if (given := shaped.shape[-1] if of_classes else 0) != len(self.classes):
            kinds = [f"{k} classes" if k else "real numbers" for k in (len(self.classes), given)]
            raise InputError(f"this calibrator is for {kinds[0]}, but these predict {kinds[1]}")
        self._check_levels(predictive)
        if self.spread is not None and not arrays:  # the threshold was set for this spread alone
            predictive = self._stated({"mean": predictive.mean})
        if shaped.dtype < np.dtype(self.precision) and (
            blur := blurred_recalibration(self.parameters)
            or blurred_threshold(self.score, self.threshold)
        ):
            warnings.warn(f"this calibrator needs float64: {blur}", RuntimeWarning, stacklevel=3)
        predictive = self._mended(predictive, shaped.dtype)
        if self.class_ratios is None:
            return predictive
        ratios = jnp.asarray(self.class_ratios, shaped.dtype)
        return calibrate.LabelShift(jnp.asarray(True), jnp.ones_like(ratios), ratios)(predictive)

    def accepts(self, predictive: Predictive | None = None, **arrays: Numbers) -> jax.Array:
        """Whether each row is sure enough to be answered. The arguments are those of the call."""
        if self.most_doubt is None:
            raise InputError("this calibrator has no such threshold: fit it with a max_error")
        probs = self.recalibrated(predictive, **arrays).probs
        sureness = probs[..., 1] if self.task == "confidence" else probs.max(axis=-1)
        return 1 - sureness <= self.most_doubt

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the JSON that `rj.io.load_calibrator` reads. An earlier file is replaced whole."""
        parameters = {name: values.tolist() for name, values in self.parameters.items()}
        fields = {name: value for name, value in vars(self).items() if value is not None}
        fields |= {name: list(fields[name]) for name in _LISTS if name in fields}
        header = {
            "format": _FORMAT,
            "version": _VERSION if set(fields) & set(_ADDED) else 1,
            "written_by": metadata.version("reliability-jax"),
        }
        text = strict_json(header | fields | {"parameters": parameters}, indent=1)
        with replacing_files(Path(path).parent, Path(path).name) as (scratch,):
            scratch.write_text(text + "\n", "utf-8")

    def _stated(self, arrays: dict[str, Numbers]) -> Predictive:
        if ("confidence" in arrays) != (self.task == "confidence"):
            raise InputError(f"this calibrator is for {self.task}, not for {', '.join(arrays)}")
        if (set(arrays) == {"mean"}) != (self.spread is not None):
            kind = "point predictions, as mean= alone" if self.spread else "more than a mean"
            raise InputError(f"this calibrator is for {kind}, not for {', '.join(arrays)}")
        if self.spread is not None:
            arrays = arrays | {"std": self.spread}
        if "quantiles" in arrays and self.levels is not None:
            arrays = {"levels": np.array(self.levels)} | arrays
        return stated_predictive(**arrays)

    def _check_levels(self, predictive: Predictive) -> None:
        """Other levels fill in another distribution, for which the threshold was not set."""
        given = predictive.levels if isinstance(predictive, Quantiles) else ()
        if self.levels is None and np.size(given):
            raise InputError("this calibrator was not fitted to quantiles")
        if self.levels is None or checks.is_traced(given):
            return
        if np.shape(given) != np.shape(self.levels) or not np.allclose(given, self.levels, 1e-6):
            raise InputError(f"this calibrator is for the quantiles at {list(self.levels)}")

    def _mended(self, predictive: Predictive, dtype: checks.DType) -> Predictive:
        if self.method == "raw":
            return predictive
        kind = getattr(calibrate, recalibrators_of(len(self.classes))[self.method].kind)
        known = {name: jnp.asarray(values, dtype) for name, values in self.parameters.items()}
        unsaved = {"ok": np.True_, "impossible_rows": np.int32(0), "classes": len(self.classes)}
        names = (field.name for field in dataclasses.fields(kind))
        fit: calibrate.Calibrator = kind(**known, **{k: unsaved[k] for k in names if k in unsaved})
        recalibrated: Predictive = fit(predictive)
        return recalibrated


def load_calibrator(path: str | os.PathLike[str]) -> SavedCalibrator:
    """Read what `reliability-jax score` or `SavedCalibrator.save` wrote, in any release so far.

    Example:
        >>> y = jax.random.normal(jax.random.key(0), (2000,))
        >>> result = rj.studies.score(jax.random.key(1), rj.Normal(jnp.zeros(2000), 0.5), y)
        >>> result.calibrator.save(scratch / "calibrator.json")
        >>> new = rj.io.load_calibrator(scratch / "calibrator.json")(mean=[5.0], std=[0.5])
        >>> print(f"{new.regions.lower[0]:.0f} to {new.regions.upper[0]:.0f}")
        3 to 7
    """
    path = Path(path)
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError("it is too large to be a calibrator")
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") != _FORMAT:
            raise InputError("it is not a calibrator; `score` writes one as calibrator.json")
        if document["version"] not in (1, _VERSION):
            raise InputError(
                f"it has format version {document['version']!r}, and this release reads up to "
                f"{_VERSION}: upgrade reliability_jax"
            )
        return _checked(_from_document(document))
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path.name} is not whole JSON ({error})") from None
    except KeyError as error:
        raise InputError(f"{path.name}: the calibrator lacks {error}") from None
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{path.name}: {error}") from None


def _from_document(document: dict[str, Any]) -> SavedCalibrator:
    names = [field.name for field in dataclasses.fields(SavedCalibrator)]
    fields = {name: document[name] for name in names if name not in _ADDED}
    fields |= {name: float(fields[name]) for name in ("alpha", "threshold", "penalty")}
    for name in set(_ADDED) & set(document):
        value = document[name]
        fields[name] = tuple(map(float, value)) if name in _LISTS else float(value)
    if not isinstance(fields["classes"], list):
        raise InputError("the classes must be a list of names")
    fields["classes"] = tuple(map(str, fields["classes"]))
    fields["parameters"] = {k: np.array(v, float) for k, v in fields["parameters"].items()}
    return SavedCalibrator(**fields)


def _checked(saved: SavedCalibrator) -> SavedCalibrator:
    """A file that was edited must not give wrong predictions in silence."""
    count = len(saved.classes)
    tasks = ["classification"] if count else ["regression"]
    if saved.classes == CONFIDENCE_CLASSES:
        tasks.append("confidence")
    checks.check_choice("task", saved.task, tasks)
    checks.check_choice("method", saved.method, ["raw", *recalibrators_of(count)])
    checks.check_choice("score", saved.score, CLASSES if count else REAL)
    checks.check_choice("precision", saved.precision, ("float32", "float64"))
    checks.require("alpha", saved.alpha, checks.FRACTION)
    if math.isnan(saved.threshold):
        raise InputError("the threshold is not a number")
    if len(set(saved.classes)) != count:
        raise InputError("the classes must have distinct names")
    checks.require("penalty", saved.penalty, checks.NON_NEGATIVE)
    checks.checked_count("free_ranks", saved.free_ranks, 0)
    _check_added(saved)
    fields = {} if saved.method == "raw" else recalibrators_of(count)[saved.method].fields
    if set(saved.parameters) != set(fields):
        raise InputError(f"the parameters of {saved.method} must be {list(fields)}")
    lengths = {"curves": 1 if count == 2 else count}
    for name, field in reversed(fields.items()):  # the last one gives the number of points
        values = saved.parameters[name]
        checks.require(name, values, field.domain)
        points = lengths.setdefault("points", values.shape[-1] if values.ndim else 1)
        shape = tuple(points + 1 if axis == "edges" else lengths[axis] for axis in field.axes)
        if values.shape != shape or not values.size:
            raise InputError(f"{name!r} has the shape {values.shape}, which does not fit the rest")
        if field.rises and (np.diff(values) < 0).any():
            raise InputError(f"{name!r} must not fall")
    return saved


def _check_added(saved: SavedCalibrator) -> None:
    of_classes = dict.fromkeys(("class_thresholds", "most_doubt"), checks.NOT_NAN)
    of_classes["class_ratios"] = checks.POSITIVE
    of_classes |= dict.fromkeys(("max_error", "certainty"), checks.FRACTION)
    of_reals = {"spread": checks.POSITIVE, "levels": checks.FRACTION}
    allowed = of_classes if saved.classes else of_reals
    for name in _ADDED:
        if (value := getattr(saved, name)) is not None:
            if name not in allowed:
                raise InputError(f"a calibrator for {saved.task} can have no {name!r}")
            checks.require(name, value, allowed[name])
    for name in ("class_ratios", "class_thresholds"):
        if (values := getattr(saved, name)) is not None and len(values) != len(saved.classes):
            raise InputError(f"{name!r} must have a number for each class")
