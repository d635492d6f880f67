import dataclasses
import enum
import logging
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import reliability_jax as rj
from reliability_jax._numerics.memory import default_batch_size
from reliability_jax.sweep._executor import Devices, Executor

AXES = {"a": [1.0, 2.0, 3.0], "size": [2, 5], "b": np.array([10, 20])}


def draw(a, size, b, key):
    return {"sum": a + b + jnp.ones(size).sum(), "noise": jax.random.normal(key)}


def run(axes=AXES, **options):
    return rj.sweep.grid(
        draw, axes, **{"key": jax.random.key(0), "repeats": 4, "static": "size"} | options
    )


def test_values_land_under_their_labels():
    result = run()
    assert list(result) == ["sum", "noise"]
    assert result["sum"].dims == ("a", "size", "b", "repeat")
    assert (result["sum"] == result["a"] + result["size"] + result["b"]).all()


@pytest.mark.parametrize("batch_size", [1, 5, 1000])
def test_results_do_not_depend_on_the_batch_size(batch_size):
    xr.testing.assert_allclose(
        run(independent="a", batch_size=batch_size), run(independent="a"), 1e-14
    )


def test_keys_are_paired_except_along_independent_axes():
    assert len(np.unique(run()["noise"])) == 4
    noise = run(independent=["size", "a"])["noise"]
    assert len(np.unique(noise)) == 3 * 2 * 4
    assert (noise.isel(b=0) == noise.isel(b=1)).all()


@pytest.mark.slow
def test_keys_survive_reordering_and_growth():
    small = run(independent=["a", "b"])["noise"]
    larger = run(
        {"b": [10, 20, 30], "size": [2, 5], "a": AXES["a"]}, independent=["b", "a"], repeats=6
    )
    xr.testing.assert_equal(larger["noise"].sel(small.coords).transpose(*small.dims), small)
    assert not np.isin(run(key=jax.random.key(1))["noise"], run()["noise"]).any()


def test_one_trace_and_one_compilation_for_each_static_value(caplog):
    traced = []

    def fn(method, x):
        traced.append(method)
        return {"y": getattr(jnp, method)(x)}

    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        axes = {"x": np.arange(7.0), "method": ["sin", "cos"]}
        result = rj.sweep.grid(fn, axes, static=["method"], batch_size=3)
    assert traced == ["sin", "cos"]
    assert sum("Finished XLA compilation of jit(cells)" in m for m in caplog.messages) == 2
    np.testing.assert_allclose(result["y"].sel({"method": "cos"}), np.cos(np.arange(7)))


def test_static_values_arrive_unchanged():
    seen, values = [], [(8, 8), (4, 4), None, 1, 2.5]
    rj.sweep.grid(lambda v: seen.append(v) or 0, {"v": values}, static="v")
    assert [(type(v), v) for v in seen] == [(type(v), v) for v in values]


def test_a_later_program_may_widen_the_dtype():
    result = rj.sweep.grid(lambda v: v, {"v": [1, 2.5]}, static="v")
    assert result["value"].values.tolist() == [1, 2.5]


def test_data_nested_results_and_own_dimensions():
    @dataclasses.dataclass
    class Fit:
        theta: jax.Array
        scores: dict

    def fn(ridge, data):
        assert isinstance(data["X"], jax.core.Tracer)  # an argument, not a constant
        theta = rj.exact.ridge(data["X"], data["y"], ridge)
        return Fit(theta, {"signs": theta > 0})

    data = {"X": np.eye(2), "y": np.array([2.0, -4.0])}
    result = rj.sweep.grid(fn, {"ridge": [0, 1]}, data=data, dims={"theta": "feature"})
    assert result["theta"].dims == ("ridge", "feature")
    np.testing.assert_allclose(result["theta"], [[2, -4], [1, -2]])
    assert result["scores.signs"].dtype == bool


@pytest.mark.slow
def test_a_risk_with_traced_sizes():
    def fn(d, ridge):
        return rj.risk.expected(10, d, ridge, noise_std=0.5, max_size=20)

    result = rj.sweep.grid(fn, {"d": [3, 10, 20], "ridge": [0.0, 1.0]})
    direct = rj.risk.expected(10, [[3], [10], [20]], [0.0, 1.0], noise_std=0.5)
    np.testing.assert_allclose(result["id_risk"], direct.id_risk, rtol=1e-9)


