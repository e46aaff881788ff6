"""Resolve and check the paths that a user gives, without reading a stream, which can be read only once."""

import os
import re
import stat
import unicodedata
from collections.abc import Hashable, Iterable
from pathlib import Path

from geoindex.reads.sources import Lane

_PWD_PREFIX = re.compile(r"^\$(PWD|\{PWD\})[/\\]+")


def make_absolute(path: Path) -> Path:
    """Return `path` absolute and free of `..`. A symbolic link and /dev/fd/63 keep their names."""
    path = path.absolute()
    return Path(os.path.realpath(path.parent), path.name) if ".." in path.parts else path


def is_stream_path(path: Path) -> bool:
    """Return True if `path` is standard input or a file descriptor path such as /dev/fd/63."""
    return re.fullmatch(r"-|/dev/stdin|/(dev|proc/\w+)/fd/\d+", str(path)) is not None


def resolve_cell_path(text: str, sheet_directory: Path) -> Path:
    """Return the first interpretation of the cell `text` that exists, or else the first, for messages."""
    relative_text = _PWD_PREFIX.sub("", text)
    directories = [sheet_directory] if relative_text == text else [Path.cwd(), sheet_directory]
    expanded_text = os.path.expandvars(os.path.expanduser(relative_text))  # noqa: PTH111
    spellings = [relative_text, expanded_text.replace("\\", "/")]
    if relative_text.startswith(("~/", "$")):
        spellings.reverse()
    # macOS stores accents decomposed, while keyboards type them composed.
    spellings += [unicodedata.normalize(form, spellings[1]) for form in ("NFC", "NFD")]
    paths = [directory / spelling for directory in directories for spelling in spellings]
    return make_absolute(next(filter(os.path.exists, paths), paths[0]))


def describe_file_error(path: Path) -> str | None:
    """Return why `path` cannot be read, as the predicate of a sentence, or None if it can."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        return "is a link to a file that does not exist" if path.is_symlink() else "does not exist"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if stat.S_ISDIR(mode):
        return "is a directory, not a file"
    return None if os.access(path, os.R_OK) else "cannot be read (Permission denied)"


def get_file_identity(path: Path) -> Hashable:
    """Return a value that is equal for all the paths of one file."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def sort_lanes(lanes: Iterable[Lane]) -> tuple[Lane, ...]:
    """Sort by file name, so that neither the input order nor the directory affects the result."""
    return tuple(sorted(lanes, key=lambda lane: ([path.name for path in lane], lane)))
