"""Rules that need a whole run, since they are about what never happened."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from aifn.testing.fuzzing.clues import examples_in, is_path, notations_for
from aifn.testing.fuzzing.model import Arguments, FuzzCall, FuzzedTool
from aifn.testing.fuzzing.readback import ReadBack, claims_success, is_plain
from aifn.testing.fuzzing.reading import (
    CONTENT,
    LIMIT,
    MADE_UP,
    POSITION,
    QUERY,
    SELECTORS,
    STRAY_OUTPUT,
    TITLE,
    Fault,
    action_of,
    choices_of,
    data_of,
    day_of,
    documented_choices,
    examples_of,
    field_named,
    is_blank,
    is_empty,
    is_identifier,
    is_named,
    is_read,
    items_of,
    key_of,
    kind_of,
    leaves,
    may_have_modes,
    mode_of,
    modes_of,
    nouns_of,
    parameters_named,
    records_of,
    required_of,
    shown,
    without,
    words_in,
    words_of,
)

Faults = Iterator[tuple[FuzzCall, Fault]]
"""Each with a call that is an example of it."""

_LANGUAGE = re.compile(r"[A-Z]QL\b|(?i:sql|graphql|cypher|syntax|expression|regex|xpath|json|yaml)")
_OFTEN_BLANK = r".*(?:error|warning|next|cursor|parent|\bat)\b.*"
_SUBTLE = re.compile(r"(?i)timeout|cache|refresh|force|retr|wait|debug|case|exact|regex|fuzzy")
"""Parameters that seldom change a result."""
_FEW_TRIES, _MANY_TRIES = 3, 100


@dataclass
class Run:
    """The calls of a run whose arguments fitted the schema."""

    calls: dict[FuzzedTool, list[FuzzCall]]
    sequences: list[list[FuzzCall]]

    def successes(self, tool: FuzzedTool) -> list[FuzzCall]:
        """List the calls in which a tool did its job."""
        return [call for call in self.calls[tool] if call.has_succeeded]

    @cached_property
    def guesses(self) -> dict[FuzzCall, list[str]]:
        """For each call, the arguments that nothing before it had shown to be right."""
        found = {}
        for sequence in self.sequences:
            known = set[tuple[frozenset[str], str]]()
            for call in sequence:
                found[call] = [
                    name
                    for name, value in free_arguments(call).items()
                    if (_sense(name, call), str(value)) not in known
                    and not _is_harmless(call, name)
                ]
                if call.has_succeeded and not (is_read(call) and is_empty(call.answer.value)):
                    for record in [call.given, *records_of(call)]:
                        known.update((_sense(k, call), str(v)) for k, v in record.items())
                    known.update(_bare_names(call))
        return found


def free_arguments(call: FuzzCall) -> Arguments:
    """Return the arguments that are not taken from a list of choices."""
    return {name: value for name, value in call.given.items() if not choices_of(call.tool, name)}


def has_notation(tool: FuzzedTool, name: str) -> bool:
    """Return whether a parameter may want its value in a form that fuzzing does not know."""
    said = f"{name} {tool.description} {tool.json_schema}"
    return bool(notations_for(name) or examples_of(tool, name) or _LANGUAGE.search(said))


def _is_harmless(call: FuzzCall, name: str) -> bool:
    """Return whether an argument is blank and optional, a small limit, or free text."""
    tool, value = call.tool, call.given[name]
    if value in ("", None):
        return name not in required_of(tool)
    if value in examples_of(tool, name) + documented_choices(tool, name):
        return not (is_identifier(name) or is_path(name))
    if day_of(value) and value in notations_for(name):
        return value in examples_in(f"{tool.description} {tool.fields[name].schema}")
    # To any other tool, a name is that of something that has to be there.
    is_new = action_of(tool, call.given) in ("create", "write") and is_named(name, TITLE)
    if not (is_new or is_named(name, f"{QUERY}|{CONTENT}|{LIMIT}|prompt|subject")):
        return False
    is_prose = isinstance(value, str) and re.fullmatch(r"[^\W\d_]{2}[^\0]{0,99}", value)
    return bool(value and (is_plain(value) or is_prose)) and (
        type(value) is int or not has_notation(tool, name)
    )


def _bare_names(call: FuzzCall) -> Iterator[tuple[frozenset[str], str]]:
    """Yield what a list of mere texts makes known: `list_tables` gives a `table`, or a `name`."""
    names = [item for item in items_of(call.answer.value) or () if isinstance(item, str)]
    for field, name in itertools.product([call.tool.name, "name"], names):
        yield _sense(field, call), name


def _sense(name: str, call: FuzzCall) -> frozenset[str]:
    """Say what a field stands for, so that a note's `id` is the same as a `note_id`."""
    if not is_identifier(name):
        return frozenset(words_of(name)[-1:])
    nouns = [word for word in words_of(call.tool.name) if word in nouns_of(call.tool)]
    return frozenset(["id", *(kind_of(name) or nouns[-1:])])


