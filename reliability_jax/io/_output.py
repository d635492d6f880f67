"""Write a set of result files so that a failure leaves the earlier set whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reliability_jax._inputs.scratch import scratch_in, uninterrupted


@contextmanager
def replacing_files(folder: str | os.PathLike[str], *names: str) -> Iterator[list[Path]]:
    """Yield scratch paths that replace the named files in `folder` once the block succeeds.

    A folder that cannot be written fails on entry, before any work is spent. The scratch files that
    a killed run left in it are removed, and those of a run that is alive are not.

    Example:
        >>> with rj.io.replacing_files(scratch, "a.txt") as (path,):
        ...     _ = path.write_text("whole")
        >>> (scratch / "a.txt").read_text()
        'whole'
    """
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file, so results cannot go into it")
    for name in names:
        if (folder / name).is_dir():
            raise IsADirectoryError(f"{folder / name} is a folder, so a result cannot replace it")
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_in(folder) as scratch:
        paths = [scratch / name for name in names]
        yield paths
        with uninterrupted:
            for path in paths:
                path.replace(folder / path.name)
