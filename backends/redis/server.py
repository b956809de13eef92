"""The connection to Redis: one server, a cluster, or the primary that Sentinel names."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, RedisClusterException, RedisError

from ...schemas.errors import Misconfigured, Unavailable
from .commands import Command

TIMEOUT_S = 5
MAX_CONNECTIONS = 256
# The fields of a shard's hash that come with every answer, from a command or a script.
STATUS = [b".token", b".position", b".deployment", b".restoring", b".buckets"]
_SENTINEL_PORT = 26379
# Short, so that there is time to ask the next one.
_SENTINEL_TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 2}
_FAILURES = (RedisError, RedisClusterException, OSError)


def _options() -> dict[str, Any]:
    # With retries, a write whose reply was lost would run twice. `_translated` has the timeout.
    return {"retry": Retry(NoBackoff(), 0), "socket_timeout": None, "protocol": 2}


@cache
def _source(name: str) -> bytes:
    folder = files(__package__) / "lua"
    status = b"local STATUS = {'%b'}\n" % b"', '".join(STATUS)
    return status + b"".join((folder / f"{part}.lua").read_bytes() for part in ("common", name))


def script(name: str, key: bytes, *arguments: bytes | int) -> bytes:
    """Sent whole each time: inside a `MULTI`, it would be too late to learn that Redis lacks it."""
    texts = [b"%d" % given if isinstance(given, int) else given for given in arguments]
    return Command(b"EVAL", _source(name), b"1", key, *texts).packed()


class Link:
    """One connection, for as long as a `WATCH` must last."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._used = False

    async def ask(self, commands: list[bytes]) -> list[Any]:
        """Send packed commands together, and read their replies."""
        if not self._connection.is_connected:
            if self._used:
                # A new connection would watch nothing.
                raise ConnectionResetError("the connection was closed")
            # A send would connect by itself, but without asking Sentinel where to.
            await self._connection.connect()
        self._used = True
        await self._connection.send_packed_command(commands, check_health=False)
        return [await self._connection.read_response() for _ in commands]


async def _was_closed(idle_connection: Any) -> bool:
    try:
        return bool(await idle_connection.can_read())
    except _FAILURES:
        return True


class RedisServer:
    def __init__(self, url: str | None) -> None:
        if not url:
            raise Misconfigured("set FANIN_REDIS or --redis, such as redis://localhost:6379")
        self._url = url
        self._sentinel: Any = None
        # In a cluster, each key's server, until that fails.
        self._nodes: dict[bytes, Any] = {}
        self._idle: dict[str | None, list[Any]] = defaultdict(list)
        self._in_use = asyncio.Semaphore(MAX_CONNECTIONS)
        try:
            parts = urlsplit(url)
            self.address = parts.netloc.rpartition("@")[2] or parts.path
            self._client: Any = (
                self._through_sentinel()
                if parts.scheme.endswith("+sentinel")
                else Redis.from_url(url, **_options())
            )
        except ValueError:
            # The library's message may quote the password.
            raise Misconfigured(
                "FANIN_REDIS must be a URL such as redis://host:6379, rediss://:password@host or "
                "redis+sentinel://host1,host2/name, with any special character percent-encoded"
            ) from None

    def _through_sentinel(self) -> Any:
        parts = urlsplit(self._url)
        login = parts.netloc.removesuffix(self.address)
        name, _, database = parts.path.strip("/").partition("/")
        if not name:
            raise ValueError
        primary: dict[str, Any] = dict(parse_url(f"redis://{login}/{database}?{parts.query}"))
        primary.pop("sentinel_password", None)
        primary["ssl"] = parts.scheme.startswith("rediss")
        watchers = {key: value for key, value in primary.items() if key.startswith("ssl")}
        watchers["password"] = parse_qs(parts.query).get("sentinel_password", [None])[0]
        hosts = [urlsplit(f"//{host}") for host in self.address.split(",")]
        self._sentinel = Sentinel(
            [(host.hostname or "", host.port or _SENTINEL_PORT) for host in hosts],
            sentinel_kwargs=watchers | _options() | _SENTINEL_TIMEOUTS,
        )
        return self._sentinel.master_for(unquote(name), **primary, **_options())

    async def connect(self) -> None:
        """Only here is a refused login final. Later it may be a password on its way to change."""
        async with self._translated():
            try:
                await self._find_out_if_cluster()
                await self._client.ping()
            except AuthenticationError as error:
                raise Misconfigured(f"Redis at {self.address} refused the login: {error}") from None

    async def _find_out_if_cluster(self) -> None:
        if isinstance(self._client, Redis) and (await self._client.info())["cluster_enabled"]:
            await self._client.aclose()
            self._client = RedisCluster.from_url(
                self._url, max_connections=2 * MAX_CONNECTIONS, **_options()
            )

    async def memory(self) -> list[dict[str, Any]]:
        """`INFO memory` of each primary. Hosted servers allow that even where they forbid `CONFIG`."""
        async with self._translated():
            if not isinstance(self._client, RedisCluster):
                return [await self._client.info("memory")]
            client: Any = self._client
            return [await client.info("memory", target_nodes=n) for n in client.get_primaries()]

    async def check_eviction(self) -> None:
        for info in await self.memory():
            if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
                raise Misconfigured(
                    f"Redis at {self.address} has maxmemory-policy {policy}, and eviction would "
                    "drop state unseen: CONFIG SET maxmemory-policy noeviction"
                )

    async def ask(self, key: bytes, command: bytes) -> Any:
        async with self.link(key) as link:
            return (await link.ask([command]))[0]

    @asynccontextmanager
    async def link(self, key: bytes) -> AsyncIterator[Link]:
        """A connection to the server that has this key."""
        async with self._translated(), self._in_use:
            idle, connection = await self._borrow(key)
            try:
                yield Link(connection)
            except BaseException:
                self._nodes.pop(key, None)
                # It may be watching a key, or have replies on their way.
                await connection.disconnect(nowait=True)
                raise
            finally:
                idle.append(connection)

    async def _borrow(self, key: bytes) -> tuple[list[Any], Any]:
        """redis-py's pools take longer over a loan than Redis does over a small step."""
        client, node = self._client, self._nodes.get(key)
        if node is None and isinstance(client, RedisCluster):
            # An ordinary command makes the client follow a slot that has moved or failed over.
            await client.exists(key)
            node = self._nodes[key] = client.get_node_from_key(key.decode())
        idle = self._idle[node and node.name]
        if not idle:
            return (
                idle,
                node.acquire_connection() if node else client.connection_pool.make_connection(),
            )
        connection = idle.pop()
        if connection.is_connected and await _was_closed(connection):
            await connection.disconnect(nowait=True)
        return idle, connection

    async def close(self) -> None:
        await self._disconnect_idle()
        await self._client.aclose()
        for watcher in self._sentinel.sentinels if self._sentinel else ():
            await watcher.aclose()

    @asynccontextmanager
    async def _translated(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                yield
        except _FAILURES as error:
            if self._sentinel:
                # A demoted primary keeps its connections open; new ones ask Sentinel again.
                await self._client.connection_pool.disconnect(inuse_connections=False)
                await self._disconnect_idle()
            cause = str(error) or "no answer in time"
            raise Unavailable(f"Redis at {self.address}: {cause}") from None

    async def _disconnect_idle(self) -> None:
        for idle in list(self._idle.values()):
            while idle:
                await idle.pop().disconnect(nowait=True)