def other_arguments(call: FuzzCall, name: str) -> str:
    """Return a text that is the same for calls which differ only in one parameter."""
    return json.dumps(without(call.given, name), sort_keys=True, default=str)


def stray_output(run: Run) -> Faults:
    """A server prints to the stream that is for the protocol. One example stands for all tools."""
    examples: dict[str, FuzzCall] = {}
    for call in itertools.chain.from_iterable(run.calls.values()):
        if STRAY_OUTPUT.search(call.answer.breach):
            examples.setdefault(call.tool.target.partition(".")[0], call)
    yield from ((call, Fault(call.answer.breach)) for call in examples.values())


def _pairs(run: Run) -> dict[tuple[FuzzedTool, str], list[tuple[FuzzCall, FuzzCall]]]:
    """For each parameter, pair the reads that differ only in it, with no write between them."""
    pairs = defaultdict(list)
    for sequence in run.sequences:
        last: dict[object, FuzzCall] = {}
        for call in sequence:
            if not is_read(call):
                last.clear()
            elif call.has_succeeded and not call.step.breaks_schema:
                for name in call.tool.fields:
                    key = call.tool, name, other_arguments(call, name)
                    if key in last and last[key].given.get(name) != call.given.get(name):
                        pairs[call.tool, name].append((last[key], call))
                    last[key] = call
    return pairs


def dead_parameter(run: Run) -> Faults:
    """A parameter of a reading tool never changes its result."""
    by_parameter = _pairs(run)
    live = {
        (tool, name)
        for (tool, name), pairs in by_parameter.items()
        if any(_without_echo(a, name) != _without_echo(b, name) for a, b in pairs)
    }
    for (tool, name), pairs in by_parameter.items():
        choices, calls = choices_of(tool, name), [*itertools.chain.from_iterable(pairs)]
        is_context = name in required_of(tool) and not choices and not is_named(name, QUERY)
        # A parameter may be for another of the tool's modes, or for a choice that was not tried.
        has_all_modes = len({*map(mode_of, calls)}) >= len(modes_of(tool))
        has_all_choices = all(choice in [c.given.get(name) for c in calls] for choice in choices)
        if (tool, name) in live or is_context or _SUBTLE.search(name):
            continue
        telling = [call for call in calls if _would_tell(call, name)]
        if telling and has_all_modes and has_all_choices:
            message = f"`{name}` never changed the result"
            yield telling[0], Fault(message, name, _must_matter(telling[0], name))


def _must_matter(call: FuzzCall, name: str) -> bool:
    """Return whether a parameter filters or orders the items, whatever they are."""
    items, choices = items_of(call.answer.value) or [], choices_of(call.tool, name)
    states = [each for each in choices if each not in ("all", "any", "both", False, True)]
    if items and states[1:] and is_named(name, "state|status"):
        return True
    is_filter = is_named(name, f"{QUERY}|{POSITION}|filter|(?:.* )?name|(?:sort )?direction")
    is_filter |= any(field_named(item, name) for item in items)
    is_plain_use = choices != [False, True] and not may_have_modes(call.tool)
    return is_filter and is_plain_use and len(items) > 1


