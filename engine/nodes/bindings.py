"""A binding is a recipe for an event: a path for each field that a record on a user's topic gives."""

from collections import Counter
from typing import final

from msgspec import UNSET, UnsetType

from ...schemas.errors import Invalid
from ...schemas.events import EventStatus, EventType, Terms
from ...schemas.jsontext import as_text, dumps
from ...schemas.limits import MAX_ATTEMPT, MAX_BRANCHES
from ...schemas.nodes import BranchesOn, CancelOn, Input, KeyFormat, Node, OpenOn, Trigger
from ...schemas.times import to_ms
from ...schemas.topics import Topics
from .budget import BINDING_STEPS, Budget
from .inputs import InputKey
from .paths import Document, Path
from .skimming import Fields
from .timing import TIME_WORDS, Timing


@final
class Binding:
    """What reads a record raises `Invalid` if the record does not fit."""

    def __init__(self, given: Input | Trigger, key: InputKey, field: str, steps: int) -> None:
        self.field = field
        # Its budget for one record, which `wants` grants.
        self._steps = steps
        self.input = key
        self.from_earliest = given.start_from == "earliest"
        self.key_format: KeyFormat = given.key_format or "text"
        self.reads_tombstones = isinstance(given, CancelOn) and given.tombstones is True
        # Equal for two versions of a node that read the topic in the same way.
        self.definition = dumps(given)

        id_path = "key" if given.execution_id_from is UNSET else given.execution_id_from
        self._id = Path(id_path, f"{field}.executionIdFrom", is_name=True)
        self._where = [
            (Path(path, f"{field}.where"), _allowed(values, f"{field}.where"))
            for path, values in (given.where or {}).items()
        ]
        time_from = "auto" if given.time_from is UNSET else given.time_from.strip()
        if time_from.lower() in TIME_WORDS:
            time_from = time_from.lower()
        self.timing = Timing(time_from, to_ms(given.grace_seconds or 0))
        self.time_path = self.timing.path
        self._time = None if time_from in TIME_WORDS else _time_path(time_from, field)
        is_whole = given.payload_from is UNSET or given.payload_from.strip() == "value"
        self._payload = None if is_whole else self._path(given.payload_from, "payloadFrom")

        self._statuses: dict[str, EventStatus] = {}
        self._first_index = 0
        self._status: Path | None = None
        self._name: Path | None = None
        self._index: Path | None = None
        self._count: Path | None = None
        self._branches: Path | None = None
        self._deadline: Path | None = None
        self._attempt: Path | None = None
        if isinstance(given, Input | BranchesOn):
            self._add_status(given)
        if isinstance(given, BranchesOn):
            self._add_branch(given)
        if isinstance(given, BranchesOn | OpenOn):
            self._count = self._path(given.expected_branch_count_from, "expectedBranchCountFrom")
        if isinstance(given, OpenOn):
            names = given.expected_branches_from
            self._branches = self._path(names, "expectedBranchesFrom", is_name=True)
            self._deadline = self._path(given.deadline_from, "deadlineFrom")
            self._attempt = self._path(given.attempt_from, "attemptFrom")

    def _add_status(self, given: Input | BranchesOn) -> None:
        if given.status_from is UNSET and given.statuses:
            raise Invalid("is required with statuses", f"{self.field}.statusFrom")
        if given.status_from is not UNSET and not given.statuses:
            raise Invalid("must say what the values at statusFrom mean", f"{self.field}.statuses")
        self._status = self._path(given.status_from, "statusFrom")
        self._statuses = given.statuses or {}

    def _add_branch(self, given: BranchesOn) -> None:
        self._name = self._path(given.node_id_from, "nodeIdFrom", is_name=True)
        self._index = self._path(given.branch_index_from, "branchIndexFrom")
        self._first_index = given.first_index or 0
        if self._name is None and self._index is None:
            raise Invalid(
                "needs nodeIdFrom or branchIndexFrom, to tell its branches apart", self.field
            )
        if self._index is None and given.first_index is not UNSET:
            raise Invalid("is required with firstIndex", f"{self.field}.branchIndexFrom")

    def _path(self, text: str | UnsetType, name: str, *, is_name: bool = False) -> Path | None:
        return (
            Path(text, f"{self.field}.{name}", is_name=is_name) if isinstance(text, str) else None
        )

    @property
    def sizing_field(self) -> str | None:
        """That of a path which gives a join its count or its list."""
        path = self._branches or self._count
        return None if path is None else path.field

    def fields_read(self) -> list[Fields]:
        """For each of its paths."""
        own = [self._id, self._time, self._payload, self._status, self._name, self._index]
        own += [self._count, self._branches, self._deadline, self._attempt]
        own += [path for path, _ in self._where]
        return [path.fields_read for path in own if path is not None]

    def wants(self, record: Document, budget: Budget) -> bool:
        """A key or a value that cannot be read is not in the record, and cannot rule it out."""
        budget.grant(self._steps)
        for path, allowed in self._where:
            if not all(part in record for part in path.parts_read):
                continue
            if path.text(record, budget) not in allowed:
                return False
        return True

    def execution(self, record: Document, budget: Budget) -> str:
        return self._id.execution(record, budget)

    def time(self, record: Document, budget: Budget) -> int:
        assert self._time is not None, "only a binding with a path finds a time in the record"
        return self._time.required(self._time.time(record, budget), "a time")

    def name(self, record: Document, budget: Budget) -> str | None:
        return self.input.branch if self._name is None else self._name.name(record, budget)

    def index(self, record: Document, budget: Budget) -> int | None:
        if (path := self._index) is None:
            return None
        first = self._first_index
        found = path.number(record, budget, first, first + MAX_BRANCHES - 1)
        return path.required(found, "a whole number") - first

    def status(self, record: Document, budget: Budget) -> EventStatus:
        if self._status is None:
            return "success"
        found = self._status.text(record, budget)
        if found not in self._statuses:
            problem = f"{found[:40]!r}, found at {self._status.shown}, is not listed"
            raise Invalid(problem, f"{self.field}.statuses")
        return self._statuses[found]

    def count(self, record: Document, budget: Budget) -> int | None:
        return None if self._count is None else self._count.number(record, budget, 0, MAX_BRANCHES)

    def terms(self, record: Document, budget: Budget) -> Terms | None:
        names, deadline, attempt = self._branches, self._deadline, self._attempt
        if names is None and deadline is None and attempt is None:
            return None
        return Terms(
            None if names is None else names.names(record, budget),
            None if deadline is None else deadline.time(record, budget),
            (None if attempt is None else attempt.number(record, budget, 1, MAX_ATTEMPT)) or 1,
        )

    def picked(self, record: Document, budget: Budget) -> bytes | None:
        """The payload, unless that is the record's whole value."""
        return None if self._payload is None else self._payload.payload(record, budget)


