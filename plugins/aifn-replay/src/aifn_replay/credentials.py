"""Taking credentials and cookies out of what is recorded.

A request is cleaned in the same way before it is looked up, so it matches whatever key it has.
"""

import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from vcr.filters import decode_response
from vcr.request import Request
from vcr.util import read_body

Mask = Callable[..., Any]

_DROPPED = re.compile(r"(?i)cookie|authoriz|^authentication-info$")


def clean_request(request: Any, mask: Mask) -> Any:
    """Copy a request with no header but its content type, and with its secrets masked."""
    url = urlsplit(request.uri)
    netloc = url.netloc.rpartition("@")[2]
    url = url._replace(netloc=netloc, path=mask(url.path), query=_form(url.query, mask))
    kind, body = _text(request.headers.get("Content-Type", "")), read_body(request)
    if isinstance(body, dict | list):  # aiohttp hands over `json=` and `data=` as they are.
        kind, body = "application/json", json.dumps(body, default=str)
    body = body.encode() if isinstance(body, str) else body
    if body and (boundary := re.search(r'boundary="?([^";]+)', kind)):  # It is random.
        kind = kind.replace(boundary[1], "BOUNDARY")
        body = body.replace(boundary[1].encode(), b"BOUNDARY")
    headers = {"Content-Type": kind} if kind else {}
    body = body and _body(bytes(body), kind, mask, is_request=True)
    return Request(request.method, url.geturl(), body, headers)


def clean_response(response: dict[str, Any], mask: Mask) -> dict[str, Any]:
    """Copy a response, uncompressed, without its cookies and with its secrets masked."""
    response = decode_response(response)
    headers = {k: v for k, v in response["headers"].items() if not _DROPPED.search(k)}
    kind = next((v[0] for k, v in headers.items() if k.lower() == "content-type"), "")
    sent = response["body"]["string"] or b""
    body = _body(sent.encode() if isinstance(sent, str) else sent, kind, mask)
    for name, values in headers.items():
        is_stale = name.lower() == "content-length" and body != sent
        headers[name] = [str(len(body))] if is_stale else [mask(each, name) for each in values]
    url = {"url": mask(response["url"])} if "url" in response else {}
    return response | url | {"headers": headers, "body": {"string": body}}


def _body(data: bytes, kind: str, mask: Mask, *, is_request: bool = False) -> bytes:
    """A request's JSON is put in one form, to be compared. A response's is kept if it can be."""
    text = data.decode(errors="surrogateescape")
    if "x-www-form-urlencoded" in kind:
        return _form(text, mask).encode(errors="surrogateescape")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        is_text = "\0" not in text or "multipart" in kind
        return mask(text).encode(errors="surrogateescape") if is_text else data
    is_kept = (masked := mask(value)) == value and not is_request
    return data if is_kept else json.dumps(masked, sort_keys=is_request).encode()


def _form(text: str, mask: Mask) -> str:
    pairs = parse_qsl(text, keep_blank_values=True)
    masked = [(mask(name), mask(value, name)) for name, value in pairs]
    return urlencode(sorted(masked, key=lambda pair: pair[0]), safe="*")


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode("latin-1")
