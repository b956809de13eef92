"""`compression.type` in `FANIN_KAFKA_CONFIG`, for all that workers write in their transactions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from aiokafka import codec

from ...schemas.fields import word
from ..properties import read_properties


class Codec(NamedTuple):
    # As a batch's attributes have it.
    number: int
    # It gives bytes, or a buffer of them.
    compress: Callable[[bytes], Any]


# Each at its quickest level, as a worker's core is what limits it.
_CODECS = {
    "none": None,
    "gzip": Codec(1, partial(codec.gzip_encode, compresslevel=1)),
    "snappy": Codec(2, codec.snappy_encode),
    "lz4": Codec(3, partial(codec.lz4_encode, level=0)),
    "zstd": Codec(4, partial(codec.zstd_encode, level=1)),
}


def chosen_codec(path: Path | None) -> Codec | None:
    return None if path is None else read_properties(path, _codec)


def _codec(given: dict[str, str]) -> Codec | None:
    # The second is librdkafka's other name for it.
    name = "compression.type" if "compression.type" in given else "compression.codec"
    return word(given.get(name, "none"), _CODECS, name)
