"""Wall time and peak memory of `reliability-jax sweep`, as whole processes (Linux and macOS)."""

import statistics
import tempfile
from pathlib import Path

import numpy as np
from _process import run
from _timing import verdict

RUNS = 5


def main() -> None:
    """Print the median and the range of several runs."""
    with tempfile.TemporaryDirectory() as folder:
        x = np.random.default_rng(0).standard_normal((1000, 8))
        table = np.c_[x, np.sin(x).sum(axis=1)]
        header = ",".join("abcdefghy")
        np.savetxt(Path(folder, "table.csv"), table, delimiter=",", header=header, comments="")
        for arguments in (["sweep"], ["sweep", "--table", "table.csv", "--target", "y"]):
            caches = [tempfile.mkdtemp(dir=folder) for _ in range(RUNS)]
            times, sizes = zip(*(run(arguments, folder, cache) for cache in caches), strict=True)
            again = statistics.median(run(arguments, folder, cache)[0] for cache in caches)
            seconds, memory = statistics.median(times), max(sizes)
            figures = f"{seconds:.1f} s ({min(times):.1f} to {max(times):.1f}), {memory:.0f} MB"
            target = f" (under 15 s and 1 GB)  {verdict(seconds < 15 and memory < 1000)}"
            print(f"{' '.join(arguments)}: {figures}{'' if arguments[1:] else target}")
            print(f"  a second run, which finds the compilation cache: {again:.1f} s")


if __name__ == "__main__":
    main()
