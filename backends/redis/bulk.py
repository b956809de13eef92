"""A step's keys and a transaction's changes, as a few commands of many arguments."""

from typing import final

from ...engine.state import BOUNDED_KINDS, TTL_KIND, UNINDEXED, Changes, due_of, index_of, is_timed
from .buckets import Rewrite, Table, find
from .commands import Command, Edit

Values = list[bytes | None]


@final
class Lookup:
    """Adds to an `HMGET` the fields of the keys whose values are of a bounded size."""

    def __init__(self, keys: list[bytes], table: Table, command: Command) -> None:
        self.asked: list[bytes] = []
        self.large: list[bytes] = []
        for key in keys:
            kind = key[0]
            if kind == TTL_KIND:
                command.add_number(table.bucket_of(key))
            elif kind in BOUNDED_KINDS:
                command.add(key)
            else:
                self.large.append(key)
                continue
            self.asked.append(key)

    def found(self, values: Values) -> Changes:
        """A TTL entry that is too long for its bucket joins the `large`."""
        found: Changes = {}
        for number, key in enumerate(self.asked):
            value = values[number]
            if value is not None and key[0] == TTL_KIND:
                value, is_whole = find(value, key)
                if not is_whole:
                    self.large.append(key)
                    continue
            found[key] = value
        return found


@final
class Update:
    """Changes as commands. They are complete once `buckets` has been given the old ones."""

    def __init__(self, state_key: bytes, due_prefix: bytes, changes: Changes, table: Table) -> None:
        self.state = Edit(state_key, b"HDEL", b"HSET")
        self.indexes: dict[bytes, Edit] = {}
        # A guess at how many are new TTL entries. If it is wrong, the next update makes that good.
        self.buckets = Rewrite(table, len(changes) // 3, self.state)
        self._due_prefix = due_prefix
        for key, value in changes.items():
            if key[0] == TTL_KIND:
                self.buckets.change(key, value)
                continue
            self.state.set(key, value)
            if is_timed(key):
                self._index(key, UNINDEXED if value is None else due_of(value))

    def packed(self) -> list[bytes]:
        commands = self.state.packed()
        for edit in self.indexes.values():
            # With its placeholder in first, an index's key is never gone in between.
            commands += edit.packed(adds_first=True)
        return commands

    def _index(self, key: bytes, due: int) -> None:
        index = index_of(key)
        edit = self.indexes.get(index)
        if edit is None:
            edit = self.indexes[index] = Edit(self._due_prefix + index, b"ZREM", b"ZADD")
            edit.adding.add(b"inf")
            edit.adding.add(b"")
        if due == UNINDEXED:
            edit.removing.add(key)
        else:
            edit.adding.add_number(due)
            edit.adding.add(key)
