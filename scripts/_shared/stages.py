"""Keep each finished stage of a long study, so that the same command resumes it."""

import argparse
import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import jax

import reliability_jax as rj

T = TypeVar("T")


class Stages:
    """A folder under `--out`. Its name comes from the seed, the images and the study's plan.

    It does not know of changes to the code: delete the folder after one.
    """

    def __init__(self, options: argparse.Namespace, script: str, plan: object) -> None:
        digest = hashlib.sha256(repr((options.seed, options.quick, plan)).encode())
        if getattr(options, "images", None):
            digest.update(Path(options.images).read_bytes())
        self._folder = options.out / f"{Path(script).stem}-{digest.hexdigest()[:8]}"
        self._results: dict[str, Any] = {}
        self.seconds: dict[str, float] = {}

    def once(self, name: str, compute: Callable[[], T], like: object = None) -> T:
        """`compute()`, or what it gave before, in any run. `like` is as in `rj.io.load`."""
        path = self._folder / f"{name}.npz"
        if not path.exists():
            start = time.process_time()
            result = jax.block_until_ready(compute())
            self._folder.mkdir(parents=True, exist_ok=True)
            rj.io.save(path, (result, time.process_time() - start))
        if name not in self._results:
            self._results[name], self.seconds[name] = rj.io.load(path, like)
            print(f"{path} took {self.seconds[name]:.0f} processor seconds", flush=True)
        return cast(T, self._results[name])
