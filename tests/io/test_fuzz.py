"""Seeded damage to small files. Each reader gives a result or an `InputError`, and nothing else.

RELIABILITY_JAX_FUZZ multiplies the number of cases.
"""

import io
import json
import os
import random
import re
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from saved_fits import joint

import reliability_jax as rj
from reliability_jax._inputs.bounds import Requirement
from reliability_jax.cli._values import parse_values

HERE = Path(__file__).parent
TIMES = int(os.getenv("RELIABILITY_JAX_FUZZ", "1"))
CELLS = [
    *("", " ", "NA", "nan", "inf", "-inf", "1e999", "1e308", "1e-999", "-0", "0", "1", "2", ".5"),
    *("1,5", "1.234", "5%", "$3", "12 kg", "#N/A", "true", "9" * 30, "9" * 5000, "\u0663", "\xb2"),
    *(
        '"',
        ",",
        ";",
        "\t",
        "\n",
        "\r",
        "\0",
        "\ufeff",
        "*",
        "[",
        "y",
        "std",
        "q50",
        "prob_\xb2",
        "logit_" + "9" * 5000,
    ),
    *("cat", "Cat", "sep=", "total", "log9", "1e-999999999", "1e999999999", ":", ">", "_"),
]
VALUES = [None, True, -1, 0, 0.5, 1e999, 10**400, "", "x", "Infinity", [], [[]], [1, [2]], {}]
ARRAYS = [
    *(np.zeros(shape) for shape in [(), 0, 4, (4, 0), (0, 3), (4, 1), (4, 3), (4, 3, 1), 3]),
    *(np.full(4, value) for value in [np.nan, np.inf, 1e308, "", "a", b"\xff", True, 1j, None]),
    *(np.arange(4).astype(kind) for kind in ["u8", ">f2", "g", "M8[D]", "m8[s]", "i1,i1", "U"]),
    *(np.full((4, 3), value) for value in ["a", True, -np.inf, 1e308, 1]),
]
TABLE = "Trial 3\n\ndose,mass,site\n0.5,1200.25,north\n1.25,-3,south\n2,40,north\n8,7.5,south\n"
PREDICTIONS = [
    {"prob_cat": [0.9, 0.2, 0.5, 1], "prob_dog": [0.1, 0.8, 0.5, 0], "y": ["cat", "dog"] * 2},
    {"logit_0": [1, 2, 3, 4], "logit_1": [0.5, 1, 0, 2], "label": [0, 1, 1, 0]},
    {"prob": [0.9, 0.2, 0.5, 1], "y": [0, 1, 1, 0]},
    {"conf": [0.9, 0.2, 0.5, 1], "pred": list("abab"), "label": list("abba")},
    {"mean": [1.5, 2, 3, 4], "std": [1, 1, 2, 2], "y": [1, 2, 3, 5]},
    {"pred": [0, 1, 2, 1], "actual": [0, 1, 1, 2]},
    {"q05": [0, 1, 2, 3], "q95": [1, 2, 4, 2.5], "y": [1, 2, 3, 5]},
]
MATRICES = [
    {"logits": np.eye(4)[:, :3], "labels": list("abca"), "classes": list("abc")},
    {"quantiles": np.eye(4)[:, :3], "levels": [0.1, 0.5, 0.9], "y": [1, 2, 3, 5]},
]
TABLE_OPTIONS = [{"verbatim": True}, {"header_line": 0}, {"data_line": 5}, {"missing": "1"}]
OPTIONS = [
    *({"labelled": value} for value in (None, False)),
    *({"classes": names} for names in ((), "01", ("cat", "dog"))),
    *({"kind": kind} for kind in ("mean", "predicted")),
    *({"slices": "id"}, {"groups": "id"}, {"keep_others": True}),
]


def changed_bytes(rng, content):
    place = rng.randrange(len(content))
    before, byte, after = content[:place], content[place], content[place + 1 :]
    middle = rng.choice([bytes([byte ^ 1 << rng.randrange(8)]), rng.randbytes(1), b"\xff", b""])
    return before if rng.random() < 0.1 else before + middle + after


def changed_text(rng, text):
    """One to three cells are replaced, or lines are lost, doubled or moved."""
    for _ in range(rng.randint(1, 3)):
        if rng.random() < 0.75:
            parts = re.split(r"([,;:\n]|[<>]=?)", text)
            parts[rng.randrange(0, len(parts), 2)] = rng.choice(CELLS)
        else:
            parts = text.splitlines(keepends=True) or [""]
            line = parts.pop(rng.randrange(len(parts)))
            parts.insert(rng.randint(0, len(parts)), line * rng.randrange(3))
        text = "".join(parts)
    return text


def changed_file(rng, text):
    return rng.choice([changed_text(rng, text).encode()] * 3 + [changed_bytes(rng, text.encode())])


def changed_json(rng, node):
    if not (isinstance(node, dict | list) and node) or rng.random() < 0.1:
        return rng.choice(VALUES)
    node = node.copy()
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if rng.random() < 0.1:
        del node[key]
    else:
        node[key] = changed_json(rng, node[key])
    return node


