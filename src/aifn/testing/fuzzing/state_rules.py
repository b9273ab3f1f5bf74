"""Rules that compare a read with the write before it, and with the same read before that."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from aifn.testing.fuzzing.model import FuzzCall, FuzzedTool
from aifn.testing.fuzzing.reading import (
    CONTENT,
    LIMIT,
    MADE_UP,
    NOT_FOUND,
    POSITION,
    QUERY,
    Action,
    Fault,
    action_of,
    choices_of,
    data_of,
    field_named,
    is_empty,
    is_identifier,
    is_read,
    items_of,
    nouns_of,
    parameters_named,
    record_of,
    required_of,
    shown,
    texts_in,
    without,
    words_of,
)

_MOST_CALLS_BACK = 30
_SHORTEST_FULL_PAGE = 10
_PLAIN = re.compile(r"[A-Za-z][A-Za-z0-9]{3,30}(?:\.[a-z]{1,4})?")
"""Text that no tool has a reason to trim, escape or shorten."""
_NOT_DONE = re.compile(
    r"(?i)\b(?:exists|already|skipp|unchanged|ignored|dry.run|preview|would|confirm|no changes?"
    r"|nothing|not |queued|pending approval|scheduled)"
)
_PARTIAL = re.compile(r"(?i)\b(?:only|due|today|my|active|top|(?!stored|saved)\w{3,}ed)\b")
"""Words by which a listing says that it has only some items, such as those published."""
_REMOVAL = re.compile(
    r"(?i)delet|remov|archiv|trash|clos|cancel|hid|expir|ttl|renam|move|^new|dest"
)


def is_about(reader: FuzzedTool, writer: FuzzedTool) -> bool:
    """Return whether, by their names, one tool shows the kind of thing that another changes."""
    read, written = nouns_of(reader), nouns_of(writer)
    fields = {word for name in writer.shape.properties for word in words_of(name)}
    is_same_server = reader.target.rpartition(".")[0] == writer.target.rpartition(".")[0]
    is_a_field = bool(read) and read < written and written - read <= fields
    return is_same_server and (read == written or is_a_field)


def is_searched_by(reader: FuzzedTool, writer: FuzzedTool) -> bool:
    """A search is often named for its index, and says what it finds in its description."""
    nouns = nouns_of(writer)
    said = words_of(f"{reader.name} {reader.description.partition('.')[0]}")
    return is_about(reader, writer) or (bool(nouns) and nouns <= set(said))


@dataclass
class ReadBack:
    """A read, and the successful write that was the last before it.

    A write that returns its item is a read of it too.
    """

    before: FuzzCall | None
    """The same read, if it succeeded just before the write."""
    write: FuzzCall
    after: FuzzCall
    earlier: Sequence[FuzzCall]
    """Some calls before the write, the latest first."""

    @classmethod
    def at_end_of(cls, calls: Sequence[FuzzCall]) -> "ReadBack | None":
        """Find it, if the last call is such a read."""
        after = calls[-1]
        if after.step.breaks_schema:
            return None
        if not is_read(after):
            return cls._of_own_result(after, calls[-_MOST_CALLS_BACK:-1][::-1])
        rest = [*itertools.dropwhile(is_read, reversed(calls[-_MOST_CALLS_BACK:]))]
        if not rest or not _claims_a_change(rest[0]):
            return None
        reads = (call for call in itertools.takewhile(is_read, rest[1:]) if call.has_succeeded)
        same = (c for c in reads if c.tool is after.tool and c.arguments == after.arguments)
        return cls(next(same, None), rest[0], after, rest[1:])

    @classmethod
    def _of_own_result(cls, write: FuzzCall, earlier: Sequence[FuzzCall]) -> "ReadBack | None":
        item_id = record_of(write.answer.value).get("id")
        if item_id is None or not _claims_a_change(write):
            return None
        last = next((call for call in earlier if not is_read(call)), None)
        is_same = last and record_of(last.answer.value).get("id") == item_id
        before = last if last and is_same and is_about(last.tool, write.tool) else None
        return cls(before, write, write, earlier)

    def fields(self, call: FuzzCall | None) -> dict[str, Any]:
        """Return what a read shows of the written item, be it alone or in a list."""
        if call is None:
            return {}
        if self.after is self.write or self.is_of_the_item:
            return record_of(call.answer.value)
        ids = [value for name, value in self.write.arguments.items() if is_identifier(name)]
        if self.action == "create":
            ids = field_named(record_of(self.write.answer.value), "id")
        items = items_of(call.answer.value) if is_about(call.tool, self.write.tool) else None
        return next((i for i in items or () if len(ids) == 1 and field_named(i, "id") == ids), {})

    @property
    def action(self) -> Action:
        """What the write does."""
        return action_of(self.write.tool, self.write.arguments)

    @property
    def written(self) -> dict[str, Any]:
        """The write's arguments, other than those that say which thing it is about."""
        keys = self.after.arguments if self.after is not self.write else {}
        given = self.write.arguments.items()
        # In Python, an id of 1 would equal `true`.
        return {k: v for k, v in given if shown(v) not in map(shown, [None, *keys.values()])}

    def is_linked(self, *ignored: str) -> bool:
        """Return whether the read asks for what was written, and in the same place."""
        given, asked = self.write.arguments, without(self.after.arguments, *ignored)
        shared = (given.keys() & self.after.tool.shape.properties.keys()) - set(ignored)
        return shared <= asked.keys() and all(self._is_key(k, v) for k, v in asked.items())

    def _is_key(self, name: str, value: Any) -> bool:
        given, result = self.write.arguments, data_of(self.write.answer.value)
        if name in given:
            return bool(given[name] == value and value)
        fields = record_of(result) | given
        if not is_identifier(name):
            return field_named(fields, name) == [value]
        if isinstance(result, str | int) and self.action == "create":
            is_echo = value in given.values()
            return not is_echo and str(value) in re.findall(r"[\w-]+", str(result))
        own = (("id",), words_of(name), (*nouns_of(self.write.tool), "id"))
        return any(words_of(key) in own and each == value for key, each in fields.items())

    @property
    def is_of_the_item(self) -> bool:
        """Whether the read is of the one thing that the write was about."""
        reader = self.after.tool
        is_single = not {"list", "search", "find"} & set(words_of(reader.name))
        has_other_id = any(map(is_identifier, self.written))
        is_keyed = bool(self.after.arguments) or not required_of(self.write.tool)
        is_one = is_single and is_keyed and not has_other_id
        return (
            is_one
            and is_read(self.after)
            and is_about(reader, self.write.tool)
            and self.is_linked()
        )

    @property
    def is_unchanged(self) -> bool:
        """Whether the read gives just what it gave before the write."""
        return self.before is not None and self.before.answer.value == self.after.answer.value

    def earlier_texts(self, name: str) -> Iterator[str]:
        """Yield the texts that earlier writes gave to a parameter, and that the read showed."""
        old = text_of(self.before) if self.before else ""
        for call in self.earlier:
            for text in texts_in(call.arguments.get(name) if not is_read(call) else None):
                if _PLAIN.fullmatch(text) and text in old:
                    yield text


