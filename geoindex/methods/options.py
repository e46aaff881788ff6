"""How a method declares its options. `--help` imports this module, so it must not import numpy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from geoindex.settings import check_choice, check_range


@dataclass(frozen=True)
class OptionSpec:
    """The command-line form and the valid values of one option."""

    name: str
    default: Any
    help_text: str
    parse: Callable[[str], Any] | None
    """Converts one command-line value. None for a boolean flag."""
    metavar: str | None
    bounds: tuple[float, float] | None
    choices: Sequence[str] | None
    methods: Sequence[str] = ()
    """The methods that read the option."""


def declare_option(
    default: Any,
    help_text: str,
    parse: Callable[[str], Any] | None = None,
    metavar: str | None = None,
    *,
    bounds: tuple[float, float] | None = None,
    choices: Sequence[str] | None = None,
) -> Any:
    """Return a field for a subclass of `MethodOptions`. The parameters are those of `OptionSpec`."""
    return field(default=default, metadata={"spec": (help_text, parse, metavar, bounds, choices)})


POSITIVE = (1, 2**31 - 1)


@dataclass(frozen=True, kw_only=True)
class MethodOptions:
    """The base class of each method's options. It validates them as they were declared."""

    def __post_init__(self) -> None:
        for spec in self.list_specs():
            if spec.bounds:
                check_range(spec.name, getattr(self, spec.name), *spec.bounds)
            if spec.choices:
                check_choice(spec.name, getattr(self, spec.name), spec.choices)

    @classmethod
    def list_specs(cls) -> list[OptionSpec]:
        return [OptionSpec(option.name, option.default, *option.metadata["spec"]) for option in fields(cls)]
