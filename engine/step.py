"""One step of the rules, and the interface that joins and the accumulator share.

The rules do no I/O. They are generators that yield the keys they want; whoever runs them puts the
values in `Step.loaded` and resumes them. They ask through `Step.prefetch` or `Step.need`. The rules
stop early when the step is full, and `Step.taken` says how far they got.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final, NamedTuple, Protocol, final

from librt.strings import BytesWriter

from ..schemas.limits import MIB
from .nodes.budget import Budget
from .records import Output, Record, header
from .state import NEVER, Changes, timed

# So many records, and all that the rules make of them, fit in a processor's own cache.
SLICE_RECORDS: Final = 256
FULL_STEP_BYTES: Final = 4 * MIB

Loads = Iterator[list[bytes]]
DueEntry = tuple[int, bytes]
# An input that waits for its turn: its sort key, and the message that it would be in an inbox.
Queued = tuple[bytes, bytes]


class JoinSpan(NamedTuple):
    """A join that had traced events: the `traceparent` of the one that opened it, and of its branches."""

    node_id: str
    execution_id: str
    outcome: str
    opened_ms: int
    completed_ms: int
    parent: bytes | None
    branches: list[tuple[str, bytes]]


@final
class Stats:
    """What happened, for metrics and traces."""

    def __init__(self) -> None:
        # By a name and its labels.
        self.counts: Counter[tuple[str, ...]] = Counter()
        # How long each join that ended had waited, by node and outcome.
        self.waited_ms: dict[tuple[str, str], list[int]] = defaultdict(list)
        self.spans: list[JoinSpan] = []
        # How often the rules raised, by the words for where they did.
        self.faults: Counter[str] = Counter()

    def add(self, other: "Stats") -> None:
        for name, count in other.counts.items():
            self.counts[name] += count
        for ending, waits_ms in other.waited_ms.items():
            self.waited_ms[ending] += waits_ms
        self.spans += other.spans
        if other.faults:
            self.faults.update(other.faults)


@final
class Step:
    def __init__(
        self, now_ms: int, shard: int = 0, shards: int = 1, *, in_order: bool = False
    ) -> None:
        # Where and when the step runs.
        self.now_ms = now_ms
        self.shard = shard
        self.shards = shards
        # True where inputs come in order of time, so that nothing earlier can follow one.
        self.in_order = in_order
        # What it has read, and the keys among those that the next steps are likely to read too.
        self.loaded: Changes = {}
        self.popular: list[bytes] = []
        # What it makes: all of that commits together.
        self.changes: Changes = {}
        self.outputs: list[Output] = []
        self.forwards: list[tuple[int, bytes]] = []
        # By the key of its marker, each join's result.
        self.results: dict[bytes, Output] = {}
        # By node and version, how many more joins and held events wait on it.
        self.waiting: dict[tuple[str, int], int] = {}
        # For writing one value after another, without growing a buffer for each.
        self._scratch = BytesWriter()
        # The bytes that it has made, and how many of its inputs it has dealt with.
        self.size = 0
        self.taken = 0
        # What expressions are run with. Their work fills the step too.
        self.budget = Budget()
        # The earliest due that this step has set. It must be handled before anything later is.
        self.earliest = NEVER
        self.stats = Stats()

    def undo(self) -> None:
        """Drop all that it has made. What it has read still holds."""
        self.changes, self.outputs, self.forwards, self.results, self.waiting = {}, [], [], {}, {}
        self.size, self.taken, self.earliest, self.stats = 0, 0, NEVER, Stats()
        self.budget = Budget()

    def absorb(self, later: "Step") -> None:
        """Take on what another step has made from this one's state."""
        self.changes.update(later.changes)
        self.outputs += later.outputs
        self.forwards += later.forwards
        self.results.update(later.results)
        for (node_id, version), change in later.waiting.items():
            self.count_waiting(node_id, version, change)
        self.size += later.cost
        self.earliest = min(self.earliest, later.earliest)
        self.stats.add(later.stats)

    @property
    def cost(self) -> int:
        """Its size and its work, with a byte for each step of an expression."""
        return self.size + self.budget.spent

    @property
    def is_full(self) -> bool:
        return self.cost > FULL_STEP_BYTES

    def scratch(self) -> BytesWriter:
        self._scratch.truncate(0)
        return self._scratch

    def prefetch(self, keys: list[bytes]) -> Loads:
        """Ask once. If the values are large, a store may leave out any but the first."""
        if keys:
            yield keys

    def need(self, keys: Iterable[bytes]) -> Loads:
        """Ask until every one has been loaded."""
        missing = list(keys)
        while missing := [k for k in missing if k not in self.loaded and k not in self.changes]:
            yield missing

    def supply(self, values: Changes) -> None:
        if self.loaded:
            self.loaded.update(values)
        else:
            self.loaded = values

    def has(self, keys: Iterable[bytes]) -> bool:
        return all(key in self.loaded or key in self.changes for key in keys)

    def get(self, key: bytes) -> bytes | None:
        return self.changes[key] if key in self.changes else self.loaded[key]

    def require(self, key: bytes) -> bytes:
        value = self.get(key)
        assert value is not None, "an entry that another one names is missing"
        return value

    def schedule(self, key: bytes, due: int, body: bytes) -> None:
        self.changes[key] = timed(due, body)
        self.earliest = min(self.earliest, due)

    def count_waiting(self, node_id: str, version: int, change: int) -> None:
        if version:
            self.waiting[node_id, version] = self.waiting.get((node_id, version), 0) + change

    def publish(self, output: Output) -> None:
        self.outputs.append(output)
        self.size += output.size

    def reject(self, output: Output) -> None:
        """Publish a discard or a dead letter."""
        self.publish(output)
        self.stats.counts["rejected", (header(output.headers, "fanin.reason") or b"").decode()] += 1

    def forwarded_to(self, inbox: str) -> list[Output]:
        """The forwards as records."""
        return [Output(inbox, None, message, (), shard) for shard, message in self.forwards]

    def forward(self, shard: int, message: bytes) -> None:
        self.forwards.append((shard, message))
        self.size += len(message)


class Migration(NamedTuple):
    """Brings the entries of one index up to date with a version of their node."""

    entries: bytes
    version: int
    # Takes the keys of some of those entries, and migrates at least the first.
    run: Callable[[Step, Sequence[bytes]], Loads]


class Rules(Protocol):
    def take(self, step: Step, records: list[Record]) -> Loads:
        """Apply or queue records from a source, the inbox or a queue. As a rule, at least the first."""

    def settle_ties(self, queued: list[Queued]) -> None:
        """Reorder inputs that are about to be taken, where their sort keys do not say it all."""

    def fire(self, step: Step, due: Sequence[DueEntry]) -> Loads:
        """Handle entries that are due, in order: at least the first."""

    def migrations(self) -> list[Migration]:
        """The passes that changes of nodes ask for, whether or not they have been made."""

    def limit_ms(self, index: bytes) -> int:
        """The time up to which a shard may handle the entries of this index now."""

    def settled_ms(self) -> int:
        """No input that is still to be read, or on its way here, is earlier than this."""

    def reach_ms(self, group: str) -> int:
        """How far the sources of this group of queued inputs have been read."""
