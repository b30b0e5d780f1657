"""Defers SIGTERM and SIGINT (Ctrl-C), so that training can save a checkpoint and stop gracefully."""

import contextlib
import signal
import threading
from collections.abc import Iterator

DEFERRED_SIGNALS = (signal.SIGTERM, signal.SIGINT)
NO_SIGNAL = 0


@contextlib.contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yields a list that collects the numbers of the `DEFERRED_SIGNALS` that arrive during the block.

    A second SIGINT raises `KeyboardInterrupt` immediately. Only the main thread may install signal handlers, so in any
    other thread the list stays empty.
    """
    received_signals: list[int] = []

    def record_signal(signal_number: int, _frame: object) -> None:
        if signal_number == signal.SIGINT and signal_number in received_signals:
            raise KeyboardInterrupt
        received_signals.append(signal_number)

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for signal_number in DEFERRED_SIGNALS:
            previous_handlers[signal_number] = signal.signal(signal_number, record_signal)
    try:
        yield received_signals
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
