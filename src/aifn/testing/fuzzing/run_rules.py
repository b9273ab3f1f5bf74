"""Rules that need a whole run, since they are about what never happened."""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from aifn.testing.fuzzing.clues import is_path
from aifn.testing.fuzzing.model import Arguments, FuzzCall, FuzzedTool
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
    field_named,
    is_empty,
    is_identifier,
    is_named,
    is_read,
    items_of,
    key_of,
    kind_of,
    may_have_modes,
    mentions,
    modes_of,
    nouns_of,
    parameters_named,
    records_of,
    required_of,
    shown,
    texts_in,
    without,
    words_of,
)
from aifn.testing.fuzzing.state_rules import claims_success, is_plain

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
    r"|(?<![\w.-])(?<!to )(?<!and )(?<!most )(?<!than )(?:405|406|410|415|500|501)(?![\w-])"
)
"""Errors which say that a tool's own request was wrong, whatever the caller had asked for."""
_TECHNICAL = re.compile(
    r"(?i)bad request|(?<![\w.-])(?:400|422)(?![\w-])|invalid|validation|malformed|unexpected"
    r"|expect(?:ed|ing)|unsupported|pars(?:e|ing)|json|syntax|exception|went wrong|error occurred"
    r"|^\W*(?:error\W*)?(?:failed|unable|could not)[\w ]*\.?$"
)
"""Errors which say the same, provided that nothing was wrong with the arguments."""
_SURROUNDINGS = re.compile(
    r"(?i)connect|network|fetch failed|resolve|api.?key|token|credential|auth|log ?in|permi"
    r"|forbidden|install|configur|environment|disabled|read.only|not allowed|40[139]\b|429|ENOENT"
)
_CIRCUMSTANCES = re.compile(
    r"(?i)\b(?:not found|no such|exists?|already|first|yet|nothing|empty|needs?|requires?|required"
    r"|not valid|must|only|missing|cannot|can't|without|give|provide|specify|not \w+ing|no \w+"
    r"|state|status(?! ?\W*\d)|transition|(?:is|are|been) (?!invalid)\w+)\b"
)
_PROSE = f"{QUERY}|{CONTENT}|{TITLE}|{LIMIT}|prompt"
_BLANKS = ("", "none", "null", "undefined", "unknown", "untitled", "n/a")
_SUBTLE = re.compile(r"(?i)timeout|cache|refresh|force|retr|wait|debug|case|exact|regex|fuzzy")
"""Parameters that seldom change a result."""
_FEW_TRIES, _SOME_TRIES, _MANY_TRIES = 3, 10, 100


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
                    for name, value in _free(call).items()
                    if (_sense(name, call), str(value)) not in known
                    and not (is_named(name, _PROSE) and value and is_plain(value))
                ]
                if call.has_succeeded and not (is_read(call) and is_empty(call.answer.value)):
                    for record in [call.given, *records_of(call)]:
                        known.update((_sense(k, call), str(v)) for k, v in record.items())
        return found


def _free(call: FuzzCall) -> Arguments:
    """Return the arguments that are not taken from a list of choices."""
    return {name: value for name, value in call.given.items() if not choices_of(call.tool, name)}


def _sense(name: str, call: FuzzCall) -> frozenset[str]:
    """Say what a field stands for, so that a note's `id` is the same as a `note_id`."""
    if not is_identifier(name):
        return frozenset(words_of(name)[-1:])
    nouns = [word for word in words_of(call.tool.name) if word in nouns_of(call.tool)]
    return frozenset(["id", *(kind_of(name) or nouns[-1:])])


def _blames(call: FuzzCall, *others: str) -> bool:
    """Return whether an error quotes or names a value that is not among a parameter's choices."""
    error = call.answer.error.replace(call.tool.name, "")
    names = [name for name in without(call.tool.fields, *others) if not choices_of(call.tool, name)]
    is_quoting = any(text[2:] and text in error for text in texts_in(without(_free(call), *others)))
    return is_quoting or any(mentions(error, name) for name in names)


def _is_excused(call: FuzzCall, *names: str) -> bool:
    return bool(_CIRCUMSTANCES.search(call.answer.error)) or _blames(call, *names)