def as_npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def changed_archive(rng, members):
    """Most damage is done inside a member, or the checksum would catch it all."""
    members, name = dict(members), rng.choice(sorted(members))
    if name.endswith(".json") or ("fit.json" in members and rng.random() < 0.6):
        members["fit.json"] = json.dumps(changed_json(rng, json.loads(members["fit.json"])))
    elif rng.random() < 0.8:
        members[name] = changed_array(rng, members[name])
    with zipfile.ZipFile(file := io.BytesIO(), "w", rng.choice([0, zipfile.ZIP_DEFLATED])) as own:
        for name, content in members.items():
            own.writestr(zipfile.ZipInfo(name), content, own.compression)
    return changed_bytes(rng, file.getvalue()) if rng.random() < 0.2 else file.getvalue()


def changed_array(rng, content):
    return as_npy(rng.choice(ARRAYS)) if rng.random() < 0.6 else changed_bytes(rng, content)


def some(rng, options):
    return {name: value for own in options if rng.random() < 0.15 for name, value in own.items()}


def written(path, content):
    path.write_bytes(content)
    return path


def table(rng, folder):
    text = rng.choice([TABLE, TABLE.replace(",", ";").replace(".", ",")])
    rj.io.read_table(written(folder / "t.csv", changed_file(rng, text)), **some(rng, TABLE_OPTIONS))


def spectrum(rng, folder):
    text = rng.choice(["3.5\n2\n0.25\n", "3.5,2,0.25\n", "a,b\n2,1\n1,3\n", TABLE])
    options = some(rng, [{"drop": "a"}, {"like": pd.DataFrame({"a": [1.0], "b": [1.0]})}])
    rj.io.read_spectrum(written(folder / "s.csv", changed_file(rng, text)), **options)


def predictions(rng, folder):
    text = pd.DataFrame(rng.choice(PREDICTIONS)).assign(id=list("wxyz")).to_csv(index=False)
    rj.io.read_predictions(written(folder / "p.csv", changed_file(rng, text)), **some(rng, OPTIONS))


def parquet(rng, folder):
    columns = rng.choice([*PREDICTIONS, {"probs": list(np.eye(4)), "y": range(4)}])
    content = pd.DataFrame(columns, range(1, 5)).assign(id=list("wxyz")).to_parquet()
    path = written(folder / "p.parquet", changed_bytes(rng, content))
    rj.io.read_predictions(path, **some(rng, OPTIONS))
    rj.io.read_table(path, verbatim=True)


def npz(rng, folder):
    arrays = rng.choice(PREDICTIONS + MATRICES) | {"id": list("wxyz")}
    content = changed_archive(rng, {f"{name}.npy": as_npy(own) for name, own in arrays.items()})
    rj.io.read_predictions(written(folder / "p.npz", content), **some(rng, OPTIONS))


def npy(rng, folder):
    name, values = rng.choice([("logits", np.eye(4)[:, :3]), ("y_pred", [0, 1, 2, 1])])
    contents, damaged = [as_npy(values), as_npy([0, 1, 1, 2])], rng.randrange(2)
    contents[damaged] = changed_array(rng, contents[damaged])
    first, labels = map(written, (folder / f"{name}.npy", folder / "y.npy"), contents)
    rj.io.read_predictions(first, labels=labels, **some(rng, OPTIONS))


def calibrator(rng, folder):
    content = rng.choice(sorted((HERE / "calibrators").iterdir())).read_bytes()
    edited = json.dumps(changed_json(rng, json.loads(content))).encode()
    content = edited if rng.random() < 0.8 else changed_bytes(rng, content)
    rj.io.load_calibrator(written(folder / "c.json", content))


def fit(rng, folder):
    name = rng.choice(["temperature", "isotonic", "conformal", "beta_bernoulli", "linear", "gp"])
    with zipfile.ZipFile(HERE / "fits" / f"1-{name}.npz") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    rj.io.load(written(folder / "fit.npz", changed_archive(rng, members)))


def posterior(rng, folder):
    with zipfile.ZipFile(HERE / "fits" / "1-map_estimate.npz") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"):
        rj.io.load(written(folder / "fit.npz", changed_archive(rng, members)), joint())


def requirement(rng, _):
    Requirement.parse(changed_text(rng, rng.choice(["coverage>=0.85", "test:raw:ece_low<0.1"])))


def values(rng, _):
    text = changed_text(rng, rng.choice(["1,2,5", "5:400:5", "1e-3:1e3:log7"]))
    parse_values("--d", text, whole=rng.random() < 0.5)


READERS = [
    table,
    spectrum,
    predictions,
    parquet,
    npz,
    npy,
    calibrator,
    fit,
    requirement,
    values,
    posterior,
]


@pytest.mark.parametrize("reader", READERS)
def test_damage_gives_a_result_or_an_input_error(reader, tmp_path):
    faults = {}
    for seed in range(40 * TIMES):
        try:
            with suppress(rj.InputError), warnings.catch_warnings(action="ignore"):
                warnings.simplefilter("error", RuntimeWarning)
                reader(random.Random(seed), tmp_path)
        except Exception as error:
            faults.setdefault(repr(error)[:150], seed)
    assert not faults
