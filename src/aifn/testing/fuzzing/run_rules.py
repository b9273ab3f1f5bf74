"""Rules that need a whole run, since they are about what never happened."""

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from aifn.testing.fuzzing.clues import examples_in, is_path, notations_for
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
    may_have_modes,
    mentions,
    mode_of,
    modes_of,
    nouns_of,
    parameters_named,
    records_of,
    required_of,
    shown,
    texts_in,
    without,
    words_in,
    words_of,
)
from aifn.testing.fuzzing.state_rules import ReadBack, claims_success, is_plain

Faults = Iterator[tuple[FuzzCall, Fault]]
"""Each with a call that is an example of it."""

_PARTS = (
    r"(?:option|flag|(?:sub)?command|method|tool|handler|endpoint|route|column|function|argument"
    r"|parameter|field|property|action|operation)"
)
_BROKEN = re.compile(
    rf"(?i)\b(?:no(?: such)?|unknown|unrecogni[sz]ed|unexpected|unsupported) {_PARTS}\b"
    rf"|\b{_PARTS}(?: \S+)? (?:(?:is |was )?not (?:found|supported|recogni)|does not exist)"
    r"|\b(?-i:E(?:NOBUFS|2BIG|MFILE|PIPE|BADF))\b|maxBuffer"
    r"|not implemented|deprecated|no longer|been removed|internal (?:server )?error"
    r"|\b(?:body|payload|request)\.\w.*\bundefined\b"
    r"|(?<![\w.-])(?<!to )(?<!and )(?<!most )(?<!than )(?:405|406|410|415|500|501)(?![\w-])"
)
"""Errors which say that a tool's own request was wrong, whatever the caller had asked for."""
_BAD_REQUEST = re.compile(r"(?i)bad request|unprocessable|(?<![\w.-])(?<!to )4(?:00|22)(?![\w-])")
_REJECTION = re.compile(
    rf"{_BAD_REQUEST.pattern}|validation|not supported"
    r"|(?:must|should) be (?:an? |of type )?(?:object|array|string|number|integer|boolean)\b"
)
"""Errors of a service or a library about the form of what it was sent."""
_UNESCAPED = re.compile(r"(?i)syntax|pars(?:e|ing)|malformed|unterminated|codec|[ed][ne]code")
_TECHNICAL = re.compile(
    rf"{_REJECTION.pattern}|{_UNESCAPED.pattern[4:]}|invalid|unexpected"
    r"|expect(?:ed|ing)|unsupported|json|exception|went wrong|error occurred"
    r"|^\W*(?:error\W*)?(?:failed|unable|could not)[\w ]*\.?$"
)
"""Errors which say the same, provided that nothing was wrong with the arguments."""
_OWN_SETTINGS = re.compile(r"(?i)api.?key|token|credential|install|configur|environment|disabled")
_SURROUNDINGS = re.compile(
    rf"{_OWN_SETTINGS.pattern}|connect|network|fetch failed|resolve|auth|log ?in|permi|forbidden"
    r"|read.only|not allowed|40[139]\b|429|ENOENT|unavailable|unreachable|timed? ?out|denied|quota"
)
_CIRCUMSTANCES = re.compile(
    r"(?i)\b(?:not found|no such|exists?|already|first|yet|nothing|empty|needs?|requires?|required"
    r"|not valid|must|only|missing|cannot|can't|without|give|provide|specify|not \w+ing|no \w+"
    r"|use|pass|instead|state|status(?! ?(?:code)?\W*\d)|transition"
    r"|(?:is|are|been) (?!invalid)\w+)\b"
)
"""Errors which say what else the caller should do, or should have done before."""
_WANTED = re.compile(
    r"(?i)(?:(?:^|: |['\"`])(?P<before>\w+)['\"`]? is (?:required|missing)\.?$"
    r"|(?:missing|required) (?:field|parameter|argument|property)s?:? ['\"`]?(?P<after>\w+))"
)
_NO_STRING = r"(?:(?:Input )?(?:must|should) be (?:a )?(?:valid )?|[Ee]xpected )string"
_LANGUAGE = re.compile(r"[A-Z]QL\b|(?i:sql|graphql|cypher|syntax|expression|regex|xpath|json|yaml)")
_KINDS_OF_TEXT = {
    "a space": r"\w \w",
    "an apostrophe": "'",
    "a double quote": '"',
    "a line break": r"\n",
    "a letter beyond ASCII": r"[^\0-\x7f]",
    "a sign such as & or #": r"[&#%]",
}
_OFTEN_BLANK = r".*(?:error|warning|next|cursor|parent|\bat)\b.*"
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
                    and not _is_harmless(call, name)
                ]
                if call.has_succeeded and not (is_read(call) and is_empty(call.answer.value)):
                    for record in [call.given, *records_of(call)]:
                        known.update((_sense(k, call), str(v)) for k, v in record.items())
        return found


