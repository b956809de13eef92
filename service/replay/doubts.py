"""When two results are alike, and when a difference says nothing about the nodes."""

from collections.abc import Mapping

from ...engine.nodes.catalog import Catalog
from ...engine.nodes.plan import Plan
from ...schemas.results import Branch, Result
from ...schemas.times import parse_time
from ..history import result_in

# Workers that keep up have published a result by so long after its time and its node's grace.
PUBLISHED_WITHIN_MS = 2000

NEAR_START = "within one timeout of --since"
EARLIER = "with an earlier result"
CUT = "cut by --since or by retention"
RECENT = "too recent for their grace"


def are_alike(one: Result | None, other: Result | None) -> bool:
    """In outcome and branches. Their times do not count, as workers may move those."""

    def branches(result: Result) -> list[tuple[str, str, bytes]]:
        return sorted((own.name, own.status, bytes(own.payload)) for own in result.branches)

    if one is None or other is None:
        return False
    return one.outcome == other.outcome and branches(one) == branches(other)


class Doubts:
    """`cuts` has the topics that may have lost records, each with the time before which it has none."""

    def __init__(
        self,
        catalog: Catalog,
        deployed: Mapping[str, Plan],
        since_ms: int,
        cuts: Mapping[str, int],
        results_read_ms: int,
    ) -> None:
        self._catalog = catalog
        self._deployed = deployed
        self._since_ms = since_ms
        self._cuts = cuts
        self._results_read_ms = results_read_ms
        self._near_until_ms = {
            name: plan.deadline(since_ms) for name, plan in catalog.current.items()
        }

    def is_near_start(self, node_id: str, opened_ms: int) -> bool:
        """Then it may be the rest of a join that opened before the span."""
        until_ms = self._near_until_ms[node_id]
        return until_ms is not None and opened_ms <= until_ms

    def about(self, published: Result | None, replayed: Result | None) -> str | None:
        """Why these two may differ though the nodes are the same."""
        given = [own for own in (published, replayed) if own]
        node_id, ended_ms = (
            given[0].merge_node_id,
            min(parse_time(o.completed_at, "") for o in given),
        )
        sources = self._catalog.subscriptions().waited_for_by(node_id)
        grace_ms = max((own.grace_ms for own in sources), default=0)
        if ended_ms + grace_ms + PUBLISHED_WITHIN_MS > self._results_read_ms:
            return RECENT
        if published is None:
            plan = self._deployed.get(node_id)
            cut_ms = self._cuts.get(plan.result_topics[given[0].outcome], 0) if plan else 0
            return CUT if ended_ms < cut_ms else None
        replayed_names = {own.name for own in replayed.branches} if replayed else set()
        lacking = [
            own
            for own in published.branches
            if own.name not in replayed_names and parse_time(own.received_at, "") <= ended_ms
        ]
        return CUT if any(self._is_out_of_reach(node_id, own) for own in lacking) else None

    def _is_out_of_reach(self, node_id: str, branch: Branch) -> bool:
        """Whether its record is from before the span, or has been deleted."""
        if (plan := self._catalog.current.get(node_id)) is None:
            return False
        if branch.name in plan.upstream and (above := result_in(bytes(branch.payload))):
            return any(self._is_out_of_reach(branch.name, own) for own in above.branches)
        keys = [key for key in plan.bindings_by_input if key.type == "branch"]
        topics = [key.topic or "" for key in keys if key.branch in (None, branch.name)]
        cut_ms = min(self._cuts.get(topic, 0) for topic in topics or [self._catalog.topics.events])
        return parse_time(branch.received_at, "") < max(self._since_ms, cut_ms)
