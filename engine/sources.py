"""The life of a source: a topic that workers read.

No single answer from a broker is trusted to say that a topic has gone: one that has just started
knows of no topic at all. So absence is only doubt, which holds timeouts and moves no position, until
it has lasted. And a topic is known by its id, not its name: only a new id makes a shard start again.

The reader, the round, the sweep and `doctor` all go by the tables here.
"""

from enum import Enum, auto
from typing import NamedTuple

# So long must the brokers keep giving one answer before it is taken as final.
PATIENCE_S = 30.0


class Answer(Enum):
    """What the brokers say of a topic, taken together."""

    PRESENT = auto()
    ABSENT = auto()
    DENIED = auto()
    # They disagree, or too few of them answer.
    UNSURE = auto()


class Observation(NamedTuple):
    """The id is empty from a broker before Kafka 2.8. A denied topic may still be described."""

    answer: Answer
    topic_id: bytes = b""
    partitions: int = 0


class State(Enum):
    """The values are stored in checkpoints."""

    NEVER_SEEN = 0
    PRESENT = 1
    IN_DOUBT = 2
    GONE = 3
    DENIED = 4
    WITHDRAWN = 5


class Hold(Enum):
    """What a source does to the timeouts of a node that reads it."""

    NONE = auto()
    UNTIL_READ = auto()
    HELD = auto()


class Effects(NamedTuple):
    is_read: bool
    # For a node that reads it now, and for one that reads it only for joins on its old versions.
    on_current: Hold
    on_old: Hold
    words: str


_NEXT_STATE = {
    # The answer: the state at first, and once it has lasted.
    Answer.PRESENT: (State.PRESENT, State.PRESENT),
    Answer.UNSURE: (State.IN_DOUBT, State.IN_DOUBT),
    Answer.ABSENT: (State.IN_DOUBT, State.GONE),
    Answer.DENIED: (State.DENIED, State.WITHDRAWN),
}

_EFFECTS = {
    State.NEVER_SEEN: Effects(False, Hold.NONE, Hold.NONE, "does not exist yet"),
    State.PRESENT: Effects(True, Hold.UNTIL_READ, Hold.UNTIL_READ, "is there"),
    State.IN_DOUBT: Effects(True, Hold.HELD, Hold.HELD, "is missing, or brokers disagree on it"),
    State.GONE: Effects(False, Hold.NONE, Hold.NONE, "has been deleted"),
    State.DENIED: Effects(False, Hold.HELD, Hold.HELD, "may not be read by the workers"),
    # An input was moved and the old rights taken away. Its old joins would otherwise never end.
    State.WITHDRAWN: Effects(False, Hold.HELD, Hold.NONE, "may not be read by the workers"),
}


class Source(NamedTuple):
    """What one process knows of a topic. The id and the count are those last seen."""

    state: State = State.IN_DOUBT
    was_seen: bool = False
    topic_id: bytes = b""
    partitions: int = 0
    # The latest answer, and when it was first and last given, in seconds on any one clock.
    answer: Answer = Answer.UNSURE
    since_s: float = 0
    heard_s: float = 0

    @property
    def effects(self) -> Effects:
        return _EFFECTS[self.state]

    @property
    def sight(self) -> tuple[State, bytes, int]:
        """All that a reader acts on."""
        return self.state, self.topic_id, self.partitions

    def after(self, seen: Observation, now_s: float) -> "Source":
        # Two restarts of a broker, with this process paused between them, are not one long absence.
        unbroken = seen.answer is self.answer and now_s - self.heard_s < PATIENCE_S / 2
        since_s = self.since_s if unbroken else now_s
        state = _NEXT_STATE[seen.answer][now_s - since_s >= PATIENCE_S]
        if seen.answer is Answer.ABSENT and not self.was_seen:
            state = State.NEVER_SEEN
        known = seen if seen.partitions else self
        was_seen = self.was_seen or seen.partitions > 0
        return Source(
            state, was_seen, known.topic_id, known.partitions, seen.answer, since_s, now_s
        )

    def remembered(self) -> "Source":
        """Once a checkpoint or a write of nodes has shown that the topic did exist."""
        state = State.IN_DOUBT if self.state is State.NEVER_SEEN else self.state
        return self._replace(state=state, was_seen=True)


class Move(Enum):
    """What a shard does with its positions in a source."""

    GO_ON = auto()
    # Keep them, and note the id that they belong to.
    ADOPT = auto()
    # Keep them, in case the topic is back after all, and report a gap.
    GIVE_UP = auto()
    # Read from the start, and report a gap unless that was done on giving up.
    START_AGAIN = auto()
    # Go back to where the log ends now, and report a gap.
    GO_TO_END = auto()


def move_for(source: Source, topic_id: bytes | None, *, given_up: bool, is_own: bool) -> Move:
    """`topic_id` is the one in the shard's checkpoint: None if it has never seen the topic."""
    if source.state is State.GONE and not given_up:
        return Move.GIVE_UP
    if source.state is not State.PRESENT:
        return Move.GO_ON
    if topic_id and source.topic_id:
        if topic_id != source.topic_id:
            return Move.START_AGAIN
    elif given_up and not is_own:
        # Without ids this is a guess, and to be wrong about fanin's own topics would repeat commands.
        return Move.START_AGAIN
    return Move.ADOPT if given_up or topic_id != source.topic_id else Move.GO_ON


def move_past_the_end(topic_id: bytes | None, *, is_own: bool) -> Move:
    """For a position beyond its log's end. Without ids, that is the one sign of a remade topic."""
    return Move.GO_TO_END if topic_id or is_own else Move.START_AGAIN