def test_the_default_batch_shrinks_with_the_cell():
    def size(width):
        inner = jax.jit(lambda x: jnp.sin(jnp.full((width, width), x)).sum())
        return default_batch_size(jax.make_jaxpr(inner)(1.0).jaxpr)

    assert size(1) == 2**16
    assert 2**26 <= size(1000) * 8 * 1000**2 <= 2**28
    assert size(10_000) == 1


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (None, False), (False, False)])
def test_progress_goes_to_standard_error(capsys, progress, shown):
    run(progress=progress)
    output = capsys.readouterr()
    assert output.out == ""
    assert ("48/48" in output.err) == shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": None}, "need a key"),
        ({"repeats": 0}, "repeats must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"independent": "c"}, r"independent names \['c'\]"),
        ({"axes": AXES | {"a": []}}, "axis 'a' is empty"),
        ({"axes": AXES | {"a": 1.0}}, "axis 'a' must be a sequence"),
        ({"axes": AXES | {"a": ["x", None]}}, "named in static"),
        ({"axes": AXES | {"a": np.ones((2, 2))}}, "single numbers"),
        ({"axes": AXES | {"repeat": [1]}}, "cannot be named 'repeat'"),
        ({"dims": {"sum": "k"}}, r"its shape is \(\)"),
        ({"dims": {"typo": "k"}}, "typo"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        run(**options)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda n: {"x": jnp.ones(n)}, "same names and shapes"),
        (lambda n: {"n": 1.0}, "distinct names"),
        (lambda n: {"x": "text"}, "must return arrays"),
        (lambda n: None, "no arrays"),
    ],
)
def test_bad_results(fn, message):
    with pytest.raises(ValueError, match=message):
        rj.sweep.grid(fn, {"n": [1, 2]}, static="n")


def test_integers_that_would_wrap_are_refused():
    with jax.enable_x64(False), pytest.raises(ValueError, match="does not fit int32"):
        rj.sweep.grid(lambda n: n, {"n": [2**31]})


def test_text_is_static_and_paired_axes_move_together():
    def fn(link, n, scale, key):
        return {"y": getattr(jnp, link)(scale) * jnp.ones(n).sum(), "u": jax.random.uniform(key)}

    axes = {("n", "scale"): [(2, 0.5), (3, 1.5), (3, 2.0)], "link": ["exp", "log"]}
    result = rj.sweep.grid(fn, axes, static="n", independent="scale", key=jax.random.key(0))
    assert result["y"].dims == ("n_scale", "link")
    np.testing.assert_allclose(result["y"][:, 1], result["n"] * np.log(result["scale"]))
    assert len(np.unique(result["u"])) == 3
    assert {"n", "scale", "link"} < set(rj.report.tidy(result))
    with pytest.raises(ValueError, match="tuples of 2"):
        rj.sweep.grid(fn, {("n", "scale"): [(1, 2), (3,)]})
    with pytest.raises(ValueError, match="distinct names"):
        rj.sweep.grid(fn, {("n", "scale"): [(1, 2)], "n": [1]})


def test_keys_are_the_documented_ones():
    key = jax.random.key(5)
    fn = lambda z, a, key: jax.random.key_data(key)  # noqa: E731
    result = rj.sweep.grid(
        fn, {"z": [0, 0], "a": [0] * 3}, key=key, repeats=4, independent=["z", "a"]
    )
    for place in (3, 2, 1):
        key = jax.random.fold_in(key, place)
    np.testing.assert_array_equal(result["value"][1, 2, 3], jax.random.key_data(key))