def _free(call: FuzzCall) -> Arguments:
    """Return the arguments that are not taken from a list of choices."""
    return {name: value for name, value in call.given.items() if not choices_of(call.tool, name)}


def _has_notation(tool: FuzzedTool, name: str) -> bool:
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
        type(value) is int or not _has_notation(tool, name)
    )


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
        error, free, guesses = call.answer.error, _free(call), run.guesses[call]
        is_usual = 2 * counts[error] > len(calls)
        if _BROKEN.search(error):
            # "Unknown command" may be about a parameter of that name, or a word in its value.
            said = [*re.findall(_PARTS, error.lower()), *MADE_UP.findall(error)]
            is_own = (not guesses or is_usual) and not any(mentions(str(free), w) for w in said)
        elif _belies_schema(call):
            is_own = True
        elif _blames(call):
            is_own = False
        elif guesses:
            is_unsure = any(_has_notation(call.tool, k) or is_identifier(k) for k in guesses)
            # A value has passed the tool's own check, if that has turned others down by name.
            is_checked = all(any(mentions(each, name) for each in counts) for name in guesses)
            is_checked &= bool(_TECHNICAL.search(error)) and not _CIRCUMSTANCES.search(error)
            is_own = not is_unsure and (
                is_checked or (is_usual and bool(_BAD_REQUEST.search(error)))
            )
        elif "404" in error:
            names_nothing = not free or action_of(call.tool, call.given) in ("create", "search")
            is_own = names_nothing and not any(map(is_identifier, free))
        else:
            # A file that is there may be of the wrong kind, unless no file makes a difference.
            is_sure = len(counts) == 1 or not any(map(is_path, free))
            is_excused = _CIRCUMSTANCES.search(error) and not _REJECTION.search(error)
            is_own = is_sure and not is_excused and (is_usual or bool(_TECHNICAL.search(error)))
        if is_own:
            yield call


def _belies_schema(call: FuzzCall) -> bool:
    """Return whether an error disowns a listed choice, or wants what it has or cannot be given."""
    tool, error = call.tool, call.answer.error
    chosen = "|".join(map(re.escape, without(call.given, *_free(call)))) or "$^"
    disowning = (
        rf"(?:invalid|unknown|unsupported) (?:{chosen})\b(?! \w)|(?:{chosen}) must be.* one of"
    )
    if re.search(disowning if tool.fields else "argument|parameter", error, re.IGNORECASE):
        return True
    texts = [name for name, value in call.given.items() if isinstance(value, str)]
    if any(re.search(rf"\b{re.escape(name)}\W+{_NO_STRING}", error) for name in texts):
        return True
    for wanted in (each["before"] or each["after"] for each in _WANTED.finditer(error)):
        given = field_named(call.given, wanted)
        is_known = mentions(str(tool.json_schema), wanted)
        if (given and given[0] and is_plain(given[0])) or not (is_known or " or " in error):
            return True
    return False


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
        # A service that lets the other tools in has no quarrel with the user's settings.
        excuse = _OWN_SETTINGS if has_siblings else _SURROUNDINGS
        own = [call for call in calls if not excuse.search(call.answer.error)]
        own.sort(key=lambda call: len(run.guesses[call]))
        fair = [
            call for call in own if not (run.guesses[call] or (call.given and _is_excused(call)))
        ]
        for call in [*broken, *fair, *(own if len(own) >= _MANY_TRIES else ())][:1]:
            yield call, Fault(f"no call succeeded: {call.answer.error}", is_certain=bool(broken))


def _others(call: FuzzCall, name: str) -> str:
    return json.dumps(without(call.given, name), sort_keys=True, default=str)


def _by_way(run: Run, tool: FuzzedTool) -> dict[tuple[str, str], list[FuzzCall]]:
    """Group a tool's calls by each parameter, and each kind of value that it was given."""
    groups = defaultdict(list)
    for call, name in itertools.product(run.calls[tool], tool.fields):
        for way in _ways_of(run, call, name):
            groups[name, way].append(call)
    return groups


def _ways_of(run: Run, call: FuzzCall, name: str) -> list[str]:
    value, is_optional = call.given.get(name), not call.tool.fields[name].is_required
    if value in choices_of(call.tool, name):
        return [shown(value)]
    if name not in call.given:
        return ["no value"] * is_optional
    if value in ("", None):
        return [shown(value)] * is_optional
    text = value if isinstance(value, str) and name not in run.guesses[call] else ""
    kinds = [kind for kind, pattern in _KINDS_OF_TEXT.items() if re.search(pattern, text)]
    return ["any value"] * (is_optional and bool(value)) + kinds


