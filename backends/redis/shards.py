"""One shard's keys in Redis. Each starts with `<prefix>:{<kind>.<shard>}`, so a cluster keeps them together.

| key            | type | holds                                                                 |
|----------------|------|-----------------------------------------------------------------------|
| `:state`       | hash | every entry, the buckets of `buckets.py`, and fields that start with `.` |
| `:due:<index>` | zset | an index's keys, by due                                               |
| `:indexes`     | zset | the indexes, by their earliest due                                    |

What every event needs is done with plain commands, as Lua makes Redis take twice as long.
A read brings the copy's status with it. A write watches `:state`, reads the status, and then makes
its changes in one `MULTI`. A full Redis refuses that, and is then written to by `lua/overdraw.lua`.

Each zset keeps a *placeholder*, an empty member that is due at infinity. Redis deletes a zset that is
empty, and while a Cluster moves a slot, it serves a command only if all of its keys exist.
"""

import secrets
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, NoReturn

from ...engine.state import NEVER, TTL_KIND, Changes, index_of
from ...engine.step import FULL_STEP_BYTES, DueEntry
from ...schemas.errors import Unavailable
from ...schemas.topics import WorkerKind
from ..ports import Claim, Expired, Fenced, Restoring
from .buckets import ENTRIES_PER_BUCKET, Table, expired_keys
from .bulk import Lookup, Update, Values
from .commands import MOST_WORDS, Command, pack
from .server import STATUS, Full, Link, RedisServer, script

# Of the keys' layout. The entries have versions of their own.
FORMAT = 1

# The sweep looks further only while that pays, so it keeps up with any rate and costs little when idle.
_FEWEST_SWEPT, _MOST_SWEPT, _WORTH_SWEEPING = 32, 1024, 0.1
# What fits in one command, beside its other words. An index may take a key and an argument.
_MOST_KEYS = MOST_WORDS - 10
_MOST_INDEXES = _MOST_KEYS // 2


class _Write(NamedTuple):
    commands: list[bytes]
    # The indexes that those change, and the buckets as they leave them.
    indexes: list[bytes]
    table: Table
    unlinked: Sequence[bytes] = ()


def _entries(flat: list[Any]) -> list[DueEntry]:
    return list(zip(flat[::2], flat[1::2], strict=True))


def _order(entry: DueEntry) -> tuple[int, bytes, bytes]:
    due, key = entry
    index = index_of(key)
    return due, key[len(index) :], index


def _groups(indexes: list[bytes]) -> Iterator[list[bytes]]:
    """At least one."""
    return (indexes[at : at + _MOST_INDEXES] for at in range(0, len(indexes) or 1, _MOST_INDEXES))


