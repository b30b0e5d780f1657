"""The exceptions that the commands report without a traceback."""

import reprlib
from typing import Self

_BOUNDED_REPR = reprlib.Repr(maxlevel=1, maxstring=100, maxother=100)


def quote_value(value: object) -> str:
    """Returns `repr(value)` for an error message, abbreviated so that a huge value is never echoed."""
    return _BOUNDED_REPR.repr(value)


class UserError(ValueError):
    """An invalid file, flag or argument. The message names the cause and says what to change.

    A message names a parameter in backticks, as in "`beam_size` must be at least 1". A command that has a flag for
    that parameter prints the flag in its place.

    Attributes:
        message: The cause, and any remedy that applies to every caller.
        hint: A remedy whose parameters only some callers have. A command omits it unless it has all of their flags.
    """

    def __init__(self, message: str, *, hint: str = "") -> None:
        super().__init__(f"{message}; {hint}" if hint else message)
        self.message = message
        self.hint = hint

    def add_location(self, location: object) -> Self:
        """Returns a copy whose message begins with `location`, such as a file name and a line number."""
        return type(self)(f"{location}: {self.message}", hint=self.hint)


class UnmetRequirementError(Exception):
    """An evaluation finished, but a score does not meet its required threshold."""


class TrainingInterruptedError(Exception):
    """Training received a signal, saved a checkpoint, and stopped gracefully."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = int(signal_number)
