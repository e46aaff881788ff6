"""The options of `--method kmers`."""

from dataclasses import dataclass

from geoindex.methods.options import POSITIVE, MethodOptions, declare_option

SUMS = ("weighted", "fractional", "simple")


@dataclass(frozen=True, kw_only=True)
class KmerOptions(MethodOptions):
    min_match: float = declare_option(
        0.5, "the fraction of a fragment that a label's k-mers must cover", float, "FRACTION", bounds=(0, 1)
    )
    max_labels: int | None = declare_option(
        None, "skip a fragment that matches more labels than this", int, "N", bounds=POSITIVE
    )
    sum: str = declare_option("weighted", f"how matches add up: {', '.join(SUMS)}", str, "KIND", choices=SUMS)
