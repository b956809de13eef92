"""Which nodes take their events in order of time. A chain does so as a whole, or not at all."""

from collections.abc import Mapping, Sequence, Set

from .graph import Chains
from .plan import Plan


class Ordering:
    """Only the versions `in_force` link nodes or read topics. `latest` has deleted nodes too."""

    def __init__(
        self,
        in_force: Sequence[Plan],
        current: Mapping[str, Plan],
        latest: Mapping[str, Plan],
        out_of_place: Set[str],
    ) -> None:
        self.chains = Chains(in_force, current)
        self.ordered: set[str] = set()
        # These take their events at once, for as long as each has been in place.
        self.on_short_cut: set[str] = set()
        unkeyed = out_of_place | {plan.id for plan in in_force if plan.bindings}
        for node_id in latest:
            if (chain := self.chains.whole(node_id))[0] != node_id:
                continue
            wanted = {latest[name].ordering for name in chain}
            if "time" in wanted or ("auto" in wanted and not unkeyed.isdisjoint(chain)):
                self.ordered.update(chain)
            elif "auto" in wanted:
                self.on_short_cut.update(chain)

    def waits_for(self, node_id: str) -> list[str]:
        """The nodes whose sources must have been read up to a time before this one may reach it."""
        return (
            self.chains.whole(node_id) if node_id in self.ordered else self.chains.feeding(node_id)
        )
