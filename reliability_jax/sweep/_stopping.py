"""Turn Ctrl-C and SIGTERM into a stop between batches."""

import signal
import sys
import threading
from types import FrameType
from typing import Any, NoReturn, Self


class StopRequest:
    """While entered, the first signal is only noted. A second acts as it would have."""

    def __init__(self, enabled: bool) -> None:
        self.signal = 0
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._earlier: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._enabled else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._earlier[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        while self._earlier:
            signal.signal(*self._earlier.popitem())

    def _note(self, number: int, _: FrameType | None) -> None:
        self.signal = number
        self.__exit__()


def stop(number: int, message: str) -> NoReturn:
    """Say the message, and end as the signal asks: through the program's handler, if it has one."""
    print(message, file=sys.stderr, flush=True)
    if callable(handler := signal.getsignal(number)):
        handler(number, None)
    raise SystemExit(128 + number)
