"""The geoindex command: parse, run one subcommand, and turn a failure into one message."""

import gc
import logging
import os
import signal
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from typing import Any

from geoindex.cli.output import print_rows, print_stderr
from geoindex.cli.progress import Bars
from geoindex.errors import BatchFailed, GeoindexError, GeoindexWarning, UsageError
from geoindex.runtime.table import Table
from geoindex.runtime.version import VERSION
from geoindex.store.files import delete_temporary_directories

COMMANDS = (
    "make-sheet",
    "check-reads",
    "build-index",
    "query-sample",
    "add-samples",
    "remove-samples",
    "encode-sample",
    "evaluate",
    "compare",
    "sql",
    "report",
    "info",
    "export",
)


class _RichHelpParser(ArgumentParser):
    def format_help(self) -> str:
        """rich is imported only when there is help to show."""
        from rich_argparse import RawDescriptionRichHelpFormatter as formatter

        formatter.text_markup = formatter.help_markup = False
        self.formatter_class = formatter
        return super().format_help()


def _parse_arguments(argv: Sequence[str]) -> Namespace:
    main_parser = _RichHelpParser(prog="geoindex", description="Tell where a metagenomic sample came from.")
    main_parser.add_argument("--version", action="version", version=f"geoindex {VERSION}")
    commands = main_parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    selected_commands = [name for name in COMMANDS if name in argv[:1]]
    for name in selected_commands or COMMANDS:
        module = import_module(f"geoindex.cli.{name.replace('-', '_')}")
        help_text = module.__doc__ or ""
        parser = commands.add_parser(name, help=help_text.partition("\n")[0], description=help_text)
        parser.set_defaults(run=module.run, show=getattr(module, "show", _show_rows))
        module.configure(parser)
        help_text = "no progress or notes on standard error; warnings and errors stay"
        parser.add_argument("--quiet", action="store_true", help=help_text)
    # Only a command's own parser can take options between its positional arguments.
    return parser.parse_intermixed_args(argv[1:]) if selected_commands else main_parser.parse_args(argv)


def _show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
    print_stderr(f"warning: {message}")


def _show_rows(rows: Table, args: Namespace) -> None:
    print_rows(rows, args.format)


@contextmanager
def _show_notes(quiet: bool) -> Iterator[None]:
    """Print the package's log on standard error: with `quiet`, only from the level WARNING."""
    logger, handler = logging.getLogger("geoindex"), logging.StreamHandler()
    previous_level = logger.level
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def _execute_command(args: Namespace) -> None:
    """A command's `run` does the work, and its `show` prints the result once the progress bars are gone."""
    try:
        with closing(Bars(args.quiet)) as args.progress:
            result = args.run(args)
    except BatchFailed as failure:
        args.show(failure.done, args)
        raise
    if result is not None:
        args.show(result, args)


def run(argv: Sequence[str]) -> int:
    """Return the exit status: 0 success, 1 bad input or a failed operation, 2 wrong usage."""
    args = _parse_arguments(argv)
    try:
        with warnings.catch_warnings(), _show_notes(args.quiet):
            warnings.simplefilter("always", GeoindexWarning)
            warnings.showwarning = _show_warning
            _execute_command(args)
            sys.stdout.flush()
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (GeoindexError, OSError, MemoryError) as error:
        print_stderr(f"error: {'out of memory. ' if isinstance(error, MemoryError) else ''}{error}")
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _exit_immediately(signal_number: int, frame: object) -> None:
    """Libraries swallow KeyboardInterrupt or turn it into errors. An index is safe at any moment."""
    if os.isatty(2):
        os.write(2, b"\x1b[?25h\n")  # a progress bar hides the cursor
    delete_temporary_directories()
    os._exit(128 + signal_number)


def _disable_heap_trimming() -> None:
    """Each batch frees megabytes that the next one needs. glibc would return them and fault them in again."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, megabytes in ((trim_threshold, 128), (top_pad, 64), (mmap_threshold, 32)):
            mallopt(option, megabytes << 20)


def main() -> None:
    _disable_heap_trimming()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_immediately)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # spares starting threads that would be told to idle
    gc.set_threshold(1_000_000)  # importing numba makes many objects and no garbage
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("distributed.client").disabled = True  # it logs tracebacks of what is reported anyway
    status = run(sys.argv[1:])
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    delete_temporary_directories()
    os._exit(status)  # waits neither for threads that Ctrl-C left at work nor for the interpreter's teardown
