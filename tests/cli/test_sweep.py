import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from typer.testing import CliRunner

from reliability_jax.cli import _sweep_files, app
from reliability_jax.studies._risk.inputs import regression_inputs

SMALL = ["--n", "8", "--d", "2,8,20", "--ridge", "0,1", "--trials", "5"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(*arguments):
    return CliRunner().invoke(app, ["sweep", *arguments], catch_exceptions=False)


def test_the_main_job_as_a_process(tmp_path, tmp_path_factory, monkeypatch):
    # A first run: before 0.10.2, jaxlib logs errors about some CPUs when it reads its cache.
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
    command = [sys.executable, "-m", "reliability_jax", "sweep"]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    # A slow machine also reports its progress.
    progress = r"(\S+/\S+ cells \(.*%\), .* left\n)*"
    assert re.fullmatch(progress + r"Wrote risk\.csv and risk\.png\n", run.stderr), run.stderr
    assert len(run.stdout.splitlines()) < 25
    assert "peaks at d = 99 to 101" in run.stdout.splitlines()[-1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["risk.csv", "risk.png"]
    table = pd.read_csv("risk.csv").set_index(["d", "ridge"])
    assert len(table) == 400 * 5
    assert table.loc[(50, 1), "ood_risk"] == pytest.approx(0.5355231318, rel=1e-9)
    assert table.loc[(100, 0), "id_risk"] == np.inf
    assert np.isfinite(table.loc[(100, 0), "id_risk_q95"])
    assert imread("risk.png").std() > 0.05


@pytest.mark.slow
def test_json_is_strict_and_the_seed_moves_only_the_samples():
    first, again, other = (
        json.loads(sweep(*SMALL, "--json", "--seed", seed).stdout, parse_constant=pytest.fail)
        for seed in "001"
    )
    assert first == again
    ours, theirs = first["results"][2], other["results"][2]
    assert (ours["d"], ours["ridge"], ours["id_risk"], ours["id_honesty"]) == (
        8,
        0,
        "Infinity",
        None,
    )
    assert ours["gap_signal"] == theirs["gap_signal"]
    assert ours["id_risk_q50"] != theirs["id_risk_q50"]


@pytest.mark.slow
def test_a_messy_table_with_awkward_names(tmp_path):
    rng = np.random.default_rng(0)
    target, other = r"Cost $\frac$ [/b] 値", "\x1b[31mred"
    frame = pd.DataFrame(rng.standard_normal((30, 3)), columns=["a", other, target])
    frame.loc[3, other] = np.nan
    (tmp_path / "t.csv").write_text(
        "A title\n" + frame.to_csv(sep=";", decimal=",", index=False), "utf-8-sig"
    )
    result = sweep(*SMALL, "--table", "t.csv", "--target", target.upper(), "--out", "new/out")
    assert result.exit_code == 0
    assert "Missing inputs take the mean of the training rows" in result.stderr
    assert "\x1b" not in result.stderr
    table = pd.read_csv("new/out/risk.csv")
    assert table["id_error_count"].tolist() == [5] * 6
    assert imread("new/out/risk.png").std() > 0.05


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--n 0", "n must be a whole number"),
        ("--d -3", "d must be a whole number"),
        ("--d 2.5", "but is 2.5"),
        ("--ridge -1", "ridge must be"),
        ("--noise-std nan", "--noise-std nan"),
        ("--trials 0", "trials must be"),
        ("--trials 100000000", "past the limit"),
        ("--n 1:1000 --d 1:1000", "number of cells is 5,000,000"),
        ("--n 500000 --d 500000", "past the limit"),
        ("--target y", "--target needs --table"),
        ("--table t.csv", "--table needs --target"),
        ("--table absent.csv --target y", "no file 'absent.csv'"),
        ("--table . --target y", "folder"),
        ("--table t.csv --target z", "no column 'z'"),
        ("--table t.csv --target y", "2 usable rows"),
        ("--table words.csv --target y", "the target must be numeric; for classes, use"),
        ("--table t.csv --target y --signal-norm 2", "--signal-norm is for Gaussian"),
        ("--table risk.csv --target y", "would overwrite"),
        ("--out t.csv", "is a file"),
        ("--spectrum -1", "--spectrum must be an exponent a from 0"),
        ("--spectrum nan", "--spectrum must be an exponent a from 0"),
        ("--spectrum 1,2", "takes no list"),
        ("--spectrum negative.txt", "--spectrum must not be negative, but eigenvalue 2 of 3"),
        ("--ood-spectrum nan.txt", "--ood-spectrum must be finite, but eigenvalue 3 of 3"),
        ("--spectrum inf.txt", "--spectrum inf.txt: line 2"),
        ("--spectrum three.txt --d 2,4", "--spectrum has the wrong length: 3 eigenvalues"),
        ("--spectrum t.csv --d 3", "--spectrum has the wrong length: 2 columns"),
        ("--spectrum three.txt --ood-spectrum two.txt", "--ood-spectrum has the wrong length"),
        ("--spectrum three.txt --ood-spectrum t.csv", "--spectrum is not"),
        ("--spectrum t.csv --ood-spectrum 1", "must be one with its columns"),
        ("--spectrum t.csv --ood-spectrum other.csv", "lacks the columns 'y'"),
        ("--spectrum risk.csv", "would overwrite"),
        ("--spectrum t.csv --target y", "give --drop"),
        ("--spectrum 1 --drop y", "--drop needs --table, or a file"),
        ("--spectrum 1 --trials 10000000", "past the limit"),
        ("--spectrum 1 --table t.csv --target y", "--spectrum is for Gaussian"),
        ("--signal-decay inf", "--signal-decay must be an exponent"),
        ("--task ranking", "--task must be one of"),
        ("--prior-std 1", "--prior-std needs --task classification"),
        ("--task classification --ridge 1", "--ridge is for regression"),
        ("--task classification --ood-spectrum 1", "--ood-spectrum is for regression"),
        ("--task classification --prior-std 0", "--prior-std must be"),
        ("--task classification --table t.csv --target y", "not --table"),
    ],
)
def test_bad_input_gets_one_message_and_loses_nothing(tmp_path, arguments, message):
    files = {"t.csv": "x,y\n1,2\n3,5\n", "risk.csv": "earlier", "other.csv": "x,z\n1,2\n3,5\n"}
    files["words.csv"] = "x,y\n1,stay\n3,leave\n"
    lists = {"three": "3 2 1", "two": "2 1", "negative": "1 -1 2", "nan": "2 1 nan", "inf": "1 inf"}
    files |= {f"{name}.txt": text.replace(" ", "\n") for name, text in lists.items()}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = sweep(*arguments.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@pytest.mark.slow
def test_a_tables_store_of_an_earlier_release_grows():
    stores = Path(__file__).with_name("stores")
    shutil.copytree(stores / "table-0.1.0.zarr", "s")  # of three trials
    form = *SMALL, "--table", str(stores / "table.csv"), "--target", "y"
    assert sweep(*form, "--store", "s").exit_code == 0
    assert sweep(*form, "--out", "plain").exit_code == 0
    pd.testing.assert_frame_equal(pd.read_csv("risk.csv"), pd.read_csv("plain/risk.csv"), rtol=1e-4)


@pytest.mark.parametrize(("categorical", "values"), [([], 2), (["SITE"], 3)])
def test_categorical_keeps_spellings_apart(categorical, values):
    Path("t.csv").write_text("site,y\nNorth,0\n" + "north,1\nsouth,2\n" * 5)
    arguments, _ = _sweep_files.read_table(Path("t.csv"), "y", categorical=categorical)
    assert regression_inputs(**arguments).x.shape[1] == values
