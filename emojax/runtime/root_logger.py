"""Prevents libraries from configuring the caller's root logger."""

import contextlib
import logging
from collections.abc import Iterator


class _FallbackHandler(logging.Handler):
    """Prints warnings as `logging` does when it has no handler, unless the root logger has another handler first."""

    def emit(self, record: logging.LogRecord) -> None:
        if logging.lastResort and logging.root.handlers[:1] == [self]:
            logging.lastResort.handle(record)


@contextlib.contextmanager
def preserve_root_logger() -> Iterator[None]:
    """Gives the root logger a handler until the block ends.

    Orbax and TFDS log through Abseil, which calls `logging.basicConfig` if the root logger has no handler. The caller's
    own later call of `basicConfig` would then have no effect.
    """
    handler = _FallbackHandler(logging.WARNING)
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
