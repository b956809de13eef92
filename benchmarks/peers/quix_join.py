"""The join in Quix Streams, exactly once. Arguments: servers, input, output, folder, seconds a commit."""

import sys

from quixstreams import Application
from wire import join, read_event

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
    to_store, result = join(state.get("join"), read_event(value))
    if to_store is not None:
        state.set("join", to_store)
    return result


events = app.dataframe(app.topic(source, value_deserializer="bytes"))
events.apply(step, stateful=True).filter(bool).to_topic(app.topic(target, value_serializer="bytes"))
app.run()
