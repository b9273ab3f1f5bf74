"""Rules that need a whole run, since they are about what never happened."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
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
    STRAY_OUTPUT,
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
    records_in,
    required_of,
    shown,
    without,
    words_of,
)

Faults = Iterator[tuple[FuzzCall, Fault]]
"""Each with a call that is an example of it."""

_PARTS = (
    r"(?:option|flag|(?:sub)?command|method|tool|handler|endpoint|route|column|function|argument"
    r"|parameter|field|property|action|operation)"
)
_BROKEN = re.compile(
    rf"(?i)\b(?:no(?: such)?|unknown|unrecogni[sz]ed|unexpected|unsupported) {_PARTS}\b"
    rf"|\b{_PARTS}(?: \S+)? (?:(?:is |was )?not (?:found|supported|recogni)|does not exist)"
    r"|not implemented|deprecated|no longer|been removed|internal (?:server )?error"
    r"|\b(?:body|payload|request)\.\w.*\bundefined\b"
    r"|(?<![\w.-])(?:405|406|410|415|500|501)(?![\w-])"
)
"""Errors which say that a tool's own request was wrong, whatever the caller had asked for."""
_BAD_REQUEST = re.compile(r"(?i)bad request|(?<![\w.-])(?:400|422)(?![\w-])")
_SURROUNDINGS = re.compile(
    r"(?i)connect|network|fetch failed|resolve|api.?key|token|credential|auth|log ?in|permi"
    r"|forbidden|install|configur|environment|disabled|read.only|not allowed|40[13]\b|ENOENT"
)
_CIRCUMSTANCES = re.compile(
    r"(?i)\b(?:not found|no such|exists?|already|first|yet|nothing|empty|needs?|requires?|required"
    r"|not valid|must|only|missing|cannot|can't|without|give|provide|specify|not \w+ing|no \w+)\b"
)
_STATUS = re.compile(r"(?i)\b(?:HTTP|status|error|answered|returned|code)\W{1,3}([45]\d\d)\b")
_DISOWNING = set(
    words_of("error: invalid, unknown, no such id, was not found, does not exist with")
)
_FEWEST_TRIES = 3


@dataclass
class Run:
    """The calls of a run whose arguments fitted the schema."""

    calls: dict[FuzzedTool, list[FuzzCall]]
    sequences: list[list[FuzzCall]]

    def successes(self, tool: FuzzedTool) -> list[FuzzCall]:
        """List the calls in which a tool did its job."""
        return [call for call in self.calls[tool] if call.has_succeeded]


def _says_it_is_broken(call: FuzzCall) -> bool:
    """An error that quotes made-up text is about that text."""
    error, tool = call.answer.error, call.tool
    made_up = [value for name, value in call.arguments.items() if not choices_of(tool, name)]
    is_quoting = any(str(value) in error for value in made_up if len(str(value)) > 2)
    is_broken = _BROKEN.search(error) or (_BAD_REQUEST.search(error) and _is_beyond_doubt(call))
    return bool(is_broken) and not is_quoting and not _SURROUNDINGS.search(error)


def _is_beyond_doubt(call: FuzzCall) -> bool:
    """Return whether a service can have had no quarrel with the values that were made up."""
    free = parameters_named(call.tool, f"{QUERY}|{CONTENT}|{LIMIT}|title|subject|prompt")
    rest = without(call.arguments, *(k for k in free if call.arguments.get(k)))
    is_named = any(name in call.answer.error for name in free)
    return not is_named and _has_nothing_made_up(FuzzCall(call.step, rest, call.answer))


def _has_nothing_made_up(call: FuzzCall) -> bool:
    issued = {path[0] for path in call.step.references}
    # The keys of an object may be made up, wherever its values came from.
    issued -= {name for name, value in call.arguments.items() if any(records_in(value))}
    return all(name in issued or choices_of(call.tool, name) for name in call.arguments)


def never_works(run: Run) -> Faults:
    """A tool fails in every call, and not for want of the right arguments."""
    has_siblings = any(map(run.successes, run.calls))
    for tool, calls in run.calls.items():
        if any(call.answer.ending not in ("declined", "refused") for call in calls):
            continue
        declined = [call for call in calls if call.answer.ending == "declined"]
        fair = [
            call
            for call in declined
            if _has_nothing_made_up(call) and not _SURROUNDINGS.search(call.answer.error)
        ]
        wants_more = r"(?i)argument|parameter|is required" if not tool.shape.properties else "$^"
        broken = [call for call in declined if _says_it_is_broken(call)]
        if not any(map(_has_nothing_made_up, broken)) and _names_a_part(tool, broken):
            broken = []
        broken += (
            call
            for call in fair
            if re.search(wants_more, call.answer.error)
            or ("404" in call.answer.error and not call.step.references)
        )
        doubtful = [c for c in fair if has_siblings and not _is_excused(c, "")]
        doubtful += (call for call in declined if _BAD_REQUEST.search(call.answer.error))
        if has_siblings:
            broken += _lost_requests(declined)
            doubtful += _unexplained(run, declined)
        for call in [*broken, *doubtful][:1]:
            yield call, Fault(f"no call succeeded: {call.answer.error}", is_certain=bool(broken))


