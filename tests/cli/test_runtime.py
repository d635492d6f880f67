"""Stores, the compilation cache and several processes, as the command offers them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import reliability_jax as rj
from reliability_jax.cli import app
from reliability_jax.cli._runtime import trim_cache
from reliability_jax.sweep._executor import Executor

SMALL = ["sweep", "--n", "8", "--d", "2,8,20", "--ridge", "0.5,1", "--trials", "5"]
COMMAND = [sys.executable, "-m", "reliability_jax", *SMALL]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(*arguments):
    return CliRunner().invoke(app, [*SMALL, *arguments], catch_exceptions=False)


def write_table(seed):
    values = np.random.default_rng(seed).standard_normal((30, 3))
    pd.DataFrame(values, columns=list("aby")).to_csv("t.csv", index=False)


@pytest.mark.slow
@pytest.mark.parametrize("form", [[], ["--table", "t.csv", "--target", "y"]])
def test_a_finished_store_is_read_and_not_computed_again(monkeypatch, form):
    write_table(0)
    assert sweep(*form, "--out", "plain").exit_code == 0
    assert sweep(*form, "--store", "s").exit_code == 0
    assert rj.sweep.load("s")["finished"].all()
    monkeypatch.setattr(Executor, "launch", lambda *_: pytest.fail("a batch was computed"))
    assert sweep(*form, "--store", "s").exit_code == 0
    pd.testing.assert_frame_equal(pd.read_csv("risk.csv"), pd.read_csv("plain/risk.csv"), rtol=1e-4)
    refused = sweep(*form, "--store", "s", "--seed", "1")
    assert refused.exit_code == 2
    assert "holds another sweep" in refused.stderr


@pytest.mark.slow
def test_a_store_of_an_earlier_release_resumes_unless_its_trials_differ():
    shutil.copytree(Path(__file__).parent / "stores" / "gaussian-0.1.0.zarr", "s")
    refused = sweep("--store", "s", "--trials", "6")
    assert refused.exit_code == 2
    assert "the function differs" in refused.stderr
    assert sweep("--store", "s").exit_code == 0
    assert sweep("--out", "plain").exit_code == 0
    pd.testing.assert_frame_equal(pd.read_csv("risk.csv"), pd.read_csv("plain/risk.csv"), rtol=1e-4)


@pytest.mark.slow
def test_a_changed_table_is_refused_until_the_flag_allows_it():
    form = "--table", "t.csv", "--target", "y", "--store", "s"
    write_table(0)
    sweep(*form)
    write_table(1)
    assert "differs" in sweep(*form).stderr
    assert sweep(*form, "--no-check-fingerprint").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--num-processes 2", "go together"),
        ("--coordinator-address 127.0.0.1 --num-processes 2 --process-id 0", "HOST:PORT"),
        ("--coordinator-address 127.0.0.1:1 --num-processes 2 --process-id 2", "below"),
        ("--local-device-ids 0", "needs --distributed"),
        ("--distributed --local-device-ids 0,0", "distinct whole numbers"),
        ("--store nowhere://bucket/s", "nowhere://"),
        ("--store .", "not a sweep store"),
    ],
)
def test_bad_flags(tmp_path, arguments, message):
    (tmp_path / "notes.txt").write_text("mine")
    result = sweep(*arguments.split())
    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    "flags", ["--distributed", "--coordinator-address 127.0.0.1:1 --num-processes 1 --process-id 0"]
)
def test_a_process_is_told_its_devices(monkeypatch, flags):
    def refuse(*_, local_device_ids, **options):
        raise OSError(f"given {local_device_ids}")

    monkeypatch.setattr(jax.distributed, "initialize", refuse)
    assert "given [0, 4, 5]" in sweep(*flags.split(), "--local-device-ids", "0,4:5").stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cache's place follows XDG_CACHE_HOME")
def test_a_second_run_finds_its_programs_in_the_users_cache(tmp_path):
    environment = {k: v for k, v in os.environ.items() if "COMPILATION_CACHE" not in k}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    run = partial(subprocess.run, capture_output=True, check=True)
    first = run(COMMAND, env=environment)
    # It has new programs to store too, which JAX's own limit would fail at.
    limited = environment | {"JAX_COMPILATION_CACHE_MAX_SIZE": str(10**9)}
    second = run([*COMMAND, "--trials", "6"], env=limited)
    assert first.stdout == second.stdout
    assert b"Warning" not in second.stderr
    assert b"cache hit" not in first.stderr
    assert b"cache hit" in second.stderr
    assert any((tmp_path / "reliability_jax" / "compiled").iterdir())


@pytest.mark.slow
def test_a_cache_that_the_user_names_is_filled_and_loses_nothing(tmp_path):
    theirs = tmp_path / "theirs" / "jit_f-0-cache"  # as JAX leaves it when it has no limit
    theirs.parent.mkdir()
    with theirs.open("wb") as file:
        file.truncate(10**9)
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(theirs.parent)}
    run = subprocess.run(COMMAND, env=environment, capture_output=True, check=True)
    assert b"Warning" not in run.stderr
    assert theirs.exists()
    assert len(list(theirs.parent.iterdir())) > 1


def test_our_own_cache_drops_what_was_used_longest_ago(tmp_path):
    for name, last_use in {"a": 2, "b": 3, "c": 1}.items():
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (last_use, 0))
    trim_cache(tmp_path, 25)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


REPORT_AT_EXIT = """
import atexit, os, sys
from reliability_jax.cli import main
assert "numpy" not in sys.modules, "its BLAS would start before it is told not to spin"
atexit.register(lambda: print(os.environ["OPENBLAS_THREAD_TIMEOUT"], *sys.modules))
main()
"""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep --help", ""),
        ("sweep --n 0", "n must be"),
        ("sweep --trials 0", "trials must be"),
        ("sweep --table none.csv --target y", "there is no file"),
        ("sweep --spectrum -1", "--spectrum must be an exponent"),
        ("sweep --ood-spectrum none.csv", "there is no file"),
        ("sweep --precision half", "--precision must be"),
        ("score none.npz", "there is no file"),
        ("score t.csv --alpha 1", "alpha must be"),
        ("score t.csv --decimal x", "--decimal must be"),
        ("score t.csv --require coverage>=0_9", "and a number"),
        ("audit t.csv --target y --methods forest", "methods must be"),
        ("audit t.csv --target y --require luck>1", "no figure 'luck'"),
    ],
)
def test_help_and_refusals_load_nothing_heavy(arguments, message):
    write_table(0)
    command = [sys.executable, "-c", REPORT_AT_EXIT, *arguments.split()]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == (2 if message else 0)
    assert message in run.stderr
    assert "typer" in run.stdout.split()
    assert not {"jax", "pandas", "scipy", "matplotlib"} & set(run.stdout.split())


@pytest.mark.slow
def test_two_processes_write_one_report(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [*COMMAND, "--coordinator-address", address, "--num-processes", "2", "--store", "s"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    start = partial(subprocess.Popen, env=environment, stdout=subprocess.PIPE)
    runs = [start([*command, "--process-id", n, "--out", n, "--json"]) for n in "01"]
    try:
        printed = [run.communicate(timeout=180)[0] for run in runs]
    finally:
        for run in runs:
            run.kill()
    assert [run.returncode for run in runs] == [0, 0]
    assert json.loads(printed[0])["results"]
    assert not printed[1]
    sweep()
    pd.testing.assert_frame_equal(pd.read_csv("0/risk.csv"), pd.read_csv("risk.csv"), rtol=1e-4)
    assert not (tmp_path / "1/risk.csv").exists()


SMALL_FIT = """
from reliability_jax.cli._runtime import prepare_process
prepare_process()
import jax, numpy as np, reliability_jax as rj
from scipy.optimize import isotonic_regression
from reliability_jax.studies._compiling import jit_by_size
jax.config.update("jax_enable_x64", True)
random = np.random.default_rng(0)
p, shown = np.sort(random.random(768)), np.arange(768) < 460
y, stated = 1 * (random.random(768) < p), rj.Categorical(probs=np.c_[1 - p, p])
fit = jit_by_size(lambda stated, y, w: rj.calibrate.isotonic(stated, y, weights=w), ())
print(abs(fit(stated, y, shown).values[0, shown] - isotonic_regression(y[shown]).x).max())
"""


@pytest.mark.slow
def test_a_small_program_is_right_under_the_commands_own_compiler_flags(tmp_path):
    own = {
        "XLA_FLAGS": "",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "False",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
    }
    assert (
        float(subprocess.check_output([sys.executable, "-c", SMALL_FIT], env=os.environ | own))
        < 1e-14
    )


# Commands that end as the real ones do, with nothing to compile.
STAND_INS = """
import hashlib, typer
from reliability_jax.cli import _messages, app, main
from reliability_jax.io._output import replacing_files

