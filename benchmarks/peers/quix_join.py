"""The join in Quix Streams, exactly once. Arguments: servers, input, output, folder, seconds a commit.

The input is one topic of keyed events; or two, with a comma between, whose records have no key.
"""

import sys

from quixstreams import Application
from wire import execution_in, join, read_event, read_record

servers, source, target, folder, commit_s = sys.argv[1:]
app = Application(
    broker_address=servers,
    consumer_group=f"{target}-app",
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=float(commit_s),
    state_dir=folder,
    loglevel="WARNING",
)


def step(value, state):
    to_store, result = join(state.get("join"), read(value))
    if to_store is not None:
        state.set("join", to_store)
    return result


first, *second = (
    app.dataframe(app.topic(own, value_deserializer="bytes")) for own in source.split(",")
)
if second:
    as_bytes = {"value_serializer": "bytes", "value_deserializer": "bytes"}
    as_text = {"key_serializer": "str", "key_deserializer": "str"}
    read = read_record
    events = first.concat(*second).group_by(execution_in, "execution", **as_bytes, **as_text)
else:
    read, events = read_event, first
events.apply(step, stateful=True).filter(bool).to_topic(
    app.topic(target, value_serializer="bytes", key_serializer="str" if second else "bytes")
)
app.run()
