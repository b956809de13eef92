"""One shard's keys in Redis. `lua/common.lua` has the layout."""

import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from ...engine.state import LAST_TIMED, MARK, NEVER, SMALL_KINDS, Changes, due_of
from ...engine.step import FULL_STEP_BYTES, DueEntry
from ...schemas.errors import Unavailable
from ...schemas.topics import WorkerKind
from ..ports import Claim, Fenced, Forgotten
from .server import RedisServer

FORMAT = 1
_READER = ""


def _entries(flat: list[Any]) -> list[DueEntry]:
    return list(zip(flat[::2], flat[1::2], strict=True))


def _store_arguments(changes: Changes) -> list[bytes | int]:
    """Sorted into the lists that Redis's commands take, since Lua is slower at that than Python."""
    removed: list[bytes] = []
    written: list[bytes] = []
    unmarked: list[bytes] = []
    marked: list[bytes] = []
    indexes: dict[bytes, tuple[list[bytes], list[bytes | int]]] = defaultdict(lambda: ([], []))
    for key, value in changes.items():
        kind = key[0]
        if kind == MARK:
            if value is None:
                unmarked.append(key)
            else:
                marked += key, value
            continue
        if value is None:
            removed.append(key)
        else:
            written += key, value
        if kind <= LAST_TIMED:
            unindexed, indexed = indexes[key.partition(b"\0")[0]]
            if value and (due := due_of(value)):
                indexed += b"%d" % due, key
            else:
                unindexed.append(key)
    lists: list[Sequence[bytes | int]] = [removed, written, unmarked, marked]
    for index, own in indexes.items():
        lists += [index], *own
    arguments: list[bytes | int] = []
    for items in lists:
        arguments.append(len(items))
        arguments += items
    return arguments


class RedisView:
    def __init__(
        self, server: RedisServer, prefix: str, kind: WorkerKind, shard: int, deployment: str
    ) -> None:
        self._server = server
        self._name = f"{kind} shard {shard}"
        self._base = f"{prefix}:{{{kind}.{shard}}}"
        self._deployment = f"{deployment}/{FORMAT}"

    async def load(self, keys: Sequence[bytes]) -> Changes:
        small = [key for key in keys if key[0] in SMALL_KINDS]
        others = [key for key in keys if key[0] not in SMALL_KINDS]
        values = await self._run("load", FULL_STEP_BYTES, len(small), *small, *others)
        return dict(zip(small + others, values, strict=False))

    async def page(self, index: bytes, after: DueEntry | None, limit: int) -> list[DueEntry]:
        return _entries(await self._run("page", index, *after or (0, b""), limit))

    async def sizes(self) -> dict[bytes, int]:
        flat = await self._run("sizes")
        return dict(zip(flat[::2], flat[1::2], strict=True))

    def _credentials(self) -> tuple[str, str | int]:
        return _READER, self._deployment

    async def _run(self, script: str, *arguments: bytes | str | int) -> Any:
        reply = await self._server.run(script, self._base, *self._credentials(), *arguments)
        if reply == b"taken":
            raise Fenced(f"another worker has claimed {self._name} in Redis")
        if reply == b"moved":
            raise Unavailable(f"Redis has lost writes of {self._name}")
        if reply == b"restoring":
            raise Unavailable(f"{self._name} is restoring, or no worker has started it yet")
        return reply


class RedisCopy(RedisView):
    position = 0
    next_due = NEVER
    _token = "unclaimed"

    async def claim(self) -> Claim:
        self._token = secrets.token_hex(8)
        found = await self._server.run("claim", self._base, self._token)
        deployment, position, restoring, complete_at = found
        self.position = int(position)
        return Claim(deployment.decode() == self._deployment, restoring != b"0", int(complete_at))

    async def wipe(self, now_ms: int) -> None:
        while not await self._run("wipe", self._deployment, now_ms):
            self.position = 0
        self.position, self.next_due = 0, NEVER

    async def store(self, changes: Changes, position: int, complete_at_ms: int | None) -> None:
        arguments = _store_arguments(changes)
        self.next_due = await self._run("store", position, complete_at_ms or 0, *arguments)
        self.position = position

    async def overdue(self, until: int) -> list[bytes]:
        indexes: list[bytes] = await self._run("overdue", until)
        return indexes

    async def due(self, untils: Mapping[bytes, int], limit: int) -> list[DueEntry]:
        bounds: list[Any] = list(chain.from_iterable(untils.items()))
        return _entries(await self._run("due", limit, *bounds))

    async def forgotten(self, cursor: int, before_ms: int) -> Forgotten:
        keys, cursor, plenty = await self._run("forgotten", cursor, before_ms)
        return Forgotten(keys, cursor, bool(plenty))

    def _credentials(self) -> tuple[str, str | int]:
        return self._token, self.position
