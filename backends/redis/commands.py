"""Commands of thousands of arguments, in Redis's protocol. hiredis would want a list of them first."""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64

from ...engine.varints import write_decimal

_NAME_AND_KEY: Final = 2
_END: Final = b"\r\n"


@final
class Command:
    def __init__(self, *words: bytes) -> None:
        self._out = BytesWriter()
        self.count = 0
        for word in words:
            self.add(word)

    def add(self, argument: bytes) -> None:
        self._begin(len(argument))
        self._out.write(argument)

    def add_number(self, number: i64) -> None:
        """It must not be negative."""
        digits: i64 = 1
        rest = number
        while rest > 9:
            rest //= 10
            digits += 1
        self._begin(digits)
        write_decimal(self._out, number)

    def packed(self) -> bytes:
        return b"".join([b"*%d" % self.count, self._out.getvalue(), _END])

    def _begin(self, length: i64) -> None:
        self._out.write(b"\r\n$")
        write_decimal(self._out, length)
        self._out.write(_END)
        self.count += 1


@final
class Edit:
    """A command that takes members out of a key, and one that then puts members in."""

    def __init__(self, key: bytes, remove: bytes, add: bytes) -> None:
        self.removing = Command(remove, key)
        self.adding = Command(add, key)

    def set(self, field: bytes, value: bytes | None) -> None:
        if value is None:
            self.removing.add(field)
        else:
            self.adding.add(field)
            self.adding.add(value)

    def packed(self) -> list[bytes]:
        return [c.packed() for c in (self.removing, self.adding) if c.count > _NAME_AND_KEY]
