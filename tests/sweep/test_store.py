import errno
import itertools
import json
import os
import pickle
import re
import shutil
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
import zarr

import reliability_jax as rj
from reliability_jax.sweep import _program
from reliability_jax.sweep._files import Files
from reliability_jax.sweep._lease import Lease
from reliability_jax.sweep._recorder import Recorder

FIXTURES = Path(__file__).with_name("stores")
AXES = {"link": ["sin", "cos"], ("a", "b"): [(1.0, 2), (3.0, 4), (5.0, 6)]}


def cell(link, a, b, key, data):
    u = jax.random.uniform(key, (2,), jnp.float32)
    return {"y": getattr(jnp, link)(a * u) + data["shift"], "b2": 2 * b, "nan": jnp.nan * a}


def run(store=None, fn=cell, axes=AXES, **options):
    defaults = {"key": jax.random.key(3), "repeats": 20, "data": {"shift": np.float32(1)}}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "failed cells")
        return rj.sweep.grid(fn, axes, store=store, dims={"y": "k"}, **defaults | options)


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != "lock"}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "deep" / "sweep.zarr"


@pytest.fixture
def rows(monkeypatch):
    """The number of rows in each piece that is computed."""
    seen, add = [], Recorder.add

    def spy(self, pieces, *rest):
        seen.extend(len(piece.rows) for piece in pieces)
        add(self, pieces, *rest)

    monkeypatch.setattr(Recorder, "add", spy)
    return seen


