"""Progress on standard error: a bar for people who watch, and whole lines for a log file."""

import sys
import time
from typing import Self

from tqdm import tqdm

_LOG_SECONDS = 30
_LINE = "{n:,}/{total:,} cells ({percentage:.0f}%), {rate_noinv_fmt}, {remaining} left"


class Progress:
    """Counts calls. Those of earlier runs count towards the total, but not towards the rate."""

    def __init__(self, total: int, done: int, show: bool | None) -> None:
        self.done, self.total, self._earlier, self._show = done, total, done, show
        self._began = self._logged = time.monotonic()
        # The plain bar redraws with a carriage return, which a notebook obeys without widgets.
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = None
        if watched and show is not False:
            delay, line = 0 if show else 1, "{bar:20} " + _LINE
            self._bar = tqdm(
                total=total, initial=done, delay=delay, bar_format=line, unit="", unit_scale=True
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        elif self._show or self._logged > self._began:
            self._log()

    def advance(self, calls: int) -> None:
        """Count finished calls."""
        self.done += calls
        if self._bar is not None:
            self._bar.update(calls)
        elif self._show is not False and time.monotonic() - self._logged >= _LOG_SECONDS:
            self._log()

    def _log(self) -> None:
        self._logged = time.monotonic()
        style = {"bar_format": _LINE, "unit": "", "unit_scale": True, "initial": self._earlier}
        line = tqdm.format_meter(self.done, self.total, self._logged - self._began, **style)
        print(line, file=sys.stderr, flush=True)
