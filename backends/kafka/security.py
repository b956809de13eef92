"""`FANIN_KAFKA_CONFIG`: TLS and SASL under librdkafka's names, turned into aiokafka's options."""

import asyncio
import inspect
import pkgutil
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any

import javaproperties
from aiokafka.abc import AbstractTokenProvider

from ...schemas.errors import Invalid, Misconfigured
from ...schemas.fields import word

TOKEN_HOOK = "sasl.oauthbearer.token.hook"

_PROTOCOLS = {name.lower(): name for name in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")}
_MECHANISMS = {n.lower(): n for n in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER")}
_SASL = {"sasl.mechanism", "sasl.mechanisms", "sasl.username", "sasl.password", TOKEN_HOOK}
_TLS = {
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.key.location",
    "ssl.key.password",
    "ssl.endpoint.identification.algorithm",
}


def security_options(path: Path | None) -> dict[str, Any]:
    if path is None:
        return {}
    try:
        found = javaproperties.loads(path.read_text(encoding="utf-8-sig"))
        return _options({name.lower(): value.strip() for name, value in found.items()})
    except (OSError, ValueError, Invalid) as error:
        raise Misconfigured(f"FANIN_KAFKA_CONFIG {path}: {error}") from None


def _options(given: dict[str, str]) -> dict[str, Any]:
    protocol = word(given.get("security.protocol", "plaintext"), _PROTOCOLS, "security.protocol")
    uses_sasl, uses_tls = protocol.startswith("SASL"), protocol.endswith("SSL")
    # Other settings, such as a provider's bootstrap.servers, are for other programs that share the file.
    for name in given:
        if name.startswith(("sasl.", "ssl.")) and name not in _SASL | _TLS:
            raise Invalid(f"not supported; fanin reads {', '.join(sorted(_SASL | _TLS))}", name)
        if (name in _SASL and not uses_sasl) or (name in _TLS and not uses_tls):
            raise Invalid(f"would be ignored, as security.protocol is {protocol}", name)
    options: dict[str, Any] = {"security_protocol": protocol}
    if uses_tls:
        options["ssl_context"] = _tls(given)
    if uses_sasl:
        options |= _sasl(given)
    return options


def _tls(given: dict[str, str]) -> ssl.SSLContext:
    field = "ssl.ca.location"
    try:
        authorities = given.get(field)
        is_folder = authorities is not None and Path(authorities).is_dir()
        context = ssl.create_default_context(
            cafile=None if is_folder else authorities,
            capath=authorities if is_folder else None,
            cadata=given.get("ssl.ca.pem"),
        )
        if certificate := given.get(field := "ssl.certificate.location"):
            key, password = given.get("ssl.key.location"), given.get("ssl.key.password", "")
            context.load_cert_chain(certificate, key, password)
    except OSError as error:
        raise Invalid(f"cannot be loaded: {error}", field) from None
    checking = given.get("ssl.endpoint.identification.algorithm", "https")
    context.check_hostname = checking.lower() != "none"
    return context


def _sasl(given: dict[str, str]) -> dict[str, Any]:
    name = given.get("sasl.mechanism") or given.get("sasl.mechanisms") or ""
    mechanism = word(name, _MECHANISMS, "sasl.mechanism")
    required = [TOKEN_HOOK] if mechanism == "OAUTHBEARER" else ["sasl.username", "sasl.password"]
    for field in required:
        if field not in given:
            raise Invalid(f"is required for {mechanism}", field)
    if mechanism != "OAUTHBEARER":
        return {
            "sasl_mechanism": mechanism,
            "sasl_plain_username": given["sasl.username"],
            "sasl_plain_password": given["sasl.password"],
        }
    try:
        hook = pkgutil.resolve_name(given[TOKEN_HOOK])
    except (ImportError, AttributeError, ValueError) as error:
        raise Invalid(f"expected module:function ({error})", TOKEN_HOOK) from None
    return {"sasl_mechanism": mechanism, "sasl_oauth_token_provider": _TokenHook(hook)}


class _TokenHook(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, hook: Callable[[], Any]) -> None:
        self._hook = hook

    async def token(self) -> str:
        try:
            made = await asyncio.to_thread(self._hook)
            return str(await made if inspect.isawaitable(made) else made)
        except Exception as error:
            raise ConnectionError(f"{TOKEN_HOOK} raised {type(error).__name__}") from None
