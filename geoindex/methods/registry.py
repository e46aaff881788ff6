"""The list of methods. `--help` imports this module, so a method's code is imported only when it is used.

To add a method, write the package `methods/NAME/`, with its options in `options.py` and a subclass of
`Method` in `method.py`. Then add it to `_REGISTRY` and to the bases of `Options`.
"""

from dataclasses import dataclass, fields, replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from geoindex.methods.combined.options import CombinedOptions
from geoindex.methods.kmers.options import KmerOptions
from geoindex.methods.options import MethodOptions, OptionSpec
from geoindex.methods.signatures.options import SignatureOptions
from geoindex.methods.sketch.options import SketchOptions
from geoindex.settings import check_choice

if TYPE_CHECKING:
    from geoindex.methods.interface import Method

_REGISTRY: dict[str, tuple[str, type[MethodOptions]]] = {
    "combined": ("Combined", CombinedOptions),
    "signatures": ("Signatures", SignatureOptions),
    "sketch": ("Sketches", SketchOptions),
    "kmers": ("Kmers", KmerOptions),
}
"""The class name and the options of each method, by package name."""

METHODS = tuple(_REGISTRY)


@dataclass(frozen=True, kw_only=True)
class Options(KmerOptions, SketchOptions, SignatureOptions, CombinedOptions):
    """The options of all methods. Each method reads only those that it declares."""

    def to_dict(self, method: str) -> dict[str, Any]:
        """Return the options that `method` reads, by name."""
        return {option.name: getattr(self, option.name) for option in fields(_REGISTRY[method][1])}


def list_options() -> list[OptionSpec]:
    """Return each option once, with the methods that read it."""
    specs: dict[str, OptionSpec] = {}
    for method, (_, options) in _REGISTRY.items():
        for spec in options.list_specs():
            specs[spec.name] = replace(spec, methods=(*specs.get(spec.name, spec).methods, method))
    return list(specs.values())


def get_method(name: str) -> Method[Any, Options]:
    """Import and instantiate one method.

    Raises:
        UsageError: `name` is not in METHODS.
    """
    check_choice("method", name, METHODS)
    return getattr(import_module(f"geoindex.methods.{name}.method"), _REGISTRY[name][0])()