def choice_never_works(run: Run) -> Faults:
    """One choice, an optional parameter or a kind of text always fails, where others succeed."""
    for tool in filter(run.successes, run.calls):
        for (name, way), calls in _by_way(run, tool).items():
            for call, is_certain in _blame_way(run, _failures(calls), name, way)[:1]:
                message = f"it never works with {way} for `{name}`: {call.answer.error}"
                yield call, Fault(message, name, is_certain)


def _blame_way(run: Run, calls: list[FuzzCall], name: str, way: str) -> list[tuple[FuzzCall, bool]]:
    """List calls that show one use of a parameter to be broken, and whether that is certain."""
    if not calls:
        return []
    tool = calls[0].tool
    working = {MADE_UP.sub("", _others(call, name)) for call in run.successes(tool)}
    twins = [call for call in calls if MADE_UP.sub("", _others(call, name)) in working]
    twins = [call for call in twins if not _SURROUNDINGS.search(call.answer.error)]
    if way in _KINDS_OF_TEXT:  # A tool may well refuse some texts, but would say so in its words.
        errors = (_UNESCAPED, _BAD_REQUEST, _BROKEN)
        twins = [c for c in twins if any(each.search(c.answer.error) for each in errors)]
        return [(c, not is_named(name, QUERY)) for c in twins if not mentions(c.answer.error, name)]
    if way in ("no value", "null", '""'):  # Models send each of these when they have no value.
        others = {
            c.answer.error
            for c in run.calls[tool]
            if c.given.get(name) and "" not in c.given.values()
        }
        broken = [c for c in twins if c.answer.error not in others and not _is_excused(c)]
        if any(_TECHNICAL.search(call.answer.error) for call in broken):
            return [(call, way != '""') for call in broken if _TECHNICAL.search(call.answer.error)]
        is_told = mentions(tool.description, name) or action_of(tool, {}) == "update"
        is_needed = way == "no value" and len(calls) > _SOME_TRIES and not choices_of(tool, name)
        return [
            (c, False) for c in twins if is_needed and name in tool.shape.properties and not is_told
        ]
    is_listed, rest = bool(choices_of(tool, name)), without(tool.fields, name)
    is_flag = way in ("true", "false")  # It may ask for a check, which then rightly fails.
    own = _own_faults(run, calls if is_listed else twins)
    broken = [call for call in own if not any(mentions(call.answer.error, key) for key in rest)]
    fair = [call for call in twins if name not in run.guesses[call]]
    is_excused = _blames if is_listed and not is_flag else _is_excused
    found = broken or ([] if any(is_excused(call, name) for call in fair) else fair)
    return [
        (call, bool(broken) and (not is_flag or _is_technical(call.answer.error)))
        for call in found
        if is_listed or len(found) >= _FEW_TRIES
    ]


def _is_technical(error: str) -> bool:
    return bool(_TECHNICAL.search(error) or _BROKEN.search(error))


def bad_request(run: Run) -> Faults:
    """Now and then, what a tool makes of sound arguments is rejected by the service behind it."""
    blamed = {call.tool for call, _ in choice_never_works(run)}
    for tool in (tool for tool in run.calls if run.successes(tool) and tool not in blamed):
        for call in (c for c in run.calls[tool] if c.answer.ending == "declined"):
            error = call.answer.error
            blanks = [name for name, value in call.given.items() if value == ""]
            is_technical = _BROKEN.search(error) or _REJECTION.search(error)
            is_fair = not run.guesses[call] or (
                _BROKEN.search(error) and not re.search(_PARTS, error.lower())
            )
            if is_technical and is_fair and not _blames(call, *blanks):
                is_certain = bool(
                    _BROKEN.search(error) and not run.guesses[call] and [*_own_faults(run, [call])]
                )
                yield call, Fault(f"it fails for sound arguments: {error}", is_certain=is_certain)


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
        for call in [
            c for c in calls if has_all_modes and has_all_choices and _would_tell(c, name)
        ][:1]:
            items = items_of(call.answer.value) or []
            is_filter = is_named(
                name, f"{QUERY}|{POSITION}|filter|(?:.* )?(?:name|order|direction)"
            )
            is_filter |= any(field_named(item, name) for item in items)
            is_certain = is_filter and choices != [False, True] and len(items) > 1
            states = [each for each in choices if each not in ("all", "any", "both", False, True)]
            is_certain |= is_named(name, "state|status") and len(states) > 1 and bool(items)
            message = f"`{name}` never changed the result"
            yield call, Fault(message, name, is_certain and not may_have_modes(tool))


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
            for choice in choices_of(tool, name):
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
            used = {str(call.given.get(name)) for call in run.successes(tool)}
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
