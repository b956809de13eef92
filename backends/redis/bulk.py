"""A step's keys and a transaction's changes, as a few commands of many arguments."""

from typing import final

from ...engine.state import MARK, SMALL_KINDS, UNINDEXED, Changes, due_of, index_of, is_timed
from .commands import Command, Edit
from .marks import Rewrite, Table, find

Values = list[bytes | None]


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
class Update:
    """Changes as commands. They are complete once `marks` has been applied to its old buckets."""

    def __init__(self, state_key: bytes, due_prefix: bytes, changes: Changes, table: Table) -> None:
        self.state = Edit(state_key, b"HDEL", b"HSET")
        self.indexes: dict[bytes, Edit] = {}
        # A guess at how many are new marks. If it is wrong, the next update makes that good.
        self.marks = Rewrite(table, len(changes) // 3, self.state)
        self._due_prefix = due_prefix
        for key, value in changes.items():
            if key[0] == MARK:
                self.marks.change(key, value)
                continue
            self.state.set(key, value)
            if is_timed(key):
                self._index(key, UNINDEXED if value is None else due_of(value))

    def packed(self) -> list[bytes]:
        edits = [self.state, *self.indexes.values()]
        return [command for edit in edits for command in edit.packed()]

    def _index(self, key: bytes, due: int) -> None:
        index = index_of(key)
        edit = self.indexes.get(index)
        if edit is None:
            edit = self.indexes[index] = Edit(self._due_prefix + index, b"ZREM", b"ZADD")
        if due == UNINDEXED:
            edit.removing.add(key)
        else:
            edit.adding.add_number(due)
            edit.adding.add(key)