class RedisView:
    def __init__(
        self, server: RedisServer, prefix: str, kind: WorkerKind, shard: int, deployment: str
    ) -> None:
        self._server = server
        self._name = f"{kind} shard {shard}"
        base = f"{prefix}:{{{kind}.{shard}}}".encode()
        self._state, self._indexes, self._due = (
            base + b":state",
            base + b":indexes",
            base + b":due:",
        )
        self._deployment = f"{deployment}/{FORMAT}".encode()
        self._table = Table()

    async def load(self, keys: list[bytes]) -> Changes:
        table, reading, keys = self._table, self._reading(), keys[:_MOST_KEYS]
        lookup = Lookup(keys, table, reading)
        found = lookup.found(await self._read(reading)) if lookup.asked or not keys else {}
        if self._table.buckets != table.buckets and any(key[0] == TTL_KIND for key in keys):
            # A reader learns from its answer how many buckets there are by now.
            return await self.load(keys)
        if large := lookup.large:
            values = await self._run("load", [], FULL_STEP_BYTES, *large)
            found.update(zip(large, values, strict=False))
        return found

    async def page(self, index: bytes, after: DueEntry | None, limit: int) -> list[DueEntry]:
        return _entries(await self._run("page", [self._due + index], *after or (0, b""), limit))

    async def sizes(self) -> dict[bytes, int]:
        sizes: dict[bytes, int] = {}
        for group in _groups([*(await self.standing(b"", NEVER))[1]]):
            sizes.update(zip(group, await self._run("sizes", self._due_keys(group)), strict=True))
        return sizes

    async def standing(self, key: bytes, until: int) -> tuple[bytes | None, dict[bytes, int]]:
        value, flat = await self._run("standing", [self._indexes], key, until)
        return value, dict(zip(flat[::2], flat[1::2], strict=True))

    async def count_ttl_entries(self) -> int:
        reading = self._reading()
        reading.add(b".marks")
        return int((await self._read(reading))[0] or 0)

    def _due_keys(self, indexes: Sequence[bytes]) -> list[bytes]:
        return [self._due + index for index in indexes]

    def _reading(self) -> Command:
        return Command(b"HMGET", self._state, *STATUS)

    async def _read(self, reading: Command) -> Values:
        (command,) = reading.packed()
        return self._checked(await self._server.ask(self._state, command))

    async def _run(self, name: str, keys: list[bytes], *arguments: bytes | int) -> Any:
        command = script(name, [self._state, *keys], *arguments)
        return self._checked(await self._server.ask(self._state, command))[0]

    def _checked(self, reply: Values) -> Values:
        """What follows the status, if that is as it should be."""
        self._check(*reply[: len(STATUS)])
        return reply[len(STATUS) :]

    def _check(self, *status: bytes | None) -> None:
        _, _, deployment, restoring, buckets = status
        if deployment != self._deployment or restoring != b"0":
            raise Restoring(f"{self._name} is restoring, or no worker has started it yet")
        self._table = Table(int(buckets or 1))


