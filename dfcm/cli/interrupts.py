"""SIGINT and SIGTERM as KeyboardInterrupt, even where native code discards the exception."""

import signal
import threading

_received = threading.Event()


def _handle_signal(*_: object) -> None:
    _received.set()
    raise KeyboardInterrupt


def install_signal_handlers() -> None:
    signal.signal(signal.SIGTERM, _handle_signal)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell may ignore it
        signal.signal(signal.SIGINT, _handle_signal)


def raise_if_interrupted() -> None:
    """Raise KeyboardInterrupt if a signal arrived and its exception was discarded."""
    if _received.is_set():
        raise KeyboardInterrupt