def fail_to_write(monkeypatch, name, after):
    """The disk fills when this array's chunks have been written so many times."""
    write, count = zarr.Array.__setitem__, iter(range(after))

    def full(self, *arguments):
        if self.basename == name and next(count, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(self, *arguments)

    monkeypatch.setattr(zarr.Array, "__setitem__", full)


@contextmanager
def stopped_after(monkeypatch, writes):
    """As a kill, once so many files other than results have been written."""
    write, count = Files.write, iter(range(writes))

    def stopping(*arguments):
        if next(count, None) is None:
            raise KeyboardInterrupt
        write(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Files, "write", stopping)
        yield


def test_a_store_equals_memory_and_plain_xarray_reads_it(store):
    expected = run()
    xr.testing.assert_identical(run(store), expected)
    with warnings.catch_warnings(action="error"):
        plain = xr.open_zarr(store)
    assert plain["finished"].all()
    assert plain["link"].values.tolist() == ["sin", "cos"]
    np.testing.assert_array_equal(plain["y"].sel(link="cos"), expected["y"].sel(link="cos"))
    assert plain["a"].dims == ("a_b",)
    record = plain.attrs["reliability_jax"]
    assert record["format_version"] == 1
    assert record["runs"][0]["versions"]["jax"] == jax.__version__
    assert record["runs"][0]["device"] == jax.devices()[0].device_kind


@pytest.mark.slow
def test_a_finished_store_computes_nothing_and_more_repeats_only_the_rest(store, rows):
    run(store, repeats=3)
    rows.clear()
    run(store, repeats=3)
    assert sum(rows) == 0
    grown = run(store, repeats=50, batch_size=7)
    assert sum(rows) == 6 * 47
    xr.testing.assert_allclose(grown, run(repeats=50), 1e-6)


LONGER = {"link": ["sin", "cos", "tanh"], ("a", "b"): [*AXES["a", "b"], (7.0, 8), (9.0, 10)]}


@pytest.mark.slow
@pytest.mark.parametrize("reduce", [False, True])
@pytest.mark.parametrize("remote", [False, True])
def test_appended_values_are_all_that_is_computed(store, rows, reduce, remote):
    store = f"memory://{store}" if remote else store
    options = {"independent": ["a", "link"], "reduce": reduce, "repeats": 4}
    run(store, **options)
    rows.clear()
    grown = run(store, axes=LONGER, **options)
    assert sum(rows) == (15 - 6) * (1 if reduce else 4)
    xr.testing.assert_allclose(grown, run(axes=LONGER, **options), 1e-6)
    options["repeats"] = 6
    xr.testing.assert_allclose(
        run(store, axes=LONGER, **options), run(axes=LONGER, **options), 1e-6
    )
    assert rj.sweep.load(store)["b"].values.tolist() == [2, 4, 6, 8, 10]
    with pytest.raises(ValueError, match="only be appended"):
        run(store, **options)


def test_growth_holds_every_program_to_its_fingerprint(store):
    def grow(values, shifted=()):
        fn = lambda n: 1.0 * (n or 0) + (n in shifted)  # noqa: E731
        return rj.sweep.grid(fn, {"n": values}, static="n", store=store)["value"].values.tolist()

    grow([1, 2])
    with pytest.raises(ValueError, match="the function differs"):
        grow([1, 2, None], shifted=[2])
    assert grow([1, 2, None]) == [1, 2, 0]
    assert rj.sweep.load(store)["n"].values.tolist() == ["1", "2", "None"]
    with pytest.raises(ValueError, match="the function differs"):
        grow([1, 2, None, 4], shifted=[None])


def test_a_value_that_is_inserted_is_refused_with_the_remedy(store):
    rj.sweep.grid(lambda a: a, {"a": [1, 3]}, store=store)
    with pytest.raises(ValueError, match=r"was \[1, 3\], and is \[1, 2, 3\] here.*sortby"):
        rj.sweep.grid(lambda a: a, {"a": [1, 2, 3]}, store=store)


def test_an_axis_that_was_traced_cannot_turn_static(store):
    rj.sweep.grid(lambda a: a, {"a": [1, 2]}, store=store)
    before = contents(store)
    with pytest.raises(ValueError, match="axis 'a' was traced, and is static here"):
        rj.sweep.grid(
            lambda a: a, {"a": [1, 2, 3]}, static="a", store=store, check_fingerprint=False
        )
    assert contents(store) == before


def test_names_that_differ_only_in_case_need_a_disk_that_tells_them_apart(tmp_path, monkeypatch):
    def both(store):
        return rj.sweep.grid(lambda a: {"x": a, "X": -a}, {"a": [1]}, store=store)

    if not Path(str(tmp_path).upper()).exists():
        assert both(tmp_path / "apart")["X"].values.tolist() == [-1]
    stat = os.stat
    monkeypatch.setattr(
        os, "stat", lambda path, **o: stat(str(path).replace("FINISHED", "finished"), **o)
    )
    with pytest.raises(ValueError, match=r"ignores case: rename one of \['X', 'x'\]"):
        both(tmp_path / "folded")


def test_growth_that_is_stopped_at_any_write_leaves_a_store_that_reads_and_grows(
    store, monkeypatch
):
    def grow(store, values):
        return rj.sweep.grid(lambda a: a * a, {"a": values}, store=store)["value"].values.tolist()

    for writes in range(1, 5):  # the claim, the labels, the header and three arrays
        grow(store / str(writes), [1, 2])
        with stopped_after(monkeypatch, writes), pytest.raises(KeyboardInterrupt):
            grow(store / str(writes), [1, 2, 3])
        seen = rj.sweep.load(store / str(writes))
        assert seen["a"].values.tolist() == ([1, 2] if writes < 3 else [1, 2, 3])
        assert seen["value"][seen["finished"]].values.tolist() == [1, 4]
        values = [1, 2, 5] if writes < 3 else [1, 2, 3]
        assert grow(store / str(writes), values) == [a * a for a in values]


@pytest.mark.slow
def test_statistics_that_were_cut_short_are_mended_before_an_axis_grows(store, monkeypatch, rows):
    run(store, reduce=True, repeats=5)
    with monkeypatch.context() as patch:
        fail_to_write(patch, "y", after=0)
        with pytest.raises(OSError, match="No space"):
            run(store, reduce=True, repeats=9)
    with warnings.catch_warnings(action="error"):
        grown = run(store, axes=LONGER, reduce=True, repeats=9)
    xr.testing.assert_allclose(grown, run(axes=LONGER, reduce=True, repeats=9), 1e-5)


def test_labels_can_be_added_to_a_store_but_not_changed(store):
    run(store)
    run(store, coords={"k": ["low", "high"]})
    assert rj.sweep.load(store)["k"].values.tolist() == ["low", "high"]
    with pytest.raises(ValueError, match="axis 'k' was"):
        run(store, coords={"k": ["high", "low"]})


def other_constant(link, a, b, key, data):
    return cell(link, a + 1e-9, b, key, data)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes": AXES | {"link": ["sin", "tan"]}}, "axis 'link' was .*cos.*, and is .*tan"),
        ({"axes": dict(reversed(AXES.items()))}, "dimensions was"),
        ({"key": jax.random.key(4)}, r"key was .*\[0, 3\]"),
        ({"repeats": 19}, "it has 20 repeats"),
        ({"independent": "a"}, "independent was"),
        ({"reduce": True}, "dimensions was"),
        ({"data": {"shift": np.float64(1)}, "axes": AXES | {("a", "b"): [(1, 2)]}}, "axis 'a'"),
        ({"fn": lambda **given: cell(**given) | {"z": 1}}, "results was"),
        ({"fn": lambda **given: cell(**given) | {"b2": 1.5}}, "'b2' was int64, and is float64"),
        ({"fn": other_constant}, "the function differs"),
        ({"data": {"shift": np.float32(2)}}, r"data\['shift'\] differs"),
    ],
)
def test_another_call_is_refused_and_only_the_fingerprint_gives_way(store, options, message):
    expected = run(store).load()
    before = contents(store)
    with pytest.raises(ValueError, match=message):
        run(store, **options)
    assert contents(store) == before
    if "differs" in message:
        xr.testing.assert_identical(run(store, check_fingerprint=False, **options), expected)
        assert len(rj.sweep.load(store).attrs["reliability_jax"]["runs"]) == 2
    else:
        with pytest.raises(ValueError, match=message):
            run(store, check_fingerprint=False, **options)


