"""Stores at addresses, on moto's S3 server on loopback, and on a mounted bucket."""

import errno
import os
import sys
import traceback
from pathlib import Path

import fsspec
import jax
import numpy as np
import pytest
import xarray as xr

import reliability_jax as rj
from reliability_jax.sweep._executor import Executor
from reliability_jax.sweep._files import Files


def draw(link, a, key):
    return {"x": a * jax.random.uniform(key), "n": len(link)}


def run(store=None, a=(1.0, 2.0), **options):
    axes = {"link": ["sin", "tanh"], "a": a}
    return rj.sweep.grid(draw, axes, key=jax.random.key(0), store=store, **{"repeats": 8} | options)


@pytest.fixture
def no_computing(monkeypatch):
    monkeypatch.setattr(Executor, "launch", lambda *_: pytest.fail("it computed"))


@pytest.mark.slow
@pytest.mark.parametrize("reduce", [False, True])
def test_a_write_that_fails_loses_nothing_and_the_store_grows(bucket, reduce):
    store = bucket.address("deep/s.zarr")
    first = run(store, reduce=reduce, repeats=4).load()
    xr.testing.assert_identical(first, run(reduce=reduce, repeats=4))
    bucket.refuses = lambda method, path: method == "PUT" and "/x/c/1/" in path
    with pytest.raises(OSError, match=r"could not write to s3://.*is full.*again to resume"):
        run(store, reduce=reduce)
    assert int(rj.sweep.load(store)["finished"].sum()) == 2 * (8 + 4)
    bucket.make_room()
    call = {"a": [1.0, 2.0, 3.0], "reduce": reduce}
    xr.testing.assert_allclose(run(store, **call), run(**call), 1e-12)
    with xr.open_zarr(store, storage_options={"skip_instance_cache": True}) as plain:
        assert plain["a"].values.tolist() == call["a"]


@pytest.mark.slow
def test_brackets_in_an_address_are_no_pattern(bucket):
    odd, neighbour = bucket.address("run[1]"), bucket.address("run1")
    run(odd), run(neighbour)
    Files.at(odd).with_read_only(False).write("x/c/0/0/0", b"torn")
    with pytest.warns(RuntimeWarning, match="1 damaged part"):
        xr.testing.assert_identical(run(odd), run())
    np.testing.assert_array_equal(rj.sweep.load(neighbour)["x"], run()["x"])


@pytest.mark.usefixtures("no_computing")
def test_a_place_whose_listings_miss_files_is_refused(bucket):
    with pytest.raises(OSError, match="doubled slash"):
        run(bucket.address("/s"))


def test_a_last_slash_that_the_back_end_keeps_hides_no_file(bucket, monkeypatch):
    def as_gcsfs(url, parse=fsspec.url_to_fs, **options):
        return parse(url, **options)[0], url.removeprefix("s3://")

    monkeypatch.setattr(fsspec, "url_to_fs", as_gcsfs)
    files = Files.at(bucket.address("s/")).with_read_only(False)
    files.write("finished/c/0", b"1")
    assert files.keys_under("finished") == {"finished/c/0"}


@pytest.mark.usefixtures("no_computing")
def test_what_keeps_a_bucket_out_of_reach_is_said_before_any_computing(bucket, monkeypatch):
    with pytest.raises(OSError, match=r"s3://absent/s.*bucket does not exist"):
        run("s3://absent/s")
    with pytest.raises(FileNotFoundError, match="there is no store at s3://"):
        rj.sweep.load(bucket.address("s"))
    with pytest.raises(rj.InputError, match="cannot open the address unknown://b/s"):
        run("unknown://b/s")
    with pytest.raises(rj.InputError, match="give it as text"):
        run(Path(bucket.address("s")))
    with monkeypatch.context() as patch:
        patch.delenv("AWS_ACCESS_KEY_ID")
        for opening in run, rj.sweep.load:
            with pytest.raises(rj.InputError, match=r"locate credentials.*AWS_PROFILE"):
                opening(bucket.address("s"))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "s3fs", None)
        patch.delitem(sys.modules["fsspec.registry"]._registry, "s3")
        with pytest.raises(rj.InputError, match="pip install s3fs"):
            run(bucket.address("s"))


@pytest.mark.usefixtures("no_computing")
def test_what_is_not_ours_is_left_alone_at_an_address(tmp_path):
    memory = fsspec.filesystem("memory")
    memory.pipe(f"{tmp_path}/notes.txt", b"mine")
    with pytest.raises(rj.InputError, match="not a sweep store"):
        run(f"memory://{tmp_path}")
    assert memory.find(str(tmp_path)) == [f"{tmp_path}/notes.txt"]


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("unknown://me:hunter/2@x@host/s", "unknown://host/s"),
        ("unknown://hunter@host/run@2", "unknown://host/run@2"),
        ("unknown://host/s?a=1&sig=hunter", "unknown://host/s"),
    ],
)
def test_messages_hold_no_credentials(monkeypatch, address, shown):
    def quoting(url, **_):
        raise RuntimeError(f"{url} is down")

    monkeypatch.setattr(fsspec, "url_to_fs", quoting)
    with pytest.raises(OSError, match=f"could not reach {shown}: .* is down") as caught:
        run(address)
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


def test_a_mounted_bucket_has_no_links_no_locks_and_renames_only_files(tmp_path, monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def of_files(rename):
        return lambda old, new: unsupported() if Path(old).is_dir() else rename(old, new)

    for name in "os.link", "os.symlink", "fcntl.flock", "fcntl.lockf":
        monkeypatch.setattr(name, unsupported)
    for name in "rename", "replace":
        monkeypatch.setattr(os, name, of_files(getattr(os, name)))
    run(tmp_path / "s", reduce=True, repeats=4)
    grown = run(f"file://{tmp_path}/s", reduce=True)
    np.testing.assert_allclose(grown["x"], run(reduce=True)["x"], 1e-12)
