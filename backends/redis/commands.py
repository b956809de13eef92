"""Commands of thousands of arguments, in Redis's protocol. hiredis packs them five times slower."""

from typing import Final, final

from ...engine.state import MARK, UNINDEXED, Changes, due_of, index_of, is_timed

_HEADS: Final = [b"\r\n$%d\r\n" % length for length in range(1024)]


def pack(arguments: list[bytes]) -> bytes:
    parts = [b""] * (2 * len(arguments) + 2)
    parts[0], parts[-1] = b"*%d" % len(arguments), b"\r\n"
    for place, argument in enumerate(arguments):
        length = len(argument)
        parts[2 * place + 1] = _HEADS[length] if length < len(_HEADS) else b"\r\n$%d\r\n" % length
        parts[2 * place + 2] = argument
    return b"".join(parts)


@final
class _Edit:
    """One command that takes members out of a key, and one that puts members in."""

    def __init__(self, key: bytes, remove: bytes, add: bytes) -> None:
        self.removing = [remove, key]
        self.adding = [add, key]

    def packed(self) -> list[bytes]:
        return [pack(command) for command in (self.removing, self.adding) if len(command) > 2]


def write_fields(key: bytes, fields: Changes) -> list[bytes]:
    edit = _Edit(key, b"HDEL", b"HSET")
    for field, value in fields.items():
        if value is None:
            edit.removing.append(field)
        else:
            edit.adding.append(field)
            edit.adding.append(value)
    return edit.packed()


def write_dues(prefix: bytes, entries: Changes) -> tuple[list[bytes], list[bytes]]:
    """The commands that keep the indexes of these entries in order, and those indexes."""
    edits: dict[bytes, _Edit] = {}
    for key, value in entries.items():
        if not is_timed(key):
            continue
        index = index_of(key)
        edit = edits.get(index)
        if edit is None:
            edit = edits[index] = _Edit(prefix + index, b"ZREM", b"ZADD")
        due = UNINDEXED if value is None else due_of(value)
        if due == UNINDEXED:
            edit.removing.append(key)
        else:
            edit.adding.append(str(due).encode())
            edit.adding.append(key)
    return [command for edit in edits.values() for command in edit.packed()], list(edits)


def set_marks_apart(changes: Changes) -> tuple[Changes, Changes]:
    """The entries, and the marks."""
    entries: Changes = {}
    marks: Changes = {}
    for key, value in changes.items():
        (marks if key[0] == MARK else entries)[key] = value
    return entries, marks


def sort_keys(
    keys: list[bytes], small_kinds: bytes
) -> tuple[list[bytes], list[bytes], list[bytes]]:
    """The keys of small entries, of marks, and of entries that may be large."""
    small: list[bytes] = []
    marks: list[bytes] = []
    large: list[bytes] = []
    for key in keys:
        kind = key[0]
        (marks if kind == MARK else small if kind in small_kinds else large).append(key)
    return small, marks, large
