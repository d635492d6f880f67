"""Write a set of result files so that a failure leaves the earlier set whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing_files(folder: str | os.PathLike[str], *names: str) -> Iterator[list[Path]]:
    """Yield scratch paths that replace the named files in `folder` once the block succeeds.

    A folder that cannot be written fails on entry, before any work is spent.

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
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        paths = [Path(scratch, name) for name in names]
        yield paths
        for path in paths:
            path.replace(folder / path.name)
