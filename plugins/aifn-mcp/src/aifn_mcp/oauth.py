"""Signing in to a server that answers 401: in a browser with PKCE, or with client credentials."""

import asyncio
import contextlib
import os
import re
import secrets
import sys
import webbrowser
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

import httpx2

import aifn
from aifn.remote import keep_secret
from aifn_mcp import oauth_store
from aifn_mcp.addresses import Url
from aifn_mcp.oauth_metadata import Metadata, discover
from aifn_mcp.session import Session

_SIGN_IN_SECONDS = 300
_MOST_ATTEMPTS = 3
_PAGE = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n\r\nYou can go back to aifn."


class OAuth(httpx2.Auth):
    """Sends the stored token, and gets a new one when the server asks for that."""

    def __init__(self, address: Url, session: Session) -> None:
        self._address = address
        self._session = session
        self._given = address.oauth
        self._lock = asyncio.Lock()
        self._may_sign_in = oauth_store.may_sign_in(address)
        self._stored = oauth_store.load(address) if self._may_sign_in else {}
        _keep_secret(self._stored)
        _keep_secret(self._stored.get("client", {}))

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        for attempt in range(_MOST_ATTEMPTS):
            if token := self._stored.get("access_token"):
                request.headers["Authorization"] = f"Bearer {token}"
            response = yield request
            if not self._may_sign_in:
                return
            header = response.headers.get("WWW-Authenticate", "")
            challenge = {
                k: a or b for k, a, b in re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]+))', header)
            }
            needs_scope = response.status_code == 403 and "insufficient_scope" in header
            is_unasked = request.method != "POST" and self._address.kind != "sse"
            if is_unasked or not (needs_scope or (response.status_code == 401 and not attempt)):
                return
            async with self._lock:
                is_stale = token == self._stored.get("access_token")
                if is_stale and attempt + 1 < _MOST_ATTEMPTS:
                    await self._renew(challenge, may_refresh=not needs_scope)

    async def _renew(self, challenge: dict[str, str], *, may_refresh: bool) -> None:
        async with httpx2.AsyncClient(timeout=30) as http:
            found = await discover(http, self._address.url, challenge, must_exist=not self._given)
            if self._stored.get("token_endpoint") != found.token_endpoint:
                self._stored = {}  # Those were issued by someone else.
            earlier = "" if may_refresh else self._stored.get("scope", "")
            wanted = self._given.get("scope") or challenge.get("scope") or found.scope
            scopes = f"{earlier} {wanted} {challenge.get('scope', '')}".split()
            grants = _Grants(http, found, self._given, [*dict.fromkeys(scopes)])
            if self._given.get("grant") == "client_credentials":
                self._stored = await grants.by_client_credentials()
                return  # It is cheap to get again, so it is not written down.
            tokens = await grants.by_refresh(self._stored) if may_refresh else None
            self._stored = tokens or await self._sign_in(grants)
        oauth_store.save(self._address, self._stored)

    async def _sign_in(self, grants: "_Grants") -> dict[str, Any]:
        if not (os.environ.get("BROWSER") or os.isatty(0)):
            raise aifn.AifnError(
                "it needs you to sign in, and there is no terminal; do that once with `aifn list`, "
                "or give it client credentials under `oauth`"
            )
        with contextlib.suppress(RuntimeError):  # The start is over.
            now = asyncio.get_running_loop().time()
            self._session.start_deadline.reschedule(now + _SIGN_IN_SECONDS)
        return await grants.by_browser()


