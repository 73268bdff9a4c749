"""Ctrl-C, and the SIGTERM of `ray job stop` or a batch queue."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOPPING = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def handling_signals(handler: Callable[..., None] | None = None) -> Iterator[None]:
    """Afterwards the handlers are as they were, also Tune's SIGUSR1. Only the main thread may."""
    is_main = threading.current_thread() is threading.main_thread()
    before = {each: signal.getsignal(each) for each in (*_STOPPING, signal.SIGUSR1) if is_main}
    for number in _STOPPING if handler and is_main else ():
        signal.signal(number, handler)
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)