def _own_faults(run: Run, calls: list[FuzzCall]) -> Iterator[FuzzCall]:
    """Yield the calls that no better arguments, and no other circumstances, would have helped."""
    counts = Counter(call.answer.error for call in calls)
    for call in (call for call in calls if not _SURROUNDINGS.search(call.answer.error)):
        error, free = call.answer.error, _free(call)
        if _BROKEN.search(error):
            # "Unknown command" may be about a parameter of that name, or a word in its value.
            said = [*re.findall(_PARTS, error.lower()), *MADE_UP.findall(error)]
            is_fair = not run.guesses[call] or 2 * counts[error] > len(calls)
            is_own = is_fair and not any(mentions(str(free), word) for word in said)
        elif run.guesses[call] or _blames(call):
            is_own = False
        elif "404" in error:
            names_nothing = not free or action_of(call.tool, call.given) in ("create", "search")
            is_own = names_nothing and not any(map(is_identifier, free))
        else:
            # A file that is there may be of the wrong kind, unless no file makes a difference.
            is_sure = len(counts) == 1 or not any(map(is_path, free))
            is_technical = bool(_TECHNICAL.search(error)) and not _CIRCUMSTANCES.search(error)
            is_own = is_sure and (is_technical or _belies_schema(call))
        if is_own:
            yield call


def _belies_schema(call: FuzzCall) -> bool:
    """Return whether an error disowns a listed choice, or wants a parameter that is not there."""
    chosen = "|".join(map(re.escape, without(call.given, *_free(call)))) or "$^"
    patterns = [
        rf"(?:invalid|unknown|unsupported) (?:{chosen})\b(?! \w)|(?:{chosen}) must be.* one of"
    ]
    patterns += ["argument|parameter|is required"] if not call.tool.fields else []
    return any(re.search(pattern, call.answer.error, re.IGNORECASE) for pattern in patterns)


def _failures(calls: list[FuzzCall]) -> list[FuzzCall]:
    """List the calls that the tool itself declined, unless one with work to do got further."""
    for call in calls:
        is_idle = any(call.given.get(name) in ("", [], {}) for name in required_of(call.tool))
        if call.answer.ending not in ("declined", "refused") and not is_idle:
            return []
    return [call for call in calls if call.answer.ending == "declined"]


def never_works(run: Run) -> Faults:
    """A tool fails in every call, and not for want of the right arguments."""
    has_siblings = any(map(run.successes, run.calls))
    for calls in map(_failures, run.calls.values()):
        broken = [*_own_faults(run, calls)]
        # A service that lets the other tools in has no quarrel with the user's credentials.
        errors = {call: call.answer.error for call in calls if has_siblings}
        own = [
            c for c, error in errors.items() if "403" in error or not _SURROUNDINGS.search(error)
        ]
        own.sort(key=lambda call: len(run.guesses[call]))
        fair = [
            c for c in own if not (run.guesses[c] or _is_excused(c) or any(map(is_path, c.given)))
        ]
        for call in [*broken, *fair, *(own if len(own) >= _MANY_TRIES else ())][:1]:
            yield call, Fault(f"no call succeeded: {call.answer.error}", is_certain=bool(broken))


def _others(call: FuzzCall, name: str) -> str:
    return json.dumps(without(call.given, name), sort_keys=True, default=str)


def choice_never_works(run: Run) -> Faults:
    """One choice, or giving or omitting an optional parameter, fails where others succeed."""
    for tool in filter(run.successes, run.calls):
        for name in tool.fields:
            groups = defaultdict(list)
            for call in run.calls[tool]:
                groups[_way_of(call, name)].append(call)
            for way, calls in zip(groups, map(_failures, groups.values()), strict=True):
                for call, is_certain in _blame_way(run, calls, name)[:1] if way and calls else ():
                    message = f"it never works with {way} for `{name}`: {call.answer.error}"
                    yield call, Fault(message, name, is_certain)


def _way_of(call: FuzzCall, name: str) -> str:
    value = call.given.get(name)
    if value in choices_of(call.tool, name):
        return shown(value)
    if call.tool.fields[name].is_required:
        return ""
    if name not in call.given:
        return "no value"
    return "any value" if value else '""' * (value == "")


