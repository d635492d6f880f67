"""The `sweep` command's store, as its grid grows."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from reliability_jax.cli import app
from reliability_jax.sweep._executor import Executor

pytestmark = pytest.mark.slow
STORES = Path(__file__).with_name("stores")
SMALL = "--n 8 --d 2,8,20 --ridge 0.5,1 --trials 5"
TABLE = f"--table {STORES / 'table.csv'} --target y"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(arguments, status=0):
    done = CliRunner().invoke(
        app, ["sweep", *f"{SMALL} {arguments}".split()], catch_exceptions=False
    )
    assert done.exit_code == status, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    ("form", "store"),
    [("", "memory://grown"), pytest.param(TABLE, "s", marks=pytest.mark.exhaustive)],
)
def test_new_values_are_computed_and_no_others(monkeypatch, form, store):
    grown, computed, launch = f"{form} --d 2,5,8,20 --ridge 0.5,1,3", [], Executor.launch

    def noting(executor, rows):
        results = executor._cell.traced.out_info
        computed.append(results["value"].shape[2:4] if "value" in results else results["ok"].shape)
        return launch(executor, rows)

    sweep(f"{form} --store {store}")
    sweep(f"{grown} --out plain")
    monkeypatch.setattr(Executor, "launch", noting)
    sweep(f"{grown} --store {store}")
    # One size at the two old penalties, and one penalty at all four sizes.
    assert set(computed) == {(1, 2), (4, 1)}
    pd.testing.assert_frame_equal(pd.read_csv("risk.csv"), pd.read_csv("plain/risk.csv"), rtol=1e-4)

    computed.clear()
    sweep(f"{grown} --store {store}")
    assert "--d lacks 5." in sweep(f"{form} --store {store}", 2)
    assert "--precision was float64" in sweep(f"{grown} --store {store} --precision float32", 2)
    assert not computed


def test_a_store_that_lost_its_label_is_mended():
    sweep("--store s")
    shutil.rmtree("s/grid/c")
    sweep("--store s")
    assert "--d lacks 20." in sweep("--store s --d 2,8", 2)


def test_a_grown_store_outlasts_a_lost_label_and_names_a_lost_part():
    grown = "--store s --d 2,5,8,20 --ridge 0.5,1,3"
    sweep("--store s")
    sweep(grown)
    shutil.rmtree("s/grid/c")
    sweep(grown)
    shutil.rmtree("s/part-1")
    assert "has lost s/part-1" in sweep(grown, 2)


@pytest.mark.exhaustive
def test_a_tables_store_takes_values_before_its_own_on_an_axis():
    sweep(f"{TABLE} --store s")
    sweep(f"{TABLE} --store s --noise-std 0.1,0.5")
    sweep(f"{TABLE} --out plain --noise-std 0.1,0.5")
    pd.testing.assert_frame_equal(pd.read_csv("risk.csv"), pd.read_csv("plain/risk.csv"))


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_store_that_does_not_record_its_call_is_not_resumed_in_silence(precision):
    shutil.copytree(STORES / "gaussian-0.1.0.zarr", "s")
    notes = sweep(f"--store s --precision {precision}")
    assert "does not record its precision or its --trials" in notes


@pytest.mark.parametrize("change", ["--d 2,8,20,30", "--precision float32"])
def test_a_store_of_an_earlier_release_says_what_it_cannot_do(change):
    shutil.copytree(STORES / "table-0.1.0.zarr", "s")
    assert "repeat the call that made it" in sweep(f"{TABLE} --ridge 0,1 --store s {change}", 2)
