"""Finding a server's authorization server and its endpoints, by RFC 9728 and RFC 8414."""

import contextlib
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx2

import aifn

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Metadata(NamedTuple):
    """What the two servers publish about signing in."""

    resource: str
    scope: str
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    registration_endpoint: str | None
    auth_methods: list[str]


async def discover(
    http: httpx2.AsyncClient, url: str, challenge: dict[str, str], *, must_exist: bool
) -> Metadata:
    """Read the metadata. A server of 2025-03-26 has none of its own, and is the issuer itself."""
    origin, path = _split(url)
    known = f"{origin}/.well-known/oauth-protected-resource"
    own = await _first(http, [challenge.get("resource_metadata"), known + path, known])
    resource = str(own.get("resource", origin + path))
    if not f"{origin}{path}/".startswith("".join(_split(resource)) + "/"):
        raise aifn.AifnError("its OAuth metadata is that of another server")
    issuer = next(iter(own.get("authorization_servers") or ()), origin)
    base, tail = _split(issuer)
    places = [
        f"{base}/.well-known/oauth-authorization-server{tail}",
        f"{base}/.well-known/openid-configuration{tail}",
        f"{base}{tail}/.well-known/openid-configuration",
    ]
    found = await _first(http, places)
    if not found and (own or (must_exist and not await _has_default_endpoints(http, base))):
        raise aifn.AifnError("it answered 401, and offers no OAuth; give it a key in `headers`")
    authorization, token, registration = [
        _secure(found.get(f"{name}_endpoint") if found else f"{base}/{default}")
        for name, default in (
            ("authorization", "authorize"),
            ("token", "token"),
            ("registration", "register"),
        )
    ]
    return Metadata(
        resource,
        " ".join(own.get("scopes_supported") or ()),
        found.get("issuer", issuer),
        authorization,
        token,
        registration,
        found.get("token_endpoint_auth_methods_supported") or ["client_secret_basic"],
    )


async def _has_default_endpoints(http: httpx2.AsyncClient, base: str) -> bool:
    """A server that only wants a key answers 401 everywhere."""
    return (await http.get(f"{base}/register")).status_code not in (401, 403)


def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower(), parts.path.rstrip("/")


async def _first(http: httpx2.AsyncClient, urls: list[Any]) -> dict[str, Any]:
    for url in dict.fromkeys(filter(None, urls)):
        response = await http.get(url)
        with contextlib.suppress(ValueError):
            if response.is_success and isinstance(found := response.json(), dict):
                return found
    return {}


def _secure(url: Any) -> Any:
    parts = urlsplit(str(url))
    if (
        url
        and parts.scheme != "https"
        and (parts.scheme != "http" or parts.hostname not in _LOOPBACK)
    ):
        raise aifn.AifnError(f"its OAuth endpoint at {parts.hostname} does not use HTTPS")
    return url or ""
