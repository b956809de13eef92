"""How far a shard has got. It is an entry of the shard's state, and the last of each transaction."""

from msgspec import Struct, msgpack

from ..engine.step import DueEntry
from .ports import Partition

CHECKPOINT_KEY = b"checkpoint"


class MigrationPass(Struct, array_like=True):
    """A pass over an index after a change of nodes."""

    version: int
    after: DueEntry | None = None
    done: bool = False


class Checkpoint(Struct, array_like=True, tag=1):
    positions: dict[Partition, int] = {}
    # The revision of the nodes whose topics these positions take into account.
    revision: int = 0
    # Where a partition is being read again for one subscription, the offsets that others are at.
    floors: dict[Partition, dict[str, int]] = {}
    migrations: dict[bytes, MigrationPass] = {}

    def snapshot(self) -> "Checkpoint":
        """A copy that stays as it is now."""
        floors = {partition: dict(own) for partition, own in self.floors.items()}
        return Checkpoint(dict(self.positions), self.revision, floors, dict(self.migrations))

    def follows(self, earlier: "Checkpoint") -> bool:
        return self.revision >= earlier.revision


encode_checkpoint = msgpack.Encoder().encode
_decode = msgpack.Decoder(Checkpoint).decode


def decode_checkpoint(value: bytes | None) -> Checkpoint:
    return _decode(value) if value else Checkpoint()
