"""Reading and writing sourmash signatures, whose hashes are the same as ours."""

import gzip
import hashlib
import json
import unicodedata
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from geoindex.encode.counting import MAX_COUNT
from geoindex.encode.hashing import SEED
from geoindex.encode.sample import MAX_HASH, EncodedSample, Provenance, Sketch
from geoindex.errors import GeoindexError
from geoindex.reads.sources import Source
from geoindex.reads.stream import DECOMPRESSION_ERRORS, open_bytes
from geoindex.runtime.formatting import format_truncated_list
from geoindex.samples.file_kinds import cache_by_file_state, detect_file_kind, list_signature_members
from geoindex.samples.sample import Sample
from geoindex.samples.suffixes import ZIP_SUFFIX
from geoindex.settings import Settings

MAX_BYTES = 1 << 30
"""The limit on one file's decompressed JSON: about forty million hashes."""
_GZIP_MAGIC = b"\x1f\x8b"
_MALFORMED_INPUT_ERRORS: tuple[type[Exception], ...] = (
    *DECOMPRESSION_ERRORS,
    zipfile.BadZipFile,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
)


def compute_max_hash(scaled: int) -> int:
    """Return the `max_hash` for `scaled`, computed in floating point as sourmash does."""
    return min(int(2.0**64 / scaled), MAX_HASH)


def format_signature_json(sketch: Sketch, k: int, name: str) -> str:
    mins = sketch.hashes.tolist()
    checksum = hashlib.md5("".join(map(str, [k, *mins])).encode(), usedforsecurity=False).hexdigest()
    minhash = {"num": 0, "ksize": k, "seed": SEED, "max_hash": sketch.threshold, "molecule": "DNA"}
    minhash |= {"mins": mins, "abundances": sketch.counts.tolist(), "md5sum": checksum}
    header = {"class": "sourmash_signature", "email": "", "hash_function": "0.murmur64", "license": "CC0"}
    return json.dumps([{**header, "filename": name, "name": name, "version": 0.4, "signatures": [minhash]}])


@dataclass(frozen=True)
class _MinHash:
    molecule: str
    k: int
    seed: int
    sketch: Sketch


def _iterate_json_streams(path: Path) -> Iterator[Any]:
    if path.suffix.lower() != ZIP_SUFFIX:
        with open_bytes(path) as stream:
            yield stream
        return
    with zipfile.ZipFile(path) as archive:
        members = list_signature_members(archive)
        if not members:
            raise GeoindexError(f"{path} seems to be a zip archive with no sourmash signature. Unpack it.")
        for member in members:
            # sourmash appends _0, _1, ... to repeated member names, so the suffix is no guide.
            with archive.open(member) as packed, gzip.open(packed) as unpacked:
                yield unpacked if packed.peek(2).startswith(_GZIP_MAGIC) else packed  # type: ignore[attr-defined]


def _parse_signature_file(path: Path) -> dict[str, list[_MinHash]]:
    """Return the file's sketches by name."""
    sketches_by_name: dict[str, list[_MinHash]] = defaultdict(list)
    remaining_bytes = MAX_BYTES
    try:
        for stream in _iterate_json_streams(path):
            text = b"".join(islice(iter(partial(stream.read, 1 << 20), b""), (remaining_bytes >> 20) + 1))
            remaining_bytes -= len(text)
            if remaining_bytes < 0:
                raise GeoindexError(
                    f"{path} is over the limit of {MAX_BYTES:,} bytes. Downsample or split it."
                )
            for record in json.loads(text):
                name = unicodedata.normalize("NFC", record.get("name") or record.get("filename") or "")
                sketches_by_name[name] += map(_parse_minhash, record["signatures"])
    except _MALFORMED_INPUT_ERRORS as error:
        raise GeoindexError(f"{path} is damaged, or is not a sourmash signature ({error}).") from error
    return dict(sketches_by_name)


