"""Timing that waits for results and keeps compilation apart."""

import os
import platform
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Timing(NamedTuple):
    """Seconds: the median of the warm calls, and how much longer the first call took."""

    run: float
    compile: float


def seconds(fn: Callable[[], Any]) -> float:
    """Wall time of one call, results awaited."""
    start = time.perf_counter()
    jax.block_until_ready(fn())
    return time.perf_counter() - start


def measure(fn: Callable[[], Any], repeats: int) -> Timing:
    """Time a first call and `repeats` warm ones."""
    first = seconds(fn)
    run = statistics.median(seconds(fn) for _ in range(repeats))
    return Timing(run, max(first - run, 0.0))


def race(ours: Callable[[], Any], peer: Callable[[], Any], rounds: int) -> tuple[Timing, float]:
    """Our timing and the peer's seconds. They take turns, so that both meet the same machine."""
    first, _ = seconds(ours), seconds(peer)
    times = [(seconds(ours), seconds(peer)) for _ in range(rounds)]
    own, other = map(statistics.median, zip(*times, strict=True))
    return Timing(own, max(first - own, 0.0)), other


def report_race(name: str, timing: Timing, peer: float, target: float) -> None:
    """One line, with the ratio that must be reached."""
    ratio = peer / timing.run
    print(
        f"{name}: {timing.run:.3g} s (compile {timing.compile:.1f} s), peer {peer:.3g} s, "
        f"{ratio:.1f} x (at least {target:g})  {verdict(ratio >= target)}",
        flush=True,
    )


def peak_megabytes(usage: resource.struct_rusage | None = None) -> float:
    """The most memory that a process has held, by default this one (Linux and macOS)."""
    unit = 1 if sys.platform == "darwin" else 1024
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * unit / 1e6


def machine() -> str:
    """What the figures were measured on."""
    device = jax.devices()[0].device_kind
    return f"{platform.machine()}, {os.cpu_count()} cores, device {device}, jax {jax.__version__}"


def verdict(met: bool) -> str:
    """The last column of a benchmark's table."""
    return "met" if met else "MISSED"
