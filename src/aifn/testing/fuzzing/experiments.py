"""Extra calls that give the rules something to judge, such as reading back what was written."""

import contextlib
import copy
import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from aifn.common.wording import JsonPath
from aifn.schema.validate import JsonValidator
from aifn.testing.fuzzing.call_rules import (
    LOWER_BOUND,
    UPPER_BOUND,
    day_of,
    listed_keys,
    next_cursor,
)
from aifn.testing.fuzzing.clues import is_path
from aifn.testing.fuzzing.drafting import Draft
from aifn.testing.fuzzing.edges import Edges
from aifn.testing.fuzzing.model import Answer, Arguments, FuzzCall, FuzzedTool, Reference, Step
from aifn.testing.fuzzing.offers import key_of, leaves
from aifn.testing.fuzzing.reading import (
    CONTENT,
    LIMIT,
    POSITION,
    QUERY,
    SIGNS,
    action_of,
    choices_of,
    data_of,
    documented_choices,
    examples_of,
    is_empty,
    is_identifier,
    is_read,
    items_of,
    nouns_of,
    parameters_named,
    record_of,
    required_of,
    texts_in,
    without,
    words_of,
)
from aifn.testing.fuzzing.sequences import CallSequence
from aifn.testing.fuzzing.state_rules import is_about, is_searched_by

_AWKWARD_TEXT = 'it\'s "café" <b>&amp; $& 100% a\\n 日本語 🙂\n\n  - two  spaces'
_MOST_ROUNDS = 3
"""How often one tool's calls are followed up in a run."""
_MOST_VALUES = 8
_MOST_READERS = 4
_MOST_PAGES = 12
_ITEMS_TO_PAGE = 4


class _OverBudgetError(Exception):
    """A tool has had its share of calls."""