def _claims_a_change(call: FuzzCall) -> bool:
    result = data_of(call.answer.value)
    said = [result.get(k) for k in ("message", "status")] if isinstance(result, dict) else result
    is_trial = any(
        bool(call.arguments.get(name, call.tool.shape.properties[name].get("default")))
        for name in parameters_named(call.tool, r"dry run|preview|validate only|simulate")
    )
    is_doubtful = result is False or any(map(_NOT_DONE.search, texts_in(said)))
    return call.has_succeeded and not (call.step.breaks_schema or is_trial or is_doubtful)


def text_of(call: FuzzCall) -> str:
    """Give a result as text in which to look for a plain word."""
    return str(data_of(call.answer.value))


def _is_plain(value: Any) -> bool:
    """Return whether a tool would have no reason to store a value as another."""
    if isinstance(value, list):
        return all(isinstance(item, str) and _is_plain(item) for item in value)
    if isinstance(value, str):
        return bool(_PLAIN.fullmatch(value))
    return isinstance(value, int) and 0 <= value <= 100


def unreadable(seen: ReadBack) -> Fault | None:
    """An item that was just created or updated cannot be read."""
    write, after = seen.write, seen.after
    is_missing = after.answer.ending == "declined" and NOT_FOUND.search(after.answer.error)
    if not (is_missing or (after.has_succeeded and after.answer.value is None)):
        return None
    removes = any(_REMOVAL.search(f"{k} {v}"[:60]) for k, v in seen.written.items())
    if removes or not after.arguments or not seen.is_of_the_item:
        return None
    was_there = seen.before is not None and seen.before.answer.value is not None
    is_made = seen.action in ("create", "write")
    if not is_made and not (was_there and seen.action in ("update", "append")):
        return None
    keys = [value for name, value in after.arguments.items() if name in write.arguments]
    message = f"it cannot find what {write.tool.name} has just written: {after.answer.error}"
    # An update may well give an item a new title, and with that a new name.
    is_retitled = was_there and any(name in seen.written for name in ("title", "name"))
    is_certain = not is_retitled and (was_there or all(map(_is_plain, keys)))
    return Fault(message.removesuffix(": "), write.tool.name, is_certain)