def _without_echo(call: FuzzCall, name: str) -> Any:
    """A search may repeat its query, above items that have nothing to do with it."""
    is_text = call.tool.fields[name].shape.takes_free_text
    return (is_text and items_of(call.answer.value)) or call.answer.value


def _would_tell(call: FuzzCall, name: str) -> bool:
    """Return whether a parameter had anything to work on, such as several items to sort."""
    value, items = call.given.get(name), items_of(call.answer.value)
    if is_empty(call.answer.value) or value is None:
        return False
    if is_named(name, f"{LIMIT}|{POSITION}"):
        return type(value) is int and 0 < value < len(items or ())
    if choices_of(call.tool, name):
        has_work = len(items or ()) > 1 or not is_named(name, "(?:sort|order|revers|desc|asc).*")
        return has_work and len(choices_of(call.tool, name)) > 1
    # For a text that means nothing, the default may stand in.
    is_list = (items or is_named(name, QUERY)) and not call.tool.fields[name].schema.get("default")
    words = MADE_UP.findall(str(value)) if is_list else []
    return any(word not in str(items or call.answer.value) for word in words)


def blank_items(run: Run) -> Faults:
    """A tool's items never have anything in them, or in the field that names them."""
    takes_ids = any(is_identifier(name) for tool in run.calls for name in tool.fields)
    for tool in run.calls:
        reads = [c for c in run.successes(tool) if is_read(c) and items_of(c.answer.value)]
        items = [item for call in reads[:_MANY_TRIES] for item in items_of(call.answer.value) or ()]
        if items and all(item in (None, {}) for item in items):
            yield reads[0], Fault(f"every item was {shown(items[0])}")
        if not items or not all(isinstance(item, dict) for item in items):
            continue
        if not takes_ids and all([*item] == ["id"] for item in items):
            yield reads[0], Fault("its items have only ids, which no tool takes", is_certain=False)
        for key in (key for key in items[0] if not is_named(key, _OFTEN_BLANK)):
            is_unset = all(is_blank(item.get(key)) for item in items)
            is_name = is_named(key, "id|name|title|subject")
            is_settable = any(field_named(each.fields, key) for each in run.calls)
            if is_unset and (is_name or not is_settable) and any(i != items[0] for i in items):
                message = f"`{key}` was {shown(items[0][key])} in every item"
                is_data = MADE_UP.search(str(items)) or parameters_named(tool, ".*(?:table|sql).*")
                yield reads[0], Fault(message, key, is_certain=is_name and not is_data)


def accepts_unknown(run: Run) -> Faults:
    """A tool that acts on an existing item reports success for an id that nothing has."""
    successes = [call for tool in run.calls for call in run.successes(tool)]
    issued = {(call.tool, key_of(path)) for call in successes for path in call.step.references}
    for sequence in run.sequences:
        used = set[str]()
        for call in (call for call in sequence if call.has_succeeded and not is_read(call)):
            tool = call.tool
            is_told = tool.is_idempotent or re.search(r"(?i)exist(?!ing)|idempot", tool.description)
            may_choose = action_of(tool, call.given) in ("create", "write")
            is_done = claims_success(call) and not is_empty(call.answer.value)
            for name in required_of(tool) if is_done and not (is_told or may_choose) else ():
                word = str(call.given.get(name))
                is_new = MADE_UP.fullmatch(word) and word not in used
                if is_new and is_named(name, "(?:.* )?id") and (tool, name) in issued:
                    message = f"it reports success for {shown(word)}, a made-up `{name}`"
                    yield call, Fault(message, name)
            used.update(MADE_UP.findall(str(call.given)))


