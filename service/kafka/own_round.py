"""A round that the service makes for itself, to see which source the workers' rounds wait for."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from ...backends.checkpoint import Checkpoint
from ...backends.ports import Broker, ShardView
from ...backends.targets import Checkpoints, Target, load_standing, set_targets
from ...engine.nodes.catalog import Catalog
from ...engine.nodes.subscriptions import Subscriptions, Usage, joint_usage
from ...engine.sources import Answer, Observation, Source, State

_POLL_S = 0.1


class Round(NamedTuple):
    targets: dict[str, Target]
    checkpoints: Checkpoints


async def load_checkpoints(views: Sequence[ShardView]) -> Checkpoints:
    return [own and own.checkpoint for own in await asyncio.gather(*map(load_standing, views))]


def in_force(catalog: Catalog, checkpoints: Checkpoints) -> Subscriptions:
    return catalog.subscriptions(
        joint_usage([own.own_usage if own else Usage() for own in checkpoints])
    )


async def survey_sources(
    broker: Broker, own_topic: str, subscriptions: Subscriptions, checkpoints: Checkpoints
) -> dict[str, Source | None]:
    """None for one of which this Kafka user can tell nothing."""
    found = [checkpoint for checkpoint in checkpoints if checkpoint]
    return {
        topic: _as_workers_see_it(
            topic, seen, found, was_seen=topic == own_topic or topic in subscriptions.seen
        )
        for topic, seen in (await broker.survey([own_topic, *subscriptions.by_topic])).items()
    }


async def make_round(
    broker: Broker,
    views: Sequence[ShardView],
    sources: dict[str, Source | None],
    subscriptions: Subscriptions,
    wait_s: float,
) -> Round:
    """Shards that keep up are given `wait_s` to read what has just been sent."""
    known = {topic: source for topic, source in sources.items() if source}
    targets = await set_targets(broker, broker.now_ms(), known, subscriptions)
    checkpoints = await load_checkpoints(views)
    for _ in range(round(wait_s / _POLL_S)):
        if not any(target.obstacle(checkpoints) for target in targets if target.ends):
            break
        await asyncio.sleep(_POLL_S)
        checkpoints = await load_checkpoints(views)
    return Round({target.topic: target for target in targets}, checkpoints)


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
