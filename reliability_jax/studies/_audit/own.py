"""The user's own models as rungs of the ladder: estimators, and columns of predictions."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, cast

import jax
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from reliability_jax._catalogue.ladder import Fitted, learned_rows, sound
from reliability_jax._catalogue.methods import METHODS
from reliability_jax._errors import InputError
from reliability_jax._inputs.names import as_text, plain_name
from reliability_jax._inputs.spellings import caseless
from reliability_jax._text import argument, listed
from reliability_jax.io import find_column
from reliability_jax.predictive import Categorical
from reliability_jax.studies._audit.cases import Remarks
from reliability_jax.studies._audit.splits import Split
from reliability_jax.studies._audit.treatments import TREATMENTS

# Settings that point at columns, in scikit-learn, XGBoost, LightGBM and CatBoost; and the values
# with which they point at none.
_OF_COLUMNS = re.compile(
    r"(monoton[a-z]+|interaction)_(cst|constraints)$|cat(egorical)?_features?$"
)
_NO_COLUMN = ("None", "auto", "from_dtype", "pairwise", "no_interactions")


class Estimator(Protocol):
    """scikit-learn's interface. One of the two ways to predict is enough."""

    fit: Callable[[Any, Any], object]
    predict: Callable[[Any], ArrayLike]
    predict_proba: Callable[[Any], ArrayLike]


@dataclass(frozen=True)
class OwnModel:
    """`fit(key, split)` runs on the host.

    Attributes:
        feels_noise: Only a model of the encoded inputs can.
        is_bare: It states no uncertainty, and is given one.
    """

    fit: Callable[[jax.Array, Split], Fitted]
    feels_noise: bool
    is_bare: bool


class Material(NamedTuple):
    """What estimators learn from: the input columns, their first dtypes, and the targets."""

    inputs: pd.DataFrame
    dtypes: pd.Series
    y: NDArray[Any]
    classes: list[str]

    def rows(self, rows: NDArray[Any]) -> pd.DataFrame:
        """In the user's dtypes, which other tables' rows may have widened, where they still fit."""
        part = self.inputs.iloc[rows].reset_index(drop=True)
        for name in part.select_dtypes(float):
            dtype, values = self.dtypes[name], part[name].dropna()
            holds_gaps = not isinstance(dtype, np.dtype) or dtype.kind == "f"
            fits = dtype.kind == "f" or _holds_whole_numbers(dtype, values)
            if fits and (holds_gaps or len(values) == len(part)):
                part[name] = part[name].astype(dtype)
        return part


def _holds_whole_numbers(dtype: Any, values: pd.Series) -> bool:
    """Whether a dtype of integers or booleans would neither round these nor wrap them round."""
    numpy_dtype = getattr(dtype, "numpy_dtype", dtype)
    return bool((values.to_numpy().astype(numpy_dtype) == values).all())


def check_models(estimators: Mapping[str, Any], judged: Iterable[str]) -> None:
    """Before any work."""
    if not isinstance(estimators, Mapping):
        raise InputError(
            'estimators must give each a name, as in {"forest": RandomForestRegressor()}'
        )
    names = [*estimators, *judged]
    for name in names:
        if (
            not isinstance(name, str)
            or name in (*METHODS, *TREATMENTS, "")
            or names.count(name) > 1
        ):
            raise InputError(f"{name!r} is taken, or is no text: give your model another name")
    for name, each in estimators.items():
        predicts = hasattr(each, "predict") or hasattr(each, "predict_proba")
        if isinstance(each, type) or not (hasattr(each, "fit") and predicts):
            raise InputError(
                f"the estimator {name!r} must be an object with fit, and predict_proba or predict"
            )
        parts = each, *_parameters(each).values()
        if any(type(part).__name__ == "FrozenEstimator" for part in parts):
            raise InputError(
                f"the estimator {name!r} is frozen, in whole or in part, and may have learned from "
                f"these rows. If it has not, give its predictions as a column, with "
                f"{argument('judge')}"
            )


def from_estimator(
    name: str, estimator: Any, material: Material, encode: bool | None, remarks: Remarks
) -> OwnModel:
    """One that points at columns gets the table's own, since encoding moves and renames them."""
    if encode is None:
        encode = not _points_at_columns(estimator)
    remarks.notes.append(
        f"{name!r} gets standardised numbers, sorted by the names of their columns, and then "
        f"indicators. With {argument('encode', False)} it gets the table's own columns."
        if encode
        else f"{name!r} gets the table's own columns, so it has no figures under input noise."
    )
    is_bare = not (material.classes and hasattr(estimator, "predict_proba"))
    return OwnModel(partial(_fit_estimator, estimator, material, encode), encode, is_bare)


