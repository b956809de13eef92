"""Receipts, by which any process can tell whether a batch of commands has been replied to.

The batch shares one correlation header. Nothing reads the replies until somebody asks, so a receipt
that is never used costs only that header.
"""

import asyncio
from contextlib import closing, suppress
from typing import Annotated

from msgspec import Meta, Struct

from ...backends.kafka.broker import KafkaBroker
from ...engine.records import header
from ...schemas.commands import CORRELATION_HEADER

# A reply is stamped by a worker's estimate of the brokers' clock, which may be a little behind.
CLOCK_SKEW_MS = 250

_Natural = Annotated[int, Meta(ge=0, lt=2**62)]


class Receipt(Struct, array_like=True):
    correlation: bytes
    commands: _Natural
    appended_ms: _Natural


async def replied(broker: KafkaBroker, receipt: Receipt, wait_s: float) -> bool:
    missing = receipt.commands
    with suppress(TimeoutError), closing(broker.reader()) as reader:
        async with asyncio.timeout(wait_s):
            partitions = await broker.all_partitions([broker.topics.replies])
            positions = await broker.offsets_at(partitions, receipt.appended_ms - CLOCK_SKEW_MS)
            while missing > 0:
                for fetched in await reader.fetch(positions, wait_s, None):
                    positions[fetched.partition] = fetched.resume_at
                    missing -= sum(
                        header(record.headers, CORRELATION_HEADER) == receipt.correlation
                        for record in fetched.records
                    )
    return missing <= 0