class _Grants:
    """The three ways to get a token from one authorization server."""

    def __init__(
        self, http: httpx2.AsyncClient, found: Metadata, given: dict[str, str], scopes: list[str]
    ) -> None:
        from oauthlib import oauth2  # Most servers never ask.

        self._oauth2: Any = oauth2
        self._http, self._found, self._scopes = http, found, scopes
        self._port = int(given.get("port", 0))
        self._client = {
            "client_id": given.get("client-id"),
            "client_secret": given.get("client-secret"),
        }

    async def by_client_credentials(self) -> dict[str, Any]:
        client = self._oauth2.BackendApplicationClient(self._client["client_id"] or "")
        return await self._token(client.prepare_request_body(scope=self._scopes or None))

    async def by_refresh(self, stored: dict[str, Any]) -> dict[str, Any] | None:
        if not (token := stored.get("refresh_token")):
            return None
        given, self._client = self._client, stored["client"]
        with contextlib.suppress(aifn.AifnError):
            body = self._oauth2.Client("").prepare_refresh_body(refresh_token=token)
            return stored | await self._token(body)
        self._client = given
        return None

    async def by_browser(self) -> dict[str, Any]:
        state = secrets.token_urlsafe()
        async with _listening(self._port, state) as (redirect, arrival):
            if not self._client["client_id"]:
                self._client = await self._register(redirect)
            client = self._oauth2.WebApplicationClient(str(self._client["client_id"]))
            verifier = client.create_code_verifier(64)
            query = {
                "response_type": "code",
                "client_id": client.client_id,
                "redirect_uri": redirect,
                "state": state,
                "code_challenge": client.create_code_challenge(verifier, "S256"),
                "code_challenge_method": "S256",
                "resource": self._found.resource,
            } | ({"scope": " ".join(self._scopes)} if self._scopes else {})
            url = str(httpx2.URL(self._found.authorization_endpoint).copy_merge_params(query))
            print(f"To sign in, open {url}", file=sys.__stderr__, flush=True)
            await asyncio.to_thread(webbrowser.open, url)
            answer = await asyncio.wait_for(arrival, _SIGN_IN_SECONDS)
        if "code" not in answer or answer.get("iss", self._found.issuer) != self._found.issuer:
            raise aifn.AifnError(
                f"signing in failed: {answer.get('error', 'another issuer answered')}"
            )
        options = {"code_verifier": verifier, "include_client_id": False}
        return await self._token(client.prepare_request_body(answer["code"], redirect, **options))

    async def _register(self, redirect: str) -> dict[str, Any]:
        if not self._found.registration_endpoint:
            raise aifn.AifnError(
                "its authorization server registers no clients; set oauth.client-id"
            )
        methods = self._found.auth_methods
        wish = {
            "client_name": "aifn",
            "application_type": "native",
            "redirect_uris": [redirect],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none" if "none" in methods else methods[0],
        }
        response = await self._http.post(self._found.registration_endpoint, json=wish)
        return wish | _answer_with("client_id", response, "register aifn")

    async def _token(self, body: str) -> dict[str, Any]:
        name, secret = self._client["client_id"] or "", self._client.get("client_secret")
        methods = [self._client.get("token_endpoint_auth_method"), *self._found.auth_methods]
        method = next((m for m in methods if m and m.startswith(("client_secret", "none"))), None)
        form = dict(parse_qsl(body), resource=self._found.resource)
        auth: Any = None
        if secret and method != "client_secret_post":
            auth = httpx2.BasicAuth(quote(name, safe=""), quote(secret, safe=""))
        else:
            form |= {"client_id": name} | ({"client_secret": secret} if secret else {})
        headers = {"Accept": "application/json"}
        endpoint = self._found.token_endpoint
        response = await self._http.post(endpoint, data=form, auth=auth, headers=headers)
        own = {"client": self._client, "token_endpoint": endpoint, "scope": " ".join(self._scopes)}
        return _answer_with("access_token", response, "give a token") | own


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
    port: int, state: str
) -> AsyncIterator[tuple[str, "asyncio.Future[dict[str, str]]"]]:
    """Wait on loopback for the browser to come back with this state."""
    arrival: asyncio.Future[dict[str, str]] = asyncio.get_running_loop().create_future()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(Exception):
            target = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            query = dict(parse_qsl(urlsplit(target).query))
            if secrets.compare_digest(query.get("state", ""), state):
                writer.write(_PAGE)
                arrival.set_result(query)

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", port)) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/callback", arrival