def _is_simple_creation(seen: ReadBack) -> bool:
    """An option or a choice may put a new item where a listing does not look by default."""
    tool = seen.write.tool
    is_simple = all(k in required_of(tool) and not choices_of(tool, k) for k in seen.written)
    return seen.action in ("create", "write") and is_simple and seen.after.has_succeeded


def unlisted(seen: ReadBack) -> Fault | None:
    """An item that was just created is not in the list of its kind."""
    reader, writer, items = seen.after.tool, seen.write.tool, items_of(seen.after.answer.value)
    if items is None or reader is writer or not seen.is_unchanged or not _is_simple_creation(seen):
        return None
    is_paged = parameters_named(reader, f"{LIMIT}|{POSITION}") and items
    if is_paged or len(items) >= _SHORTEST_FULL_PAGE or parameters_named(reader, QUERY):
        return None
    texts, listed = [*texts_in(seen.written)], text_of(seen.after).lower()
    is_new = texts and all(_is_plain(t) and t.lower().split(".")[0] not in listed for t in texts)
    is_repeat = any(call.arguments == seen.write.arguments for call in seen.earlier)
    # A word that both names have, with another beside it, is most often only a prefix.
    is_described = is_searched_by(reader, writer) and nouns_of(reader).isdisjoint(nouns_of(writer))
    if is_new and not is_repeat and (is_about(reader, writer) or is_described) and seen.is_linked():
        message = f"it does not list what {writer.name} has just created"
        is_partial = _PARTIAL.search(reader.description) or not is_about(reader, writer)
        is_stored = seen.action == "create" and bool(seen.write.answer.changed)
        return Fault(message, writer.name, is_certain=not is_partial and (is_stored or not items))
    return None


def search_misses(seen: ReadBack) -> Fault | None:
    """A search finds nothing for a word that was just stored."""
    after, writer = seen.after, seen.write.tool
    for name in parameters_named(after.tool, QUERY)[:1] if is_read(after) else ():
        word = after.arguments.get(name)
        if not (isinstance(word, str) and _is_plain(word) and is_empty(after.answer.value)):
            return None
        # It is not known which of the fields are searched, so all must have the word.
        is_stored = word in texts_in(seen.write.arguments) and not [*texts_in(seen.written)]
        is_related = is_searched_by(after.tool, writer) and seen.is_linked(name)
        if is_stored and is_related and _is_simple_creation(seen):
            return Fault(f"it finds nothing for {shown(word)}, which {writer.name} has just stored")
    return None


def altered_text(seen: ReadBack) -> Fault | None:
    """Text does not come back as it was written."""
    if not seen.after.has_succeeded or seen.action in ("delete", "other"):
        return None
    result = data_of(seen.after.answer.value)
    for name in parameters_named(seen.write.tool, CONTENT):
        sent = seen.write.arguments.get(name)
        first = sent.partition(" ")[0] if isinstance(sent, str) else ""
        if not isinstance(sent, str) or not _is_plain(first) or not seen.is_of_the_item:
            continue
        # Text inside other text may have been rendered, numbered or quoted on purpose.
        alone = [t for t in texts_in(field_named(record_of(result), name) or result) if t]
        is_old = seen.is_unchanged or (seen.before is None and seen.action != "create")
        if len(alone) != 1 or not alone[0].startswith(f"{first} ") or is_old:
            continue
        if sent.strip() not in alone[0] and not re.search(
            r"(?i)truncat|…|\.\.\.", text_of(seen.after)
        ):
            message = f"`{name}` was written as {shown(sent)}, and is read as {shown(alone[0])}"
            said = f"{seen.write.tool.description} {seen.after.tool.description}"
            is_rendered = re.search(r"(?i)html|markdown|render|saniti|preview|summar", said)
            return Fault(message, name, is_certain=not is_rendered)
    return None


