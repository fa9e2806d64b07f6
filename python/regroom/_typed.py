"""Turning the command's JSON into dataclasses, whose fields are named as its keys."""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")


def load(kind: type[T], value: Any) -> T:
    """A key that is left out gives `None`, or an empty list. A key without a field is passed over."""
    return typing.cast(T, _convert(kind, value))


def _convert(kind: Any, value: Any) -> Any:
    if value is None:
        return None
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is types.UnionType:
        return _convert(arguments[0], value)
    if origin is list:
        return [_convert(arguments[0], item) for item in value]
    if not isinstance(kind, type) or not dataclasses.is_dataclass(kind):
        return value

    fields = {}
    for name, field_type in _field_types(kind).items():
        # A list that does not apply is empty, so that one can always loop over it.
        absent: Any = [] if typing.get_origin(field_type) is list else None
        found = _convert(field_type, value.get(name))
        fields[name] = absent if found is None else found
    return kind(**fields)


@functools.cache
def _field_types(kind: Any) -> dict[str, Any]:
    return typing.get_type_hints(kind)