class Experiments:
    """Follows the explorer's calls up."""

    def __init__(self, tools: list[FuzzedTool], examples: int) -> None:
        """`examples` bounds the calls to each tool. Experiments take at most half of those."""
        self._tools = tools
        self._readers = [tool for tool in tools if action_of(tool, {}) in ("read", "search")]
        self._validators = {tool: JsonValidator(tool.json_schema) for tool in tools}
        self._share = examples // 2
        self._calls = Counter[FuzzedTool]()
        self._rounds: dict[FuzzedTool, set[object]] = {tool: set() for tool in tools}
        self._words = (f"zebra{number}q" for number in itertools.count(1))

    def follow_up(self, sequence: CallSequence) -> None:
        """Make further calls, if the last one calls for any."""
        self._sequence, call = sequence, sequence.calls[-1]
        if not call.has_succeeded or call.step.breaks_schema:
            return
        with contextlib.suppress(_OverBudgetError):
            if is_read(call):
                self._study_read(call)
            elif self._is_new(call, action_of(call.tool, call.arguments), len(call.arguments)):
                self._study_write(call)

    def _is_new(self, call: FuzzCall, *kind: object) -> bool:
        rounds = self._rounds[call.tool]
        is_new = kind not in rounds and len(rounds) < _MOST_ROUNDS + is_read(call)
        if is_new:
            rounds.add(kind)
        return is_new

    def _call(self, step: Step) -> FuzzCall | None:
        """Make a call if its arguments are valid, and return it if it succeeds."""
        if self._calls[step.tool] >= self._share:
            raise _OverBudgetError
        if not self._validators[step.tool].is_valid(step.arguments):
            return None
        self._calls[step.tool] += 1
        call = self._sequence.call(dataclasses.replace(step))
        return call if call.has_succeeded else None

    def _study_read(self, call: FuzzCall) -> None:
        size = len(items_of(call.answer.value) or ())
        if not self._is_new(call, is_empty(call.answer.value), min(size, 3)):
            return
        self._follow_items(call)
        self._page_through(call)
        self._vary_options(call)

    def _vary_options(self, call: FuzzCall) -> None:
        """Change one argument at a time: to each choice, each example, and text that is nowhere."""
        tool = call.tool
        for name in tool.shape.properties:
            values = [*choices_of(tool, name), *examples_of(tool, name)]
            values += documented_choices(tool, name) * 2  # So that each follows one that works.
            query = call.arguments.get(name)
            if name in parameters_named(tool, QUERY) and is_read(call) and isinstance(query, str):
                values.append(f"{query} {query[:-1]}")  # Both words match the same items.
            if is_read(call) and name not in required_of(tool) and not choices_of(tool, name):
                values += [1] if name in parameters_named(tool, LIMIT) else [next(self._words)]
            for value in values[: 2 * _MOST_VALUES]:
                self._call(_changed(call, {name: value}))
        lower, upper = (parameters_named(tool, bound) for bound in (LOWER_BOUND, UPPER_BOUND))
        for first, last in zip(lower, upper, strict=False):
            dates = [call.arguments.get(first), *texts_in(call.answer.value)]
            for year in [*dict.fromkeys(text[:4] for text in dates if text and day_of(text))][:2]:
                time = str(call.arguments.get(first, ""))[10:]
                for start, end in (("01-01", "12-31"), ("01-01", "01-02"), ("12-30", "12-31")):
                    window = {first: f"{year}-{start}{time}", last: f"{year}-{end}{time}"}
                    self._call(_changed(call, window))

    def _follow_items(self, listing: FuzzCall) -> None:
        data, items = data_of(listing.answer.value), items_of(listing.answer.value)
        way = [key for key, part in data.items() if part == items] if isinstance(data, dict) else []
        for reader in self._readers:
            for index, field, value in itertools.islice(listed_keys(listing, reader), _MOST_VALUES):
                name, path = required_of(reader)[0], (*way[:1], index, *filter(None, [field]))
                self._call(Step(reader, {name: value}, {(name,): Reference(listing.step, path)}))

    def _page_through(self, call: FuzzCall) -> None:
        names, limits = parameters_named(call.tool, POSITION), parameters_named(call.tool, LIMIT)
        whole = names and self._call(_changed(call, {}, dropped=[*names, *limits]))
        size = len(items_of(whole.answer.value) or ()) if whole else 0
        if not whole or size < 2:
            return
        name, is_numbered = names[0], "page" in words_of(names[0])
        is_counted = "integer" in call.tool.shape.child(name).kinds
        first = dict.fromkeys(limits[:1], 2 if size > 2 else 1)
        page = self._call(_changed(whole, first | ({name: int(is_numbered)} if is_counted else {})))
        for _ in range(_MOST_PAGES):
            items = items_of(page.answer.value) if page else None
            if not page or not items:
                return
            cursor = next_cursor(page)
            if is_counted:
                position = page.arguments[name] + (1 if is_numbered else len(items))
                page = self._call(_changed(page, {name: position}))
            elif cursor:
                step = _changed(page, {name: data_of(page.answer.value)[cursor]})
                step.references[name,] = Reference(page.step, (cursor,))
                page = self._call(step)
            else:
                return

    def _study_write(self, call: FuzzCall) -> None:
        action = action_of(call.tool, call.arguments)
        if action != "delete":
            self._write_signs(call)
        if action in ("create", "write"):
            self._live_a_life(call)
        elif action in ("update", "append"):
            self._update(call.step, call)
        if call.tool.is_idempotent:
            self._between_reads(call.step, call)
        if action != "delete":
            self._vary_options(call)

    def _write_signs(self, call: FuzzCall) -> None:
        """Put signs that are easily spoilt into each text of a call, and read them back."""
        texts = {
            path: value
            for path, value in leaves(call.arguments)
            if isinstance(value, str) and _takes_prose(call, path) and not day_of(value)
        }
        for path in [*texts][::-1][:_MOST_READERS]:
            word = next(self._words)
            draft = Draft(call.tool, copy.deepcopy(call.arguments))
            draft.put(path, f"{word} {SIGNS} {word}")
            kept = {p: each for p, each in call.step.references.items() if p not in texts}
            made = self._call(Step(call.tool, copy.deepcopy(draft.arguments), kept))
            # A tool that replaces text can only find what the last call has put there.
            others = [each for each in texts if each != path and each[:-1] == path[:-1]]
            if not made and len(others) == 1:
                draft.put(others[0], texts[path])
                made = self._call(Step(call.tool, draft.arguments, kept))
            for read in self._reads_of(made) if made else ():
                self._call(read)

    def _live_a_life(self, model: FuzzCall) -> None:
        """Create an item as a call did, and then read, find, update and delete it."""
        item = self._create(model, is_bare=True)
        if item is None:
            return
        self._call(item.step)  # It may be refused as a duplicate, but must not crash.
        for name in parameters_named(model.tool, CONTENT):
            self._create(model, {name: f"{next(self._words)} {_AWKWARD_TEXT}"})
        choices = {k: v for k in model.tool.shape.properties for v in choices_of(model.tool, k)[:1]}
        if choices.keys() - required_of(model.tool):
            self._create(model, without(choices, *required_of(model.tool)))
        related = [tool for tool in self._tools if is_about(model.tool, tool)]
        if any(parameters_named(tool, f"{POSITION}|{LIMIT}") for tool in related):
            for _ in range(_ITEMS_TO_PAGE):
                self._call(_changed(item, self._fresh_texts(item.step, is_uniform=False)))
        for step in self._reads_of(item):
            read = self._call(step)
            if read:
                self._study_read(read)
        self._change_and_delete(model, self._create(model) or item, related)

    def _change_and_delete(
        self, model: FuzzCall, item: FuzzCall, related: list[FuzzedTool]
    ) -> None:
        steps = [*filter(None, (self._step_for(tool, item, fills=True) for tool in related))]
        for step in steps:
            action = action_of(step.tool, step.arguments)
            if action in ("write", "update", "append"):
                self._update(step, item)
            elif action == "delete":  # It gets an item of its own, since others are still needed.
                doomed = self._create(model)
                deletion = doomed and self._step_for(step.tool, doomed)
                if doomed and deletion and deletion.arguments:
                    self._between_reads(deletion, doomed)

    def _create(
        self, model: FuzzCall, given: Arguments | None = None, *, is_bare: bool = False
    ) -> FuzzCall | None:
        """Make a new item, with only the required arguments or with its other fields filled too."""
        tool = model.tool
        optional = [name for name in tool.shape.properties if name not in required_of(tool)]
        bare = _changed(model, {}, dropped=optional)
        texts = self._fresh_texts(bare, is_uniform=is_bare)
        fields = {} if is_bare else {k: v for k in optional for v in self._values(tool, k)[:1]}
        # Some text may have to name what exists already, such as the project that an item is in.
        own = {k: v for k, v in texts.items() if k in parameters_named(tool, f"{CONTENT}|title")}
        attempts = [texts | fields, texts, own]
        for index, changes in enumerate(attempts):
            if changes not in attempts[:index]:
                step = _changed(model, changes | (given or {}), dropped=optional)
                made = self._between_reads(step, FuzzCall(step, step.arguments, _NO_ANSWER))
                if made:
                    return made
        return None

    def _fresh_texts(self, step: Step, *, is_uniform: bool) -> Arguments:
        """Give a new word for each argument that is free text. A file name keeps its ending."""
        word, texts = next(self._words), {}
        for name, value in step.arguments.items():
            is_free = step.tool.shape.child(name).takes_free_text and (name,) not in step.references
            is_label = name in parameters_named(step.tool, f"{CONTENT}|title|summary|name")
            if is_free and isinstance(value, str) and (is_label or not day_of(value)):
                found = re.fullmatch(r"(.*/)?[^/]*(\.[a-z]{1,4})", value)
                folder, ending = found.groups("") if found else ("", "")
                texts[name] = f"{folder}{word if is_uniform else next(self._words)}{ending}"
        return texts

    def _values(self, tool: FuzzedTool, name: str) -> list[Any]:
        """List values for a field. The last are those that code tends to take for none at all."""
        shape = tool.shape.child(name)
        if choices_of(tool, name):
            return choices_of(tool, name)[::-1][:_MOST_VALUES]
        if is_identifier(name):
            return []
        if shape.takes_free_text:
            is_date = any("format" in node for node in shape.alternatives)
            return [Edges().ordinary(shape) if is_date else next(self._words)]
        if "array" in shape.kinds:
            return [[next(self._words)], []] if shape.child(0).takes_free_text else []
        return [2, 0] if shape.kinds & {"integer", "number"} else []

    def _update(self, step: Step, item: FuzzCall) -> None:
        """Change one field at a time, with the item read before and after."""
        tool = step.tool
        keys = {name for read in self._reads_of(item) for name in read.arguments}
        keys |= set(filter(is_identifier, step.arguments))
        keys -= set(parameters_named(tool, CONTENT))
        optional = [k for k in step.arguments if k not in required_of(tool) and k not in keys]
        fields = [name for name in tool.shape.properties if name not in keys]
        model = FuzzCall(step, step.arguments, _NO_ANSWER)
        for name in fields[:_MOST_VALUES] if keys else ():
            for value in self._values(tool, name):
                texts = self._fresh_texts(step, is_uniform=False)
                others = {k: v for k, v in texts.items() if k in parameters_named(tool, CONTENT)}
                changes = without(others, *optional) | {name: value}
                self._between_reads(_changed(model, changes, dropped=optional), item)

    def _between_reads(self, step: Step, item: FuzzCall) -> FuzzCall | None:
        """Make a call, and read an item before and after. A new item stands for itself."""
        for read in self._reads_of(item):
            self._call(read)
        call = self._call(step)
        for read in self._reads_of(call if item.answer is _NO_ANSWER else item) if call else ():
            self._call(read)
        return call

    def _reads_of(self, item: FuzzCall) -> list[Step]:
        """List the calls that should show what a call has written."""
        steps = []
        for reader in self._readers:
            queries = parameters_named(reader, QUERY)[:1]
            if queries and is_searched_by(reader, item.tool):
                words = [text for text in texts_in(item.arguments) if text.isalnum()]
                given = dict.fromkeys(queries, words[-1]) if words else None
                steps.append(self._step_for(reader, item, given))
            elif is_about(reader, item.tool):
                steps.append(self._step_for(reader, item))
        # Where the names do not pair up, a description or a shared argument may.
        for reader in (each for each in self._readers if not is_about(each, item.tool)):
            needs = set(required_of(reader))
            is_akin = needs <= item.arguments.keys() if needs else is_searched_by(reader, item.tool)
            if is_akin and not parameters_named(reader, QUERY):
                steps.append(self._step_for(reader, item))
        return [*filter(None, steps)][:_MOST_READERS]

    def _step_for(
        self, tool: FuzzedTool, item: FuzzCall, given: Arguments | None = None, fills: bool = False
    ) -> Step | None:
        """Plan a call about an item, or none if the item does not say what the call needs."""
        step = Step(tool, dict(given or {}))
        for name in tool.shape.properties.keys() - step.arguments.keys():
            is_required = name in required_of(tool)
            issued = next(_issued(item, name), None) if is_required or is_identifier(name) else None
            sources = [k for k in item.arguments if k == name or (is_required and _alike(k, name))]
            if sources:
                step.arguments[name] = item.arguments[sources[0]]
                if (sources[0],) in item.step.references:
                    step.references[name,] = item.step.references[sources[0],]
            elif issued:
                step.arguments[name], step.references[name,] = issued
            elif is_required:
                values = self._values(tool, name) if fills else []
                if not values:
                    return None
                step.arguments[name] = values[0]
        step.arguments = {
            k: step.arguments[k] for k in tool.shape.properties if k in step.arguments
        }
        return step


