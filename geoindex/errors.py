"""The errors and warnings that a user is meant to read."""

import re
import warnings
from collections.abc import Mapping, Sequence

from geoindex.runtime.formatting import format_count, format_truncated_list

_LEADING_PATH = re.compile(r"^.*?\.\w+(?=[\s:,])")
_MAX_SEPARATE_FAILURES = 3
"""More failures that differ only in the file's path are reported on one line."""
_MAX_LISTED_NAMES = 20


class GeoindexError(Exception):
    """Bad input or a failed operation. The message names the file, the position and the cause."""


class GeoindexWarning(UserWarning):
    """A condition that the user should know of, but that did not stop the operation."""


class UsageError(GeoindexError):
    """A setting or an option that is invalid for any input."""


def _format_failures(failures: Mapping[str, str]) -> list[str]:
    """Return lines of sample names and a message, such that a common cause occurs once."""
    names_by_cause: dict[str, list[str]] = {}
    for name, message in failures.items():
        names_by_cause.setdefault(_LEADING_PATH.sub("", message), []).append(name)
    lines = []
    for names in names_by_cause.values():
        messages = [failures[name] for name in names]
        if len(set(messages)) == 1:
            lines.append(f"{format_truncated_list(names, _MAX_LISTED_NAMES)}: {messages[0]}")
        elif len(names) > _MAX_SEPARATE_FAILURES:
            lines.append(
                f"{format_truncated_list(names, _MAX_LISTED_NAMES)}, all as the first: {messages[0]}"
            )
        else:
            lines += [f"{name}: {message}" for name, message in zip(names, messages, strict=True)]
    return lines


class SamplesFailed(GeoindexError):
    """Some samples could not be used. `failures` maps each name to its cause."""

    def __init__(self, failures: Mapping[str, str], outcome: str) -> None:
        lines = "".join(f"\n  {line}" for line in _format_failures(failures))
        super().__init__(f"{format_count(len(failures), 'sample')} could not be used:{lines}\n{outcome}")
        self.failures = dict(failures)


class BatchFailed(SamplesFailed):
    """Some samples of a batch failed. `done` holds what the call would have returned for the others."""

    def __init__(self, failures: Mapping[str, str], done: Sequence[object]) -> None:
        super().__init__(failures, f"{format_count(len(done), 'other sample')} went through.")
        self.done = done


def warn(message: str) -> None:
    warnings.warn(message, GeoindexWarning, stacklevel=2)
