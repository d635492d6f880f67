"""The audit, from start to end."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from reliability_jax import conformal
from reliability_jax._catalogue.methods import DEFAULT_METHODS, METHODS, Method, title_of
from reliability_jax._catalogue.metrics import task_of
from reliability_jax._errors import InputError
from reliability_jax._inputs.audit import ALPHA, SPLITS, checked_options
from reliability_jax._numerics.checks import float_dtype
from reliability_jax._numerics.jackknife import BLOCKS
from reliability_jax._text import listed, several
from reliability_jax.io import find_column
from reliability_jax.studies._assessment.constant import constant_columns
from reliability_jax.studies._assessment.dataset import as_dataset
from reliability_jax.studies._assessment.domains import ID, Domain, generator
from reliability_jax.studies._assessment.examining import examine
from reliability_jax.studies._assessment.findings import Narrator, too_few
from reliability_jax.studies._assessment.subject import Subject
from reliability_jax.studies._assessment.verdict import standing, verdict
from reliability_jax.studies._audit import narrow, own, predicting
from reliability_jax.studies._audit.cases import Remarks, Roles, gather
from reliability_jax.studies._audit.climbing import Ladder, climb, keys_of
from reliability_jax.studies._audit.inspection import inspect
from reliability_jax.studies._audit.splits import (
    Split,
    density_ratios,
    final_split,
    list_domains,
    plan_splits,
    prepare,
)
from reliability_jax.studies._audit.treatments import TREATMENTS
from reliability_jax.studies._audit.verdicts import audit_findings
from reliability_jax.studies._tables.encoding import checked_frame, unfitted

_MOST_ROWS = 250_000
_TOO_GOOD = 0.01  # of the constant guess's error


def audit(
    key: jax.Array,
    frame: pd.DataFrame,
    target: str,
    *,
    task: str | None = None,
    domain: str | None = None,
    train_on: Any = (),
    test: pd.DataFrame | None = None,
    drop: str | Iterable[str] = (),
    methods: str | Iterable[str] = DEFAULT_METHODS,
    input_noise_std: float | Sequence[float] = (0.25, 0.5, 1.0),
    alpha: float = ALPHA,
    splits: int = SPLITS,
    date_format: str | None = None,
    log: Callable[[str], None] | None = None,
    estimators: Mapping[str, Any] | None = None,
    encode: bool | None = None,
    judge: str | Iterable[str] = (),
    slices: str | Iterable[str] = (),
    predict: pd.DataFrame | None = None,
) -> xr.Dataset:
    """Fit a ladder of methods to a table, and score them on familiar rows and under shift.

    The rows are dealt into folds, and copies of a row share one. Each split scores one fold of
    every domain, calibrates on other ID rows, and learns from the rest. So each row is scored once,
    and the intervals are those of the domain's own number of rows. The comparison follows Ovadia et
    al. (2019), arXiv:1906.02530, and the weights Tibshirani, Barber, Candès and Ramdas (2019),
    arXiv:1904.06019.

    Args:
        key: Picks the folds, the noise and the fits.
        frame: Numbers, text and dates, with missing values allowed.
        target: A column; or a comparison such as "num > 0", which makes two classes.
        task: "regression" or "classification". By default text, two values or up to ten whole
            numbers are classes.
        domain, train_on: A column, and its value or values that are ID. Each other is a shift.
        test: A shifted table with the same columns. Without the target, its error is estimated.
        drop: Columns to leave out.
        methods: Names, as `reliability-jax audit --help` lists them. "default" stands for the
            default ones, to which "vi" and "sgmcmc" may be added.
        input_noise_std: Up to five strengths of noise, in standard deviations of each input.
        alpha: The miscoverage of intervals and sets.
        splits: The number of folds, from 3 to 20.
        date_format: For dates whose order cannot be told, such as "%d/%m/%Y".
        log: Is given each note and warning before the fits start, and then their progress.
        estimators: Your own models by name: anything with `fit`, and `predict_proba` or `predict`.
            Copies are fitted, to labels that count the classes from 0 or to the real targets.
        encode: Whether they get standardised numbers and indicators, or else the table's own
            columns. By default only one that points at columns gets the latter, as a
            `ColumnTransformer`, `monotonic_cst` and `categorical_features` do.
        judge: Columns of predictions, or patterns such as "p_*" for a probability of each class.
            The verdict is then on the best of them, and the other methods are its rivals.
        slices: Columns for whose values the figures are given apart. By default, the inputs that
            have up to eight values.
        predict: New rows for the chosen method, fitted once more to four fifths of the ID rows.

    Returns:
        Each figure `(domain, model, treatment, statistic)`, where the statistics are its value
        and its 95% interval; curves; and the columns' shifts. `attrs` has the `verdict` and
        the `findings` in words, the chosen `model`, the `precision`, which is JAX's, `failures`,
        `warnings` and `notes`; and with `predict`, a DataFrame of `predictions` and their regions.

    Example:
        >>> import pandas as pd
        >>> x, noise = np.random.default_rng(0).standard_normal((2, 400))
        >>> site = np.repeat(["A", "B"], 200)
        >>> frame = pd.DataFrame({"x": x, "site": site, "y": x + noise + 3 * (site == "B")})
        >>> options = {"domain": "site", "train_on": "A", "methods": "linear"}
        >>> result = rj.studies.audit(jax.random.key(0), frame, "y", **options)
        >>> [found["claims"] for found in result.findings if found["topic"] == "shift"]
        [['error_rises', 'undercovers']]
    """
    names, noise = checked_options(task, methods, input_noise_std, alpha, splits)
    frame, judged = checked_frame(frame), several(judge)
    estimators = {} if estimators is None else estimators
    own.check_models(estimators, judged)
    if (rows := sum(len(each) for each in (frame, test, predict) if each is not None)) > _MOST_ROWS:
        raise InputError(f"there are {rows:,} rows; the limit is {_MOST_ROWS:,}. Take a sample")
    random, remarks, say = generator(key), Remarks(), log or (lambda _: None)
    parts = [find_column(frame.columns, name) for name in several(slices)]
    given = [column for name in judged for column in own.judged_columns(frame, name)]
    roles = Roles(target, task, domain, several(train_on), several(drop), parts, given)
    cases = gather(frame, test, roles, remarks)
    table = inspect(random, cases, predict, roles, date_format, remarks)
    count, classes, task = len(cases.y), len(cases.classes), task_of(len(cases.classes))

    material = own.Material(table.inputs, frame.dtypes, cases.y, cases.classes)
    # The user's come first, so that a baseline is chosen only if it is better.
    ladder: dict[str, Method | own.OwnModel] = {
        **{k: own.from_columns(table.given, k, cases.classes, remarks) for k in judged},
        **{k: own.from_estimator(k, e, material, encode, remarks) for k, e in estimators.items()},
        **{name: METHODS[name] for name in names},
    }
    plan = plan_splits(random, table.copies, cases.domain, splits)
    domains = list_domains(random, cases, table.copies, noise)
    prepared = prepare(random, cases, unfitted(table.learned[:count]), plan, domains, noise)
    _describe_splits(prepared, domains, alpha, remarks)
    if narrow.applies(classes):
        remarks.notes += narrow.notes(names, *prepared[0].training.x.shape)
    remarks.warnings += predicting.shift_warnings(table.compared, domains[0], count)
    for line in [*remarks.notes, *(f"Warning: {text}" for text in remarks.warnings)]:
        say(line)

    constant = constant_columns(task, classes, cases.y[cases.domain == 0], cases.y)
    climbed = climb(key, ladder, prepared, domains, constant, classes, alpha, say)
    remarks.notes += climbed.remarks.notes
    remarks.warnings += climbed.remarks.warnings
    remarks.warnings += _own_warnings(climbed, [*judged, *estimators])
    chosen = climbed.choice(judged, (table.copies[plan.calibration] % BLOCKS).ravel())
    subject = Subject(
        task,
        cases.classes,
        alpha,
        "recalibrated",
        climbed.columns[chosen],
        [each for each in domains if each.kind != "noise"],
        table.groups,
        table.compared[:count],
        density_ratios(prepared, domains, count),
    )
    result = _report(climbed, chosen, subject, domains, ladder, remarks)
    weights = np.nan_to_num([split.calibration_weights for split in prepared], nan=1)
    sizes = np.asarray(conformal.effective_sample_size(weights), float)
    result["effective_calibration_rows"] = "domain", sizes.mean(axis=0)
    if predict is not None:
        say(f"Fitting {chosen} once more, for the rows to predict")
        last = final_split(cases, unfitted(table.learned), plan, table.copies)
        how = keys_of(key, chosen)[0], ladder[chosen], last, cases.classes, alpha
        result.attrs["predictions"] = predicting.predictions(*how).set_axis(predict.index)
    gated = [chosen, *judged, *(estimators if chosen in METHODS else ())]
    return result.assign_attrs(target=target, splits=splits, gated=list(dict.fromkeys(gated)))


def _own_warnings(climbed: Ladder, names: Sequence[str]) -> list[str]:
    found = []
    for name in names:
        if name in climbed.failures:
            found.append(f"Your model {name!r} failed, so the verdict is not on it.")
            continue
        figures = climbed.cells[ID, name, "raw"].figures
        if figures["error"].value < _TOO_GOOD * figures["constant_error"].value:
            found.append(f"Your model {name!r} is all but perfect. Has it seen these targets?")
    return found


def _report(
    climbed: Ladder,
    chosen: str,
    subject: Subject,
    domains: Sequence[Domain],
    methods: Mapping[str, Method | own.OwnModel],
    remarks: Remarks,
) -> xr.Dataset:
    bare = [name for name, each in methods.items() if getattr(each, "is_bare", False)]
    about = subject.task, subject.alpha, subject.classes, subject.recalibration
    tell = Narrator(climbed.cells, chosen, "raw", *about, title_of(chosen), bare=bare)
    examined, against = examine(tell, subject), standing(tell, ID)
    findings = audit_findings(tell, domains, against, examined)
    result = as_dataset(climbed.cells, domains, list(methods), TREATMENTS)
    return examined.added_to(result).assign_attrs(
        verdict=verdict(tell, ID, against, findings, len(remarks.warnings)),
        study="audit",
        task=subject.task,
        classes=subject.classes,
        alpha=subject.alpha,
        precision=float_dtype().name,
        model=chosen,
        recalibration=subject.recalibration,
        findings=findings,
        failures=climbed.failures,
        warnings=remarks.warnings,
        notes=remarks.notes,
    )


def _describe_splits(
    splits: Sequence[Split], domains: Sequence[Domain], alpha: float, remarks: Remarks
) -> None:
    (training, width), held = splits[0].training.x.shape, splits[0].calibration_weights.shape[1]
    remarks.notes.append(
        f"Each of {len(splits)} splits learns from {training:,} rows of {width} inputs, calibrates "
        f"on {held:,} others, and scores its own part of every domain."
    )
    remarks.warnings += too_few(held, alpha)
    lost = np.isnan(np.hstack([split.calibration_weights for split in splits]).sum(axis=1))
    if names := [domain.name for domain, failed in zip(domains, lost, strict=True) if failed]:
        remarks.warnings.append(f"No weights could be estimated for {listed(names)}.")
