"""One shard's keys in Redis. Each starts with `<prefix>:{<kind>.<shard>}`, so a cluster keeps them together.

| key            | type | holds                                                                 |
|----------------|------|-----------------------------------------------------------------------|
| `:state`       | hash | every entry, the buckets of `buckets.py`, and fields that start with `.` |
| `:due:<index>` | zset | an index's keys, by due                                               |
| `:indexes`     | zset | the indexes, by their earliest due                                    |

What every event needs is done with plain commands, as Lua makes Redis take twice as long.
A read brings the copy's status with it. A write watches `:state`, reads the status, and then makes
its changes in one `MULTI`.
"""

import secrets
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

from ...engine.state import NEVER, TTL_KIND, Changes
from ...engine.step import FULL_STEP_BYTES, DueEntry
from ...schemas.errors import Unavailable
from ...schemas.topics import WorkerKind
from ..ports import Claim, Expired, Fenced
from .buckets import ENTRIES_PER_BUCKET, Table, expired_keys
from .bulk import Lookup, Update, Values
from .commands import Command
from .server import STATUS, RedisServer, script

# Of the keys' layout. The entries have versions of their own.
FORMAT = 1

# The sweep looks further only while that pays, so it keeps up with any rate and costs little when idle.
_FEWEST_SWEPT, _MOST_SWEPT, _WORTH_SWEEPING = 32, 1024, 0.1
_MULTI, _EXEC = Command(b"MULTI").packed(), Command(b"EXEC").packed()


def _entries(flat: list[Any]) -> list[DueEntry]:
    return list(zip(flat[::2], flat[1::2], strict=True))


class RedisView:
    def __init__(
        self, server: RedisServer, prefix: str, kind: WorkerKind, shard: int, deployment: str
    ) -> None:
        self._server = server
        self._name = f"{kind} shard {shard}"
        self._base = f"{prefix}:{{{kind}.{shard}}}".encode()
        self._state = self._base + b":state"
        self._deployment = f"{deployment}/{FORMAT}".encode()
        self._table = Table()

    async def load(self, keys: list[bytes]) -> Changes:
        table, reading = self._table, self._reading()
        lookup = Lookup(keys, table, reading)
        found = lookup.found(await self._read(reading)) if lookup.asked or not keys else {}
        if self._table.buckets != table.buckets and any(key[0] == TTL_KIND for key in keys):
            # A reader learns from its answer how many buckets there are by now.
            return await self.load(keys)
        if large := lookup.large:
            found.update(zip(large, await self._run("load", FULL_STEP_BYTES, *large), strict=False))
        return found

    async def page(self, index: bytes, after: DueEntry | None, limit: int) -> list[DueEntry]:
        return _entries(await self._run("page", index, *after or (0, b""), limit))

    async def sizes(self) -> dict[bytes, int]:
        flat = await self._run("sizes")
        return dict(zip(flat[::2], flat[1::2], strict=True))

    async def standing(self, key: bytes, until: int) -> tuple[bytes | None, dict[bytes, int]]:
        value, flat = await self._run("standing", key, until)
        return value, dict(zip(flat[::2], flat[1::2], strict=True))

    def _reading(self) -> Command:
        return Command(b"HMGET", self._state, *STATUS)

    async def _read(self, reading: Command) -> Values:
        return self._checked(await self._server.ask(self._base, reading.packed()))

    async def _run(self, name: str, *arguments: bytes | int) -> Any:
        reply = await self._server.ask(self._base, script(name, self._base, *arguments))
        return self._checked(reply)[0]

    def _checked(self, reply: Values) -> Values:
        """What follows the status, if that is as it should be."""
        self._check(*reply[: len(STATUS)])
        return reply[len(STATUS) :]

    def _check(self, *status: bytes | None) -> None:
        _, _, deployment, restoring, buckets = status
        if deployment != self._deployment or restoring != b"0":
            raise Unavailable(f"{self._name} is restoring, or no worker has started it yet")
        self._table = Table(int(buckets or 1))


class RedisCopy(RedisView):
    def __init__(
        self, server: RedisServer, prefix: str, kind: WorkerKind, shard: int, deployment: str
    ) -> None:
        super().__init__(server, prefix, kind, shard, deployment)
        self.position = 0
        self.dues: dict[bytes, int] = {}
        self._token = b"unclaimed"

    async def claim(self) -> Claim:
        self._token = secrets.token_hex(8).encode()
        found = await self._server.ask(self._base, script("claim", self._base, self._token))
        deployment, position, restoring, complete_at, buckets, entries = found
        self.position, self._table = int(position), Table(int(buckets or 1), int(entries or 0))
        return Claim(deployment == self._deployment, restoring != b"0", int(complete_at or 0))

    async def wipe(self, now_ms: int) -> None:
        wipe = script("wipe", self._base, self._token, self._deployment, now_ms)
        await self._write(self._reading(), lambda _: [wipe])
        self.position, self._table = 0, Table()
        self.dues.clear()

    async def store(self, changes: Changes, position: int, complete_at_ms: int | None) -> None:
        update = Update(self._state, self._base + b":due:", changes, self._table)
        table, reading = update.buckets.table, self._reading()
        update.buckets.ask(reading)

        def commands(buckets: Values) -> list[bytes]:
            update.buckets.apply(buckets)
            update.state.set(b".buckets", b"%d" % table.buckets)
            update.state.set(b".marks", b"%d" % table.entries)
            update.state.set(b".position", b"%d" % position)
            update.state.set(b".restoring", b"1" if complete_at_ms is None else b"0")
            if complete_at_ms is not None:
                update.state.set(b".completeAt", b"%d" % complete_at_ms)
            return [*update.packed(), script("reindex", self._base, *update.indexes)]

        for index, due in zip(update.indexes, await self._write(reading, commands), strict=True):
            if due is None:
                self.dues.pop(index, None)
            else:
                self.dues[index] = due
        self.position, self._table = position, table

    async def load_dues(self) -> None:
        self.dues |= (await self.standing(b"", NEVER))[1]

    async def due(self, untils: Mapping[bytes, int], limit: int) -> list[DueEntry]:
        bounds: list[Any] = list(chain.from_iterable(untils.items()))
        return _entries(await self._run("due", limit, *bounds))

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

    async def _write(self, reading: Command, commands: Callable[[Values], list[bytes]]) -> Any:
        """Run commands made from what is read, unless the copy changes first. Returns the last reply."""
        async with self._server.link(self._base) as link:
            _, found = await link.ask([Command(b"WATCH", self._state).packed(), reading.packed()])
            *_, replies = await link.ask([_MULTI, *commands(self._checked(found)), _EXEC])
        if replies is None:
            await self._read(self._reading())
            raise Unavailable(f"{self._name} changed in Redis while it was being written")
        if errors := [reply for reply in replies if isinstance(reply, Exception)]:
            # Redis has run the other commands all the same, so recovery must not trust this copy.
            await self._server.ask(
                self._base, Command(b"HDEL", self._state, b".deployment").packed()
            )
            raise Unavailable(f"Redis refused a write to {self._name}: {errors[0]}")
        return replies[-1]

    def _check(self, *status: bytes | None) -> None:
        token, position, *_ = status
        if token not in (None, self._token):
            raise Fenced(f"another worker has claimed {self._name} in Redis")
        if token is None or position != b"%d" % self.position:
            raise Unavailable(f"Redis has lost writes of {self._name}")