def _parameters(estimator: Any) -> dict[str, Any]:
    """At every depth, by the names that `set_params` takes."""
    try:
        return dict(estimator.get_params())
    except Exception:  # it has none; or it fails again when it is copied, and is shown as failed
        return {}


def _points_at_columns(estimator: Any) -> bool:
    from sklearn.compose import ColumnTransformer  # scikit-learn takes a second to load

    return any(
        isinstance(value, ColumnTransformer)
        or (_OF_COLUMNS.search(name) and str(value) not in _NO_COLUMN)
        for name, value in _parameters(estimator).items()
    )


def _settings(estimator: Any, classes: list[str], seed: int) -> dict[str, object]:
    """A seed where none is set, and class weights by the numbers that stand for their classes."""
    settings: dict[str, object] = {}
    for name, value in _parameters(estimator).items():
        if name.endswith("random_state") and value is None:
            settings[name] = seed
        elif name.endswith("class_weight") and isinstance(value, Mapping):
            places = _places(as_text(pd.Series(list(value), dtype=object)), classes)
            if (places >= 0).all():
                settings[name] = dict(zip(places.tolist(), value.values(), strict=True))
    return settings


def _fit_estimator(
    estimator: Any, material: Material, encode: bool, key: jax.Array, split: Split
) -> Fitted:
    """Where it states no uncertainty, a second fit measures its errors on a sixth of the rows."""
    from sklearn.base import clone

    from reliability_jax._catalogue.trees import seed_of, with_spread

    encoded, standard = np.asarray(split.training.x), np.asarray(split.training.y)
    x, new = encoded.astype(float), split.x.astype(float)
    if not encode:
        x, new = material.rows(split.training_rows), material.rows(split.rows)
    y, classes, cut = material.y[split.training_rows], len(material.classes), learned_rows(len(x))

    def fitted(rows: int) -> Estimator:
        model = clone(estimator, safe=False)
        if settings := _settings(model, material.classes, seed_of(key)):
            model.set_params(**settings)
        model.fit(x[:rows].copy(), y[:rows].copy())  # it may write over what it is given
        return cast(Estimator, model)

    def in_deviations(values: Any, rows: int) -> NDArray[np.float64]:
        return (_checked(values, (rows,), "predict") - split.centre) / split.unit

    model = fitted(len(x))
    if classes and hasattr(model, "predict_proba"):
        seen = np.asarray(getattr(model, "classes_", np.unique(y)), int)
        probs = np.zeros((len(new), classes))
        probs[:, seen] = _checked(model.predict_proba(new), (len(new), len(seen)), "predict_proba")
        return Categorical(probs=probs), sound()
    if classes:
        held = _checked(fitted(cut).predict(x[cut:]), y[cut:].shape, "predict")
        said = _checked(model.predict(new), (len(new),), "predict")
        return _from_labels(said, held != y[cut:], classes)
    held = in_deviations(fitted(cut).predict(x[cut:]), len(x) - cut)
    mean = in_deviations(model.predict(new), len(new))
    return with_spread(encoded[cut:], held, standard[cut:], split.x, mean)


def _checked(values: Any, shape: tuple[int, ...], method: str) -> NDArray[np.float64]:
    found = np.asarray(values, float)
    found = found[:, 0] if found.shape == (*shape, 1) else found
    if found.shape != shape or not np.isfinite(found).all():
        problem = (
            f"the shape {found.shape}" if found.shape != shape else "values that are not finite"
        )
        raise InputError(f"{method} must give numbers of shape {shape}, but gave {problem}")
    return found


def _from_labels(said: NDArray[Any], were_wrong: NDArray[Any], classes: int) -> Fitted:
    """Each answer is as sure as such answers were right, but stays the likeliest class."""
    if not np.isin(said, np.arange(classes)).all():
        raise InputError("predict gave values that are no classes. Is it a model of numbers?")
    wrong = min((were_wrong.sum() + 0.5) / (len(were_wrong) + 1), 0.99 * (1 - 1 / classes))
    probs = np.where(said[:, None] == np.arange(classes), 1 - wrong, wrong / (classes - 1))
    return Categorical(probs=probs), sound()


