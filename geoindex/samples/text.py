"""The reader of delimited text, for sheets and abundance tables: encoding, lines, delimiter and cells."""

import codecs
import csv
import io
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from geoindex.errors import GeoindexError, warn

MAX_LINE_LENGTH = 64 << 20

_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\u200b\ufeff"
_NON_ASCII = re.compile(r"[^\t\r\n,;]{0,30}[^\0-\x7f][^\t\r\n,;]{0,30}")

type Grid = Sequence[Sequence[str]]


def strip_padding(cell: str) -> str:
    """Remove white space and invisible characters from both ends of `cell`."""
    return cell.strip(_PADDING)


def normalize_name(text: str) -> str:
    """Strip the padding of a sample's or a feature's name, and compose its accents."""
    return unicodedata.normalize("NFC", text.strip(_PADDING).replace("\xa0", " "))


def decode_lines(path: Path, head: bytes, blocks: Iterable[bytes] = ()) -> Iterator[str]:
    """Yield the lines, without terminators, of `head` and `blocks`. `head` decides the encoding.

    `head` must end at a character boundary.
    """
    from charset_normalizer import from_bytes

    # The library's statistics expect prose and misjudge tables, so only one character is scored.
    match = from_bytes(
        head, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=["utf_8", "utf_16", "cp1252"]
    ).best()
    if match is None:
        raise GeoindexError(f"{path} is not UTF-8, UTF-16 or cp1252 text, nor another supported format.")
    if match.encoding == "cp1252" and (example := _NON_ASCII.search(str(match))):
        warn(
            f"{path} is not Unicode, and is read as cp1252, which gives {example[0]!r}. "
            "If that is misspelled, save the file as UTF-8."
        )
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(match.encoding)(), translate=True)
    last_line = ""
    try:
        for block in chain([head.removeprefix(codecs.BOM_UTF8)], blocks, [b""]):
            lines = decoder.decode(block, final=not block).split("\n")
            lines[0] = last_line + lines[0]
            if len(lines[0]) > MAX_LINE_LENGTH:
                raise GeoindexError(f"{path} has a line of over {MAX_LINE_LENGTH >> 20} MiB, the limit.")
            last_line = lines.pop()
            yield from lines
    except UnicodeError as error:
        raise GeoindexError(f"{path} is not {match.encoding} text throughout. Save it as UTF-8.") from error
    if last_line:
        yield last_line


def parse_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """Yield rows of cells. A quoted cell may span lines. Raises csv.Error for a misplaced quote."""
    return csv.reader(
        (f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one line into cells, observing quotes."""
    if '"' in line or delimiter == " ":
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return line.split(delimiter)


def choose_delimiter(
    lines: Sequence[str], score_rows: Callable[[Grid], float], delimiters: str
) -> str | None:
    """Return the first of `delimiters` whose rows score highest, or None if all score 0."""
    scores = dict.fromkeys(delimiters, 0.0)
    for delimiter in delimiters:
        with suppress(csv.Error):  # a cell over the csv module's limit
            scores[delimiter] = score_rows([split_line(line, delimiter) for line in lines])
    return max(scores, key=scores.__getitem__) if any(scores.values()) else None
