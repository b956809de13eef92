"""A step's keys and a transaction's changes, as a few commands of many arguments."""

from typing import Final, final

from ...engine.state import MARK, SMALL_KINDS, UNINDEXED, Changes, due_of, index_of, is_timed
from .commands import Command
from .marks import Rewrite, Table, find

Values = list[bytes | None]

_NAME_AND_KEY: Final = 2


@final
class Lookup:
    """Adds to an `HMGET` the fields of the keys whose values are surely small."""

    def __init__(self, keys: list[bytes], table: Table, command: Command) -> None:
        self.asked: list[bytes] = []
        self.large: list[bytes] = []
        for key in keys:
            kind = key[0]
            if kind == MARK:
                command.add_number(table.bucket_of(key))
            elif kind in SMALL_KINDS:
                command.add(key)
            else:
                self.large.append(key)
                continue
            self.asked.append(key)

    def found(self, values: Values) -> Changes:
        """A mark that is too long for its bucket joins the `large`."""
        found: Changes = {}
        for place, key in enumerate(self.asked):
            value = values[place]
            if value is not None and key[0] == MARK:
                value, is_whole = find(value, key)
                if not is_whole:
                    self.large.append(key)
                    continue
            found[key] = value
        return found


@final
class _Edit:
    """A command that takes members out of a key, and one that puts members in."""

    def __init__(self, key: bytes, remove: bytes, add: bytes) -> None:
        self.removing = Command(remove, key)
        self.adding = Command(add, key)

    def packed(self) -> list[bytes]:
        return [c.packed() for c in (self.removing, self.adding) if c.count > _NAME_AND_KEY]


@final
class Update:
    """Changes as commands. They are complete once the buckets that `marks` names have been read."""

    def __init__(self, state_key: bytes, due_prefix: bytes, changes: Changes, table: Table) -> None:
        self._state = _Edit(state_key, b"HDEL", b"HSET")
        self._due_prefix = due_prefix
        self.indexes: dict[bytes, _Edit] = {}
        marks: list[tuple[bytes, bytes | None]] = []
        for key, value in changes.items():
            if key[0] == MARK:
                marks.append((key, value))
                continue
            self.set(key, value)
            if is_timed(key):
                self._index(key, UNINDEXED if value is None else due_of(value))
        self.marks = Rewrite(table, marks)

    def set(self, field: bytes, value: bytes | None) -> None:
        if value is None:
            self._state.removing.add(field)
        else:
            self._state.adding.add(field)
            self._state.adding.add(value)

    def set_marks(self, old_buckets: Values) -> None:
        buckets, long_marks = self.marks.apply(old_buckets)
        for key, value in long_marks.items():
            self.set(key, value)
        for number, bucket in buckets.items():
            if bucket:
                self._state.adding.add_number(number)
                self._state.adding.add(bucket)
            else:
                self._state.removing.add_number(number)

    def packed(self) -> list[bytes]:
        edits = [self._state, *self.indexes.values()]
        return [command for edit in edits for command in edit.packed()]

    def _index(self, key: bytes, due: int) -> None:
        index = index_of(key)
        edit = self.indexes.get(index)
        if edit is None:
            edit = self.indexes[index] = _Edit(self._due_prefix + index, b"ZREM", b"ZADD")
        if due == UNINDEXED:
            edit.removing.add(key)
        else:
            edit.adding.add_number(due)
            edit.adding.add(key)
