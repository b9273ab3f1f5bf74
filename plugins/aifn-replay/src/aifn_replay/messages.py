"""Requests and responses as a cassette keeps them, and the values that they are made of.

A secret is found, compared and filled in on decoded values, so that its spelling in a URL, a form
or JSON makes no difference.
"""

import base64
import contextlib
import json
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from vcr.filters import decode_response
from vcr.util import read_body

Message = dict[str, Any]
"""A request or a response, in vcrpy's layout. Its body is text, with stray bytes as surrogates."""
Change = Callable[[Any, str], Any]
"""Gives a changed copy of a JSON value, from the value and its name."""

PLACEHOLDER = re.compile(r"\{\{secret:(?P<name>[$\w.~-]+)(?::(?P<kind>number|text))?\}\}")
_DROPPED = re.compile(r"(?i)cookie|authoriz|^authentication-info$")
_BOUNDARY = "BOUNDARY"
_PART = re.compile(rf"(?s)(--{_BOUNDARY}\r\n.*?\r\n\r\n)(.*?)(?=\r\n--{_BOUNDARY})")


class _Float(float):
    """A number that keeps its spelling, so that 9.20 is not replayed as 9.2."""

    def __init__(self, text: str) -> None:
        self.text = text


def text_of(data: Any) -> str:
    """Decode a body without loss."""
    return data if isinstance(data, str) else bytes(data or b"").decode(errors="surrogateescape")


def bytes_of(text: str) -> bytes:
    """Undo `text_of`."""
    return text.encode(errors="surrogateescape")


def header(message: Message, name: str) -> str:
    """Give a header's first value, or nothing."""
    found = (values for key, values in message["headers"].items() if key.lower() == name.lower())
    return str(next(found, [""])[0])


def content_type(message: Message) -> str:
    """Give a message's `Content-Type` in one spelling, without its boundary."""
    return re.sub(r'[\s"]|;\s*boundary=[^;]*', "", header(message, "Content-Type").lower())


def basic_credentials(request: Message) -> tuple[str, str]:
    """Give the user and the password of Basic authentication, which may be in the URL."""
    for [value] in request["headers"].values():
        with contextlib.suppress(ValueError):
            if value.lower().startswith("basic "):
                user, _, password = text_of(base64.b64decode(value[6:])).partition(":")
                return user, password
    url = urlsplit(request["uri"])
    return _unquoted(url.username or ""), _unquoted(url.password or "")


def request_of(request: Any) -> Message:
    """Convert vcrpy's request."""
    headers = {str(name): [_header_text(value)] for name, value in request.headers.items()}
    message = {"method": request.method.upper(), "uri": request.uri, "headers": headers}
    kind, body = header(message, "Content-Type"), read_body(request)
    if hasattr(body, "_fields"):  # aiohttp's FormData.
        body = [[options["name"], value] for options, _, value in body._fields]
    if isinstance(body, dict | list):  # aiohttp hands over `json=` and `data=` as they are.
        kind, body = "application/json", json.dumps(body, default=_field_text)
    body = text_of(body)
    boundary = re.search(r'boundary="?([^";]+)', kind)
    if boundary:  # It is random.
        kind = kind.replace(boundary[1], _BOUNDARY)
        body = body.replace(f"--{boundary[1]}", f"--{_BOUNDARY}")
    headers = {name: value for name, value in headers.items() if name.lower() != "content-type"}
    return message | {"body": body, "headers": headers | ({"Content-Type": [kind]} if kind else {})}


def _header_text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _field_text(value: Any) -> str:
    if not hasattr(value, "seek"):
        return str(value)
    position, content = value.tell(), value.read()
    value.seek(position)
    return str(content)


def response_of(response: Message) -> Message:
    """Convert vcrpy's response: uncompressed, and without its cookies."""
    # aiohttp has not kept the body of a redirect.
    body = {"string": response["body"].get("string") or b""}
    response = decode_response(response | {"body": body})
    headers = {k: v for k, v in response["headers"].items() if not _DROPPED.search(k)}
    return response | {"headers": headers, "body": {"string": text_of(response["body"]["string"])}}