def _lost_requests(calls: list[FuzzCall]) -> Iterator[FuzzCall]:
    """Yield the calls that a service answers with 404, though they name nothing to be found."""
    for call in calls:
        status = _STATUS.search(call.answer.error)
        needs_no_item = action_of(call.tool, call.arguments) in ("create", "search")
        is_lost = status and status[1] == "404" and not call.step.references
        if is_lost and needs_no_item and _is_beyond_doubt(call):
            yield call


def _unexplained(run: Run, calls: list[FuzzCall]) -> Iterator[FuzzCall]:
    """Yield the failures that better arguments would hardly have mended."""
    ids = [name for call in calls[:1] for name in required_of(call.tool) if is_identifier(name)]
    lacks_ids = any(_is_shown_without_id(run, name) for name in ids)
    for call in calls:
        error = call.answer.error
        status = _STATUS.search(error)
        if status and status[1] not in ("401", "404", "429"):
            yield call
        elif ids and not _SURROUNDINGS.search(error):
            issued = {path[0] for path in call.step.references}
            has_everything = call.arguments.keys() >= call.tool.shape.properties.keys()
            is_of_form = re.search(r"(?i)invalid|validation", error)
            is_fair = issued >= set(ids) and has_everything and is_of_form
            if is_fair or (lacks_ids and NOT_FOUND.search(error)):
                yield call


def _is_shown_without_id(run: Run, name: str) -> bool:
    """Return whether a tool shows the kind of thing that an id names, yet no call got one right."""
    kind = set(words_of(name)[:-1])
    worked = [call for tool in run.calls for call in run.successes(tool)]
    shows = (c for c in worked if kind and kind <= set(words_of(c.tool.name)) and is_read(c))
    is_shown = any(not is_empty(call.answer.value) for call in shows)
    return is_shown and not any(name in call.arguments for call in worked)


def _names_a_part(tool: FuzzedTool, calls: list[FuzzCall]) -> bool:
    """Return whether "unknown command" or the like is about a parameter that has that name."""
    names = {word for name in tool.shape.properties for word in words_of(name)}
    found = (_BROKEN.search(call.answer.error) for call in calls)
    return all(match and names & set(words_of(match[0])) for match in found)


def _names_another(call: FuzzCall, name: str) -> bool:
    others = call.tool.shape.properties.keys() - {name}
    return any(re.search(rf"(?i)\b{re.escape(other)}\b", call.answer.error) for other in others)


def _is_excused(call: FuzzCall, name: str) -> bool:
    error = call.answer.error
    is_explained = _CIRCUMSTANCES.search(error) or _SURROUNDINGS.search(error)
    return bool(is_explained) or _names_another(call, name)


def _others(call: FuzzCall, name: str) -> str:
    return json.dumps(without(call.arguments, name), sort_keys=True, default=str)


def choice_never_works(run: Run) -> Faults:
    """One choice, or any use of an optional parameter, fails where the others succeed."""
    for tool in filter(run.successes, run.calls):
        for name in tool.shape.properties:
            working = {_others(call, name) for call in run.successes(tool)}
            for choice, calls in _by_choice(run.calls[tool], name).items():
                if all(call.answer.ending in ("declined", "refused") for call in calls):
                    twins = [call for call in calls if _others(call, name) in working]
                    yield from _blame_choice(twins, name, choice)


def _by_choice(calls: list[FuzzCall], name: str) -> dict[str, list[FuzzCall]]:
    choices, groups = choices_of(calls[0].tool, name), defaultdict(list)
    for call in calls:
        value = call.arguments.get(name)
        if value in choices:
            groups[shown(value)].append(call)
        elif value and not choices:
            groups["any value"].append(call)
    return groups


def _blame_choice(calls: list[FuzzCall], name: str, choice: str) -> Faults:
    is_listed = bool(calls and choices_of(calls[0].tool, name))
    noun = "".join(words_of(name)[-1:])
    disowned = rf"(?i)(?:invalid|unknown|unsupported|unhandled) (?:\w+[ _])?{noun}"
    broken = [
        call
        for call in calls
        if (_says_it_is_broken(call) and not _names_another(call, name))
        or (is_listed and re.search(disowned, call.answer.error))
    ]
    if not is_listed and (len(broken) < _FEWEST_TRIES or _names_a_part(broken[0].tool, broken)):
        return
    doubtful = [] if any(_is_excused(call, name) for call in calls) else calls
    for call in [*broken, *doubtful][:1]:
        message = f"it never works with {choice} for `{name}`: {call.answer.error}"
        yield call, Fault(message, name, is_certain=bool(broken))


