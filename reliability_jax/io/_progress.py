"""A network's progress on standard error: a bar for people who watch, and lines for a log file."""

import sys
import time
from collections.abc import Callable

from tqdm import tqdm

_LOG_SECONDS = 30
_STEPS = "{n:,}/{total:,} steps ({percentage:.0f}%)"
_LINE, _LAST_LINE = _STEPS + ", {remaining} left{postfix}", _STEPS + "{postfix}"


def progress_bar() -> Callable[[int, int, dict[str, float]], None]:
    """For `progress=` in any method of `rj.bnn`: the steps, the time left and the latest losses.

    It draws a bar in a terminal or a notebook. Elsewhere it writes a line every 30 seconds, and
    one at the end.

    Example:
        >>> show = rj.io.progress_bar()
        >>> show(100, 100, {"loss": 0.5})
    """
    return _Display()


class _Display:
    def __init__(self) -> None:
        self._bar: tqdm | None = None
        # The steps and the time at which this training began or resumed.
        self._start: tuple[int, float] | None = None
        self._logged = 0.0

    def __call__(self, done: int, total: int, figures: dict[str, float]) -> None:
        now, text = time.monotonic(), ", ".join(f"{k} {v:.4g}" for k, v in figures.items())
        if self._start is None:
            self._start, self._logged = (done, now), now
            if sys.stderr.isatty() or "ipykernel" in sys.modules:
                self._bar = tqdm(total=total, initial=done, bar_format="{bar:20} " + _LINE)
        if self._bar is not None:
            self._bar.total = total
            self._bar.set_postfix_str(text, refresh=False)
            self._bar.update(done - self._bar.n)
        elif done == total or now - self._logged >= _LOG_SECONDS:
            (earlier, began), self._logged = self._start, now
            line = _LAST_LINE if done == total else _LINE
            style = {"bar_format": line, "initial": earlier, "postfix": text}
            print(tqdm.format_meter(done, total, now - began, **style), file=sys.stderr, flush=True)
        if done == total:
            if self._bar is not None:
                self._bar.close()
            self._bar = self._start = None
