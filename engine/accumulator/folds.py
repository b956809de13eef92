"""A merge's values, folded into one as they come. Applying the fold equals applying each in turn."""

from decimal import Context, Decimal, Inexact, InvalidOperation

import msgspec
from msgspec import Raw, Struct

from ...schemas.commands import Code, Operation, is_number
from ...schemas.jsontext import dumps
from ...schemas.limits import MAX_DIGITS, MAX_VALUE_BYTES

# Room for a sum of more values than could ever be sent.
_EXACT = Context(prec=2 * MAX_DIGITS + 30, traps=[Inexact, InvalidOperation])
_SMALLEST = Decimal(f"1e-{MAX_DIGITS}")
_split_object = msgspec.json.Decoder(dict[str, Raw]).decode


class Refused(Exception):
    def __init__(self, code: Code, message: str) -> None:
        self.code = code
        self.message = message


class Patch(Struct, array_like=True):
    """Fields to set. Each is JSON text, or a further patch.

    `replaces` marks a subtree whose earlier content an earlier value deleted or overwrote. Without
    it, `{"a": null}` and then `{"a": {"b": 1}}` would fold into a patch that keeps the rest of `a`.
    """

    fields: dict[str, "Patch | bytes"] = {}
    replaces: bool = False


class Fold(Struct, array_like=True):
    operation: Operation
    minimum: Decimal | None = None
    count: int = 0
    total: Decimal = Decimal(0)
    patch: Patch | None = None
    # No less than the patch takes as JSON.
    size: int = 0

    def add(self, value: bytes) -> None:
        """Raises `Refused`, and then stays as it was."""
        if self.operation in ("increment", "decrement"):
            self.total = _EXACT.add(self.total, number(value, "the value"))
        else:
            self._add_object(value)
        self.count += 1

    def gathered(self) -> bytes:
        return _written(self.total) if self.patch is None else _as_json(self.patch)

    def applied_to(self, stored: bytes | None) -> bytes:
        """The new value. Raises `Refused`."""
        if self.patch is None:
            return self._new_number(stored)
        if stored is not None and not stored.startswith(b"{"):
            raise Refused("wrong_type", "the stored value is not an object")
        value = _apply(self.patch, stored, null_deletes=self.operation == "merge_patch")
        if len(value) > MAX_VALUE_BYTES:
            raise Refused(
                "too_large", f"the new value would take more than {MAX_VALUE_BYTES:,} bytes"
            )
        return value

    def _new_number(self, stored: bytes | None) -> bytes:
        change = _EXACT.add if self.operation == "increment" else _EXACT.subtract
        result = change(number(stored or b"0", "the stored value"), self.total)
        if result and result.adjusted() >= MAX_DIGITS:
            raise Refused("too_large", f"the new number would have more than {MAX_DIGITS} digits")
        if self.minimum is not None and result < self.minimum:
            raise Refused(
                "below_min", f"the new number would be {result:f}, below {self.minimum:f}"
            )
        return _written(result)

    def _add_object(self, value: bytes) -> None:
        if not value.startswith(b"{"):
            raise Refused("wrong_type", "the value is not an object")
        patch, size = self.patch or Patch(), self.size + len(value)
        near_limit = size > MAX_VALUE_BYTES
        if near_limit:
            patch = _copy(patch)
        _compose(patch, value, deep=self.operation == "merge_patch")
        if near_limit and (size := len(_as_json(patch))) > MAX_VALUE_BYTES:
            raise Refused(
                "too_large", f"the merge would gather more than {MAX_VALUE_BYTES:,} bytes"
            )
        self.patch, self.size = patch, size


def number(text: bytes, what: str) -> Decimal:
    if not is_number(text):
        raise Refused("wrong_type", f"{what} is not a number")
    if len(text) <= MAX_DIGITS and b"e" not in text and b"E" not in text:
        return Decimal(text.decode())
    try:
        value = _EXACT.quantize(Decimal(text.decode()), _SMALLEST)
        if not value or value.adjusted() < MAX_DIGITS:
            return _EXACT.normalize(value)
    except ArithmeticError:
        pass
    raise Refused("too_large", f"{what} has more than {MAX_DIGITS} digits on a side of the point")


def _written(value: Decimal) -> bytes:
    return format(value if value else value.copy_abs(), "f").encode()


def _compose(patch: Patch, value: bytes | Raw, *, deep: bool) -> None:
    for name, raw in _split_object(value).items():
        if not deep or memoryview(raw)[0] != ord("{"):
            patch.fields[name] = bytes(raw)
            continue
        inner = patch.fields.get(name)
        if not isinstance(inner, Patch):
            inner = patch.fields[name] = Patch(replaces=inner is not None)
        _compose(inner, raw, deep=True)


def _apply(patch: Patch, target: bytes | Raw | None, *, null_deletes: bool) -> bytes:
    keeps = target is not None and not patch.replaces and memoryview(target)[0] == ord("{")
    fields = _split_object(target) if target is not None and keeps else {}
    for name, change in patch.fields.items():
        if isinstance(change, Patch):
            fields[name] = Raw(_apply(change, fields.get(name), null_deletes=null_deletes))
        elif null_deletes and change == b"null":
            fields.pop(name, None)
        else:
            fields[name] = Raw(change)
    return dumps(fields)


def _as_json(patch: Patch) -> bytes:
    return _apply(patch, None, null_deletes=False)


def _copy(patch: Patch) -> Patch:
    fields = {n: _copy(f) if isinstance(f, Patch) else f for n, f in patch.fields.items()}
    return Patch(fields, patch.replaces)
