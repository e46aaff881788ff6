"""The options of `--method sketch`."""

from dataclasses import dataclass

from geoindex.methods.options import POSITIVE, MethodOptions, declare_option


@dataclass(frozen=True, kw_only=True)
class SketchOptions(MethodOptions):
    hashes: int = declare_option(10_000, "Mash's sketch size", int, "S", bounds=POSITIVE)
