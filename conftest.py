"""Strict JAX settings for every test, and the names that docstring examples use."""

import gc
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import reliability_jax as rj

# Nearly all of the suite's time is compilation. XLA aborts on a flag that it no longer has.
_older_emitters = " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1" + _older_emitters)
# Commands that the tests start keep nothing in the user's cache.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", "")
jax.config.update("jax_numpy_rank_promotion", "raise")
# Tracing makes millions of lasting objects, and each full search of them for cycles takes seconds.
gc.set_threshold(200_000, 50, 1000)
_SLOW_EXAMPLES = tuple(f"reliability_jax/{name}/" for name in ("bnn", "infer", "report", "studies"))
_MAPS = Path("/proc/self/maps")


def pytest_xdist_setupnodes():
    """ArviZ's first import of a day writes a file, and two workers at once can trip over it."""
    import arviz  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each of these packages' examples compiles a whole fit."""
    for item in items:
        if item.nodeid.startswith(_SLOW_EXAMPLES):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _precision(request, doctest_namespace):
    """Tests run with float64 enabled; examples run as a new user's would, in float32."""
    is_example = isinstance(request.node, pytest.DoctestItem)
    if is_example:
        scratch = request.getfixturevalue("tmp_path")
        doctest_namespace.update(jax=jax, jnp=jnp, np=np, rj=rj, scratch=scratch)
    with jax.enable_x64(not is_example), np.printoptions(precision=4):
        yield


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
