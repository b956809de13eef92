"""Which nodes take their events in order of time. A chain does so as a whole, or not at all."""

from collections.abc import Mapping, Set

from .graph import Chains
from .plan import Plan


class Ordering:
    """`latest` has deleted nodes too, as events may still wait for them."""

    def __init__(
        self, latest: Mapping[str, Plan], chains: Chains, bound: Set[str], out_of_place: Set[str]
    ) -> None:
        self.ordered: set[str] = set()
        # These take their events at once, for as long as each has been in place.
        self.on_short_cut: set[str] = set()
        for node_id in latest:
            if (chain := chains.whole(node_id))[0] != node_id:
                continue
            wanted = {latest[name].ordering for name in chain}
            is_in_place = bound.isdisjoint(chain) and out_of_place.isdisjoint(chain)
            if "time" in wanted or ("auto" in wanted and not is_in_place):
                self.ordered.update(chain)
            elif "auto" in wanted:
                self.on_short_cut.update(chain)