def url_values(url: str) -> list[Any]:
    """Split a URL into its origin, the segments of its path, and its query."""
    parts = urlsplit(url)
    origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if parts.netloc else ""
    return [origin, [_unquoted(each) for each in parts.path.split("/")], _fields(parts.query)]


def body_values(recorded: Message, made: Message) -> tuple[Any, Any]:
    """Split the bodies of two requests into the values that are compared."""
    texts, kind = (recorded["body"], made["body"]), header(recorded, "Content-Type")
    if "multipart" in kind:
        return _PART.split(texts[0]), _PART.split(texts[1])
    try:
        return json.loads(texts[0]), json.loads(texts[1])
    except (ValueError, RecursionError):
        return (_fields(texts[0]), _fields(texts[1])) if "x-www-form-urlencoded" in kind else texts


def _fields(form: str) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for name, value in parse_qsl(form, keep_blank_values=True, errors="surrogateescape"):
        fields.setdefault(name, []).append(value)
    return fields


def changed_url(url: str, change: Change) -> str:
    """Change the values of a URL, and drop its user and password."""
    parts = urlsplit(url)
    origin = str(change(url_values(url)[0], ""))
    # Some secrets are known by the host that they follow.
    address = change(origin + parts.path, "")
    path = address[len(origin) :] if address.startswith(origin) else change(parts.path, "")
    path = "/".join(_changed_word(each, "", change, _unquoted) for each in path.split("/"))
    return origin + path + (parts.query and f"?{_changed_form(parts.query, change)}")


def changed_body(text: str, kind: str, change: Change) -> str:
    """Change the values of a body. If none changes, it keeps its spelling."""
    if "multipart" in kind and _PART.search(text):
        return _PART.sub(lambda part: _changed_part(part[1], part[2], change), text)
    try:
        value = json.loads(text, parse_float=_Float)
    except (ValueError, RecursionError):
        is_form = "x-www-form-urlencoded" in kind
        return _changed_form(text, change) if is_form else str(change(text, ""))
    changed = change(value, "")
    return text if changed == value else _dumps(changed)


def _changed_part(head: str, content: str, change: Change) -> str:
    name = re.search(r'\bname="([^"]*)"', head)
    return head + str(change(content, name[1] if name else ""))


def _changed_form(form: str, change: Change) -> str:
    def decoded(text: str) -> str:
        return _unquoted(text.replace("+", " "))

    fields = []
    for field in form.split("&"):
        name, sign, value = field.partition("=")
        value = _changed_word(value, decoded(name), change, decoded)
        fields.append(_changed_word(name, "", change, decoded) + sign + value)
    return "&".join(fields)


def _changed_word(word: str, name: str, change: Change, decoded: Callable[[str], str]) -> str:
    changed = str(change(decoded(word), name))
    if changed == decoded(word):
        return word
    quoted = quote(changed, safe="", errors="surrogateescape")
    return re.sub(r"%7B%7Bsecret%3A.*?%7D%7D", lambda found: unquote(found[0]), quoted)


def _unquoted(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def _dumps(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_dumps(k)}: {_dumps(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_dumps, value)) + "]"
    return value.text if isinstance(value, _Float) else json.dumps(value)


def changed_response(response: Message, change: Change) -> Message:
    """Change the values of a response's body, headers and reason."""
    sent = response["body"]["string"]
    body = changed_body(sent, header(response, "Content-Type"), change)
    headers = {}
    for name, values in response["headers"].items():
        if name.lower() == "content-length":
            headers[name] = values if body == sent else [str(len(bytes_of(body)))]
        else:
            headers[name] = [str(change(each, name)) for each in values]
    status = response["status"] | {"message": change(response["status"].get("message"), "")}
    return response | {"headers": headers, "body": {"string": body}, "status": status}


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Copy a JSON value with a function applied to each key and scalar."""
    if isinstance(value, dict):
        return {str(change(key)): with_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_leaves(item, change) for item in value]
    return change(value)
