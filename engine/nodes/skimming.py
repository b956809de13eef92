"""Decoders that check all of a record's JSON, but build only the fields that its bindings look at.

Most bindings want an id and little else. Of ten fields, that takes a sixth of the time.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypedDict

import msgspec

from ...schemas.jsontext import ANY_VALUE, Number

# A decoder compares each of a record's names with each of its own.
_MOST_NAMES = 32


# The fields of a value that are looked at; None for all.
Fields = tuple[str, ...] | None


def fields_in(paths: list[tuple[str, ...]]) -> Fields:
    """`paths` are as `Expression.paths` gives them."""
    names = {path[1] for path in paths if len(path) > 1 and path[0] == "value"}
    return None if () in paths or ("value",) in paths or len(names) > _MOST_NAMES else (*names,)


def skimmer_for(wanted: Iterable[Fields]) -> msgspec.json.Decoder[Any]:
    """For values that are objects."""
    names: set[str] = set()
    for fields in wanted:
        # msgspec does not find a field whose name is not ASCII.
        if fields is None or not all(map(str.isascii, fields)):
            return ANY_VALUE
        names.update(fields)
    return _skimmer(frozenset(names)) if len(names) <= _MOST_NAMES else ANY_VALUE


@lru_cache(maxsize=1024)
def _skimmer(names: frozenset[str]) -> msgspec.json.Decoder[Any]:
    wanted = TypedDict("wanted", dict.fromkeys(names, Any), total=False)  # type: ignore[misc]
    return msgspec.json.Decoder(wanted, float_hook=Number)
