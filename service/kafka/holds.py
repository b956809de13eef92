"""`doctor`'s look at the sources: a round of its own, which names the topic that holds a node."""

import asyncio
from collections.abc import AsyncIterator

from ...backends.targets import Checkpoints, explain_holds, load_checkpoint, set_targets
from ...backends.views import overdue_nodes
from ...engine.nodes.subscriptions import Subscriptions, joint_usage
from ...engine.sources import Source, State
from .findings import Finding
from .service import KafkaService

HELD_MS = 10_000
# Time for shards that keep up to read what has just been sent.
READ_WAIT_S = 2.0
_POLL_S = 0.1

_FIXES = {
    State.NEVER_SEEN: "check its name, or make it",
    State.PRESENT: "start a worker, or end the transaction that `kafka-transactions.sh find-hanging` shows",
    State.IN_DOUBT: "make it again, or remove the input; 30 s after a deletion it holds no timeout",
    State.DENIED: "give the workers Read on it, or remove the input",
}


async def check_sources(service: KafkaService) -> AsyncIterator[Finding]:
    catalog, views = (
        await service.catalog(),
        [await service.view("join", shard) for shard in range(service.shards)],
    )

    async def load_checkpoints() -> Checkpoints:
        return await asyncio.gather(*map(load_checkpoint, views))

    checkpoints = await load_checkpoints()
    found = [checkpoint for checkpoint in checkpoints if checkpoint]
    is_whole = len(found) == len(checkpoints)
    usage = [joint_usage([checkpoint.own_usage for checkpoint in found])] if is_whole else []
    subscriptions = catalog.subscriptions(*usage)
    was_seen = {service.topics.events, *subscriptions.seen}.union(*(c.topics_seen() for c in found))
    sources = await _survey(service, subscriptions, was_seen)
    for topic, readers in subscriptions.by_topic.items():
        if (source := sources[topic]).state is not State.PRESENT:
            nodes = ", ".join(sorted({reader.node_id for reader in readers}))
            text = f"{topic}, an input of {nodes}, {source.effects.words}"
            yield Finding("warning", text, _FIXES[source.state])

    now_ms = service.now_ms()
    if not (overdue := await overdue_nodes(views, now_ms - HELD_MS)):
        yield Finding("ok", "no timeout is held")
        return
    held = f"timeouts have been held for {(now_ms - await service.earliest_deadline_ms()) / 1000:,.0f} s"
    nodes_read = {name: subscriptions.of_nodes(catalog.chains.feeding(name)) for name in overdue}
    targets = {
        t.topic: t for t in await set_targets(service.broker, now_ms, sources, subscriptions)
    }
    for _ in range(int(READ_WAIT_S / _POLL_S)):
        if not any(target.obstacle(checkpoints) for target in targets.values() if target.ends):
            break
        await asyncio.sleep(_POLL_S)
        checkpoints = await load_checkpoints()
    holds = explain_holds(nodes_read, service.topics.events, targets, checkpoints)
    for (topic, why), names in holds.items():
        text = f"{held}, those of {', '.join(names)} because {topic} {why}"
        yield Finding("problem", text, _FIXES[sources[topic].state])
    if not holds:
        text = f"{held}, though the sources of {', '.join(overdue)} have been read"
        yield Finding(
            "problem", text, "a shard is down, or behind on its inbox: read the workers' logs"
        )


async def _survey(
    service: KafkaService, subscriptions: Subscriptions, was_seen: set[str]
) -> dict[str, Source]:
    """One look, so no answer has lasted yet."""
    seen = await service.broker.survey([service.topics.events, *subscriptions.by_topic])
    return {topic: Source(was_seen=topic in was_seen).after(own, 0) for topic, own in seen.items()}
