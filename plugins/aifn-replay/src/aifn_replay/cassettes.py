"""The file that holds recordings, one for each case.

Each recording is an item of a YAML list, whose first line says in JSON whose it is. A case can
thus find and replace its own without parsing the others'.
"""

import collections
import functools
import json
import os
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from vcr.serializers import yamlserializer

import aifn
from aifn_replay.messages import Message, bytes_of, text_of

_START, _END = "recordings:\n", "version: 2\n"
_OWNER_HEADER = "X-Aifn-Case"
"""Where version 1 has the name of the case that made a request."""
_FAULTS = (yaml.YAMLError, ValueError, LookupError, TypeError, AttributeError, EOFError)


class Owner(NamedTuple):
    """The case that made a recording. Version 1 knew only its name."""

    name: str
    file: str = ""
    """The case file, relative to the cassette."""
    fingerprint: str = ""
    occurrence: int = 0


def dumps(interactions: list[Message]) -> str:
    """Write a recording's requests and responses."""
    stored = [_with_bodies(each, _stored) for each in interactions]
    return str(yamlserializer.serialize({"interactions": stored}))


def loads(text: str) -> list[Message]:
    """Undo `dumps`."""
    return _checked(yamlserializer.deserialize(text)["interactions"])


def _checked(interactions: list[Message]) -> list[Message]:
    for each in interactions:
        if not {"body", "headers", "status"} <= each["response"].keys():
            raise EOFError
        if not {"body", "headers", "method", "uri"} <= each["request"].keys():
            raise ValueError
    return [_with_bodies(each, text_of) for each in interactions]


def _with_bodies(interaction: Message, convert: Any) -> Message:
    request, response = interaction["request"], interaction["response"]
    return interaction | {
        "request": request | {"body": convert(request["body"])},
        "response": response | {"body": {"string": convert(response["body"]["string"])}},
    }


def _stored(text: str) -> str | bytes:
    return bytes_of(text) if re.search("[\udc80-\udcff]", text) else text


def _item(owner: Owner, recording: str) -> str:
    indented = re.sub(r"(?m)^(?=.)", "  ", recording)
    return f"- case: {json.dumps(owner._asdict())}\n{indented}"


@functools.lru_cache(maxsize=64)
def cassette_at(path: Path) -> "Cassette":
    """Give the cassette at a path. It is read again only when the file has changed."""
    return Cassette(path)


