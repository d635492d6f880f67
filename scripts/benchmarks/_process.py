"""The command as a whole process (Linux and macOS)."""

import os
import subprocess
import sys
import time

from _timing import peak_megabytes


def run(arguments: list[str], folder: str, cache: str, status: int = 0) -> tuple[float, float]:
    """Seconds and megabytes of `reliability-jax` with these arguments and this exit status."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
    command = [sys.executable, "-m", "reliability_jax", *arguments]
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        assert process.stderr is not None
        messages = process.stderr.read()
        _, ending, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(ending) != status:
        raise SystemExit(messages.decode())
    return time.perf_counter() - start, peak_megabytes(usage)
