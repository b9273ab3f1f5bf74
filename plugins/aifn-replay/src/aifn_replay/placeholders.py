"""Putting placeholders in place of secrets, and giving each placeholder one value in a replay."""

import collections
import hashlib
import html
import json
import os
import re
from typing import Any
from urllib.parse import quote, quote_plus, unquote

import aifn
from aifn_replay import messages
from aifn_replay.messages import PLACEHOLDER, Message

_MASK = "*" * 10
"""What a cassette of version 1 has in place of any secret."""
_HOLE = re.compile(rf"{PLACEHOLDER.pattern}|{re.escape(_MASK)}")
_CREDENTIAL = re.compile(r"(?s)((?:[A-Za-z-]{1,12} )?)(.*)")
"""A header's value: perhaps a scheme, such as `Bearer`, and the rest."""
_WORD = r'[^\s"&<]+'
_SHORTEST, _DISTINCTIVE = 4, 8


def _spellings(value: str) -> set[str]:
    data = messages.bytes_of(value)
    in_urls = quote(data), quote(data, safe=""), quote_plus(data)
    return {value, json.dumps(value)[1:-1], html.escape(value, quote=False), *in_urls}


def _digest(user: str) -> str:
    """Tell users apart without naming them, since one may be a key that nothing gives away."""
    return hashlib.sha256(messages.bytes_of(user)).hexdigest()[:8]


class Cleaner:
    """Takes the secrets out of one case's recording."""

    def __init__(self, case: aifn.CaseContext) -> None:
        self._case = case
        self._placeholders: dict[str, str] = {}
        self._uses: collections.Counter[str] = collections.Counter()

    def cleaned(self, pairs: list[tuple[Message, Message]]) -> list[tuple[Message, Message]]:
        """Copy requests and their responses, with a placeholder for each secret."""
        for request, _ in pairs:
            self._learn(request)
        # A value may turn up before the place that shows it to be a secret.
        for request, response in pairs:
            self._request(request)
            messages.changed_response(response, self._hidden)
        return [(self._request(a), messages.changed_response(b, self._hidden)) for a, b in pairs]

    def _learn(self, request: Message) -> None:
        """Note the credentials that are sent but not recorded, since a reply may repeat them."""
        user, password = messages.basic_credentials(request)
        self._hidden(password or user, "password")
        for name, [value] in request["headers"].items():
            if name.lower() == "cookie":
                for key, _, text in (each.strip().partition("=") for each in value.split(";")):
                    self._hidden(text, key)

    def _request(self, request: Message) -> Message:
        kind = messages.header(request, "Content-Type")
        headers = {"Content-Type": [kind]} if kind else {}
        for name, [value] in request["headers"].items():
            if name.lower() not in ("cookie", "content-type", "content-length", "host"):
                hidden = self._credential(value, name)
                if hidden:
                    headers[name] = [hidden]
        body = messages.changed_body(request["body"], kind, self._hidden)
        cleaned = request | {"uri": self._url(request["uri"]), "headers": headers, "body": body}
        user, _ = messages.basic_credentials(request)
        if user and self._hidden(user, "") == user:  # Many APIs take their key as the user.
            cleaned["user"] = _digest(user)
        return cleaned

    def _credential(self, value: str, name: str) -> str | None:
        """Give what to record of a header, if it is a secret with or without a scheme."""
        # The first word of a variable's value may be a part of the secret.
        whole = [("", value)] if value in os.environ.values() else []
        for scheme, rest in (*whole, _CREDENTIAL.findall(value)[0]):
            hidden = self._hidden(rest, name)
            if PLACEHOLDER.fullmatch(hidden):
                return str(scheme + hidden)
        return None

    def _url(self, url: str) -> str:
        """A secret URL from the environment, such as a webhook's, is one placeholder."""
        variables = [(name, value) for name, value in os.environ.items() if "://" in value]
        for name, value in sorted(variables, key=lambda each: -len(each[1])):
            rest = url.removeprefix(value)
            is_prefix = rest != url and (rest[:1] in "/?&" or value.endswith("/"))
            if is_prefix and self._case.masked(value, name) != value:
                return f"{{{{secret:${name}}}}}{self._rest_of_url(rest)}"
        return messages.changed_url(url, self._hidden)

    def _rest_of_url(self, rest: str) -> str:
        start = "?" if rest.startswith("&") else "/."
        return messages.changed_url(start + rest, self._hidden).removeprefix(start)

    def _hidden(self, value: Any, name: str) -> Any:
        if isinstance(value, str) and PLACEHOLDER.search(value):  # It has been cleaned.
            return self._without_known(value)
        if isinstance(value, str) and "\0" in value:
            # A guess would corrupt a binary file, so only what is known to be secret goes.
            self._case.replace_secrets(value, "", self._if_variable)
            return self._without_known(value)
        replaced = self._case.replace_secrets(value, name, self._placeholder)
        return _with_types(messages.with_leaves(replaced, self._without_known), value)

    def _if_variable(self, secret: str, label: str) -> str:
        return self._placeholder(secret, label) if label.startswith("$") else secret

    def _placeholder(self, secret: str, label: str) -> str:
        secret = str(secret)
        if secret not in self._placeholders:
            is_variable = label[:1] == "$" and secret in _spellings(os.environ.get(label[1:], ""))
            name = label if is_variable else re.sub(r"[^\w.-]+", "_", label.lstrip("$"), flags=re.A)
            self._uses[name] += 1
            if not is_variable and self._uses[name] > 1:
                name += f"~{self._uses[name]}"
            kind = "" if re.fullmatch(_WORD, secret) and "/" not in secret else ":text"
            self._placeholders[secret] = f"{{{{secret:{name or 'value'}{kind}}}}}"
        return self._placeholders[secret]

    def _without_known(self, leaf: Any) -> Any:
        """Replace the secrets that were met elsewhere under a telling name."""
        if not isinstance(leaf, str):
            return leaf
        found = [each for each in self._placeholders if len(each) >= _SHORTEST and each in leaf]
        for secret in sorted(found, key=len, reverse=True):
            pattern = re.escape(secret)
            if len(secret) < _DISTINCTIVE:  # It may be a part of another word by chance.
                pattern = rf"(?<![^\W_]){pattern}(?![^\W_])"
            pieces = re.split(rf"(\{{\{{secret:[^}}]*\}}\}}|{pattern})", leaf)
            leaf = "".join(self._placeholders[secret] if p == secret else p for p in pieces)
        return leaf


