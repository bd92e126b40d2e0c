"""Arrays inside lists, dicts and other objects, each named by its path, as in `cache.layers.0.keys`."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from enum import Enum
from types import ModuleType

from accy.support import limits
from accy.support.diagnostics import Error

IsLeaf = Callable[[object], bool]


def joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def roots_of(paths: Iterable[str]) -> list[str]:
    """The first part of each path, without repeats."""
    return [*dict.fromkeys(path.partition(".")[0] for path in paths)]


def members(value: object) -> Mapping[object, object]:
    """A container's items, or the attributes of any other object."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if callable(value) or isinstance(value, ModuleType | Enum):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return getattr(value, "__dict__", {})


def leaves(value: object, is_leaf: IsLeaf, path: str = "", outer: tuple[int, ...] = ()) -> Iterator[tuple[str, object]]:
    """Each leaf under `value`, with its path. `outer` identifies the objects around `value`, which ends a cycle."""
    if len(outer) > limits.NESTING:
        raise Error(f"'{path.partition('.')[0]}' is nested more than {limits.NESTING} deep")
    if is_leaf(value):
        yield path, value
    elif id(value) not in outer:
        for key, member in members(value).items():
            yield from leaves(member, is_leaf, joined(path, key), (*outer, id(value)))


def with_leaves(value: object, new: Mapping[str, object], path: str = "") -> object:
    """`value` with the leaves at the paths in `new` replaced. Whatever holds one is copied, and the rest is shared."""
    if path in new:
        return new[path]
    if path and not any(each.startswith(f"{path}.") for each in new):
        return value
    rebuilt = {key: with_leaves(member, new, joined(path, key)) for key, member in members(value).items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(rebuilt.values())
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return rebuilt
    duplicate = copy.copy(value)
    for key, member in rebuilt.items():
        if isinstance(duplicate, MutableMapping):
            duplicate[key] = member
        else:
            # This also sets the fields of a frozen dataclass.
            object.__setattr__(duplicate, str(key), member)
    return duplicate
