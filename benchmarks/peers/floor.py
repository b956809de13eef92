"""No join at all: aiokafka copying records in transactions. Arguments: servers, input, output."""

import asyncio
import gc
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def copy(servers, source, target, *_):
    consumer = AIOKafkaConsumer(
        source,
        bootstrap_servers=servers,
        group_id=f"{target}-app",
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="earliest",
    )
    producer = AIOKafkaProducer(
        bootstrap_servers=servers, transactional_id=target, max_batch_size=900_000
    )
    async with consumer, producer:
        while True:
            if fetched := await consumer.getmany(timeout_ms=100):
                async with producer.transaction():
                    sent = [
                        await future
                        for p, own in fetched.items()
                        for future in send(producer, target, p, own)
                    ]
                    await asyncio.gather(*sent)
                    positions = {
                        partition: own[-1].offset + 1 for partition, own in fetched.items()
                    }
                    await producer.send_offsets_to_transaction(positions, f"{target}-app")


def send(producer, topic, partition, records):
    batch = producer.create_batch()
    for record in records:
        while batch.append(key=record.key, value=record.value, timestamp=None) is None:
            yield producer.send_batch(batch, topic, partition=partition.partition)
            batch = producer.create_batch()
    yield producer.send_batch(batch, topic, partition=partition.partition)


gc.set_threshold(50_000)
asyncio.run(copy(*sys.argv[1:]))
