"""Choosing the service that the settings name."""

from urllib.parse import urlsplit

from ..backends.settings import Settings
from ..schemas.errors import Misconfigured
from ..service.interface import Service

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


async def connect(settings: Settings, url: str | None, token: str | None) -> Service:
    """Each is imported only when chosen, as their libraries are slow to load."""
    if url:
        from .remote import RemoteService

        url = url if "://" in url else f"http://{url}"
        return RemoteService(url, token or _local_token(settings, url))
    if settings.kafka:
        from ..service.kafka.service import KafkaService

        return await KafkaService.open(settings)
    # Only when asked for: with a variable forgotten, events would otherwise go quietly into a folder.
    if settings.data:
        from ..backends.sqlite.database import FILE_NAME
        from ..service.embedded.service import EmbeddedService

        if not (settings.data / FILE_NAME).exists():
            raise Misconfigured(
                f"{settings.data} has no store: `fanin serve` or `accumulate` makes one"
            )
        return EmbeddedService(settings)
    raise Misconfigured(
        "say where fanin is: --kafka or FANIN_KAFKA, a server's --url or FANIN_URL, or --data for a folder"
    )


def _local_token(settings: Settings, url: str) -> str:
    """The token that `fanin serve` made here, which is never sent to another machine."""
    if urlsplit(url).hostname in _LOOPBACK and settings.token_file.is_file():
        return settings.token_file.read_text("utf-8-sig").strip()
    raise Misconfigured(f"{url} needs a token: set --token or FANIN_TOKEN")