def judged_columns(columns: Iterable[str], name: str) -> dict[str, str]:
    """The columns that a name means, each with the class that the star of a pattern stands for."""
    columns = list(map(str, columns))
    if name in columns or name.count("*") != 1:
        return {find_column(columns, name): ""}
    before, after = name.split("*")
    matches = fnmatch.filter(columns, name.replace("[", "[[]").replace("*", "?*"))
    if not matches:
        raise InputError(f"{argument('judge', name)} matches none of {listed(columns)}")
    return {each: each[len(before) : len(each) - len(after)] for each in matches}


def from_columns(table: pd.DataFrame, name: str, classes: list[str], remarks: Remarks) -> OwnModel:
    """Numbers; labels; the probability of one of two classes; or a probability for each class."""
    columns = judged_columns(table, name)
    given = table[list(columns)]
    if gaps := given.isna().any(axis=1).sum():
        raise InputError(
            f"the predictions {name!r} are missing in {gaps:,} rows: remove those rows"
        )
    numeric = all(map(pd.api.types.is_numeric_dtype, given.dtypes))
    labels = _places(as_text(given.iloc[:, 0]), classes)
    if not classes and numeric and len(columns) == 1 and np.isfinite(given).all(axis=None):
        kind, fit = "numbers", partial(_of_numbers, given.to_numpy(float)[:, 0])
    elif classes and len(columns) == 1 and (labels >= 0).all():
        kind, fit = "labels", partial(_of_labels, labels, len(classes))
    elif classes and numeric:
        kind, probs = _probabilities(given, columns, classes)
        fit = partial(_of_probabilities, probs)
    else:
        needed = (
            f"probabilities, or labels among {listed(classes)}" if classes else "finite numbers"
        )
        raise InputError(f"the predictions {name!r} must be {needed}")
    remarks.notes.append(
        f"{name!r} is judged as {kind}, and is no input. If its model learned from these rows, its "
        "figures flatter it."
    )
    return OwnModel(fit, feels_noise=False, is_bare=kind in ("numbers", "labels"))


def _places(texts: Iterable[str], classes: list[str]) -> NDArray[np.int64]:
    """Among the classes, or -1. Case is forgiven, and 0 and 1 stand for false and true."""
    places = {"0": 0, "1": 1} if classes == ["false", "true"] else {}
    places |= {caseless(name): place for place, name in enumerate(classes)}
    places |= {name: place for place, name in enumerate(classes)}
    return np.array([places.get(text, places.get(caseless(text), -1)) for text in texts], int)


def _probabilities(
    given: pd.DataFrame, columns: dict[str, str], classes: list[str]
) -> tuple[str, NDArray[np.float64]]:
    values, names = given.to_numpy(float), list(columns)
    if not ((values >= 0) & (values <= 1)).all():
        raise InputError(
            f"{listed(names)} must hold probabilities, or labels among {listed(classes)}. If the "
            f"target is a number, give {argument('task', 'regression')}"
        )
    if len(names) == 1 and len(classes) == 2:
        is_first = _names_class(names[0], classes[0]) and not _names_class(names[0], classes[1])
        both = np.hstack([values, 1 - values] if is_first else [1 - values, values])
        own, other = classes if is_first else classes[::-1]
        return f"the probability of {own!r} (a name such as 'p_{other}' would say otherwise)", both
    places = _places(columns.values(), classes)
    if sorted(places) != list(range(len(classes))) or not np.allclose(
        values.sum(axis=1), 1, 0, 0.02
    ):
        raise InputError(
            f"each of the classes {listed(classes)} needs a column of probabilities, which sum to "
            f"1, as in {argument('judge', 'p_*')}; but there are {listed(names)}"
        )
    return "probabilities", values[:, places.argsort()] / values.sum(axis=1, keepdims=True)


def _names_class(column: str, label: str) -> bool:
    """As p_ill and ill_score do. A number must follow a word for a probability, as in p_0."""
    before = "(p|prob[a-z]*) " if label[:1].isdigit() else ""
    return bool(re.search(f"(^| ){before}{re.escape(plain_name(label))}( |$)", plain_name(column)))


def _of_numbers(values: NDArray[Any], key: jax.Array, split: Split) -> Fitted:
    from reliability_jax._catalogue.trees import with_spread

    means, (x, y, _) = (values - split.centre) / split.unit, map(np.asarray, split.training)
    return with_spread(x, means[split.training_rows], y, split.x, means[split.rows])


def _of_labels(said: NDArray[Any], classes: int, key: jax.Array, split: Split) -> Fitted:
    return _from_labels(said[split.rows], said[split.training_rows] != split.training.y, classes)


def _of_probabilities(probs: NDArray[Any], key: jax.Array, split: Split) -> Fitted:
    return Categorical(probs=probs[split.rows]), sound()