def stray_output(run: Run) -> Faults:
    """A server prints to the stream that is for the protocol. One example stands for all tools."""
    examples: dict[str, FuzzCall] = {}
    for call in itertools.chain.from_iterable(run.calls.values()):
        if STRAY_OUTPUT.search(call.answer.breach):
            examples.setdefault(call.tool.target.partition(".")[0], call)
    yield from ((call, Fault(call.answer.breach)) for call in examples.values())


def dead_parameter(run: Run) -> Faults:
    """A parameter of a reading tool never changes its result."""
    for tool in run.calls:
        reads = [call for call in run.successes(tool) if is_read(call)]
        for name in tool.shape.properties:
            is_for_speed = re.search(r"(?i)timeout|cache|refresh|force|retr|wait|debug", name)
            if is_for_speed or (name in required_of(tool) and not choices_of(tool, name)):
                continue
            groups = defaultdict(list)
            for call in reads:
                groups[_others(call, name)].append(call)
            pairs = [
                (one, other)
                for group in groups.values()
                for one, other in itertools.pairwise(group)
                if one.arguments.get(name) != other.arguments.get(name)
            ]
            is_dead = all(a.answer.value == b.answer.value for a, b in pairs)
            telling = [b for a, b in pairs if _would_tell(b, name) or _would_tell(a, name)]
            tried = {shown(call.arguments.get(name)) for pair in pairs for call in pair}
            if is_dead and telling and tried >= set(map(shown, choices_of(tool, name))):
                yield telling[0], Fault(f"`{name}` never changed the result", name)


def _would_tell(call: FuzzCall, name: str) -> bool:
    """Return whether a parameter had anything to work on, such as several items to sort."""
    value, items = call.arguments.get(name), items_of(call.answer.value)
    if is_empty(call.answer.value) or value is None:
        return False
    if re.fullmatch(f"{LIMIT}|{POSITION}", " ".join(words_of(name))):
        return type(value) is int and 0 < value < len(items or ())
    if choices_of(call.tool, name):
        return items is None or len(items) > 1
    is_absent = isinstance(value, str) and value.isalnum() and value not in str(call.answer.value)
    return bool(items) and is_absent