def test_the_fingerprint_sees_arrays_deep_inside_and_not_names(store):
    def made(table):
        inner = jax.jit(lambda i: jax.lax.cond(i > 0, lambda: jnp.asarray(table)[i], lambda: 0.0))
        return lambda i: jax.nn.relu(inner(i))

    table = np.arange(5000.0)
    rj.sweep.grid(made(table), {"i": [1, 2]}, store=store)
    rj.sweep.grid(made(table.copy()), {"i": [1, 2]}, store=store)
    with pytest.raises(ValueError, match="the function differs"):
        rj.sweep.grid(made(np.where(table == 2500, 0, table)), {"i": [1, 2]}, store=store)


def test_the_fingerprint_does_not_follow_the_size_of_the_device(store, monkeypatch):
    def chunked(a):
        is_card = not _program.on_cpu() and jax.default_device.value is None
        return jnp.full(8 if is_card else 2, a).max()

    rj.sweep.grid(chunked, {"a": [1]}, store=store)
    monkeypatch.setattr(_program, "on_cpu", lambda: False)
    assert rj.sweep.grid(chunked, {"a": [1, 2]}, store=store)["value"].values.tolist() == [1, 2]


def test_results_that_trade_names_are_another_function(store):
    rj.sweep.grid(lambda a: {"train": a, "test": a + 1}, {"a": [1]}, store=store)
    with pytest.raises(ValueError, match="the function differs"):
        rj.sweep.grid(lambda a: {"test": a, "train": a + 1}, {"a": [1]}, store=store)


def test_settings_count_only_where_they_change_results(store):
    axes = AXES | {("a", "b"): [(1 / 3, 2)]}
    expected = run(store, axes=axes).load()
    with np.printoptions(precision=2):
        xr.testing.assert_identical(run(store, axes=axes), expected)
    with jax.threefry_partitionable(False), pytest.raises(ValueError, match="partitionable off"):
        run(store, axes=axes)


