"""The join in Faust, with a table in memory, at least once. Arguments: servers, input, output, folder."""

import sys

import faust
from wire import join, read_event

servers, source, target, folder = sys.argv[1:]
app = faust.App(
    f"{target}-app",
    broker=f"kafka://{servers}",
    datadir=folder,
    web_enabled=False,
    topic_partitions=12,
    topic_disable_leader=True,
    producer_linger=0.01,
    producer_max_batch_size=500_000,
    stream_buffer_maxsize=20_000,
)
results = app.topic(target, key_serializer="raw", value_serializer="raw")
joins = app.Table("joins")


@app.agent(app.topic(source, key_serializer="raw", value_serializer="raw"))
async def step(values):
    async for value in values:
        event = read_event(value)
        to_store, result = join(joins.get(event.execution_id), event)
        if to_store is not None:
            joins[event.execution_id] = to_store
        if result:
            await results.send(key=event.execution_id.encode(), value=result)


sys.argv[1:] = ["worker"]
app.main()
