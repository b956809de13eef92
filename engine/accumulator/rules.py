"""The accumulator as the loop sees it: route a batch, ask for its state, and run the machine."""

from collections.abc import Sequence
from typing import NamedTuple

from ...schemas.commands import Command, parse_command, refusal
from ...schemas.errors import Invalid
from ...schemas.jsontext import dumps
from ...schemas.topics import Topics
from ..records import Output, Record, home
from ..state import time_of
from ..step import FULL_STEP_BYTES, DueEntry, Loads, Migration, Step
from . import stored
from .answers import correlation
from .machine import Machine, keys_of_command, keys_of_message
from .stored import Envelope, Message


class _AtHome(NamedTuple):
    command: Command
    envelope: Envelope


class _Elsewhere(NamedTuple):
    shard: int
    envelope: Envelope


class AccumulatorRules:
    def __init__(self, topics: Topics) -> None:
        self._topics = topics

    def take(self, step: Step, records: list[Record]) -> Loads:
        machine = Machine(step, self._topics)
        routed = [self._route(step, record) for record in records]
        needs = [_keys(item) for item in routed]
        wanted = list({key: None for keys in needs for key in keys})
        yield from step.prefetch(wanted)
        complete = len(step.loaded) == len(wanted)
        for record, item, keys in zip(records, routed, needs, strict=True):
            if step.taken and (step.size > FULL_STEP_BYTES or not (complete or step.has(keys))):
                break
            if not complete:
                yield from step.need(keys)
            if isinstance(item, _AtHome):
                yield from machine.execute(*item, record.source if item.command.op == "end" else "")
            elif isinstance(item, _Elsewhere):
                step.forward(item.shard, stored.encode(item.envelope))
            elif isinstance(item, Output):
                step.publish(item)
            else:
                yield from machine.receive(item)
            step.taken += 1
        machine.merges.write_back()

    def fire(self, step: Step, due: Sequence[DueEntry]) -> Loads:
        machine = Machine(step, self._topics)
        yield from step.prefetch([key for _, key in due])

        def started(entry: DueEntry) -> tuple[int, ...]:
            merge = machine.merges.find(stored.name_in(entry[1])) if _is_merge(entry[1]) else None
            return (entry[0], merge.started_at, merge.offset) if merge else (entry[0],)

        # Merges that fall due together stop in the order in which they started.
        for moment, key in sorted((entry for entry in due if entry[1] in step.loaded), key=started):
            if step.size > FULL_STEP_BYTES:
                break
            if not _is_merge(key):
                end = stored.decode_end(step.require(key))
                if (yield from machine.end_flow(end)):
                    step.changes[key] = None
                else:
                    step.schedule(key, moment, stored.encode(end))
            elif merge := machine.merges.find(merge_id := stored.name_in(key)):
                yield from machine.stop_by_itself(merge_id, merge, time_of(moment))
            step.taken += 1
        machine.merges.write_back()

    def migrations(self) -> list[Migration]:
        return []

    def nodes_feeding(self, index: bytes) -> list[str]:
        return []

    def _route(self, step: Step, record: Record) -> _AtHome | _Elsewhere | Output | Message:
        if record.topic != self._topics.commands:
            message = stored.decode_message.decode(record.value or b"")
            return (
                _AtHome(parse_command(message.text), message)
                if isinstance(message, Envelope)
                else message
            )
        headers = record.headers and correlation(record.headers)
        envelope = Envelope(record.at, record.offset, record.value or b"", headers)
        try:
            command = parse_command(envelope.text)
        except Invalid as problem:
            reply = refusal(envelope.text, problem)
            key = reply.merge_id.encode() if reply.merge_id else None
            return Output(self._topics.replies, key, dumps(reply), headers)
        shard = home(command.home_key, step.shards)
        return _AtHome(command, envelope) if shard == step.shard else _Elsewhere(shard, envelope)


def _keys(item: _AtHome | _Elsewhere | Output | Message) -> list[bytes]:
    if isinstance(item, _AtHome):
        return keys_of_command(item.command)
    return [] if isinstance(item, _Elsewhere | Output) else keys_of_message(item)


def _is_merge(key: bytes) -> bool:
    return key.startswith(b"M")
