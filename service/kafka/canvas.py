"""Where nodes stand on the console's canvas: a compacted topic, which nothing else has to read."""

import msgspec

from ...backends.kafka import provision
from ...backends.kafka.broker import KafkaBroker
from ...backends.ports import Partition
from ...backends.shared_call import SharedCall
from ...schemas.jsontext import dumps
from ...schemas.nodes import Position
from .searching import between

_POSITION = msgspec.json.Decoder(Position)


class Canvas:
    def __init__(self, broker: KafkaBroker) -> None:
        self._broker = broker
        self._partition = Partition(broker.topics.canvas, 0)
        self._positions: dict[str, Position] = {}
        self._offset = 0
        self._read_to_end = SharedCall(self._read_all)

    async def positions(self) -> dict[str, Position]:
        await self._read_to_end()
        return self._positions

    async def set(self, node_id: str, position: Position) -> None:
        wanted = {self._partition.topic: provision.canvas_spec()}
        await provision.create_missing(self._broker.cluster, wanted)
        await self._broker.append(self._partition, node_id.encode(), dumps(position))

    async def _read_all(self) -> None:
        broker, partition = self._broker, self._partition
        # The first drag makes the topic.
        if not (await broker.partitions([partition.topic])).get(partition.topic):
            return
        end = (await broker.high_watermarks([partition]))[partition]
        async for record in between(
            broker, partition, self._offset if self._offset <= end else 0, end
        ):
            self._positions[(record.key or b"").decode()] = _POSITION.decode(record.value or b"")
        self._offset = end
