"""Signing in to a server that answers 401: in a browser with PKCE, or with client credentials.

Its authorization server and the endpoints are found by RFC 9728 and RFC 8414.
"""

import asyncio
import base64
import contextlib
import hashlib
import io
import os
import re
import secrets
import sys
import webbrowser
from collections.abc import AsyncGenerator, AsyncIterator
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

import httpx2

import aifn
from aifn.remote import HTTPError, keep_secret
from aifn_mcp import oauth_store
from aifn_mcp.addresses import Url
from aifn_mcp.session import Session

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MOST_REDIRECTS = 5

_SIGN_IN_SECONDS = 300
_MOST_RENEWALS = 2
_PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\nYou can go back to aifn."
_BASIC, _POST = "client_secret_basic", "client_secret_post"
_GRANTS = ("authorization_code", "client_credentials")
# Providers add these by themselves, and they permit nothing at an MCP server.
_OPENID_SCOPES = ("openid", "profile", "email", "offline_access")


class _Metadata(NamedTuple):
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


async def _discover(
    http: httpx2.AsyncClient, url: str, challenge: dict[str, str], *, is_expected: bool
) -> _Metadata | None:
    """Read and check the metadata. Return `None` if nothing shows that the server has OAuth."""
    origin, path = _origin_and_path(url)
    known = f"{origin}/.well-known/oauth-protected-resource"
    named = challenge.get("resource_metadata")
    own = await _first_document(http, [named, known + path, known], "authorization_servers")
    resource = str(own.get("resource", origin + path))
    if not f"{origin}{path}/".startswith("".join(_origin_and_path(resource)) + "/"):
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
        found = _default_endpoints(origin)
    else:
        return None
    return _Metadata(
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
    base, tail = _origin_and_path(issuer)
    places = [
        f"{base}/.well-known/oauth-authorization-server{tail}",
        f"{base}/.well-known/openid-configuration{tail}",
        f"{base}{tail}/.well-known/openid-configuration",
    ]
    return await _first_document(http, places, "token_endpoint")


def _check_issuer(published: object, expected: str, *, is_named: bool) -> None:
    """Compare them as text, but for a slash after the host. An unnamed issuer may have any path."""
    origin, path = _origin_and_path(expected)
    spellings = [expected] if path else [expected.rstrip("/"), expected.rstrip("/") + "/"]
    if published not in spellings and (is_named or _origin_and_path(str(published))[0] != origin):
        raise aifn.AifnError(
            f"the metadata of its authorization server must have the issuer {expected!r:.100}, "
            f"and has {published or 'none'!r:.100}"
        )


def _default_endpoints(origin: str) -> dict[str, Any]:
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


def _origin_and_path(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower(), parts.path.rstrip("/")


def _texts(document: dict[str, Any], key: str) -> list[str]:
    value = document.get(key) or []
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise aifn.AifnError(f"{key} in its OAuth metadata is not a list of strings")
    return value


async def _first_document(http: httpx2.AsyncClient, urls: list[Any], key: str) -> dict[str, Any]:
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
    is_local = parts.scheme == "http" and parts.hostname in _LOOPBACK
    if url and parts.scheme != "https" and not is_local:
        raise aifn.AifnError(f"its OAuth endpoint at {parts.hostname} does not use HTTPS")
    return str(url or "")


class OAuth(httpx2.Auth):
    """Sends a name's token, and gets a new one when the server asks for that.

    If the server still refuses, it raises `HTTPError`. A failure to sign in is any other error.
    """

    def __init__(self, address: Url, session: Session) -> None:
        _check_settings(address.oauth)
        self._address = address
        self._session = session
        self._lock = asyncio.Lock()
        self._may_sign_in = oauth_store.may_sign_in(address)
        self._set_scopes = (address.oauth.get("scope") or address.oauth.get("scopes", "")).split()
        self._is_connected = False
        self._stored = self._load()

    def _load(self) -> dict[str, Any]:
        stored = oauth_store.load(self._address) if self._may_sign_in else {}
        _keep_secret(stored)
        _keep_secret(stored.get("client", {}))
        return {} if self._excess(stored.get("scope")) else stored

    def _excess(self, scope: object) -> list[str]:
        """List what a token has beyond the scope that is set."""
        allowed = (*self._set_scopes, *_OPENID_SCOPES)
        words = scope if isinstance(scope, list) else str(scope or "").split()
        return [str(word) for word in words if self._set_scopes and word not in allowed]

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        # Nobody waits for the answer to a later GET or DELETE, so none is worth a sign-in.
        is_awaited = request.method == "POST" or not self._is_connected
        for renewals in range(_MOST_RENEWALS + 1):
            token = self._stored.get("access_token")
            if token:
                request.headers["Authorization"] = f"Bearer {token}"
            response = yield request
            self._is_connected |= response.is_success
            status, challenge = response.status_code, _challenge_of(response)
            if status not in (401, 403) or not is_awaited:
                return
            lacks_scope = status == 403 and challenge.get("error") == "insufficient_scope"
            can_help = renewals < _MOST_RENEWALS if lacks_scope else status == 401 and not renewals
            if not (self._may_sign_in and can_help):
                break
            async with self._lock:
                is_stale = token == self._stored.get("access_token")
                if is_stale and not await self._renew(challenge, lacks_scope=lacks_scope):
                    break
        needs = f"; it needs the scope {challenge['scope']:.100}" if "scope" in challenge else ""
        raise HTTPError(status, HTTPStatus(status).phrase + (needs if lacks_scope else ""))

    async def _renew(self, challenge: dict[str, str], *, lacks_scope: bool) -> bool:
        """Get another token. Return false if it could be no better than this one."""
        if not lacks_scope:  # A refresh token may work only once, and other processes share it.
            self._stored = self._load() or self._stored
        held = self._stored.get("scope", "").split() if lacks_scope else []
        scopes = self._set_scopes or [*dict.fromkeys(held + challenge.get("scope", "").split())]
        if lacks_scope and self._stored and {*scopes} <= {*held}:
            return False
        async with httpx2.AsyncClient(timeout=30) as http:
            is_expected = bool(self._address.oauth or self._stored)
            found = await _discover(http, self._address.url, challenge, is_expected=is_expected)
            if found is None and lacks_scope:
                return False
            if found is None:
                raise HTTPError(401, "Unauthorized; it offers no OAuth, so put a key in `headers`")
            is_same_issuer = self._stored.get("token_endpoint") == found.token_endpoint
            grants = _Grants(http, found, self._address, scopes or found.scopes)
            if self._address.oauth.get("grant") == "client_credentials":
                self._accept(await grants.by_client_credentials())
                return True  # It is cheap to get again, so it is not written down.
            may_refresh = is_same_issuer and not lacks_scope
            tokens = await grants.by_refresh(self._stored) if may_refresh else None
            if tokens is None or self._excess(tokens["granted"]):
                tokens = await self._sign_in(grants)
            self._accept(tokens)
        oauth_store.save(self._address, self._stored)
        return True

    def _accept(self, tokens: dict[str, Any]) -> None:
        excess = " ".join(self._excess(tokens.pop("granted")))
        if excess:
            raise aifn.AifnError(
                f"its authorization server granted {excess:.100}, beyond the scope that is set; "
                "add that to oauth.scope, or use an account or a client that gets less"
            )
        self._stored = tokens

    async def _sign_in(self, grants: "_Grants") -> dict[str, Any]:
        if not (os.environ.get("BROWSER") or _has_terminal()):
            raise aifn.AifnError(
                "it needs you to sign in, and there is no terminal; do that once with "
                f"`aifn list {self._address.name}`, or give it client credentials under `oauth`. "
                "To test a refusal, set `oauth = false` or a `scope`"
            )
        with contextlib.suppress(RuntimeError):  # The start is over.
            now = asyncio.get_running_loop().time()
            self._session.start_deadline.reschedule(now + 2 * _SIGN_IN_SECONDS)
        return await grants.by_browser()


class _Grants:
    """The three ways to get a token from one authorization server."""

    def __init__(
        self, http: httpx2.AsyncClient, found: _Metadata, address: Url, scopes: list[str]
    ) -> None:
        self._http, self._found, self._address = http, found, address
        self._scope = {"scope": " ".join(scopes)} if scopes else {}
        given = address.oauth
        self._client = {
            "client_id": given.get("client-id", ""),
            "client_secret": given.get("client-secret"),
        }

    async def by_client_credentials(self) -> dict[str, Any]:
        return await self._token(self._client, {"grant_type": "client_credentials"} | self._scope)

    async def by_refresh(self, stored: dict[str, Any]) -> dict[str, Any] | None:
        if stored.get("refresh_token"):
            form = {"grant_type": "refresh_token", "refresh_token": stored["refresh_token"]}
            with contextlib.suppress(aifn.AifnError):
                tokens = await self._token(stored["client"], form)
                return stored | tokens | {"scope": stored.get("scope", "")}
        return None

    async def by_browser(self) -> dict[str, Any]:
        if not self._found.authorization_endpoint:
            raise aifn.AifnError("its authorization server has no authorization_endpoint")
        if not self._found.has_pkce:
            raise aifn.AifnError(
                "its authorization server does not offer PKCE, so no client may sign in; "
                "it must list S256 in code_challenge_methods_supported"
            )
        state, verifier = secrets.token_urlsafe(), secrets.token_urlsafe(64)
        digest = hashlib.sha256(verifier.encode()).digest()  # PKCE, by RFC 7636.
        async with _listening(self._address.oauth, state) as (redirect, arrival):
            client = self._client if self._client["client_id"] else await self._register(redirect)
            query = {
                "response_type": "code",
                "client_id": client["client_id"],
                "redirect_uri": redirect,
                "state": state,
                "code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("="),
                "code_challenge_method": "S256",
                "resource": self._found.resource,
            } | self._scope
            url = str(httpx2.URL(self._found.authorization_endpoint).copy_merge_params(query))
            print(f"To sign in to {self._address.name}, open {url}", file=sys.__stderr__)
            await asyncio.to_thread(webbrowser.open, url)
            await asyncio.wait([arrival], timeout=_SIGN_IN_SECONDS)
        if not arrival.done():
            raise aifn.AifnError(f"nobody signed in within {_SIGN_IN_SECONDS} s")
        form = {"grant_type": "authorization_code", "code": self._code_in(arrival.result())}
        form |= {"redirect_uri": redirect, "code_verifier": verifier}
        return await self._token(client, form)

    def _code_in(self, answer: dict[str, str]) -> str:
        """Check the issuer first, by RFC 9207: not even an error is believed from another."""
        if "iss" not in answer and self._found.promises_iss:
            fault = "the answer lacks the `iss` that the authorization server's metadata promises"
        elif answer.get("iss", self._found.issuer) != self._found.issuer:
            fault = f"the answer's `iss` is {answer['iss']!r:.100}, not {self._found.issuer!r:.100}"
        elif "error" in answer or not answer.get("code"):
            fault = answer.get("error", "the answer has no code")[:40]
        else:
            return answer["code"]
        raise aifn.AifnError(f"signing in failed: {fault}")

    async def _register(self, redirect: str) -> dict[str, Any]:
        if not self._found.registration_endpoint:
            raise aifn.AifnError(
                "its authorization server registers no clients; set oauth.client-id"
            )
        usable = [each for each in ("none", _BASIC, _POST) if each in self._found.auth_methods]
        wish = {
            "client_name": "aifn",
            "application_type": "native",
            "redirect_uris": [redirect],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": (usable or ["none"])[0],
        } | self._scope
        response = await self._http.post(self._found.registration_endpoint, json=wish)
        return wish | _answer_with("client_id", response, "register aifn")

    async def _token(self, client: dict[str, Any], form: dict[str, str]) -> dict[str, Any]:
        """Return the tokens, with the `scope` that was asked for and the one that was `granted`."""
        endpoint, headers = self._found.token_endpoint, {"Accept": "application/json"}
        for fields, auth in _credentials(client, self._found.auth_methods):
            data = form | fields | {"resource": self._found.resource}
            response = await self._http.post(endpoint, data=data, auth=auth, headers=headers)
            is_unknown = response.is_client_error and "invalid_client" in response.text
            if response.status_code != 401 and not is_unknown:
                break
        tokens = _answer_with("access_token", response, "give a token")
        own = {"client": client, "token_endpoint": endpoint, "granted": tokens.get("scope")}
        return tokens | own | {"scope": self._scope.get("scope", "")}


def _credentials(client: dict[str, Any], listed: list[str]) -> list[tuple[dict[str, str], Any]]:
    """List the ways to name a client, as a form's fields and a header, to try in this order.

    The metadata lists the server's methods, but not the one that a configured client has.
    """
    name, secret = str(client["client_id"]), str(client.get("client_secret") or "")
    named = {"client_id": name}
    basic = httpx2.BasicAuth(quote(name, safe=""), quote(secret, safe=""))
    ways: dict[str, list[tuple[dict[str, str], Any]]] = {
        _BASIC: [({}, basic), (named, basic)],  # Some servers forbid the field, and some need it.
        _POST: [(named | {"client_secret": secret}, None)],
    }
    registered = client.get("token_endpoint_auth_method")
    methods = [registered] if registered else listed
    found = [way for method in methods for way in ways.get(method, ())]
    if not secret or (not found and "none" in methods):
        return [(named, None)]
    if not found:
        raise aifn.AifnError(
            f"its authorization server takes only {', '.join(map(str, methods)):.100}, "
            f"and aifn sends a secret by {_BASIC} or {_POST}"
        )
    return found


def _check_settings(given: dict[str, str]) -> None:
    if given.get("grant", _GRANTS[0]) not in _GRANTS:
        raise aifn.AifnError(f"oauth.grant must be {' or '.join(_GRANTS)}")
    if given.get("grant") == "client_credentials" and not given.get("client-id"):
        raise aifn.AifnError("the grant client_credentials needs oauth.client-id")
    if given.get("scope") == "":  # From an empty variable, it would lift the limit unseen.
        raise aifn.AifnError("oauth.scope is empty; name a scope, or leave the key out")


def _challenge_of(response: httpx2.Response) -> dict[str, str]:
    header = response.headers.get("WWW-Authenticate", "")
    pairs = re.findall(r'(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]+))', header)
    return {key.lower(): quoted or bare for key, quoted, bare in pairs}


def _keep_secret(issued: dict[str, Any]) -> None:
    names = ("access_token", "refresh_token", "id_token", "client_secret")
    keep_secret({name: str(issued[name]) for name in names if issued.get(name)})


def _answer_with(key: str, response: httpx2.Response, doing: str) -> dict[str, Any]:
    """Of an error, only its code is shown. The rest may quote a secret."""
    code: object = response.status_code
    with contextlib.suppress(ValueError, AttributeError):
        answer: dict[str, Any] = response.json()
        if response.is_success and answer.get(key):
            _keep_secret(answer)
            return answer
        code = answer.get("error", code)
    raise aifn.AifnError(f"its authorization server would not {doing} ({code!s:.40})")


@contextlib.asynccontextmanager
async def _listening(
    given: dict[str, str], state: str
) -> AsyncIterator[tuple[str, "asyncio.Future[dict[str, str]]"]]:
    """Wait on loopback for the browser to come back with this state."""
    arrival: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(Exception):
            target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            query = dict(parse_qsl(urlsplit(target).query, keep_blank_values=True))
            if secrets.compare_digest(query.get("state", ""), state):
                writer.write(_PAGE)
                arrival.set_result(query)

    host, port = _callback_address(given)
    try:
        server = await asyncio.start_server(serve, host, port)
    except OSError:
        raise aifn.AifnError(f"signing in needs port {port}, which is not free") from None
    with contextlib.closing(server):
        usual = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/callback"
        yield given.get("redirect-uri") or usual, arrival


def _callback_address(given: dict[str, str]) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(given.get("redirect-uri") or f"http://127.0.0.1:{given.get('port', 0)}")
        if parts.scheme == "http" and parts.hostname in _LOOPBACK and parts.port is not None:
            return "::1" if parts.hostname == "::1" else "127.0.0.1", parts.port
    raise aifn.AifnError(
        "oauth.port must be a port's number, and oauth.redirect-uri on loopback with a port, "
        "as in http://localhost:8080/callback"
    )


def _has_terminal() -> bool:
    """On Windows `isatty` is true of NUL too, but Python opens only a console as no plain file."""
    if sys.platform == "win32" and os.isatty(0):
        with open(0, "rb", buffering=0, closefd=False) as stream:
            return not isinstance(stream, io.FileIO)
    return os.isatty(0)