def _is_namesake(seen: ReadBack, name: str, stored: object) -> bool:
    """Return whether a text field never showed what was written, and so means something else."""
    was_written = any(call.arguments.get(name) for call in seen.earlier if not is_read(call))
    is_text = isinstance(stored, str) and bool(stored)
    return is_text and was_written and not any(seen.earlier_texts(name))


def stale_read(seen: ReadBack) -> Fault | None:
    """After a successful write, a read still gives the old value."""
    if not seen.after.has_succeeded or not seen.before:
        return None
    if seen.action not in ("write", "update", "append"):
        return None
    old, new = seen.fields(seen.before), seen.fields(seen.after)
    is_adding = seen.action == "append" or "add" in words_of(seen.write.tool.description)
    for name, sent in seen.written.items():
        field = re.sub(r"^new_?", "", name)
        stored = field_named(new, field)
        if not _is_plain(sent) or (is_adding and not sent) or is_identifier(name):
            continue
        choices = choices_of(seen.write.tool, name)
        if stored and choices and stored[0] not in choices:  # It has other names for them.
            continue
        if stored and type(stored[0]) is type(sent):
            is_same = stored == field_named(old, field) and not _holds(stored[0], sent)
            is_stale = is_same and not _is_namesake(seen, name, stored[0])
        else:
            is_lost = isinstance(sent, str) and sent.lower() not in text_of(seen.after).lower()
            is_same = seen.is_unchanged and seen.is_of_the_item
            is_stale = is_lost and is_same and any(seen.earlier_texts(name))
        if is_stale:
            writer = seen.write.tool.name
            message = f"it gives the old `{field}`, though {writer} has set it to {shown(sent)}"
            # A number may be held within limits, and an empty list may mean "add none".
            is_number = type(sent) is int and sent != 0
            return Fault(message, f"{writer} {name}", is_certain=sent != [] and not is_number)
    return None


def dropped_argument(seen: ReadBack) -> Fault | None:
    """A field is empty, though the call that wrote the item gave it a value."""
    fields, writer = seen.fields(seen.after), seen.write.tool
    for name, sent in seen.written.items() if seen.action in ("create", "update") else ():
        is_text = isinstance(sent, str | list) and sent and _is_plain(sent)
        if is_text and field_named(fields, name) in ([None], [""], [[]]):
            # A name that was made up may have matched nothing, where free text needs no match.
            is_free = name in parameters_named(writer, f"{CONTENT}|title")
            message = f"`{name}` is empty, though {writer.name} was given {shown(sent)}"
            return Fault(message, name, is_certain=is_free)
    return None


def _holds(stored: Any, sent: Any) -> bool:
    if isinstance(sent, list) and sent:
        return all(item.lower() in str(stored).lower() for item in sent)
    return sent.lower() in stored.lower() if isinstance(sent, str) else bool(stored == sent)


def lost_text(seen: ReadBack) -> Fault | None:
    """A call that was to add text has replaced what was there."""
    writer = seen.write.tool
    if seen.action == "append" and seen.after.has_succeeded and seen.is_of_the_item:
        for name in parameters_named(writer, CONTENT):
            for old in itertools.islice(seen.earlier_texts(name), 1):
                if old not in text_of(seen.after):
                    return Fault(f"{writer.name} was to add text, but {shown(old)} is gone")
    return None


