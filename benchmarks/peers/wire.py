"""Events and results for the peers in Python, with the same fast JSON library as fanin's."""

import msgspec


class Event(msgspec.Struct, rename="camel"):
    execution_id: str
    node_id: str
    payload: msgspec.Raw


read_event = msgspec.json.Decoder(Event).decode
ENDED = ""


def execution_in(value):
    return read_event(value).execution_id


def read_record(value):
    """One on a user's topic, whose whole value is its payload."""
    event = read_event(value)
    event.payload = msgspec.Raw(value)
    return event


def join(stored, event):
    """What to store now, if anything, and the result, if there is one. It leaves timeouts out."""
    if stored is None:
        return event.node_id + bytes(event.payload).decode(), None
    if stored == ENDED or stored[0] == event.node_id:
        return None, None
    branches = [(stored[0], msgspec.Raw(stored[1:])), (event.node_id, event.payload)]
    result = {
        "mergeNodeId": "checkout",
        "executionId": event.execution_id,
        "outcome": "merged",
        "branches": [
            {"webhookId": name, "status": "success", "payload": raw} for name, raw in branches
        ],
    }
    return ENDED, msgspec.json.encode(result)
