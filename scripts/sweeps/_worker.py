"""A sweep in a process of its own, for the drills: `python _worker.py OPTIONS_AS_JSON`."""

import json
import resource
import signal
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from numpy.typing import NDArray

import reliability_jax as rj

AXES: dict[str, Any] = {"link": ["sin", "tanh"], "scale": np.linspace(0.5, 2, 7)}
REPEATS = 29


def sweep(
    log: str | None = None,
    pause: float = 0,
    fill_disk_at: int | None = None,
    hold: str | None = None,
    **options: Any,
) -> xr.Dataset:
    """`log` gets the number of each cell that is computed, and each batch takes `pause` longer.

    The last cell waits for as long as the file `hold` exists.
    """
    numbers = np.arange(2 * 7 * REPEATS).reshape(2, 7, REPEATS)
    key = jax.random.key(7)
    keys = jax.vmap(lambda repeat: jax.random.fold_in(key, repeat))(jnp.arange(REPEATS))
    tags = jax.vmap(jax.random.bits)(keys)

    def note(cells: NDArray[Any]) -> NDArray[Any]:
        time.sleep(pause)
        if log:
            with Path(log).open("a") as file:
                file.write("".join(f"{cell}\n" for cell in np.ravel(cells)))
        if fill_disk_at in np.ravel(cells):
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        while hold and numbers.max() in np.ravel(cells) and Path(hold).exists():
            time.sleep(0.01)
        return cells

    def cell(link: str, scale: jax.Array, key: jax.Array, data: Any) -> dict[str, jax.Array]:
        repeat = jnp.argmax(data == jax.random.bits(key))
        column = jnp.argmin(abs(scale - AXES["scale"]))
        number = jnp.asarray(numbers[int(link == "tanh")], jnp.int32)[column, repeat]
        draws = getattr(jnp, link)(scale * jax.random.normal(key, (50, 3)))
        return {
            "number": jax.pure_callback(note, number, number, vmap_method="broadcast_all"),
            "key": jax.random.key_data(key),
            "mean": draws.mean(axis=0),
            "often_nan": jnp.log(draws[0, 0]),
        }

    return rj.sweep.grid(cell, AXES, key=key, repeats=REPEATS, data=tags, **options)


def wide(megabytes: int, log: str, **options: Any) -> dict[str, Any]:
    """Cells of a MiB each. The number that are wrong, and the process's peak memory in MB."""
    ramp, cells = np.arange(2**18, dtype=np.int32), np.arange(megabytes)
    result = rj.sweep.grid(lambda a: a + jnp.arange(len(ramp)), {"a": cells}, **options)["value"]
    wrong = sum(not np.array_equal(result[a], a + ramp) for a in cells)
    unit = 1 if sys.platform == "darwin" else 1024
    return {"wrong": wrong, "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6}


def main(
    out: str, devices: int = 1, port: int | None = None, process: int = 0, **options: Any
) -> None:
    """Run the sweep, as one of two processes if there is a port, and save its arrays."""
    # A shell's background job inherits an ignored SIGINT, which the sweep would respect.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    if port:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(
            address,
            2,
            process,
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
            heartbeat_timeout_seconds=20,
        )
    if "megabytes" in options:
        arrays = wide(**options)
    else:
        arrays = {str(name): each.values for name, each in sweep(**options).items()}
    np.savez(out, **arrays)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
