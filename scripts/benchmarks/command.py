"""Wall time and peak memory of `reliability-jax sweep`, as whole processes (Linux and macOS)."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from _timing import peak_megabytes, verdict

RUNS = 5


def run(arguments: list[str], folder: str, cache: str) -> tuple[float, float]:
    """Seconds and megabytes."""
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": cache}
    command = [sys.executable, "-m", "reliability_jax", "sweep", *arguments]
    start = time.perf_counter()
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        assert process.stderr is not None
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(messages.decode())
    return time.perf_counter() - start, peak_megabytes(usage)


def main() -> None:
    """Print the median and the range of several runs."""
    with tempfile.TemporaryDirectory() as folder:
        x = np.random.default_rng(0).standard_normal((1000, 8))
        table = np.c_[x, np.sin(x).sum(axis=1)]
        header = ",".join("abcdefghy")
        np.savetxt(Path(folder, "table.csv"), table, delimiter=",", header=header, comments="")
        for arguments in ([], ["--table", "table.csv", "--target", "y"]):
            caches = [tempfile.mkdtemp(dir=folder) for _ in range(RUNS)]
            times, sizes = zip(*(run(arguments, folder, cache) for cache in caches), strict=True)
            again = statistics.median(run(arguments, folder, cache)[0] for cache in caches)
            seconds, memory = statistics.median(times), max(sizes)
            figures = f"{seconds:.1f} s ({min(times):.1f} to {max(times):.1f}), {memory:.0f} MB"
            target = f" (under 15 s and 1 GB)  {verdict(seconds < 15 and memory < 1000)}"
            print(f"{' '.join(['sweep', *arguments])}: {figures}{'' if arguments else target}")
            print(f"  a second run, which finds the compilation cache: {again:.1f} s")


if __name__ == "__main__":
    main()
