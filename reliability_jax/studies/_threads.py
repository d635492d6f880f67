"""Work beside the main thread. XLA compiles without Python's lock, so it gets a second core."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax
from threadpoolctl import threadpool_limits

Start = Callable[..., Future[Any]]


@contextmanager
def background(threads: int) -> Iterator[Start]:
    """Yields `start(fn, *args)`. Jobs get the caller's settings, which JAX keeps for each thread.

    Two jobs must not run batched factorisations at once, which can hang jaxlib on few cores.
    """
    float64, device = jax.enable_x64.value, jax.default_device.value

    def with_settings(fn: Callable[..., Any], *args: Any) -> Any:
        with jax.enable_x64(float64), jax.default_device(device):
            return fn(*args)

    pool = ThreadPoolExecutor(threads)
    try:
        yield lambda fn, *args: pool.submit(with_settings, fn, *args)
    finally:
        pool.shutdown(cancel_futures=True)


def one_blas_thread() -> AbstractContextManager[Any]:
    """For small factorisations. BLAS threads wait for each other, and long if a core is busy."""
    import scipy.linalg  # noqa: F401 (JAX borrows its BLAS, which must be loaded to be limited)

    return threadpool_limits(1, "blas")
