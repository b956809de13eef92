"""Brings a shard's state from format 1 to format 2. Its first transaction then stores the result.

Joins, markers and forwards stay as they are, since their readers take both formats.
"""

from ..backends.checkpoint import Checkpoint, Followed
from ..backends.ports import WorkingCopy
from ..backends.views import entries_of
from ..engine.joins.stored import decode_join, waiting_index
from ..engine.nodes.catalog import Catalog
from .census import Census


async def upgrade(
    old: Checkpoint, copy: WorkingCopy, catalog: Catalog, census: Census
) -> Checkpoint:
    # Format 1 retired nothing, so it was reading every topic that it had heard of.
    heard_of = [partition.topic for partition in old.positions] + [
        topic
        for topic, own in catalog.subscriptions().by_topic.items()
        if any(reader.starts[0].revision <= old.revision for reader in own)
    ]
    topics = dict.fromkeys(heard_of, Followed(None, old.revision)) | old.topics
    for node_id in sorted(catalog.counted):
        async for _, value in entries_of(copy, waiting_index(node_id)):
            if (join := decode_join(value)) and catalog.plan(node_id, join.version).is_counted:
                census.add({(node_id, join.version): 1})
    return Checkpoint(old.positions, old.revision, old.floors, old.migrations, topics)