@pytest.mark.parametrize("reduce", [False, True])
def test_lost_files_never_read_as_results(store, reduce):
    result = run(store, reduce=reduce)
    max(filter(Path.is_file, (store / "b2/c").rglob("*"))).unlink()
    for opened in (result, rj.sweep.load(store)):
        assert opened["y"].notnull().all()
        with pytest.raises(OSError, match="is missing: run the sweep again"):
            opened["b2"].load()
    with pytest.warns(RuntimeWarning, match="1 damaged"):
        result = run(store, reduce=reduce)
    shutil.rmtree(store)
    with pytest.raises(OSError, match="is gone"):
        result.load()


def test_an_empty_folder_is_filled_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    before = tmp_path.stat()
    run(".")
    assert (tmp_path.stat().st_ino, tmp_path.stat().st_mode) == (before.st_ino, before.st_mode)
    assert rj.sweep.load("~")["finished"].all()


@pytest.mark.parametrize("writes", [0, 1, 2, 6])
def test_a_store_whose_making_was_stopped_is_finished(store, monkeypatch, writes):
    with stopped_after(monkeypatch, writes), pytest.raises(KeyboardInterrupt):
        run(store)
    xr.testing.assert_identical(run(store), run())
    assert not list(store.glob(".*"))


def test_a_store_that_release_0_1_0_was_making_is_finished(store):
    zarr.create_group(store / ".making" / "partial")
    xr.testing.assert_identical(run(store), run())
    assert not list(store.glob(".*"))


def test_writers_that_start_together_make_one_store(store, monkeypatch):
    enter, together, one_by_one = Lease.__enter__, threading.Barrier(3), threading.Lock()

    def racing(self):
        together.wait(60)
        one_by_one.acquire()  # else all but one would be refused, as the store is being written
        return enter(self)

    def sweep(_):
        try:
            return rj.sweep.grid(lambda a: a * a, {"a": [2, 3]}, store=store)["value"].values
        finally:
            one_by_one.release()

    monkeypatch.setattr(Lease, "__enter__", racing)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(sweep, range(3))), [[4, 9]] * 3)


@pytest.mark.parametrize("kind", ["folder", "file", "zarr"])
def test_what_is_not_ours_is_left_alone(tmp_path, kind):
    path = tmp_path / "theirs"
    if kind == "zarr":
        zarr.create_group(path)
    elif kind == "folder":
        path.mkdir()
        (path / "notes.txt").write_text("mine")
    else:
        path.write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="not a sweep store"):
        run(path)
    assert contents(tmp_path) == before


def test_an_empty_folder_becomes_a_store_and_a_newer_format_is_refused(tmp_path):
    run(tmp_path)
    document = json.loads((tmp_path / "zarr.json").read_text())
    document["attributes"]["reliability_jax"]["format_version"] = 99
    (tmp_path / "zarr.json").write_text(json.dumps(document))
    for opening in (run, rj.sweep.load):
        with pytest.raises(ValueError, match="needs a newer"):
            opening(tmp_path)


