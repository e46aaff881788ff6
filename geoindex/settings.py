"""An index's settings, and the resources that a job may use."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoindex.errors import UsageError
from geoindex.runtime import codec
from geoindex.runtime.threads import GIB, get_memory_limit, get_usable_thread_count

MIN_COUNT_SCOPES = ("sample", "class")
SIMILARITIES = ("sketch", "signature", "cometa")

type Progress = Callable[[str, int, int | None], None]
"""Called with a task's name, the steps done, and the steps in all if that is known."""


def format_flag(name: str) -> str:
    """Return the command-line flag of the field `name`."""
    return "-k" if name == "k" else "--" + name.replace("_", "-")


def check_range(name: str, value: float | None, minimum: float, maximum: float = 2**31 - 1) -> None:
    if value is not None and not minimum <= value <= maximum:
        raise UsageError(f"{format_flag(name)} must be from {minimum:,} to {maximum:,}, not {value}.")


def check_choice(name: str, value: str, choices: Iterable[str]) -> None:
    if value not in choices:
        raise UsageError(f"{format_flag(name)} must be one of {', '.join(choices)}, not {value!r}.")


class _DefaultInt(int):
    """A default value that can be distinguished from the same value given by the caller."""


@dataclass(frozen=True)
class Settings:
    """How samples are encoded and indexed. Fixed when an index is created."""

    k: int = _DefaultInt(24)
    """If it is not given, an index of sourmash sketches takes their k."""
    signature_k: int = 5
    signature_dims: int | None = None
    centre: bool = False
    order: int = 10
    depth: int = 3
    signature_reads: int = 50_000
    keep_signatures: int | None = 2_000
    """None keeps all that were drawn."""
    sketch_size: int = 1 << 18
    exact_kmers: bool = False
    min_count: int = 4
    min_count_per: str = "sample"
    merged_only: bool = False
    no_merge: bool = False
    trim_left: tuple[int, int] = (0, 0)
    no_clean: bool = False
    hnsw_min_centroids: int = 1 << 23
    """Affects only the fit."""
    if TYPE_CHECKING:  # set by __post_init__, and not a field
        has_default_k: bool = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "has_default_k", isinstance(self.k, _DefaultInt))
        object.__setattr__(self, "k", int(self.k))
        if self.k <= 6:
            raise UsageError(
                f"-k sets the hashed k-mers (7 to 32). For read signatures, use --signature-k {self.k}."
            )
        check_range("k", self.k, 7, 32)
        check_range("signature_k", self.signature_k, 2, 6)
        check_range("signature_dims", self.signature_dims, 1, self.signature_kmers)
        check_range("order", self.order, 2, 1000)
        check_range("depth", self.depth, 1, 32)
        check_range("keep_signatures", self.keep_signatures, 0)
        for name in ("signature_reads", "sketch_size", "min_count", "hnsw_min_centroids"):
            check_range(name, getattr(self, name), 1)
        for bases in self.trim_left:
            check_range("trim_left", bases, 0)
        check_choice("min_count_per", self.min_count_per, MIN_COUNT_SCOPES)
        if self.merged_only and self.no_merge:
            raise UsageError("--merged-only with --no-merge would keep nothing.")

    def to_stored(self) -> dict[str, Any]:
        return codec.to_stored(self)

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Settings:
        """Format 1 had no cleaning, so a missing `no_clean` is True."""
        return codec.from_stored(cls, {"no_clean": True, **stored})

    @cached_property
    def encoding_settings(self) -> Settings:
        """These settings, with the defaults for those that have no effect on an encoded sample."""
        return replace(self, hnsw_min_centroids=Settings.hnsw_min_centroids)

    @property
    def signature_kmers(self) -> int:
        """The number of canonical k-mers of length `signature_k`. Only an even k has palindromes."""
        palindromes = 0 if self.signature_k % 2 else 2**self.signature_k
        return (4**self.signature_k + palindromes) // 2

    @property
    def dimensions(self) -> int:
        return self.signature_dims or self.signature_kmers

    def describe_differences(self, other: Settings) -> list[str]:
        """Return a phrase for each setting whose value differs from that in `other`."""
        return [
            f"{format_flag(name)} is {getattr(self, name)}, not {getattr(other, name)}"
            for name in codec.list_keys(Settings)
            if getattr(self, name) != getattr(other, name)
        ]


def ignore_progress(task: str, done: int, total: int | None) -> None:
    """The progress callback that shows nothing."""


@dataclass(frozen=True)
class Resources:
    """What a job may use. No result depends on it."""

    threads: int = field(default_factory=get_usable_thread_count)
    memory: int | None = None
    """Bytes for exact counting and class tables. None is 1 GiB a thread, up to half of any limit."""
    scheduler: str | None = None
    """The address of a Dask scheduler to encode on."""
    scratch: Path | None = None
    """The directory for temporary files. None is the index while writing it, else the system's."""
    progress: Progress = ignore_progress

    def __post_init__(self) -> None:
        check_range("threads", self.threads, 1, 4096)
        if self.memory is not None and self.memory < 1:
            raise UsageError("--memory must be above zero.")

    @property
    def memory_budget(self) -> int:
        return self.memory or min(self.threads * GIB, get_memory_limit() // 2)

    def divide_among(self, job_count: int) -> Resources:
        """Return the resources of one of `job_count` concurrent jobs, which report no progress."""
        job_count = max(min(job_count, self.threads), 1)
        return Resources(
            self.threads // job_count, max(self.memory_budget // job_count, 1), None, self.scratch
        )
