"""The connection to Redis: one server, a cluster, or the primary that Sentinel names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import hiredis
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, NoScriptError, RedisClusterException, RedisError

from ...schemas.errors import Misconfigured, Unavailable

TIMEOUT_S = 5
MAX_CONNECTIONS = 256
_SENTINEL_PORT = 26379
_FAILURES = (RedisError, RedisClusterException, OSError)


class _Packer:
    """redis-py looks at each argument twice in Python before hiredis sees it: a tenth of a worker."""

    def pack(self, command: str | bytes, *arguments: Any) -> list[bytes]:
        return [hiredis.pack_command((*command.split(), *arguments))]


async def _connected(connection: Any) -> None:
    await connection.on_connect()
    connection._command_packer = _Packer()


def _options() -> dict[str, Any]:
    # With retries, a script whose reply was lost would run twice.
    return {
        "retry": Retry(NoBackoff(), 0),
        "socket_timeout": TIMEOUT_S,
        "socket_connect_timeout": TIMEOUT_S,
        "protocol": 2,
    }


def _pool_options() -> dict[str, Any]:
    return _options() | {"max_connections": MAX_CONNECTIONS, "redis_connect_func": _connected}


@cache
def _script(name: str) -> tuple[str, str]:
    folder = files(__package__) / "lua"
    text = "".join((folder / f"{part}.lua").read_text("utf-8") for part in ("common", name))
    return sha1(text.encode(), usedforsecurity=False).hexdigest(), text


class RedisServer:
    def __init__(self, url: str | None) -> None:
        if not url:
            raise Misconfigured("set FANIN_REDIS or --redis, such as redis://localhost:6379")
        self._url = url
        self._sentinel: Any = None
        try:
            parts = urlsplit(url)
            self.address = parts.netloc.rpartition("@")[2] or parts.path
            self._client: Any = (
                self._through_sentinel()
                if parts.scheme.endswith("+sentinel")
                else Redis.from_pool(BlockingConnectionPool.from_url(url, **_pool_options()))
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
            sentinel_kwargs=watchers | _options(),
        )
        return self._sentinel.master_for(unquote(name), **primary, **_pool_options())

    async def connect(self) -> None:
        async with self._translated():
            if isinstance(self._client, Redis) and (await self._client.info())["cluster_enabled"]:
                await self._client.aclose()
                self._client = RedisCluster.from_url(self._url, **_options())
            await self._client.ping()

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

    async def run(self, script: str, key: str, *arguments: bytes | str | int) -> Any:
        digest, text = _script(script)
        try:
            try:
                return await self._client.execute_command("EVALSHA", digest, 1, key, *arguments)
            except NoScriptError:
                return await self._client.execute_command("EVAL", text, 1, key, *arguments)
        except _FAILURES as error:
            raise await self._failure(error) from None

    async def close(self) -> None:
        await self._client.aclose()
        for watcher in self._sentinel.sentinels if self._sentinel else ():
            await watcher.aclose()

    @asynccontextmanager
    async def _translated(self) -> AsyncIterator[None]:
        try:
            yield
        except AuthenticationError as error:
            raise Misconfigured(f"Redis at {self.address} refused the login: {error}") from None
        except _FAILURES as error:
            raise await self._failure(error) from None

    async def _failure(self, error: Exception) -> Unavailable:
        if self._sentinel:
            # A primary that was demoted keeps its connections open; new ones ask Sentinel again.
            await self._client.connection_pool.disconnect(inuse_connections=False)
        return Unavailable(f"Redis at {self.address}: {error}")