def _with_types(cleaned: Any, original: Any) -> Any:
    """Mark the placeholders that stand for numbers."""
    if isinstance(original, dict):
        pairs = zip(cleaned.items(), original.values(), strict=True)
        return {key: _with_types(item, before) for (key, item), before in pairs}
    if isinstance(original, list):
        return [_with_types(*pair) for pair in zip(cleaned, original, strict=True)]
    if isinstance(cleaned, str) and not isinstance(original, str):
        return cleaned.removesuffix("}}") + ":number}}"
    return cleaned


class Values:
    """What the placeholders stand for in one replay."""

    def __init__(self, case: aifn.CaseContext, *, has_masks: bool) -> None:
        self._case = case
        self._hole = _HOLE if has_masks else PLACEHOLDER
        self._bound: dict[str, str] = {}
        self._handed_out: set[str] = set()

    def differences(self, recorded: Message, made: Message) -> tuple[list[str], dict[str, str]]:
        """Name the parts in which two requests differ, and give the values that they would bind."""
        new: dict[str, str] = {}
        fits = {"url": self._url_fits(recorded["uri"], made["uri"], new)}
        if not made.get("is_redirect"):  # vcrpy knows only the URL of one that aiohttp follows.
            fits["method"] = recorded["method"] == made["method"]
            fits["body"] = self._fits(*messages.body_values(recorded, made), new)
            kind, (user, _) = messages.content_type(recorded), messages.basic_credentials(made)
            is_unknown = self._hole is _HOLE and not kind  # Version 1 did not always have it.
            fits["Content-Type"] = is_unknown or kind == messages.content_type(made)
            fits["user"] = not user or recorded.get("user") in (None, _digest(user))
            for name, [value, *_] in recorded["headers"].items():
                holes = {hole["name"] for hole in PLACEHOLDER.finditer(str(value))}
                is_same = not holes or self._fits(value, messages.header(made, name), new)
                # A replay needs no key, but must send one that it has or was given.
                is_due = any(each in self._handed_out or _variable(each) for each in holes)
                fits[f"header {name}"] = is_same or not is_due
        return [part for part, is_same in fits.items() if not is_same], new

    def answer(self, response: Message, new: dict[str, str]) -> Message:
        """Bind the values of a request, and fill in its response."""
        self._bound |= new
        if not PLACEHOLDER.search(unquote(repr(response))):
            return response
        return messages.changed_response(response, self._filled)

    def _value(self, name: str) -> str | None:
        return _variable(name) or self._bound.get(name)

    def _filled(self, value: Any, name: str) -> Any:
        def fill(hole: re.Match[str]) -> str:
            text = self._value(hole["name"]) or self._hand_out(hole)
            return quote(text) if name.lower() in ("location", "link") and hole.start() else text

        def filled(leaf: Any) -> Any:
            if not isinstance(leaf, str):
                return leaf
            text = PLACEHOLDER.sub(fill, leaf)
            is_number = leaf.endswith(":number}}") and re.fullmatch(r"-?[1-9]\d*(\.\d+)?", text)
            return json.loads(text) if is_number else text

        return messages.with_leaves(value, filled)

    def _hand_out(self, hole: re.Match[str]) -> str:
        name, count = hole["name"], len(self._handed_out) + 1
        is_number = f"{{{{secret:{name}:number}}}}" == hole[0]
        self._bound[name] = str(100_000 + count) if is_number else f"replayed-secret-{count}"
        self._handed_out.add(name)
        return self._bound[name]

    def _url_fits(self, recorded: str, made: str, new: dict[str, str]) -> bool:
        start = PLACEHOLDER.match(recorded)
        if start:
            base = self._value(start["name"])
            if not base:
                return self._fits(recorded, made, new)
            recorded = base + recorded[start.end() :]
        # Some secrets span several segments of the path.
        (origin, path, query), ours = messages.url_values(recorded), messages.url_values(made)
        if len(path) != len(ours[1]) and self._may_span(path, ours[1]):
            path, ours[1] = "/".join(path), "/".join(ours[1])
        return self._fits([origin, path, query], ours, new)

    def _may_span(self, recorded: list[str], made: list[str]) -> bool:
        path = "/".join(recorded)
        holes = list(PLACEHOLDER.finditer(path))
        if holes:
            return all(hole["kind"] == "text" or self._value(hole["name"]) for hole in holes)
        return bool(self._case.masked("/".join(made)) == path)

    def _fits(self, recorded: Any, made: Any, new: dict[str, str]) -> bool:
        if isinstance(recorded, dict) and isinstance(made, dict):
            return self._all_fit(_aligned(recorded, made), _aligned(made, recorded), new)
        if isinstance(recorded, list) and isinstance(made, list):
            return self._all_fit(recorded, made, new)
        if not isinstance(recorded, str) or not self._hole.search(recorded):
            return type(recorded) is type(made) and bool(recorded == made)
        if isinstance(made, int | float) and not isinstance(made, bool):
            is_number = recorded == _MASK or recorded.endswith(":number}}")
            return is_number and self._text_fits(recorded, str(made), new)
        if not isinstance(made, str) or recorded.endswith(":number}}"):
            return False
        return self._text_fits(recorded, made, new) or self._case.masked(made) == recorded

    def _all_fit(self, recorded: list[Any], made: list[Any], new: dict[str, str]) -> bool:
        pairs = zip(recorded, made, strict=False)
        return len(recorded) == len(made) and all(self._fits(a, b, new) for a, b in pairs)

    def _text_fits(self, recorded: str, made: str, new: dict[str, str]) -> bool:
        pattern, position = "", 0
        groups: dict[str, str] = {}
        for hole in self._hole.finditer(recorded):
            name = hole["name"]
            value = name and (self._value(name) or new.get(name))
            anything = ".+?" if hole[0] == recorded or hole["kind"] == "text" else _WORD
            pattern += re.escape(recorded[position : hole.start()])
            position = hole.end()
            if value:
                spellings = [value] if hole[0] == recorded else _spellings(value)
                pattern += f"(?:{'|'.join(map(re.escape, spellings))})"
            elif name in groups:
                pattern += f"(?P={groups[name]})"
            elif name:
                groups[name] = f"value{len(groups)}"
                pattern += f"(?P<{groups[name]}>{anything})"
            else:
                pattern += anything
        found = re.fullmatch(pattern + re.escape(recorded[position:]), made, re.DOTALL)
        if found:
            new.update({name: found[group] for name, group in groups.items()})
        return bool(found)


def _variable(name: str) -> str | None:
    return os.environ.get(name[1:]) if name.startswith("$") else None


def _aligned(own: dict[str, Any], other: dict[str, Any]) -> list[Any]:
    """List an object's members: first those whose keys both have, since a key may be a secret."""
    keys = [*sorted(own.keys() & other.keys()), *(key for key in own if key not in other)]
    return [[key, own[key]] for key in keys]