def bindings_of(node: Node, topics: Topics) -> dict[InputKey, list[Binding]]:
    for index, given in enumerate(node.input_nodes):
        field = f"inputNodes[{index}].topic"
        if given.topic is not UNSET and given.is_chain:
            raise Invalid("a merge-node input gets its node's results instead", field)
        if given.topic is UNSET and given != Input(
            node_type=given.node_type, node_id=given.node_id
        ):
            raise Invalid("is required with the settings for reading one", field)
    if node.input_nodes and node.branches_on:
        raise Invalid(
            "is only for an open node: give each of the inputNodes its topic", "branchesOn"
        )
    readers = node.readers()
    # In fixed shares, so that what one makes of a record does not depend on which others read it.
    sharing = Counter(reader.topic for reader in readers.values())
    found: dict[InputKey, list[Binding]] = {}
    for field, reader in readers.items():
        topic, name = reader.topic or "", reader.node_id if isinstance(reader, Input) else None
        if topics.is_reserved(topic):
            raise Invalid(f"{topic} is internal", f"{field}.topic")
        key = InputKey(_type(reader), name, topic)
        binding = Binding(reader, key, field, BINDING_STEPS // sharing[topic])
        found.setdefault(key, []).append(binding)
        if binding.from_earliest != (first := found[key][0]).from_earliest:
            problem = f"must be that of {first.field}, as the two read {topic} together"
            raise Invalid(problem, f"{field}.startFrom")
        if node.input_nodes and binding.sizing_field:
            raise Invalid("is only for an open node, and this has inputNodes", binding.sizing_field)
    return found


def _type(reader: Input | Trigger) -> EventType:
    if isinstance(reader, OpenOn):
        return "open"
    return "cancel" if isinstance(reader, CancelOn) else "branch"


def _time_path(text: str, field: str) -> Path:
    try:
        return Path(text, f"{field}.timeFrom")
    except Invalid as problem:
        words = ", ".join(TIME_WORDS)
        raise Invalid(f"must be {words} or a path: {problem.message}", problem.field) from None


def _allowed(values: object, field: str) -> set[str]:
    listed = values if isinstance(values, list) else [values]
    if not listed or any(isinstance(value, dict) for value in listed):
        raise Invalid(
            "each path needs a value or a list of values, as in {value.type: paid}", field
        )
    # Compared as text, because keys and headers are text whatever YAML makes of `version: 2`.
    return set(map(as_text, listed))
