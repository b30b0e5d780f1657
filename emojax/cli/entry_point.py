"""Runs a command as a process: logging, multi-host startup, error messages and exit statuses."""

import argparse
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from emojax.cli.parser import CommandParser, build_config
from emojax.errors import TrainingInterruptedError, UnmetRequirementError, UserError
from emojax.runtime.distributed import (
    DistributedConfig,
    initialize_distributed,
    is_multi_host,
    is_primary_host,
    wait_for_all_hosts,
)
from emojax.runtime.process import tune_process

Main = Callable[[argparse.Namespace], None]

FAILURE_STATUS = 1
USER_ERROR_STATUS = 2
UNMET_REQUIREMENT_STATUS = 3
SIGNAL_STATUS_OFFSET = 128
"""By shell convention, a process that a signal ends has this exit status plus the signal's number."""
BROKEN_PIPE_STATUS = 141

_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


def run_command(parser: CommandParser, main: Main) -> None:
    """Runs a command with the flags in `sys.argv`. A `UserError` ends the process with one message and status 2.

    Args:
        parser: The command's flags.
        main: The command's body, which receives the parsed flags.
    """
    _configure_output(parser)
    tune_process()
    try:
        invoke_command(parser, main, sys.argv[1:])
        sys.stdout.flush()
        wait_for_all_hosts()  # the primary host may still be working alone, as on the judges' scores
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        _exit_process(USER_ERROR_STATUS)
    except UnmetRequirementError as error:
        print(error, file=sys.stderr)
        wait_for_all_hosts()  # only the primary host has the scores, and the others are waiting for it
        sys.exit(UNMET_REQUIREMENT_STATUS)
    except TrainingInterruptedError as error:
        print(f"stopped by {signal.Signals(error.signal_number).name}: {error}", file=sys.stderr)
        wait_for_all_hosts()  # the primary host may still be writing the checkpoint
        sys.exit(SIGNAL_STATUS_OFFSET + error.signal_number)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr, flush=True)
        # A normal exit would let the threads of an unfinished save print tracebacks.
        os._exit(SIGNAL_STATUS_OFFSET + signal.SIGINT)
    except BrokenPipeError:  # the consumer of the output, such as `head`, has exited
        _discard_stdout()
        _exit_process(BROKEN_PIPE_STATUS)
    except Exception:
        if not is_multi_host():
            raise
        traceback.print_exc()
        print("error: a host has failed; the same command resumes from the latest checkpoint", file=sys.stderr)
        _exit_process(FAILURE_STATUS)


def invoke_command(parser: CommandParser, main: Main, flags: Sequence[str]) -> None:
    """Parses `flags`, connects any hosts that they name, and calls `main`.

    Args:
        parser: The command's flags.
        main: The command's body, which receives the parsed flags.
        flags: The command line, without the program's name.

    Raises:
        UserError: With flags in place of the library's parameter names.
    """
    try:
        arguments = parser.parse_intermixed_args(flags)
        if parser.is_distributed:
            _connect_hosts(build_config(arguments, DistributedConfig))
        main(parser.parse_deferred_flags(flags, arguments))
    except UserError as error:
        raise UserError(parser.render_error(error)) from None


class _StandardErrorHandler(logging.Handler):
    """Prints log records to standard error, with flags in place of parameter names."""

    def __init__(self, parser: CommandParser) -> None:
        super().__init__()
        self._parser = parser

    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up for each record: a progress bar replaces it with a stream that prints above the bar.
        print(self._parser.render_flags(self.format(record)), file=sys.stderr)


def _configure_output(parser: CommandParser) -> None:
    """Sends results to standard output in UTF-8, and logs to standard error."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    logger = logging.getLogger("emojax")
    logger.setLevel(logging.INFO)
    logger.handlers = [_StandardErrorHandler(parser)]
    logger.propagate = False
    # Orbax logs each error to these loggers, with a traceback, before it raises the error.
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    sys.unraisablehook = _report_unraisable


def _report_unraisable(unraisable: Any) -> None:
    """Omits the traceback that TensorStore prints for each array that was in flight when a checkpoint failed."""
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _connect_hosts(config: DistributedConfig) -> None:
    """Initializes a multi-host job, in which only the primary host prints results and progress."""
    if config != DistributedConfig():
        # The libraries that connect the hosts print to the standard output descriptor, which is reserved for results.
        sys.stdout = os.fdopen(os.dup(_STDOUT_DESCRIPTOR), "w", encoding="utf-8")
        os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    initialize_distributed(config)
    if not is_primary_host():
        logging.getLogger("emojax").setLevel(logging.ERROR)
        _discard_stdout()


def _discard_stdout() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _exit_process(status: int) -> NoReturn:
    if is_multi_host():
        # A normal exit would wait minutes for hosts that are themselves waiting for this one.
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
