"""What happens at a value's home: it is read and written there, one command at a time."""

from msgspec import UNSET, Raw

from ...schemas.commands import OPERATIONS, Command, Reply
from ...schemas.jsontext import NULL, dumps
from ...schemas.topics import Topics
from ..records import Output
from ..state import DUE_BYTES, NEVER, timed
from ..step import Step
from .answers import fail, reply_to
from .folds import Fold, Refused, number
from .stored import Settle, value_key


def new_fold(command: Command) -> Fold:
    minimum = None if command.min is UNSET else number(bytes(command.min), "min")
    return Fold(OPERATIONS[command.operation_type or ""], minimum)


class Values:
    def __init__(self, step: Step, topics: Topics) -> None:
        self._step = step
        self._topic = topics.values

    def obey(self, command: Command, reply: Reply) -> None:
        """`get`, `set`, `delete` or `apply`. Raises `Refused`, and then has changed nothing."""
        name = command.name
        stored = self._read(name)
        if command.op == "get":
            reply.found, reply.value = stored is not None, Raw(stored) if stored else NULL
        elif command.op == "delete":
            reply.found = stored is not None
            if stored is not None:
                self._write(name, None)
        elif command.value is not UNSET:
            self._write(name, bytes(command.value))
            reply.value = command.value
        else:
            fold = new_fold(command)
            for value in command.values or ():
                fold.add(bytes(value))
            self._apply(name, fold, reply)

    def settle(self, settle: Settle) -> Reply:
        merge, order = settle.merge, settle.order
        stop = Command("stop", settle.command_id, settle.merge_id)
        reply = reply_to(stop)
        reply.auto, reply.database_id, reply.key = order is None, merge.database_id, merge.key
        try:
            self._apply(f"{merge.database_id}/{merge.key}", merge.fold, reply)
        except Refused as refused:
            fail(reply, refused.code, refused.message, order.text if order else dumps(stop))
        return reply

    def _apply(self, name: str, fold: Fold, reply: Reply) -> None:
        value = self._read(name)
        if fold.count:
            try:
                value = fold.applied_to(value)
            except Refused:
                reply.pending = Raw(fold.gathered())
                raise
            self._write(name, value)
        reply.value = Raw(value) if value else NULL

    def _read(self, name: str) -> bytes | None:
        stored = self._step.get(value_key(name))
        return stored[DUE_BYTES:] if stored else None

    def _write(self, name: str, value: bytes | None) -> None:
        self._step.changes[value_key(name)] = value and timed(NEVER, value)
        self._step.publish(Output(self._topic, name.encode(), value))
