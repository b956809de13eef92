"""The topics that a deployment needs: made if missing, and checked if not."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from aiokafka import errors
from aiokafka.protocol.admin import CreateTopicsRequest, DescribeConfigsRequest
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from ...schemas.errors import Unavailable
from ...schemas.limits import DAY_MS, MAX_RECORD_BYTES, MIB
from ...schemas.topics import Topics, WorkerKind
from ..ports import Partition
from .cluster import REQUEST_TIMEOUT_MS, Cluster, Denied, error_name
from .offsets import LATEST, list_offsets

_TOPIC_RESOURCE = 2
_MAX_BYTES = "max.message.bytes"
_ROOMY = {_MAX_BYTES: str(MAX_RECORD_BYTES + MIB)}
_APPEND_TIME = {"message.timestamp.type": "LogAppendTime"}
_UNCOMPACTED = {"cleanup.policy": "delete"}
_KEPT = {"retention.ms": "-1", "retention.bytes": "-1", **_UNCOMPACTED}
_COMPACTED = {"cleanup.policy": "compact"}
_SMALL_SEGMENTS = {"segment.bytes": str(64 * MIB)}


class Spec(NamedTuple):
    partitions: int
    # What fanin's promises rest on, and what is merely a good start.
    required: dict[str, str]
    initial: dict[str, str]
    fixed_partitions: bool = False


def nodes_spec() -> Spec:
    return Spec(1, _KEPT | _ROOMY, {}, fixed_partitions=True)


def canvas_spec() -> Spec:
    # Only a segment that has been rolled is compacted.
    return Spec(1, _COMPACTED, {"segment.ms": "3600000", **_SMALL_SEGMENTS})


def result_spec(shards: int) -> Spec:
    return Spec(shards, {}, _ROOMY)


def specs(topics: Topics, shards: int, kind: WorkerKind) -> dict[str, Spec]:
    shared = {
        topics.source(kind): Spec(shards, _APPEND_TIME | _UNCOMPACTED, _ROOMY),
        topics.inbox(kind): Spec(shards, _KEPT | _ROOMY, _SMALL_SEGMENTS, fixed_partitions=True),
        topics.changelog(kind): Spec(
            shards,
            _COMPACTED | _ROOMY,
            {"delete.retention.ms": str(DAY_MS), **_SMALL_SEGMENTS},
            fixed_partitions=True,
        ),
        topics.ticks: Spec(1, _APPEND_TIME, {"retention.ms": "3600000", **_SMALL_SEGMENTS}),
        topics.dead_letters: Spec(shards, _UNCOMPACTED | _ROOMY, {}),
    }
    if kind == "accumulator":
        values = Spec(shards, _COMPACTED, _ROOMY)
        return shared | {topics.replies: result_spec(shards), topics.values: values}
    public = (topics.merged, topics.timeouts, topics.failed, topics.discarded)
    return shared | dict.fromkeys(public, result_spec(shards))


async def create_missing(cluster: Cluster, wanted: dict[str, Spec]) -> None:
    counts = await cluster.directory.refresh(wanted)
    if hidden := sorted(wanted.keys() - counts.keys()):
        raise Denied(f"Kafka does not let this user describe {', '.join(hidden)}")
    missing = {topic: spec for topic, spec in wanted.items() if not counts[topic]}
    if not missing:
        return
    replicas = min(3, len(cluster.directory.brokers))
    durable = {"min.insync.replicas": str(min(2, replicas))}
    rows: list[tuple[object, ...]] = [
        (topic, spec.partitions, replicas, [], [*(durable | spec.initial | spec.required).items()])
        for topic, spec in missing.items()
    ]
    response = await cluster.ask_any(CreateTopicsRequest(rows, REQUEST_TIMEOUT_MS, False))
    for topic, code, message in response.topic_errors:
        if code not in (0, errors.TopicAlreadyExistsError.errno):
            passing = (
                errors.for_code(code).retriable
                or code == errors.InvalidReplicationFactorError.errno
            )
            problem = f"Kafka would not create {topic}: {message or error_name(code)}"
            raise Unavailable(problem) if passing else Denied(problem)
    await _wait_for_leaders(cluster, missing)


@retry(
    retry=retry_if_exception_type(Unavailable),
    wait=wait_fixed(0.05),
    stop=stop_after_delay(10),
    reraise=True,
)
async def _wait_for_leaders(cluster: Cluster, topics: Collection[str]) -> None:
    counts = await cluster.directory.refresh(topics)
    partitions = [Partition(t, number) for t in topics for number in range(counts.get(t) or 1)]
    await list_offsets(cluster, partitions, LATEST)


async def describe(cluster: Cluster, topics: Collection[str]) -> dict[str, dict[str, str]]:
    configs, refusals = await _describe(cluster, topics)
    if refusals:
        raise Unavailable(refusals[0])
    return configs


async def describe_allowed(cluster: Cluster, topics: Collection[str]) -> dict[str, dict[str, str]]:
    """Leaves out those that are missing, or whose settings this user may not see."""
    return (await _describe(cluster, topics))[0]


async def _describe(
    cluster: Cluster, topics: Collection[str]
) -> tuple[dict[str, dict[str, str]], list[str]]:
    request = DescribeConfigsRequest([(_TOPIC_RESOURCE, topic, None) for topic in topics])
    configs, refusals = {}, []
    for code, _, _, topic, entries in (await cluster.ask_any(request)).resources:
        if code:
            refusals.append(f"Kafka would not describe {topic}: {error_name(code)}")
        else:
            configs[topic] = {name: value for name, value, *_ in entries}
    return configs, refusals


async def unsafe_settings(cluster: Cluster, wanted: dict[str, Spec]) -> list[str]:
    """What is wrong with topics that exist, each with its fix."""
    counts, configs = await cluster.directory.refresh(wanted), await describe(cluster, wanted)
    return [
        problem
        for topic, spec in wanted.items()
        for problem in _problems(topic, spec, counts.get(topic, 0), configs[topic])
    ]


def _problems(topic: str, spec: Spec, partitions: int, config: dict[str, str]) -> Iterator[str]:
    if spec.fixed_partitions and partitions != spec.partitions:
        yield (
            f"{topic} has {partitions} partitions, but the deployment's shard count needs "
            f"{spec.partitions}: start a new deployment under another FANIN_PREFIX"
        )
    required = spec.required
    if spec.fixed_partitions:
        required = required | {"unclean.leader.election.enable": "false"}
    for name, value in required.items():
        found = config.get(name, value)
        if int(found) < int(value) if name == _MAX_BYTES else found != value:
            yield f"{topic} has {name}={found}, but needs {value}: {alter_command(topic, name, value)}"


def alter_command(topic: str, name: str, value: str) -> str:
    return f"kafka-configs.sh --alter --topic {topic} --add-config {name}={value}"