def _blame_way(run: Run, calls: list[FuzzCall], name: str) -> list[tuple[FuzzCall, bool]]:
    """List calls that show one use of a parameter to be broken, and whether that is certain."""
    tool, value = calls[0].tool, calls[0].given.get(name)
    working = {_others(call, name) for call in run.successes(tool)}
    twins = [call for call in calls if _others(call, name) in working]
    twins = [call for call in twins if not _SURROUNDINGS.search(call.answer.error)]
    if value is None:
        is_told = mentions(tool.description, name) or action_of(tool, {}) == "update"
        is_own = name in tool.shape.properties and not choices_of(tool, name)
        return [(c, False) for c in twins if is_own and not is_told and len(calls) > _SOME_TRIES]
    if value == "":  # Models often send that for no value.
        others = {c.answer.error for c in run.calls[tool] if "" not in c.given.values()}
        twins = [c for c in twins if _TECHNICAL.search(c.answer.error) and not _is_excused(c)]
        return [(call, False) for call in twins if call.answer.error not in others]
    is_listed, rest = bool(choices_of(tool, name)), without(tool.fields, name)
    own = _own_faults(run, calls if is_listed else twins)
    broken = [call for call in own if not any(mentions(call.answer.error, key) for key in rest)]
    fair = [call for call in twins if name not in run.guesses[call]]
    found = broken or ([] if any(_is_excused(call, name) for call in fair) else fair)
    return [(call, bool(broken)) for call in found if is_listed or len(found) >= _FEW_TRIES]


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
                    key = call.tool, name, _others(call, name)
                    if key in last and last[key].given.get(name) != call.given.get(name):
                        pairs[call.tool, name].append((last[key], call))
                    last[key] = call
    return pairs


def dead_parameter(run: Run) -> Faults:
    """A parameter of a reading tool never changes its result."""
    for (tool, name), pairs in _pairs(run).items():
        choices = choices_of(tool, name)
        is_context = name in required_of(tool) and not choices and not is_named(name, QUERY)
        if is_context or _SUBTLE.search(name) or (modes_of(tool) and name not in SELECTORS):
            continue
        telling = [call for pair in pairs for call in pair if _would_tell(call, name)]
        tried = [call.given.get(name) for pair in pairs for call in pair]
        is_dead = all(_without_echo(a, name) == _without_echo(b, name) for a, b in pairs)
        if is_dead and telling and all(choice in tried for choice in choices):
            items = items_of(telling[0].answer.value) or []
            is_filter = is_named(name, f"{QUERY}|filter|(?:.* )?name")
            is_filter |= any(field_named(item, name) for item in items)
            is_certain = is_filter and not choices and len(items) > 1 and not may_have_modes(tool)
            yield telling[0], Fault(f"`{name}` never changed the result", name, is_certain)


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
        has_work = len(items) > 1 if items else not is_named(name, "(?:sort|order).*")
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
        for key in (key for key in items[0] if is_named(key, "id|name|title|subject")):
            is_blank = all(str(item.get(key)).lower() in _BLANKS for item in items)
            if is_blank and any(item != items[0] for item in items):
                message = f"`{key}` was {shown(items[0][key])} in every item"
                is_data = MADE_UP.search(str(items)) or parameters_named(tool, ".*(?:table|sql).*")
                yield reads[0], Fault(message, key, is_certain=not is_data)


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
    """A tool that lists or searches never returned anything."""
    writers = [tool for tool, calls in run.calls.items() if not all(map(is_read, calls))]
    if not all(map(run.successes, writers)):
        return
    for tool in run.calls:
        reads = run.successes(tool)
        if tool in writers or not reads or not all(is_empty(c.answer.value) for c in reads):
            continue
        # With nothing stored, a made-up query has no reason to match.
        queries = parameters_named(tool, f"{QUERY}|{TITLE}|{CONTENT}")
        if writers or any(not (run.guesses[c] or c.given.keys() & queries) for c in reads):
            yield reads[0], Fault(f"every result was empty: {shown(reads[0].answer.value)}")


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
