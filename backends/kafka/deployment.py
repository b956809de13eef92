"""Finding the deployment under a prefix, or starting it."""

import secrets

from ...schemas.errors import Misconfigured
from ...schemas.jsontext import dumps
from ..node_log import Deployment, NodeLog
from ..settings import DEFAULT_SHARDS, Settings
from .broker import KafkaBroker


async def open_deployment(broker: KafkaBroker, settings: Settings) -> tuple[NodeLog, Deployment]:
    """Find the deployment under this prefix, or start it. Of two that start at once, one wins."""
    await broker.prepare()
    nodes = NodeLog(broker, settings.topics)
    await nodes.latest_catalog()
    while nodes.deployment is None:
        proposed = Deployment(secrets.token_hex(8), settings.shards or DEFAULT_SHARDS)
        await broker.append(nodes.partition, None, dumps(proposed))
        await nodes.latest_catalog()
    broker.shards = nodes.deployment.shards
    check_shards(settings, nodes.deployment)
    return nodes, nodes.deployment


def check_shards(settings: Settings, deployment: Deployment) -> None:
    if settings.shards not in (None, shards := deployment.shards):
        raise Misconfigured(
            f"FANIN_SHARDS is {settings.shards}, but deployment {settings.prefix} was started with "
            f"{shards} shards: set it to {shards}, or start anew under another FANIN_PREFIX"
        )