class Cassette:
    """A cassette file, which need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp: object = ()
        self._items: dict[Owner, str] = {}
        self._index: dict[str, set[Owner]] = collections.defaultdict(set)
        """The owners, by name and by fingerprint."""
        self._is_version_1 = False

    def refresh(self) -> None:
        """Read the file if it has changed. Raise if it is damaged."""
        stamp = self._current_stamp()
        if stamp == self._stamp:
            return
        self._items, self._is_version_1 = {}, False
        self._index.clear()
        data = self.path.read_bytes() if stamp else b""
        try:
            for owner, item in (_split(data) or self._parsed(data)).items():
                self._put(owner, item)
        except _FAULTS as error:
            raise self._damaged(error) from None
        self._stamp = stamp

    def _current_stamp(self) -> object:
        status = self.path.stat() if self.path.is_file() else None
        return status and (status.st_ino, status.st_mtime_ns, status.st_size)

    def _parsed(self, data: bytes) -> dict[Owner, str]:
        """Read version 1, or a file that an editor has laid out in its own way."""
        content = yamlserializer.deserialize(data) if data.strip() else None
        groups: dict[Owner, list[Message]] = collections.defaultdict(list)
        if content is not None and "recordings" in content:
            for each in content["recordings"]:
                groups[Owner(**each["case"])] = _checked(each["interactions"])
            if "version" not in content:
                raise EOFError
        elif content is not None:
            self._is_version_1 = True
            for each in _checked(content["interactions"]):
                [name] = each["request"]["headers"].pop(_OWNER_HEADER, [""])
                groups[Owner(name)].append(each)
        return {owner: _item(owner, dumps(group)) for owner, group in groups.items()}

    def _damaged(self, error: Exception) -> aifn.AifnError:
        if isinstance(error, yaml.reader.ReaderError):
            fault = "save it as UTF-8"
        elif b"\n<<<<<<< " in b"\n" + self.path.read_bytes():
            fault = "resolve its merge conflict"
        else:
            fault = "restore its missing end" if isinstance(error, EOFError) else "restore it"
        advice = f"{fault}, or delete it and record it again"
        return aifn.AifnError(f"{self.path} is not a valid cassette; {advice}")

    def _put(self, owner: Owner, item: str) -> None:
        self._items[owner] = item
        self._index[owner.name].add(owner)
        self._index[owner.fingerprint].add(owner)

    def interactions(self, owner: Owner) -> list[Message]:
        """Parse one recording."""
        try:
            return _checked(yamlserializer.deserialize(self._items[owner])[0]["interactions"])
        except _FAULTS as error:
            raise self._damaged(error) from None

    def _owner_for(self, case: aifn.CaseContext) -> Owner:
        file = Path(os.path.relpath(case.file.resolve(), self.path.parent)).as_posix()
        return Owner(case.name, file, case.fingerprint, case.occurrence)

    def find(self, case: aifn.CaseContext) -> Owner | None:
        """Find a case's recording, even if the case has been renamed, moved or edited."""
        own = self._owner_for(case)
        if own in self._items:
            return own
        namesakes, twins = self._near(own, own.name), self._near(own, own.fingerprint)
        edited = [each for each in namesakes if each.occurrence == own.occurrence]
        choices = (
            [each for each in twins if each.name == own.name],
            [each for each in twins if each.name not in case.others],
            # Cases without a name all go by their tool's, and this one has now been given its own.
            [each for each in twins if each.name in case.functions],
            edited if len(namesakes) == 1 and own.name not in case.others else [],
            [each for each in namesakes if not each.fingerprint],
        )
        best = next((each for each in choices if each), [])
        if len(best) > 1:
            best = [each for each in best if each.occurrence == own.occurrence]
        return best[0] if len(best) == 1 else None

    def _near(self, own: Owner, key: str) -> list[Owner]:
        """List the owners that may be of a case's file: a file that is gone may have been moved."""
        owners = sorted(self._index.get(key, ()))
        same = [each for each in owners if each.file == own.file]
        return same or [each for each in owners if not (self.path.parent / each.file).is_file()]

    def unclaimed(self, case: aifn.CaseContext) -> list[list[Message]]:
        """List the recordings of version 1 that may be a case's under another name.

        Version 1 kept nothing of a case that made no request, so that is the last resort.
        """
        old, others = sorted(self._index.get("", ())), case.others
        found = [self.interactions(each) for each in old if each.name not in others]
        return found or ([[]] if old or self._is_version_1 else [])

    def save(self, case: aifn.CaseContext, recording: str) -> None:
        """Put a case's new recording in place of its old one. Only `on_pass` may call this."""
        self.refresh()
        own, old = self._owner_for(case), self.find(case)
        self._stamp = ()  # Until the file agrees with this object again.
        if old and old != own and _is_superseded(old, own, case):
            del self._items[old]
            self._index[old.name].discard(old)
            self._index[old.fingerprint].discard(old)
        self._put(own, _item(own, recording))
        self._write("".join([_START, *self._items.values(), _END]))
        self._stamp = self._current_stamp()

    def _write(self, text: str) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        draft = self.path.with_name(f".{self.path.name}.tmp")
        draft.write_bytes(text.encode())
        if self.path.exists():
            shutil.copymode(self.path, draft)
        draft.replace(self.path)


def _is_superseded(old: Owner, own: Owner, case: aifn.CaseContext) -> bool:
    """A recording stays if another case may still be using it."""
    if old.name != own.name:
        return old.name not in case.others
    return not old.fingerprint or old.occurrence == own.occurrence


def _split(data: bytes) -> dict[Owner, str] | None:
    """Split a file that is laid out as it was written, without parsing it."""
    try:
        text = data.decode().replace("\r\n", "\n")
        if not text.startswith(_START) or not text.endswith(f"\n{_END}"):
            return None
        items = re.split(r"\n(?=[^ \n])", text[len(_START) : -len(_END) - 1])
        return {_owner_of(item.partition("\n")[0]): f"{item}\n" for item in items}
    except (ValueError, TypeError):
        return None


def _owner_of(line: str) -> Owner:
    return Owner(**json.loads(line.removeprefix("- case: ")))
