"""Bearer tokens and their roles."""

import hashlib
import hmac
import os
import secrets
from enum import IntEnum
from pathlib import Path

from ..schemas.errors import Forbidden, Misconfigured


class Role(IntEnum):
    """Each role may do all that those below it may."""

    READ = 1
    WRITE = 2
    ADMIN = 3

    def require(self, needed: "Role") -> None:
        if self < needed:
            raise Forbidden(f"this needs a token with the role {needed.name.lower()}")


class Tokens:
    def __init__(self, listed: str) -> None:
        self._roles: list[tuple[bytes, Role]] = []
        for number, entry in enumerate(filter(str.strip, listed.split(",")), 1):
            token, _, role = (part.strip() for part in entry.rpartition(":"))
            if not token or role.upper() not in Role.__members__:
                # The entry itself is a secret.
                problem = f"entry {number} must be token:role, with the role read, write or admin"
                raise Misconfigured(f"FANIN_TOKENS: {problem}")
            self._roles.append((_digest(token), Role[role.upper()]))
        if not self._roles:
            raise Misconfigured("FANIN_TOKENS lists no token")

    def role_of(self, authorization: str) -> Role | None:
        """Takes the same time whichever token is given, however long and however nearly right."""
        scheme, _, token = authorization.partition(" ")
        given = _digest(token.strip())
        roles = [role for digest, role in self._roles if hmac.compare_digest(digest, given)]
        return max(roles, default=None) if scheme.lower() == "bearer" else None


def stored_token(path: Path) -> str:
    """The token in this file, which is made on first use for its owner's eyes only."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(
        path, "a+", encoding="utf-8-sig", opener=lambda p, flags: os.open(p, flags, 0o600)
    ) as file:
        file.seek(0)
        if not (token := file.read().strip()):
            token = secrets.token_hex(24)
            os.write(file.fileno(), f"{token}\n".encode())
            os.fsync(file.fileno())
    return token


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
