"""Strict JAX settings for every test, and the names that docstring examples use."""

import gc
import os
from collections import Counter
from importlib import metadata
from itertools import chain
from pathlib import Path

import pytest

# Nearly all of the suite's time is compilation. XLA aborts on a flag that it no longer has.
_OLDER_EMITTERS = " --xla_cpu_use_fusion_emitters=false"
_FLAGS = "--xla_cpu_parallel_codegen_split_count=1"
# In the environment, and before JAX and NumPy load, so that processes that tests start have it too.
_ENVIRONMENT = {
    "XLA_FLAGS": _FLAGS + _OLDER_EMITTERS * metadata.version("jaxlib").startswith("0.10."),
    # Workers, their processes and later runs share compiled programs.
    "JAX_COMPILATION_CACHE_DIR": str(Path(__file__).parent / "build" / "compiled"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "True",
    "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0",
    # Each core already has a worker.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}
os.environ.update(_ENVIRONMENT | dict(os.environ))

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402

import reliability_jax as rj  # noqa: E402

jax.config.update("jax_numpy_rank_promotion", "raise")
# Tracing makes millions of lasting objects, and each full search of them for cycles takes seconds.
gc.set_threshold(200_000, 50, 1000)
_LONG_EXAMPLES = tuple(f"reliability_jax/{name}/" for name in ("bnn", "infer", "report", "studies"))
_MAPS = Path("/proc/self/maps")


def pytest_xdist_setupnodes():
    """ArviZ's first import of a day writes a file, and two workers at once can trip over it."""
    import arviz  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Docstring examples are slow, and in some packages each compiles a whole fit."""
    for item in items:
        if isinstance(item, pytest.DoctestItem):
            item.add_marker(pytest.mark.slow)
        if item.nodeid.startswith(_LONG_EXAMPLES):
            item.add_marker(pytest.mark.exhaustive)


def pytest_terminal_summary(terminalreporter):
    """Show where the time went."""
    seconds = Counter()
    for report in chain.from_iterable(terminalreporter.stats.values()):
        if isinstance(report, pytest.TestReport):
            seconds[report.nodeid.partition("::")[0]] += report.duration
    terminalreporter.section("the ten slowest files")
    for path, total in seconds.most_common(10):
        terminalreporter.line(f"{total:6.1f} s  {path}")


@pytest.fixture(autouse=True)
def _precision(request, doctest_namespace):
    """Tests run with float64 enabled; examples run as a new user's would, in float32."""
    is_example = isinstance(request.node, pytest.DoctestItem)
    if is_example:
        scratch = request.getfixturevalue("tmp_path")
        doctest_namespace.update(jax=jax, jnp=jnp, np=np, rj=rj, scratch=scratch)
    with jax.enable_x64(not is_example), np.printoptions(precision=4):
        yield


@pytest.fixture(autouse=True)
def _optimiser(request, monkeypatch):
    """LLVM's optimiser doubles the time to compile, so only the tests that are marked have it."""
    optimised = request.node.get_closest_marker("optimised") is not None
    jax.config.update("jax_disable_most_optimizations", not optimised)
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", str(not optimised))


@pytest.fixture
def data_folder():
    folder = os.environ.get("RELIABILITY_JAX_DATA")
    if not folder:
        pytest.skip("RELIABILITY_JAX_DATA does not name the folder of reference data")
    return Path(folder)


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_programs():
    """Each holds memory maps, and a process that passes Linux's 65,530 of them crashes."""
    yield
    if _MAPS.exists() and _MAPS.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()


def pytest_sessionfinish():
    """pytest then searches for cycles five times, which keeps a worker from ending in time."""
    gc.freeze()
