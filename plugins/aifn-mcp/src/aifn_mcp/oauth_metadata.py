"""Finding a server's authorization server and its endpoints, by RFC 9728 and RFC 8414."""

import contextlib
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx2

import aifn

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MOST_REDIRECTS = 5


class Metadata(NamedTuple):
    """What the two servers publish about signing in."""

    resource: str
    scopes: list[str]
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    registration_endpoint: str
    auth_methods: list[str]
    has_pkce: bool
    promises_iss: bool


async def discover(
    http: httpx2.AsyncClient, url: str, challenge: dict[str, str], *, is_expected: bool
) -> Metadata | None:
    """Read and check the metadata. Return `None` if nothing shows that the server has OAuth."""
    origin, path = _split(url)
    known = f"{origin}/.well-known/oauth-protected-resource"
    named = challenge.get("resource_metadata")
    own = await _first(http, [named, known + path, known], "authorization_servers")
    resource = str(own.get("resource", origin + path))
    if not f"{origin}{path}/".startswith("".join(_split(resource)) + "/"):
        raise aifn.AifnError("its OAuth metadata is that of another server")
    # A server of 2025-03-26 has no metadata of its own, and is the issuer itself.
    issuer = next(iter(_texts(own, "authorization_servers")), origin)
    found = await _of_issuer(http, issuer)
    if found:
        _check_issuer(found.get("issuer"), issuer, is_named=bool(own))
    elif own or named:
        whose = f"its authorization server {issuer:.100}" if own else "it"
        raise aifn.AifnError(f"{whose} publishes no OAuth metadata at its own origin")
    elif is_expected or await _has_default_endpoints(http, origin):
        found = _defaults(origin)
    else:
        return None
    return Metadata(
        resource,
        _texts(own, "scopes_supported"),
        found["issuer"],
        _secure(found.get("authorization_endpoint")),
        _secure(found.get("token_endpoint")),
        _secure(found.get("registration_endpoint")),
        _texts(found, "token_endpoint_auth_methods_supported") or ["client_secret_basic"],
        has_pkce="S256" in _texts(found, "code_challenge_methods_supported"),
        promises_iss=found.get("authorization_response_iss_parameter_supported") is True,
    )


async def _of_issuer(http: httpx2.AsyncClient, issuer: str) -> dict[str, Any]:
    base, tail = _split(issuer)
    places = [
        f"{base}/.well-known/oauth-authorization-server{tail}",
        f"{base}/.well-known/openid-configuration{tail}",
        f"{base}{tail}/.well-known/openid-configuration",
    ]
    return await _first(http, places, "token_endpoint")


def _check_issuer(published: object, expected: str, *, is_named: bool) -> None:
    """Compare them as text, but for a slash after the host. An unnamed issuer may have any path."""
    origin, path = _split(expected)
    spellings = [expected] if path else [expected.rstrip("/"), expected.rstrip("/") + "/"]
    if published not in spellings and (is_named or _split(str(published))[0] != origin):
        raise aifn.AifnError(
            f"the metadata of its authorization server must have the issuer {expected!r:.100}, "
            f"and has {published or 'none'!r:.100}"
        )


def _defaults(origin: str) -> dict[str, Any]:
    """Return what 2025-03-26 lays down for a server that publishes nothing."""
    return {
        "issuer": origin,
        "authorization_endpoint": f"{origin}/authorize",
        "token_endpoint": f"{origin}/token",
        "registration_endpoint": f"{origin}/register",
        "code_challenge_methods_supported": ["S256"],
    }


async def _has_default_endpoints(http: httpx2.AsyncClient, origin: str) -> bool:
    """A server that only wants a key answers 401 everywhere."""
    return (await http.get(f"{origin}/register")).status_code not in (401, 403)


def _split(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower(), parts.path.rstrip("/")


def _texts(document: dict[str, Any], key: str) -> list[str]:
    value = document.get(key) or []
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise aifn.AifnError(f"{key} in its OAuth metadata is not a list of strings")
    return value


async def _first(http: httpx2.AsyncClient, urls: list[Any], key: str) -> dict[str, Any]:
    """Return the first document that has a key. An outage is not taken for an absence."""
    outage = None
    for url in dict.fromkeys(filter(None, urls)):
        response = await _get_within_origin(http, url)
        outage = response.status_code if response.is_server_error else outage
        with contextlib.suppress(ValueError):
            found = response.json()
            if response.is_success and isinstance(found, dict) and found.get(key):
                return found
    if outage:
        raise aifn.AifnError(f"its OAuth metadata cannot be read (HTTP {outage})")
    return {}


async def _get_within_origin(http: httpx2.AsyncClient, url: str) -> httpx2.Response:
    response = await http.get(url)
    for _ in range(_MOST_REDIRECTS):
        following = response.next_request
        if following is None or following.url.origin != response.url.origin:
            break
        response = await http.send(following)
    return response


def _secure(url: object) -> str:
    parts = urlsplit(str(url))
    is_local = parts.scheme == "http" and parts.hostname in LOOPBACK
    if url and parts.scheme != "https" and not is_local:
        raise aifn.AifnError(f"its OAuth endpoint at {parts.hostname} does not use HTTPS")
    return str(url or "")
