"""The topics that a deployment needs: made if missing, and checked if not."""

from collections.abc import Collection, Iterator, Mapping

from aiokafka import errors
from aiokafka.protocol.admin import DescribeConfigsRequest

from ...schemas.errors import Unavailable
from ...schemas.limits import DAY_MS, FULL_CAP_BYTES, LEAST_CAP_BYTES, MIB
from ...schemas.topics import Topics, WorkerKind
from ..ports import Partition
from .cluster import Cluster, Denied, error_name
from .creation import Preferences, create
from .creation import Spec as Spec
from .offsets import LATEST, list_offsets
from .patience import Unsettled, once_led, once_settled

# How long a busy cluster may take to make a topic, and to give its partitions leaders.
CREATION_S = 60

MAX_BYTES = "max.message.bytes"
MAX_LAG = "max.compaction.lag.ms"
# How long a compacted topic may keep what has been replaced. Some services allow only the second.
LAGS_MS = (DAY_MS, 7 * DAY_MS)

_TOPIC_RESOURCE = 2
_APPEND_TIME = {"message.timestamp.type": "LogAppendTime"}
_UNCOMPACTED = {"cleanup.policy": "delete"}
_KEPT = {"retention.ms": "-1", "retention.bytes": "-1", **_UNCOMPACTED}
_COMPACTED = {"cleanup.policy": "compact"}
_UNCLEAN = "unclean.leader.election.enable"


def _prefer(name: str, *values: object) -> dict[str, list[str]]:
    return {name: [str(value) for value in values]}


_ROOMY = _prefer(MAX_BYTES, *range(FULL_CAP_BYTES, LEAST_CAP_BYTES - 1, -MIB // 16))
_SMALL_SEGMENTS = _prefer("segment.bytes", 64 * MIB)
_FORGETFUL = _prefer(MAX_LAG, *LAGS_MS)
# Services that refuse this have it anyway, so it is checked afterwards, and not insisted on.
_CLEAN_ELECTIONS = _prefer(_UNCLEAN, "false")


def _state_spec(partitions: int, required: dict[str, str], preferred: Preferences) -> Spec:
    return Spec(
        partitions,
        required,
        {**_ROOMY, **_CLEAN_ELECTIONS, **preferred},
        fixed_partitions=True,
        least_cap=LEAST_CAP_BYTES,
    )


def nodes_spec() -> Spec:
    # A change that is too large for it is refused, and so stalls nothing.
    return _state_spec(1, _KEPT, {})._replace(least_cap=0)


def canvas_spec() -> Spec:
    # Only a segment that has been rolled is compacted.
    return Spec(1, _COMPACTED, _prefer("segment.ms", 3_600_000) | _SMALL_SEGMENTS | _FORGETFUL)


def result_spec(shards: int) -> Spec:
    return Spec(shards, {}, _ROOMY)


def specs(topics: Topics, shards: int, kind: WorkerKind) -> dict[str, Spec]:
    tombstones = _prefer("delete.retention.ms", DAY_MS)
    brief = _prefer("retention.ms", 3_600_000, DAY_MS)
    shared = {
        topics.source(kind): Spec(shards, _APPEND_TIME | _UNCOMPACTED, _ROOMY),
        topics.inbox(kind): _state_spec(shards, _KEPT, _SMALL_SEGMENTS),
        topics.changelog(kind): _state_spec(
            shards, _COMPACTED, tombstones | _SMALL_SEGMENTS | _FORGETFUL
        ),
        topics.ticks: Spec(1, _APPEND_TIME, brief | _SMALL_SEGMENTS),
        topics.dead_letters: Spec(shards, _UNCOMPACTED, _ROOMY, least_cap=LEAST_CAP_BYTES),
    }
    if kind == "accumulator":
        values = Spec(shards, _COMPACTED, _ROOMY | _FORGETFUL)
        return shared | {topics.replies: result_spec(shards), topics.values: values}
    public = (topics.merged, topics.timeouts, topics.failed, topics.discarded)
    return shared | dict.fromkeys(public, result_spec(shards))


async def create_missing(cluster: Cluster, wanted: dict[str, Spec]) -> None:
    counts = await cluster.directory.refresh(wanted)
    if hidden := sorted(wanted.keys() - counts.keys()):
        raise Denied(f"Kafka does not let this user describe {', '.join(hidden)}")
    if not (missing := {topic: spec for topic, spec in wanted.items() if not counts[topic]}):
        return

    async def ask_leaders() -> None:
        counts = await cluster.directory.refresh(missing)
        partitions = [Partition(t, n) for t in missing for n in range(counts.get(t) or 1)]
        await list_offsets(cluster, partitions, LATEST)

    await once_settled(lambda: create(cluster, missing), CREATION_S)
    await once_led(cluster, ask_leaders, CREATION_S)


async def describe(cluster: Cluster, topics: Collection[str]) -> dict[str, dict[str, str]]:
    """A broker need not describe every setting."""
    configs, refusals = await _describe(cluster, topics)
    for topic, code in refusals.items():
        # The broker that was asked may not have heard of a new topic yet.
        kind = Unsettled if errors.for_code(code).retriable else Unavailable
        raise kind(f"Kafka would not describe {topic}: {error_name(code)}")
    return configs


async def describe_allowed(cluster: Cluster, topics: Collection[str]) -> dict[str, dict[str, str]]:
    """Leaves out those that are missing, or whose settings this user may not see."""
    return (await _describe(cluster, topics))[0]


async def _describe(
    cluster: Cluster, topics: Collection[str]
) -> tuple[dict[str, dict[str, str]], dict[str, int]]:
    request = DescribeConfigsRequest([(_TOPIC_RESOURCE, topic, None) for topic in topics])
    configs, refusals = {}, {}
    for code, _, _, topic, entries in (await cluster.ask_any(request)).resources:
        if code:
            refusals[topic] = code
        else:
            configs[topic] = {name: value for name, value, *_ in entries if value}
    return configs, refusals


def cap_of(config: Mapping[str, str]) -> int:
    """The largest batch that a topic takes. If it does not say, it is taken to have what fanin asks."""
    sizes = [int(config[name]) for name in (MAX_BYTES, "segment.bytes") if name in config]
    return min([FULL_CAP_BYTES, *(size for size in sizes if size > 0)])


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
    required = spec.required | ({_UNCLEAN: "false"} if spec.fixed_partitions else {})
    for name, value in required.items():
        if (found := config.get(name, value)) != value:
            yield f"{topic} has {name}={found}, but needs {value}: {alter_command(topic, name, value)}"
    if (cap := cap_of(config)) < spec.least_cap:
        name = MAX_BYTES if config.get(MAX_BYTES) == str(cap) else "segment.bytes"
        fix = alter_command(topic, name, str(FULL_CAP_BYTES))
        yield f"{topic} has {name}={cap}, but needs at least {spec.least_cap}: {fix}"


def alter_command(topic: str, name: str, value: str) -> str:
    tool = 'kafka-configs.sh --bootstrap-server "$FANIN_KAFKA"'
    return f"{tool} --alter --topic {topic} --add-config {name}={value}"