_NO_ANSWER = Answer("success")
"""That of a call which is only planned."""


def _takes_prose(call: FuzzCall, path: JsonPath) -> bool:
    shape, key = call.tool.shape.at(path, call.arguments), key_of(path)
    has_form = shape.is_binary or any(n.keys() & {"format", "pattern"} for n in shape.alternatives)
    return shape.takes_free_text and not (has_form or is_identifier(key) or is_path(key))


def _alike(one: str, other: str) -> bool:
    """Return whether two names may be of one id, as `id` and `note_id` are."""
    return words_of(one)[-1:] == words_of(other)[-1:] == ("id",) and "id" in (one, other)


def _issued(item: FuzzCall, name: str) -> Iterator[tuple[Any, Reference]]:
    """Yield what a result offers for a parameter: a field of that name, or the item's own id."""
    data, wanted = data_of(item.answer.value), words_of(name)
    is_own_id = is_identifier(name) and set(wanted[:-1]) <= nouns_of(item.tool)
    for key, value in record_of(data).items():
        if words_of(key) == wanted or (is_own_id and _alike(key, name)):
            way = [] if key in data else [k for k, v in data.items() if isinstance(v, dict)]
            path: JsonPath = (*way, key)
            yield value, Reference(item.step, path)
    if is_own_id and type(data) is int:
        yield data, Reference(item.step, ())
    elif is_own_id and isinstance(data, str):
        for pattern in (r"^([\w-]*\d[\w-]*)$", r"(?i)\bid\W+([\w-]+)", r"([\w-]*\d[\w-]*)\W*$"):
            for text in re.findall(pattern, data)[:1]:
                if text not in texts_in(item.arguments):
                    yield text, Reference(item.step, (), pattern)


def _changed(call: FuzzCall, changes: Arguments, dropped: list[str] | None = None) -> Step:
    """Plan a call like another, with some arguments left out and some replaced."""
    gone = [*changes, *(dropped or ())]
    references = {path: each for path, each in call.step.references.items() if path[0] not in gone}
    return Step(call.tool, without(call.arguments, *(dropped or ())) | changes, references)
