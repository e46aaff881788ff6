"""Convert dataclasses and named tuples to and from JSON values.

A field's key is its name, or `metadata["key"]` where the two differ. tests/store/test_format.py lists the
keys of the stored classes, so that renaming a field cannot change a format unnoticed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeAliasType, get_args, get_origin, get_type_hints


def _is_record_class(cls: Any) -> bool:
    return isinstance(cls, type) and (is_dataclass(cls) or hasattr(cls, "_fields"))


@cache
def list_keys(cls: type) -> dict[str, str]:
    """Return the JSON key of each field of `cls`, by name."""
    if hasattr(cls, "_fields"):
        return {name: name for name in cls._fields}
    return {field.name: field.metadata.get("key", field.name) for field in fields(cls)}


def to_stored(value: Any) -> Any:
    """Return `value` with a dict for each dataclass or named tuple. Other objects, such as arrays, stay."""
    if value is None or isinstance(value, str | int | float):
        return value
    if _is_record_class(cls := value.__class__):
        return {key: to_stored(getattr(value, name)) for name, key in list_keys(cls).items()}
    if isinstance(value, list | tuple):
        return [to_stored(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_stored(item) for key, item in value.items()}
    return value


@cache
def _make_decoder(annotation: Any) -> Callable[[Any], Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return _make_decoder(annotation.__value__)
    if _is_record_class(annotation):
        hints = get_type_hints(annotation)
        decoders = [(name, key, _make_decoder(hints[name])) for name, key in list_keys(annotation).items()]
        return lambda stored: annotation(
            **{name: decode(stored[key]) for name, key, decode in decoders if key in stored}
        )
    if origin is UnionType:
        decode_value = _make_decoder(arguments[0])
        return lambda stored: None if stored is None else decode_value(stored)
    if origin in (tuple, Sequence):
        decode_item = _make_decoder(arguments[0])
        return lambda stored: tuple(map(decode_item, stored))
    return lambda stored: stored


def from_stored[Value](cls: type[Value], stored: Mapping[str, Any]) -> Value:
    """Invert `to_stored`. A missing key takes the field's default, and a sequence becomes a tuple."""
    return _make_decoder(cls)(stored)  # type: ignore[arg-type]