def always_empty(run: Run) -> Faults:
    """A tool that lists or searches never returned anything, or never for one of its choices."""
    writers = [tool for tool, calls in run.calls.items() if not all(map(is_read, calls))]
    for tool in run.calls if all(map(run.successes, writers)) else ():
        reads = [*filter(is_read, run.successes(tool))]
        groups = {"": reads}
        for name in (name for name in tool.fields if name in (*required_of(tool), *SELECTORS)):
            for choice in (each for each in choices_of(tool, name) if type(each) is not bool):
                own = [call for call in reads if call.given.get(name) == choice]
                groups[f" for `{name}` {shown(choice)}"] = own
        # With nothing stored, a made-up query has no reason to match.
        queries = parameters_named(tool, f"{QUERY}|{TITLE}|{CONTENT}")
        for way, calls in groups.items():
            broad = (c for c in calls if all(c.given.get(k, "") in ("", "e") for k in queries))
            is_fair = any({*run.guesses[call]} <= {*queries} for call in broad)
            if calls and (writers or is_fair) and all(is_empty(c.answer.value) for c in calls):
                yield (
                    calls[0],
                    Fault(f"every result{way} was empty: {shown(calls[0].answer.value)}"),
                )
                break


def no_effect(run: Run) -> Faults:
    """A tool reports that it has changed an item, but no read of the item ever differs."""
    unseen, effective = defaultdict(list), set()
    for sequence in run.sequences:
        for end, call in enumerate(sequence):
            seen = is_read(call) and ReadBack.at_end_of(sequence[: end + 1])
            if not (seen and seen.before and seen.claims_a_change) or seen.action in (
                "create",
                "write",
            ):
                continue
            use = seen.write.tool, mode_of(seen.write)
            if not seen.is_unchanged:
                effective.add(use)
            elif (seen.old or seen.is_of_the_item) and not seen.is_repeat:
                unseen[use].append(call)
    for (tool, mode), reads in unseen.items():
        is_akin = nouns_of(tool) & nouns_of(reads[0].tool)
        if (tool, mode) not in effective and is_akin and len(reads) >= _FEW_TRIES:
            yield reads[0], Fault(f"it never shows a change that {tool.name} has made", tool.name)


def unobtainable_id(run: Run) -> Faults:
    """A tool needs an id that the tools which list its kind of thing never give."""
    for tool in run.calls:
        for name in (name for name in required_of(tool) if is_identifier(name) and kind_of(name)):
            others = [each for each in run.calls if not field_named(each.fields, name)]
            used = {str(v) for call in run.successes(tool) for _, v in leaves(call.given.get(name))}
            if not used or MADE_UP.search(str(used)):
                continue
            given = str([(t.description, t.json_schema) for t in run.calls])
            given += str([call.answer.value for each in others for call in run.successes(each)])
            is_listed = any(
                kind_of(name)
                <= words_in(
                    f"{each.name} {each.description} {run.successes(each)[-1].answer.value}"
                )
                for each in others
                if run.successes(each)
            )
            if is_listed and not any(value in given for value in used):
                yield run.successes(tool)[0], Fault(f"no other tool ever gave a `{name}`", name)


def key_spelling(run: Run) -> Faults:
    """A result spells an id's name differently from the parameter that takes it."""
    parameters = {name: tool for tool in run.calls for name in tool.fields}
    wanted = {words_of(name): name for name in parameters if is_identifier(name)}
    for tool in run.calls:
        for call in run.successes(tool)[:_FEW_TRIES]:
            keys = [key for record in records_of(call)[:1] for key in record if "id" not in record]
            for key in keys:
                name = wanted.get(words_of(key), key)
                is_plural = name.endswith("s") != key.endswith("s")
                is_prose = isinstance(data_of(call.answer.value), str)
                if key not in parameters and name not in keys and not is_plural and not is_prose:
                    taker = parameters[name].name
                    yield call, Fault(f"its result has `{key}`, but {taker} takes `{name}`", key)


def unflagged_error(run: Run) -> Faults:
    """An error comes as an ordinary result, so a client takes it for a success."""
    for tool, calls in run.calls.items():
        # Most frameworks have no other way to tell the model of an error.
        if tool.is_served or not tool.checks_own_arguments:
            told = (c for c in calls if c.answer.ending == "declined" and c.answer.value)
            for call in sorted(told, key=lambda each: len(each.step.references))[:1]:
                flag = "without `isError`" if tool.is_served else "and not raised as a ToolError"
                yield call, Fault(f"an error is returned {flag}: {shown(call.answer.error)}")