@pytest.mark.parametrize("batch_size", [None, 1, 7, 100])
def test_reducing_on_the_device_equals_the_summary_of_the_draws(batch_size):
    def fn(a, key):
        u = jax.random.uniform(key, (2, 3))
        return {
            "far": 1e8 + u,
            "often_nan": jnp.log(u[0, 0] - a),
            "infinite": 1 / jnp.floor(9 * u[0, 1]),
            "whole": u[1, 1] > 0.5,
            "ok": u[1] > 0.05,
        }

    options = {"key": jax.random.key(0), "repeats": 41, "dims": {"far": ("i", "j"), "ok": "j"}}
    axes = {"a": [0.0, 0.5, 0.96, 1.0]}
    with pytest.warns(RuntimeWarning, match="failed cells") as said:
        reduced = rj.sweep.grid(fn, axes, reduce=True, batch_size=batch_size, **options)
    with pytest.warns(RuntimeWarning, match=str(said[0].message)):
        summary = rj.sweep.summary(rj.sweep.grid(fn, axes, **options), quantiles=[])
    # Flags are reduced in float32.
    xr.testing.assert_allclose(reduced, summary, rtol=1e-6)


def test_batches_follow_the_free_memory(monkeypatch):
    sizes, compile_ = [], Devices.compile

    def spy(self, cells, rows_each):
        sizes.append(rows_each)
        return compile_(self, cells, rows_each)

    def run_with(free, **options):
        monkeypatch.setattr(Devices, "free_bytes", lambda _: free)
        rj.sweep.grid(lambda a: jnp.full(1000, a), {"a": np.arange(500.0)}, **options)
        return sizes[-1] * 8000

    monkeypatch.setattr(Devices, "compile", spy)
    assert run_with(10**9) * jax.local_device_count() >= 500 * 8000
    assert 50_000 < run_with(10**6) <= 400_000
    assert 50_000 < run_with(10**6, batch_size=500) <= 800_000
    with pytest.raises(MemoryError, match="a single cell does not fit"):
        run_with(7000)


def test_the_host_bounds_a_batch_however_large_the_devices_are(monkeypatch):
    rows, launch = [], Executor.launch
    monkeypatch.setattr(Executor, "launch", lambda self, r: rows.append(len(r)) or launch(self, r))
    monkeypatch.setattr("reliability_jax.sweep._executor._HOST_BYTES", 80_000)
    rj.sweep.grid(lambda a: jnp.full(1000, a), {"a": np.arange(500.0)})
    assert max(rows) == 10


def test_results_that_cannot_fit_in_memory_are_refused_before_any_work():
    with pytest.raises(MemoryError, match="need store= or reduce=True"):
        rj.sweep.grid(lambda a: jnp.full(2**25, a), {"a": np.arange(1e6)})


def test_a_log_file_gets_whole_lines_with_the_rate_and_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr("reliability_jax.sweep._progress._LOG_SECONDS", 0)
    run(batch_size=12)
    lines = capsys.readouterr().err.split("\n")
    assert re.fullmatch(r"12/48 cells \(25%\), +[\d.]+k?/s, [\d:]+ left", lines[0])
    assert lines[-2].startswith("48/48")


def test_a_notebook_gets_one_line_that_is_redrawn(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    run(progress=True)
    drawn = capsys.readouterr().err
    assert (drawn.count("\n"), drawn.count("\x1b")) == (1, 0)
    assert "48/48" in drawn.split("\r")[-1]


@pytest.mark.parametrize(
    ("values", "data", "message"),
    [
        ([0, 1e-50], 0, "float32 merges"),
        ([1.0, 1e50], 0, "axis 'a' does not fit float32"),
        ([1], {"time": np.array([1_700_000_000_000])}, r"data\['time'\] does not fit int32"),
    ],
)
def test_what_32_bits_would_change_is_refused(values, data, message):
    with jax.enable_x64(False), pytest.raises(ValueError, match=message):
        rj.sweep.grid(lambda a, data: a, {"a": values}, data=data)


@pytest.mark.parametrize("impl", ["rbg", "unsafe_rbg"])
def test_keys_whose_draws_depend_on_the_batch_are_refused(impl):
    with pytest.raises(ValueError, match="threefry2x32"):
        run(key=jax.random.key(0, impl=impl))


def test_members_of_a_text_enum_are_labelled_by_their_values():
    penalty = enum.Enum("Penalty", {"RIDGE": "ridge", "LASSO": "lasso"}, type=str)
    result = rj.sweep.grid(lambda p: p is penalty.LASSO, {"p": list(penalty)})
    assert result["value"].to_series().to_dict() == {"ridge": False, "lasso": True}
