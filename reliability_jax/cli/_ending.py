"""How a command ends when it is cut off: by a signal, or as nobody reads its output."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from reliability_jax._inputs.scratch import stop_process

_BY_SIGNAL = 128  # a shell adds the signal's number to it
_CLOSED_PIPE = _BY_SIGNAL + 13


def clean_up_when_stopped() -> None:
    """On SIGTERM or SIGHUP, remove the scratch folders and end with the shell's status for it.

    A thread does it, since a handler would wait for XLA to finish what it compiles or computes.
    """
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        return
    # One that is ignored, as under nohup, stays so.
    stops = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    arrivals, sender = os.pipe()
    os.set_blocking(sender, False)
    signal.set_wakeup_fd(sender, warn_on_full_buffer=False)
    for stop in stops:
        signal.signal(stop, lambda *_: None)

    def watch() -> None:
        while (number := os.read(arrivals, 1)[0]) not in stops:
            pass
        stop_process(_BY_SIGNAL + number)

    threading.Thread(target=watch, name="stop", daemon=True).start()


@contextmanager
def quiet_if_unread() -> Iterator[None]:
    """A closed pipe gives the status 141. Typer and Rich give 1, as an unmet requirement does."""
    try:
        try:
            yield
        finally:
            _flush()
    except (BrokenPipeError, SystemExit) as ending:
        if not any(isinstance(cause, BrokenPipeError) for cause in (ending, ending.__context__)):
            raise
        # Or Python would try to flush them again as it exits, and complain.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise SystemExit(_CLOSED_PIPE) from None


def _flush() -> None:
    """Any other failure, such as a full disk, is left for Python to report as it exits."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError as error:
            if isinstance(error, BrokenPipeError):
                raise
