"""A deployment's settings. Each has a `FANIN_*` variable and a flag of the same name."""

import re
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..schemas.errors import Misconfigured
from ..schemas.topics import Topics

DEFAULT_SHARDS = 12
MAX_SHARDS = 1024


@dataclass(frozen=True)
class Settings:
    kafka: str | None = None
    redis: str | None = None
    kafka_config: Path | None = None
    prefix: str = "fanin"
    # None takes the deployment's own count, or the default for a new deployment.
    shards: int | None = None
    data: Path = Path("fanin-data")
    owner_id: str = "default"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", self.prefix):
            raise Misconfigured("FANIN_PREFIX must be 1 to 128 letters, digits, '.', '_' or '-'")
        if self.shards is not None and not 1 <= self.shards <= MAX_SHARDS:
            raise Misconfigured(f"FANIN_SHARDS must be from 1 to {MAX_SHARDS}")

    def __repr__(self) -> str:
        # The Redis URL may hold a password.
        return f"Settings(kafka={self.kafka!r}, prefix={self.prefix!r})"

    @cached_property
    def topics(self) -> Topics:
        return Topics(self.prefix)


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000