def test_a_full_disk_leaves_unfinished_cells_that_differ_from_nan(store, monkeypatch, rows):
    with monkeypatch.context() as patch:
        fail_to_write(patch, "y", after=2)
        with pytest.raises(OSError, match=r"No space left.*again to resume") as caught:
            run(store, batch_size=20)
    assert caught.value.errno == errno.ENOSPC
    partial = rj.sweep.load(store)
    assert int(partial["finished"].sum()) == 40
    with pytest.warns(RuntimeWarning) as said:
        summary = rj.sweep.summary(partial).sum(["link", "a_b"])
    assert "80 cells are unfinished" in str(said[0].message)
    assert summary["nan"].sel(statistic=["count", "failed"]).values.tolist() == [0, 40]
    assert summary["b2"].sel(statistic=["count", "failed"]).values.tolist() == [40, 0]
    rows.clear()
    result = run(store)
    assert sum(rows) == 80
    xr.testing.assert_allclose(result, run(), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("chunk", ["y/c/1/1/0/0", "nan/c/1/1/0", "finished/c/1/1/0"])
@pytest.mark.parametrize("harm", ["halved", "emptied", "flipped", "deleted"])
def test_a_damaged_chunk_is_computed_again(store, rows, chunk, harm):
    expected, file = run(store).load(), store / chunk
    whole = file.read_bytes()
    file.unlink()
    if harm != "deleted":
        harmed = {"halved": whole[: len(whole) // 2], "flipped": bytes([whole[0] ^ 1]) + whole[1:]}
        file.write_bytes(harmed.get(harm, b""))
    rows.clear()
    with warnings.catch_warnings(record=True, action="always") as said:
        xr.testing.assert_identical(run(store), expected)
    assert sum(rows) == 20
    assert len(said) == (0 if chunk.startswith("finished") and harm == "deleted" else 1)


def test_damaged_labels_are_written_again(store):
    run(store)
    (store / "link/c/0").write_bytes(b"x")
    (store / "a/c/0").unlink()
    run(store)
    assert rj.sweep.load(store)["link"].values.tolist() == ["sin", "cos"]
    assert rj.sweep.load(store)["a"].values.tolist() == [1, 3, 5]


@pytest.mark.parametrize("reduce", [False, True])
def test_any_lost_or_damaged_file_is_named_by_load_and_mended_by_resuming(store, reduce):
    def sweep():
        call = {"key": jax.random.key(0), "repeats": 2, "reduce": reduce, "store": store}
        fn = lambda a, b, key: a * jnp.ones(2, int)  # noqa: E731
        axes = {("a", "b"): [(1, 5), (2, 6), (3, 7), (4, 8)]}
        return rj.sweep.grid(fn, axes, dims="k", coords={"k": [3, 4]}, **call)

    expected, whole = sweep().load(), contents(store)
    chunks = [file for file in whole if file.name != "zarr.json" and "finished" not in file.parts]
    assert len(chunks) == 5
    for file, content in itertools.product(chunks, [None, b"\0" * 4, b"harmed"]):
        file.unlink() if content is None else file.write_bytes(content)
        with pytest.raises(OSError, match=f"{re.escape(str(file))} is (missing|damaged)"):
            rj.sweep.load(store).load()
        file.write_bytes(whole[file])
    for harm in Path.unlink, lambda file: file.write_bytes(whole[file][:20]):
        for file in whole.keys() - {store / "zarr.json"}:
            harm(file)
        with warnings.catch_warnings(action="ignore"):
            xr.testing.assert_identical(sweep(), expected)
        assert contents(store) == whole


def test_a_truncated_header_is_named(store):
    run(store)
    # So release 0.1.0 leaves a store, if it is killed while it opens one.
    zarr.open_group(store, use_consolidated=False).attrs["note"] = "mine"
    for name in "y", "a", "finished", ".":
        file = store / name / "zarr.json"
        whole = file.read_bytes()
        file.write_bytes(whole[:50])
        with pytest.raises((OSError, rj.InputError), match=f"{name}.*zarr.json is .*damaged"):
            rj.sweep.load(store)
        file.write_bytes(whole)
    (store / "y/zarr.json").write_text("{")
    xr.testing.assert_identical(run(store), run())
    assert rj.sweep.load(store).attrs["note"] == "mine"


def test_results_that_came_back_lazily_need_no_mark_to_miss_a_chunk(store):
    result = run(store)
    shutil.rmtree(store / "finished/c")
    shutil.rmtree(store / "b2/c")
    with pytest.raises(OSError, match="is missing"):
        pickle.loads(pickle.dumps(result)).load()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["b2", "y", "finished"])
def test_statistics_survive_a_write_that_stops_half_way_and_grow(store, monkeypatch, name):
    run(store, reduce=True, repeats=5)
    with monkeypatch.context() as patch:
        fail_to_write(patch, name, after=0)
        with pytest.raises(OSError, match="No space"):
            run(store, reduce=True, repeats=20, batch_size=4)
    result = run(store, reduce=True, repeats=33, batch_size=9)
    xr.testing.assert_allclose(result, run(reduce=True, repeats=33), 1e-5)
    assert (rj.sweep.load(store)["finished"] == 33).all()


@pytest.mark.slow
def test_results_pass_through_little_memory_and_come_back_lazily(store):
    def wide(a):
        return jnp.full(2**16, a, jnp.float32)

    rj.sweep.grid(wide, {"a": [0]}, store=store.with_name("imports"))
    tracemalloc.start()
    result = rj.sweep.grid(wide, {"a": np.arange(400)}, store=store, batch_size=4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes / 4
    assert (result["value"].sel(a=377) == 377).all()


@pytest.mark.slow
def test_a_summary_holds_one_result_at_a_time(store):
    many = lambda key: {f"x{i}": jax.random.uniform(key, (500,)) for i in range(32)}  # noqa: E731
    result = rj.sweep.grid(many, {}, key=jax.random.key(0), repeats=200, store=store)
    stored = rj.sweep.load(store)
    tracemalloc.start()
    rj.sweep.summary(stored)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes / 2


def test_odd_sweeps(tmp_path):
    alone = rj.sweep.grid(lambda: {"x": 1.5, "none": jnp.ones(0)}, {}, store=tmp_path / "a")
    assert alone["x"].item() == 1.5
    for _ in range(2):
        axes = {"f": [jnp.sin, lambda x: x], "shape": [(1, 2), None]}
        fn = lambda f, shape: f(jnp.bfloat16(0))  # noqa: E731
        result = rj.sweep.grid(fn, axes, static=axes, store=tmp_path / "b")
    assert result["value"].dtype == np.float32
    assert rj.sweep.load(tmp_path / "b")["shape"].values.tolist() == ["(1, 2)", "None"]
    with pytest.raises(ValueError, match="cannot hold"):
        rj.sweep.grid(lambda: {"../x": 1}, {}, store=tmp_path / "c")


@pytest.mark.parametrize("reduce", [False, True])
def test_stores_of_format_1_open_and_grow(tmp_path, reduce):
    """These were written by `run(repeats=4)`, and must never be written again."""
    store = shutil.copytree(FIXTURES / f"1{'-reduced' * reduce}.zarr", tmp_path / "old.zarr")
    stored, expected = rj.sweep.load(store), run(repeats=4, reduce=reduce)
    assert stored["finished"].all()
    for name in expected:
        np.testing.assert_allclose(stored[name], expected[name], rtol=1e-5)
    # Another JAX may trace another program.
    grown = run(store, repeats=6, reduce=reduce, check_fingerprint=False)
    xr.testing.assert_allclose(grown, run(repeats=6, reduce=reduce), 1e-5)
    grown = run(store, axes=LONGER, repeats=6, reduce=reduce, check_fingerprint=False)
    xr.testing.assert_allclose(grown, run(axes=LONGER, repeats=6, reduce=reduce), 1e-5)


def test_a_store_from_before_a_fit_had_its_flag_resumes(store):
    def tracked(scale):
        return rj.conformal.adaptive(rj.Normal(jnp.zeros(9), scale), jnp.arange(9.0), alpha=0.2)

    now = rj.sweep.grid(tracked, {"scale": [1.0, 2.0]})
    then = now.drop_vars("ok")

    def unflagged(scale):
        return {name: getattr(tracked(scale), name) for name in then}

    rj.sweep.grid(unflagged, {"scale": [1.0, 2.0]}, store=store)
    shutil.rmtree(store / "finished" / "c")
    resumed = rj.sweep.grid(tracked, {"scale": [1.0, 2.0]}, store=store, check_fingerprint=False)
    xr.testing.assert_equal(resumed, then)
