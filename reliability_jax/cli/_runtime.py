"""What every command sets up before it computes: its compilation cache and its other processes."""

import os
import sys
from typing import Annotated, Any

import platformdirs
import typer

_CACHE_BYTES = 500_000_000


def _cluster(*names: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Several hosts")


Distributed = Annotated[bool, _cluster("--distributed", text="Join a Slurm job or a TPU pod.")]
Coordinator = Annotated[str | None, _cluster(text="Elsewhere: process 0.", metavar="HOST:PORT")]
ProcessCount = Annotated[int | None, _cluster(text="With an address.", metavar="COUNT")]
ProcessId = Annotated[int | None, _cluster(text="With an address; from 0.", metavar="NUMBER")]


def keep_compilations() -> None:
    """Cache compiled programs, dropping the least recently used. JAX's own variables win."""
    folder = platformdirs.user_cache_path("reliability_jax") / "compiled"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_CACHE_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def join(distributed: bool, address: str | None, count: int | None, process_id: int | None) -> None:
    """Connect to the other processes, if the flags ask for it."""
    explicit = address, count, process_id
    if explicit == (None, None, None) and not distributed:
        return
    import jax

    if explicit == (None, None, None):
        try:
            jax.distributed.initialize()
        except ValueError:
            raise ValueError(
                "--distributed found no Slurm job or TPU pod: give --coordinator-address, "
                "--num-processes and --process-id"
            ) from None
    elif address is None or count is None or process_id is None:
        raise ValueError("--coordinator-address, --num-processes and --process-id go together")
    elif not 0 <= process_id < count or not address.rpartition(":")[2].isdigit():
        raise ValueError("the address must be HOST:PORT, and --process-id below --num-processes")
    else:
        # By default the coordinator would listen on every interface.
        jax.distributed.initialize(
            *explicit, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
    # Gloo greets on standard output, which would spoil --json. Only Python keeps the real one.
    sys.stdout = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding)
    os.dup2(2, 1)
