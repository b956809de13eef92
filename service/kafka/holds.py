"""`doctor`'s look at the sources: a round of its own, which names the topic that holds a node."""

import asyncio
from collections.abc import AsyncIterator

from ...backends.checkpoint import Checkpoint
from ...backends.targets import Checkpoints, explain_holds, load_standing, set_targets
from ...backends.views import overdue_nodes
from ...engine.nodes.subscriptions import Usage, joint_usage
from ...engine.sources import Answer, Observation, Source, State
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
    State.GONE: "make it again, or remove the input",
    State.DENIED: "give the workers Read on it, or remove the input",
    State.WITHDRAWN: "give the workers Read on it, or remove the input",
}


async def check_sources(service: KafkaService) -> AsyncIterator[Finding]:
    catalog = await service.catalog()
    views = [await service.view("join", shard) for shard in range(service.shards)]

    async def load_checkpoints() -> Checkpoints:
        return [own and own.checkpoint for own in await asyncio.gather(*map(load_standing, views))]

    checkpoints = await load_checkpoints()
    found = [checkpoint for checkpoint in checkpoints if checkpoint]
    usage = joint_usage([own.own_usage if own else Usage() for own in checkpoints])
    subscriptions = catalog.subscriptions(usage)
    sources = {}
    topics = [service.topics.events, *subscriptions.by_topic]
    for topic, seen in (await service.broker.survey(topics)).items():
        readers = sorted({reader.node_id for reader in subscriptions.by_topic.get(topic, ())})
        named = f"{topic}, an input of {', '.join(readers)}," if readers else topic
        was_seen = topic in subscriptions.seen or not readers
        if (source := _as_workers_see_it(topic, seen, found, was_seen=was_seen)) is None:
            text = f"{named} cannot be checked, as this Kafka user may not describe it"
            yield Finding("warning", text, "run `fanin doctor` as the workers' user")
            continue
        sources[topic] = source
        if source.state is not State.PRESENT:
            yield Finding("warning", f"{named} {source.effects.words}", _FIXES[source.state])

    now_ms = service.now_ms()
    standings = await asyncio.gather(*(load_standing(view, now_ms) for view in views))
    late = overdue_nodes((own.dues for own in standings if own), catalog, subscriptions, now_ms)
    if not (overdue := [name for name, late_ms in late.items() if late_ms >= HELD_MS]):
        yield Finding("ok", "no timeout is held")
        return
    held = f"timeouts have been held for {max(late.values()) / 1000:,.0f} s"
    nodes_read = {name: subscriptions.of_nodes(catalog.waits_for(name)) for name in overdue}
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
        text = f"{held}, those of {', '.join(overdue)}, by no source that could be checked"
        yield Finding(
            "problem", text, "a shard is down, or behind on its inbox: read the workers' logs"
        )


def _as_workers_see_it(
    topic: str, seen: Observation, checkpoints: list[Checkpoint], *, was_seen: bool
) -> Source | None:
    """Only they know their own rights, and how long an answer has lasted. None if there is no telling."""
    theirs = {own.topics[topic].state for own in checkpoints if topic in own.topics}
    was_seen = was_seen or any(topic in own.topics_seen() for own in checkpoints)
    source = Source(was_seen=was_seen).after(seen, 0)
    for state in (State.DENIED, State.WITHDRAWN):
        if state in theirs:
            return source._replace(state=state)
    if State.GONE in theirs and not seen.partitions:
        return source._replace(state=State.GONE)
    if seen.answer is Answer.DENIED:
        return source._replace(state=State.PRESENT) if seen.partitions else None
    return source
