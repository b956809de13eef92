"""The changes of steps that are stored together. Each step sees those before it."""

from typing import final

from .state import Changes, is_timed
from .step import Step


@final
class Unstored:
    def __init__(self) -> None:
        self.changes: Changes = {}
        # The bytes of all that the steps have made, with their outputs.
        self.size = 0
        # Entries that the store lacks. If one ends before it is stored, there is nothing to delete.
        self._created: set[bytes] = set()

    def recall(self, step: Step, keys: list[bytes]) -> list[bytes]:
        """Give the step the values that earlier ones have changed. Returns the other keys."""
        others = []
        for key in keys:
            if key in self.changes:
                step.loaded[key] = self.changes[key]
            else:
                others.append(key)
        return others

    def add(self, step: Step) -> None:
        changes, created = self.changes, self._created
        self.size += step.size
        for key, value in step.changes.items():
            if value is not None:
                if is_timed(key) and step.loaded.get(key, b"") is None and key not in changes:
                    created.add(key)
                changes[key] = value
                self.size += len(value)
            elif key in created:
                created.remove(key)
                del changes[key]
            else:
                changes[key] = None
