"""`doctor`'s account of the partitions whose timestamps `timeFrom: auto` does not go by."""

from collections.abc import Iterator

from ...backends.checkpoint import UNMEASURED
from ...backends.targets import Checkpoints
from ...engine.nodes.subscriptions import Subscription, Subscriptions
from ...engine.nodes.timing import is_astray
from .findings import Finding

_CHOOSE = (
    "set timeFrom to a path that has the true time, to timestamp to go by these all the same, "
    "or to read to keep it so"
)


def check_drifts(subscriptions: Subscriptions, checkpoints: Checkpoints) -> Iterator[Finding]:
    drifts = {p: drift for own in checkpoints if own for p, drift in own.drifts.items()}
    # A topic's partitions tend to go astray together, and then share a finding.
    groups: dict[tuple[str, str, bool], dict[int, int]] = {}
    for partition, drift_ms in sorted(drifts.items()):
        names = [
            _name(own)
            for own in subscriptions.by_topic.get(partition.topic, ())
            if any(t.time_from == "auto" and is_astray(drift_ms, t.grace_ms) for t in own.timings)
        ]
        if names:
            group = partition.topic, ", ".join(sorted(names)), drift_ms == UNMEASURED
            groups.setdefault(group, {})[partition.number] = drift_ms
    for (topic, inputs, is_unmeasured), own in groups.items():
        effect = f"so for {inputs} records there count from when they are read"
        where = f"partition{'s' * (len(own) > 1)}"
        if is_unmeasured:
            text = (
                f"{topic} was being read by fanin 0.1, and workers have not caught up on {where} "
                f"{', '.join(map(str, own))}, {effect}"
            )
            yield Finding("warning", text, f"let the workers catch up, or {_CHOOSE}")
            continue
        listed = ", ".join(f"{number} ({_how_far(drift_ms)})" for number, drift_ms in own.items())
        text = f"{topic} has timestamps far from their arrival in {where} {listed}, {effect}"
        yield Finding("warning", text, _fix(list(own.values())))


def _name(subscription: Subscription) -> str:
    key = subscription.input
    return f"{subscription.node_id}/{key.branch or key.type + 'On'}"


def _how_far(drift_ms: int) -> str:
    return f"{abs(drift_ms) / 1000:,.0f} s {'behind' if drift_ms > 0 else 'ahead'}"


def _fix(drifts_ms: list[int]) -> str:
    # A grace is no help to timestamps that run ahead.
    if min(drifts_ms) < 0:
        return f"mend the producer's clock, or {_CHOOSE}"
    seconds = max(drifts_ms) // 1000 + 1
    return f"if records really come that late, set graceSeconds to {seconds} or more; or {_CHOOSE}"