def _parse_minhash(minhash: dict[str, Any]) -> _MinHash:
    hashes, first_indices = np.unique(np.array(minhash["mins"], np.uint64), return_index=True)
    abundances = minhash.get("abundances")
    counts = np.ones(len(hashes)) if abundances is None else np.array(abundances, np.uint64)[first_indices]
    is_full = 0 < minhash["num"] <= len(hashes)
    max_hash = int(hashes[-1]) if is_full else minhash["max_hash"] or MAX_HASH
    sketch = Sketch(hashes, np.minimum(counts, MAX_COUNT).astype(np.uint32), max_hash, abundances is not None)
    return _MinHash(minhash["molecule"].lower(), int(minhash["ksize"]), int(minhash["seed"]), sketch)


def _count_bytes(minhashes_by_name: dict[str, list[_MinHash]]) -> int:
    sketches = [minhash.sketch for minhashes in minhashes_by_name.values() for minhash in minhashes]
    return sum(sketch.hashes.nbytes + sketch.counts.nbytes for sketch in sketches)


_load_signature_file = cache_by_file_state(_parse_signature_file, _count_bytes)


def _select_sketch(sample: Sample, k: int) -> Sketch:
    """Select by name before k, so that a sample never gets a sketch that has another's name."""
    (path,) = sample.paths
    minhashes_by_name = _load_signature_file(path)
    if len(minhashes_by_name) <= 1 and not sample.shares_file:
        minhashes = next(iter(minhashes_by_name.values()), [])
    elif sample.name in minhashes_by_name:
        minhashes = minhashes_by_name[sample.name]
    else:
        raise GeoindexError(
            f"{path} has no sketch with the sample's name. It holds "
            f"{format_truncated_list([repr(name) for name in minhashes_by_name])}. Name the sample after "
            "one of them, or split the file with `sourmash sig split`."
        )
    for parameter, expected in (("molecule", "dna"), ("k", k), ("seed", SEED)):
        values = sorted({getattr(minhash, parameter) for minhash in minhashes})
        if expected not in values:
            found = format_truncated_list(list(map(str, values))) or "nothing"
            raise GeoindexError(
                f"{path} was sketched with {parameter} = {found}, but the index needs {expected}."
            )
        minhashes = [minhash for minhash in minhashes if getattr(minhash, parameter) == expected]
    if len(minhashes) > 1:
        raise GeoindexError(
            f"{path} holds {len(minhashes):,} sketches with the same name and k. "
            "Split the file with `sourmash sig split`."
        )
    return minhashes[0].sketch


def read_signature(sample: Sample, settings: Settings) -> EncodedSample:
    """Read the sketch of `sample`. A file is parsed once, however many samples it holds."""
    sketch = _select_sketch(sample, settings.k).truncate_to_size(settings.sketch_size)
    content_digest = xxh3_128_hexdigest(sketch.hashes.tobytes() + sketch.counts.tobytes())
    return EncodedSample(Provenance(content_digest, (Source(str(sample.paths[0]), content_digest),)), sketch)


def _count_k_values(paths: Iterable[Path]) -> Counter[int]:
    """Count the names that have a DNA sketch at each k, in the readable sourmash files among `paths`."""
    counts = Counter[int]()
    for path in dict.fromkeys(paths):
        if detect_file_kind(path) == "sketch" and path.is_file():
            with suppress(GeoindexError):  # reported when the sample is read
                for minhashes in _load_signature_file(path).values():
                    counts.update({minhash.k for minhash in minhashes if minhash.molecule == "dna"})
    return counts


def detect_k(paths: Iterable[Path], default: int = Settings.k) -> int | None:
    """Return the k that most sketches in `paths` have, the nearest to `default` of several, or None."""
    counts = _count_k_values(paths)
    return min(counts, key=lambda k: (-counts[k], abs(k - default), k), default=None)


def check_k(paths: Iterable[Path], k: int) -> None:
    """Raise one GeoindexError if `paths` include sourmash files, none of which has a sketch at `k`."""
    counts = _count_k_values(paths)
    if counts and k not in counts:
        found = format_truncated_list(list(map(str, sorted(counts))))
        raise GeoindexError(
            f"The sourmash files were sketched with k = {found}, but the index needs {k}. "
            "Without -k, a new index takes its k from the sketches."
        )
