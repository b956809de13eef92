"""Errors as HTTP carries them (RFC 9457)."""

from msgspec import Struct

from .errors import Conflict, FaninError, Forbidden, Invalid, NotFound, Stale, TooLarge, Unavailable

STATUSES: dict[type[FaninError], int] = {
    TooLarge: 413,
    Invalid: 422,
    NotFound: 404,
    Stale: 412,
    Conflict: 409,
    Forbidden: 403,
    Unavailable: 503,
}


class Problem(Struct, omit_defaults=True):
    """`field` is the path to the part of the request that is wrong. A failed command adds its reply."""

    type: str
    title: str
    status: int
    detail: str
    field: str | None = None

    def as_error(self) -> FaninError:
        kinds = {status: kind for kind, status in STATUSES.items()} | {401: Forbidden}
        kind = kinds.get(self.status, Unavailable if self.status >= 500 else FaninError)
        if issubclass(kind, Invalid):
            return kind(self.detail.removeprefix(f"{self.field}: "), self.field)
        return kind(self.detail, self.field)