def _new_words(sequence: list[FuzzCall]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the place of each successful write, and its arguments that no call had before."""
    used: set[str] = set()
    for index, call in enumerate(sequence):
        words = MADE_UP.findall(str(call.arguments))
        new = [word for word in words if word not in used and words.count(word) == 1]
        used.update(words if call.has_succeeded and not is_read(call) else ())
        if call.has_succeeded and not is_read(call) and not call.step.breaks_schema:
            yield index, {name: value for name, value in call.arguments.items() if value in new}


def _sightings(run: Run) -> Iterator[tuple[FuzzCall, str, FuzzCall, bool]]:
    """Yield a write, a parameter, a read that shows the item, and whether it shows that value."""
    for sequence in run.sequences:
        for index, words in _new_words(sequence):
            for read in itertools.takewhile(is_read, sequence[index + 1 : index + 10]):
                data = data_of(read.answer.value) if read.has_succeeded else None
                values = [value for record in records_in(data) for value in record.values()]
                is_by_word = len(words) > 1 and any(word in values for word in words.values())
                if is_by_word or _is_by_id(sequence[index], read):
                    for name, word in words.items():
                        yield sequence[index], name, read, word in str(data).lower()


def _is_by_id(write: FuzzCall, read: FuzzCall) -> bool:
    """Return whether a read is of the item that a call has made, by the id that it issued."""
    issued = field_named(record_of(write.answer.value), "id")
    is_same = bool(issued) and issued == field_named(record_of(read.answer.value), "id")
    is_new = action_of(write.tool, write.arguments) == "create"
    return is_same and is_new and nouns_of(read.tool) == nouns_of(write.tool)


def lost_value(run: Run) -> Faults:
    """An item is read back with one value that a write gave it, but without another."""
    sightings = [*_sightings(run)]
    showing = {(write.tool, name, read.tool) for write, name, read, found in sightings if found}
    ever_shown = {(tool, name) for tool, name, _ in showing}
    for write, name, read, is_found in sightings:
        is_hidden = re.search(r"(?i)pass|secret|token|key|reason|comment|message", name)
        # A list may sum its items up, and an option may ask for less.
        is_whole = items_of(read.answer.value) is None and all(
            is_identifier(key) or write.arguments.get(key) == value
            for key, value in read.arguments.items()
        )
        if is_found or is_hidden or is_identifier(name) or not is_whole:
            continue
        is_usual = (write.tool, name, read.tool) in showing
        # A choice that the reader does not share may say which of the fields apply.
        others = write.tool.shape.properties.keys() - read.tool.shape.properties.keys()
        has_kinds = any(choices_of(write.tool, key) for key in others)
        if (is_usual and not has_kinds) or (write.tool, name) not in ever_shown:
            message = f"it leaves out the `{name}` that {write.tool.name} has just been given"
            # A name that was made up may have matched nothing, but then the field is there.
            is_absent = not field_named(record_of(read.answer.value), name)
            yield read, Fault(message, f"{write.tool.name} {name}", is_usual and is_absent)


def _ids_of(call: FuzzCall) -> frozenset[tuple[str, str]]:
    return frozenset((k, str(v)) for k, v in call.arguments.items() if is_identifier(k))


def known_rejected(run: Run) -> Faults:
    """A tool calls an id unknown, though a sibling has just read an untouched item by it."""
    for sequence in run.sequences:
        found: dict[object, FuzzCall] = {}
        touched: set[str] = set()
        for call in (each for each in sequence if not each.step.breaks_schema):
            ids, result = _ids_of(call), record_of(call.answer.value)
            if call.has_succeeded and not is_read(call):
                found.clear()
                # What a write has archived may be there for some tools only.
                if action_of(call.tool, call.arguments) not in ("create", "append"):
                    touched.update(value for _, value in ids)
            elif call.has_succeeded and len(ids) == len(call.arguments) == 1 and result:
                found[ids] = call
            elif ids in found and found[ids].tool is not call.tool:
                ((name, value),) = ids
                said, kind = set(words_of(call.answer.error)), set(words_of(name)) - {"id"}
                rest = said - kind - set(words_of(f"{value} {call.tool.name}"))
                is_disowned = kind and kind <= said and rest and rest <= _DISOWNING
                if is_disowned and value not in touched:
                    message = f"it rejects {shown(value)}, which {found[ids].tool.name} finds"
                    yield call, Fault(f"{message}: {call.answer.error}", name)


def accepts_unknown(run: Run) -> Faults:
    """A tool that acts on an existing item reports success for an id that nothing has."""
    for sequence in run.sequences:
        for index, words in _new_words(sequence):
            call = sequence[index]
            # To create may be to choose an id, and to delete what is not there is no failure.
            if action_of(call.tool, call.arguments) in ("create", "write", "delete"):
                continue
            for name in (key for key in words if words_of(key)[-1:] == ("id",)):
                takes_issued = any((name,) in c.step.references for c in run.successes(call.tool))
                is_done = not is_empty(call.answer.value) and call.answer.value is not False
                if takes_issued and is_done and name in required_of(call.tool):
                    message = f"it reports success for {shown(words[name])}, a made-up `{name}`"
                    yield call, Fault(message, name)


def always_empty(run: Run) -> Faults:
    """A tool that lists or searches never returned anything."""
    writers = [tool for tool, calls in run.calls.items() if not all(map(is_read, calls))]
    if not all(map(run.successes, writers)):
        return
    for tool in run.calls:
        reads = run.successes(tool)
        if tool in writers or not reads or not all(is_empty(c.answer.value) for c in reads):
            continue
        # With nothing stored, a made-up query has no reason to match.
        if writers or any(map(_has_nothing_made_up, reads)):
            yield reads[0], Fault(f"every result was empty: {shown(reads[0].answer.value)}")


def key_spelling(run: Run) -> Faults:
    """A result spells an id's name differently from the parameter that takes it."""
    parameters = {name: tool for tool in run.calls for name in tool.shape.properties}
    wanted = {words_of(name): name for name in parameters if is_identifier(name)}
    for tool in run.calls:
        for call in run.successes(tool)[:_FEWEST_TRIES]:
            records: list[Any] = [
                record_of(call.answer.value),
                *(items_of(call.answer.value) or ()),
            ]
            keys = [key for record in records[:2] if isinstance(record, dict) for key in record]
            for key in keys:
                name = wanted.get(words_of(key), key)
                is_plural = name.endswith("s") != key.endswith("s")
                if key not in parameters and name not in keys and not is_plural:
                    taker = parameters[name].name
                    yield call, Fault(f"its result has `{key}`, but {taker} takes `{name}`", key)


def unflagged_error(run: Run) -> Faults:
    """An error comes as an ordinary result, so a client takes it for a success."""
    for tool, calls in run.calls.items():
        # Most frameworks have no other way to tell the model of an error.
        if tool.is_served or not tool.checks_own_arguments:
            told = (c for c in calls if c.answer.ending == "declined" and c.answer.value)
            for call in itertools.islice(told, 1):
                flag = "without `isError`" if tool.is_served else "and not raised as a ToolError"
                yield call, Fault(f"an error is returned {flag}: {shown(call.answer.error)}")
