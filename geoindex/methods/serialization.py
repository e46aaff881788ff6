"""A fitted model as named arrays: the codec for frozen dataclasses of arrays, scalars and tuples."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, get_args, get_type_hints

import numpy as np
from numpy.typing import NDArray

from geoindex.runtime.disk_arrays import make_readonly_view

_STRUCTURE_DATASET = "structure"
"""UTF-8 JSON: the nested fields with their scalars. An array is the dataset named by its dotted path."""


def serialize_model(model: Any) -> dict[str, NDArray[Any]]:
    arrays = {}

    def flatten(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path.removeprefix(".")] = value
            return None
        if is_dataclass(value):
            return {
                field.name: flatten(getattr(value, field.name), f"{path}.{field.name}")
                for field in fields(value)
            }
        if isinstance(value, tuple):
            return [flatten(item, f"{path}.{index}") for index, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    structure = json.dumps(flatten(model, "")).encode()
    return arrays | {_STRUCTURE_DATASET: np.frombuffer(structure, np.uint8)}


def deserialize_model[Model](cls: type[Model], arrays: Mapping[str, NDArray[Any]]) -> Model:
    """The classes of nested objects come from the annotations of `cls`, never from the file."""

    def restore(hint: Any, value: Any, path: str) -> Any:
        if isinstance(value, list):
            return tuple(restore(hint, item, f"{path}.{index}") for index, item in enumerate(value))
        if isinstance(value, dict):
            while not is_dataclass(hint):  # the X of `X | None` and of `tuple[X, ...]`
                hint = get_args(hint)[0]
            hints = get_type_hints(hint)
            return hint(
                **{name: restore(hints[name], item, f"{path}.{name}") for name, item in value.items()}
            )  # type: ignore[operator]
        array = arrays.get(path.removeprefix("."))
        return value if array is None else make_readonly_view(array)

    return restore(cls, json.loads(arrays[_STRUCTURE_DATASET].tobytes()), "")