def lost_field(seen: ReadBack) -> Fault | None:
    """An update clears or resets a field that it was not given."""
    write = seen.write
    if not seen.after.has_succeeded or not seen.before:
        return None
    if seen.action != "update" or re.search(r"(?i)replac|overwrit", write.tool.description):
        return None
    if not all(map(_is_plain, seen.written.values())):
        return None
    given = {word for name in write.arguments for word in words_of(name)}
    new = seen.fields(seen.after)
    for key, old in seen.fields(seen.before).items():
        if key not in new and seen.before.tool is not seen.after.tool:
            continue
        is_omitted = bool(field_named(write.tool.shape.properties, key))
        is_lost = new.get(key) != old if is_omitted else not new.get(key)
        if old and is_lost and new and given.isdisjoint(words_of(key)):
            message = (
                f"{write.tool.name} was not given `{key}`, but changed it from {shown(old)} "
                f"to {shown(new.get(key))}"
            )
            # A change of state may well clear or set another field, such as when it was closed.
            is_of_state = any(choices_of(write.tool, name) for name in seen.written)
            was_given = any(old in call.arguments.values() for call in seen.earlier)
            return Fault(message, write.tool.name, is_certain=was_given and not is_of_state)
    return None


def harms_others(seen: ReadBack) -> Fault | None:
    """A write to one item removes another from a list, or takes text from it."""
    write = seen.write
    ids = [value for name, value in write.arguments.items() if is_identifier(name)]
    if not seen.before or not is_read(seen.after) or not seen.after.has_succeeded or len(ids) != 1:
        return None
    old, new = _by_id(seen.before), _by_id(seen.after)
    if (
        str(ids[0]) not in old
        or seen.action == "other"
        or not is_about(seen.after.tool, write.tool)
    ):
        return None
    for key, item in old.items():
        # It may be a part of the written item, or quote it.
        if key == str(ids[0]) or str(ids[0]) in str(item) or key in str(old[str(ids[0])]):
            continue
        is_gone = key not in new and len(new) < len(old) - 1
        words = set(MADE_UP.findall(str(item))) - set(MADE_UP.findall(str(old[str(ids[0])])))
        if is_gone or (key in new and any(word not in str(new[key]) for word in words)):
            harm = "removed" if is_gone else "changed"
            message = f"{write.tool.name} was given {shown(ids[0])}, but {harm} {shown(item)}"
            return Fault(message, write.tool.name, is_certain=seen.action != "delete")
    return None


def _by_id(listing: FuzzCall) -> dict[str, Any]:
    items = items_of(listing.answer.value) or ()
    return {str(key): item for item in items for key in field_named(item, "id")}


def not_deleted(seen: ReadBack) -> Fault | None:
    """An item that was deleted is read just as before."""
    is_kept = seen.is_unchanged and not is_empty(seen.after.answer.value)
    if seen.action != "delete" or not is_kept or seen.written or not seen.after.arguments:
        return None
    is_whole = nouns_of(seen.after.tool) == nouns_of(seen.write.tool)
    is_repeat = any(call.tool is seen.write.tool for call in seen.earlier)
    if is_whole and not is_repeat and seen.is_of_the_item:
        message = f"it still gives what {seen.write.tool.name} has deleted"
        # Without a sign that it holds the item, the result may be a default for a missing one.
        stored = (t for call in seen.earlier if not is_read(call) for t in texts_in(call.arguments))
        others = set(stored) - set(texts_in(seen.after.arguments))
        is_held = any(_is_plain(text) and text in text_of(seen.after) for text in others)
        return Fault(message, seen.write.tool.name) if is_held else None
    return None


def not_idempotent(seen: ReadBack) -> Fault | None:
    """Repeating a call changes what is read, though the tool is marked idempotent."""
    write = seen.write
    previous = next((call for call in seen.earlier if not is_read(call)), None)
    is_marked = write.tool.is_idempotent and seen.after is not write
    if not (is_marked and seen.before and previous and previous.has_succeeded):
        return None
    is_repeat = previous.tool is write.tool and previous.arguments == write.arguments
    # Times and counters may differ, so only more of what was written counts.
    for text in filter(_is_plain, texts_in(write.arguments)):
        if is_repeat and text_of(seen.after).count(text) > text_of(seen.before).count(text):
            message = f"{write.tool.name} is marked idempotent, but added {shown(text)} again"
            return Fault(message, write.tool.name)
    return None
