"""From a table, an `.npz` or an `.npy` to the arrays that have a role, and to the others."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import NDArray

from reliability_jax._errors import InputError
from reliability_jax._inputs.names import plain_name
from reliability_jax._inputs.reading import check_reading
from reliability_jax._text import argument
from reliability_jax.io import _bare
from reliability_jax.io._names import find_column
from reliability_jax.io._npy import read_npy
from reliability_jax.io._npz import read_npz, read_vectors
from reliability_jax.io._roles import POINTS, Roles, find_roles, predicted_labels
from reliability_jax.io._table import Reading, Types, read_typed, read_verbatim
from reliability_jax.io._verbatim import vector_text

NUMBERS = ("logits", "probs", "confidence", "mean", "std", "quantiles")
REAL = ("mean", "quantiles")
_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
_ABOUT_COLUMNS = ("classes", "levels")


class Request(NamedTuple):
    """The arguments of `read_predictions`. `flags` has those that name a role's columns."""

    path: Path
    flags: dict[str, Any]
    kind: str | None
    labels: Path | None
    labelled: bool | None
    classes: list[str] | None
    levels: Sequence[float] | None
    categorical: list[str]
    reading: Reading

    @property
    def suffix(self) -> str:
        """Which says the format."""
        return self.path.suffix.lower()

    def is_as_typed(self, name: str) -> bool:
        """Whether all spellings in this column are to stay apart."""
        return plain_name(name) in map(plain_name, self.categorical)


class Contents(NamedTuple):
    """The roles, and the arrays that they name."""

    roles: Roles
    arrays: dict[str, NDArray[Any]]
    notes: list[str]


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """What is refused meanwhile is refused in the file's name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None


def read_contents(request: Request) -> Contents:
    """True values from a second file stand under its name."""
    path, labels = request.path, request.labels
    if request.suffix in _PICKLES:
        raise InputError(
            f"{path.name}: pickles are not read. Save named arrays, as with "
            "numpy.savez('outputs.npz', logits=logits, labels=labels)"
        )
    for file in filter(None, (path, labels)):
        check_reading(file)
    if labels is not None:
        with naming(path):
            _bare.check_names(path, labels)
    read = {".npy": _read_npy, ".npz": _read_npz}.get(request.suffix, _read_table)
    roles, arrays, notes = read(request)
    if labels is not None:
        with naming(path):
            truth = read_npy(labels)
            _bare.check_shapes(arrays[next(iter(next(iter(roles.values()))))], truth, labels)
        roles["target"], arrays[labels.name] = {labels.name: ""}, truth
    return Contents(roles, arrays, notes)


def read_others(
    request: Request, contents: Contents, rows: int, slices: list[str], keep_others: bool
) -> tuple[dict[str, pd.Series], pd.DataFrame]:
    """As the file has them: the columns of the slices, and all that are no predictions."""
    kind = next(iter(contents.roles))
    predictions = {*contents.roles[kind], *contents.roles.get("std", ())}
    # A Parquet column of lists was spread into columns with numbers.
    lists = {re.sub(r"_\d+$", "", name) for name in predictions}
    sliced: list[str] = []
    others: list[str] = []

    def chosen(names: list[str]) -> list[str]:
        sliced.extend(find_column(names, name) for name in slices)
        taken = predictions | (set() if predictions <= set(names) else lists)
        taken |= set(_ABOUT_COLUMNS) & set(contents.arrays) if request.suffix == ".npz" else set()
        others.extend(name for name in names if keep_others and name not in taken)
        return [*sliced, *others]

    if request.suffix in (".npy", ".npz"):
        with naming(request.path):
            vectors = read_vectors(request.path, rows, chosen) if request.suffix == ".npz" else {}
        frame = pd.DataFrame({k: vector_text(own) for k, own in vectors.items()}, range(rows))
    else:
        table = read_verbatim(
            request.path, lambda own: set(own) - set(chosen(own)), request.reading
        )
        frame = table.frame
    kept = frame[others]
    if keep_others and request.labels is not None and request.labels.stem not in others:
        truth = vector_text(contents.arrays[request.labels.name].ravel())
        kept = kept.assign(**{request.labels.stem: truth})
    return {name: frame[name] for name in sliced}, kept


def _roles(names: list[str], request: Request, flags: dict[str, Any]) -> Roles:
    labels = request.labels
    roles = find_roles(names, flags, request.labelled, request.kind, lacks_target=bool(labels))
    if labels and "confidence" in roles and not _bare.says_outcomes(labels):
        roles["predicted"] = _answers(names, flags, labels)
    if POINTS not in roles or request.classes is None:
        return roles
    kind = "predicted" if request.classes else "mean"
    return {kind if role == POINTS else role: own for role, own in roles.items()}


def _answers(names: list[str], flags: dict[str, Any], labels: Path) -> dict[str, str]:
    if flags.get("predicted"):
        return {find_column(names, flags["predicted"]): ""}
    if len(found := predicted_labels(names)) != 1:
        raise InputError(
            f"to tell from the true labels in {labels.name!r} which answers were right, it needs "
            f"{argument('predicted')}. If they are 0 and 1 for wrong and right, call that file "
            "correct.npy"
        )
    return found


def _read_table(request: Request) -> Contents:
    roles: Roles = {}

    def types(names: list[str]) -> Types:
        roles.update(_roles(names, request, request.flags))
        unused = set(names) - {name for own in roles.values() for name in own}
        kind, own = next(iter(roles.items()))
        real = (*NUMBERS, "target") if kind in REAL else NUMBERS
        words = any(name and not name.isdigit() for name in own.values())
        texts = [*roles.get("groups", ()), *(roles.get("target", ()) if words else ())]
        numeric = [name for role in real for name in roles.get(role, ())]
        return Types(numeric, [*request.categorical, *texts], unused)

    table = read_typed(request.path, types, request.reading, spread_lists=True)
    arrays = {name: column.to_numpy() for name, column in table.frame.items()}
    return Contents(roles, arrays, list(table.notes))


def _read_npz(request: Request) -> Contents:
    roles: Roles = {}

    def used(names: list[str]) -> list[str]:
        roles.update(_roles(names, request, request.flags))
        about = "levels" if "quantiles" in roles else "classes"
        return [*(name for own in roles.values() for name in own), *{about} & set(names)]

    with naming(request.path):
        return Contents(roles, read_npz(request.path, used), [])


def _read_npy(request: Request) -> Contents:
    """The array goes by the file's name, so that `mean="y_pred"` says what y_pred.npy holds."""
    name, flags = request.path.stem, {k: v for k, v in request.flags.items() if v}
    with naming(request.path):
        if idle := [role for role in flags if role in ("std", "target", "groups")]:
            raise InputError(f"it is one bare array, so it has none for {argument(idle[0])}")
        kind = request.kind or next(iter(flags), None) or _bare.kind_in_name(request.path)
        if request.labels is None and request.labelled:
            raise InputError(
                "it is one bare array, so give its labels, or true values, as a second .npy file"
            )
        roles = _roles([name], request, flags or {kind: name})
        return Contents(roles, {name: read_npy(request.path)}, [])