class RedisCopy(RedisView):
    def __init__(
        self, server: RedisServer, prefix: str, kind: WorkerKind, shard: int, deployment: str
    ) -> None:
        super().__init__(server, prefix, kind, shard, deployment)
        self.position = 0
        self.dues: dict[bytes, int] = {}
        self.overdraft: int | None = None
        self._token = b"unclaimed"

    async def claim(self) -> Claim:
        self._token = secrets.token_hex(8).encode()
        found = await self._server.ask(self._state, script("claim", [self._state], self._token))
        deployment, position, restoring, complete_at, buckets, entries, overdraft = found
        self.position, self._table = int(position), Table(int(buckets or 1), int(entries or 0))
        self.overdraft = None if overdraft is None else int(overdraft)
        return Claim(deployment == self._deployment, restoring != b"0", int(complete_at or 0))

    async def wipe(self, now_ms: int) -> None:
        indexes = [name for name in await self._run("names", [self._indexes]) if name]
        unlinking = Command(b"UNLINK")
        for key in (*self._due_keys(indexes), self._indexes, self._state):
            unlinking.add(key)
        fields = {
            b".token": self._token,
            b".deployment": self._deployment,
            b".completeAt": b"%d" % now_ms,
            b".position": b"0",
            b".restoring": b"1",
        }
        commands = [*unlinking.packed(), pack(b"HSET", self._state, *chain(*fields.items()))]

        async def prepare(link: Link) -> _Write:
            await self._watch(link, self._reading())
            return _Write(commands, indexes=[], table=Table(), unlinked=indexes)

        await self._write(prepare)
        self.position = 0
        self.dues.clear()

    async def store(self, changes: Changes, position: int, complete_at_ms: int | None) -> None:
        async def prepare(link: Link) -> _Write:
            update = Update(self._state, self._due, changes, self._table)
            table, reading = update.buckets.table, self._reading()
            update.buckets.ask(reading)
            update.buckets.apply(await self._watch(link, reading))
            update.state.set(b".buckets", b"%d" % table.buckets)
            update.state.set(b".marks", b"%d" % table.entries)
            update.state.set(b".position", b"%d" % position)
            update.state.set(b".restoring", b"1" if complete_at_ms is None else b"0")
            if complete_at_ms is not None:
                update.state.set(b".completeAt", b"%d" % complete_at_ms)
            return _Write(update.packed(), [*update.indexes], table)

        await self._write(prepare)
        self.position = position

    async def load_dues(self) -> None:
        self.dues |= (await self.standing(b"", NEVER))[1]

    async def due(self, untils: Mapping[bytes, int], limit: int) -> list[DueEntry]:
        entries: list[DueEntry] = []
        for group in _groups([*untils]):
            lasts = [untils[index] for index in group]
            found = _entries(await self._run("due", self._due_keys(group), limit, *lasts))
            entries = sorted(entries + found, key=_order)[:limit] if entries else found
        return entries

    async def expired(self, cursor: int, before_ms: int) -> Expired:
        keys: list[bytes] = []
        buckets, looked = self._table.buckets, 0
        for most in (_FEWEST_SWEPT, _MOST_SWEPT):
            reading = self._reading()
            for number in range(looked, looked := min(most, buckets)):
                reading.add_number((cursor + number) % buckets)
            keys += expired_keys(await self._read(reading), before_ms)
            if looked == buckets or len(keys) < looked * ENTRIES_PER_BUCKET * _WORTH_SWEEPING:
                return Expired(keys, (cursor + looked) % buckets, plenty=False)
        return Expired(keys, (cursor + looked) % buckets, plenty=True)

    async def _watch(self, link: Link, reading: Command) -> Values:
        _, *replies = await link.ask([pack(b"WATCH", self._state), *reading.packed()])
        return list(chain.from_iterable(map(self._checked, replies)))

    async def _write(self, prepare: Callable[[Link], Awaitable[_Write]]) -> None:
        """Run commands made from what is read, unless the copy changes first."""
        if self.overdraft is None:
            with suppress(Full):
                return await self._server.run(self._state, partial(self._write_plainly, prepare))
        return await self._server.run(self._state, partial(self._overdraw, prepare))

    async def _write_plainly(
        self, prepare: Callable[[Link], Awaitable[_Write]], link: Link
    ) -> None:
        write = await prepare(link)
        reindexing = [
            script("reindex", [self._state, self._indexes, *self._due_keys(group)])
            for group in _groups(write.indexes)
        ]
        if (replies := await link.transact([*write.commands, *reindexing])) is None:
            await self._refuse(link)
        if errors := [reply for reply in replies if isinstance(reply, Exception)]:
            # Redis has run the other commands all the same, so recovery must not trust this copy.
            await link.ask([pack(b"HDEL", self._state, b".deployment")])
            raise Unavailable(f"Redis refused a write to {self._name}: {errors[0]}")
        self._note(write, chain.from_iterable(replies[len(write.commands) :]))

    async def _overdraw(self, prepare: Callable[[Link], Awaitable[_Write]], link: Link) -> None:
        write = await prepare(link)
        keys = [self._state, self._indexes, *self._due_keys([*write.indexes, *write.unlinked])]
        checks = self._token, self.position, self._deployment
        command = script("overdraw", keys, len(write.indexes), *checks, b"".join(write.commands))
        if (reply := (await link.ask([pack(b"UNWATCH"), command]))[1]) is None:
            await self._refuse(link)
        dues, self.overdraft = reply
        self._note(write, dues)

    async def _refuse(self, link: Link) -> NoReturn:
        self._checked((await link.ask(self._reading().packed()))[0])
        raise Unavailable(f"{self._name} changed in Redis while it was being written")

    def _note(self, write: _Write, dues: Iterable[int | None]) -> None:
        self._table = write.table
        for index, due in zip(write.indexes, dues, strict=True):
            if due is None:
                self.dues.pop(index, None)
            else:
                self.dues[index] = due

    def _check(self, *status: bytes | None) -> None:
        token, position, *_ = status
        if token not in (None, self._token):
            raise Fenced(f"another worker has claimed {self._name} in Redis")
        if token is None or position != b"%d" % self.position:
            raise Unavailable(f"Redis has lost writes of {self._name}")