@app.command()
@_messages.reporting_errors
def show(what: str):
    if what == "table":
        _messages.print_table("", ["a"], [[1.0]])
    print("x" * (10**6 if what == "much" else 1))
    _messages.say("note" if what == "note" else "")
    raise typer.Exit(1)

@app.command()
def work():
    with replacing_files(".", "result") as (path,):
        path.write_text("new")
        print(flush=True)
        hashlib.pbkdf2_hmac("sha512", b"", b"", 10**9)  # as in XLA, no handler runs meanwhile

main()
"""
posix = pytest.mark.skipif(os.name != "posix", reason="it needs pipes and signals")


@posix
@pytest.mark.parametrize(
    "arguments", ["--help", "--version", "show little", "show much", "show table", "show note"]
)
def test_a_closed_pipe_ends_quietly_and_is_no_unmet_requirement(arguments):
    reader, closed = os.pipe()
    os.close(reader)
    errors = closed if "note" in arguments else subprocess.PIPE
    command = [sys.executable, "-c", STAND_INS, *arguments.split()]
    run = subprocess.run(command, stdout=closed, stderr=errors)
    os.close(closed)
    assert (run.returncode, (run.stderr or b"").strip()) == (141, b"")


@pytest.fixture
def working():
    Path("result").write_text("earlier")
    with subprocess.Popen([sys.executable, "-c", STAND_INS, "work"], stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        yield run
        run.kill()


@posix
def test_sigterm_leaves_the_earlier_results_and_nothing_else(working):
    working.terminate()
    assert working.wait(30) == 128 + signal.SIGTERM
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"result": "earlier"}


@posix
def test_a_later_run_removes_the_scratch_of_a_killed_run_but_not_of_a_live_one(working):
    def scratch_after_a_run():
        with rj.io.replacing_files("."):
            pass
        return len(list(Path().glob(".partial-*")))

    Path(".partial-unlocked").mkdir()  # as an earlier release leaves it
    assert scratch_after_a_run() == 2
    working.kill()
    working.wait()
    assert scratch_after_a_run() == 1
    os.utime(".partial-unlocked", (0, 0))
    assert scratch_after_a_run() == 0
