"""Rules that tell, from all the errors of a run, those that are the tool's own fault."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from aifn.testing.fuzzing.clues import is_path
from aifn.testing.fuzzing.model import FuzzCall, FuzzedTool
from aifn.testing.fuzzing.readback import is_plain
from aifn.testing.fuzzing.reading import (
    MADE_UP,
    QUERY,
    Fault,
    action_of,
    choices_of,
    examples_of,
    field_named,
    is_identifier,
    is_named,
    mentions,
    required_of,
    shown,
    texts_in,
    without,
    words_of,
)
from aifn.testing.fuzzing.run_rules import (
    Faults,
    Run,
    free_arguments,
    has_notation,
    other_arguments,
)

_Blame = list[tuple[FuzzCall, bool]]
"""Calls that show one use of a parameter to be broken, and whether each is certain."""

_PARTS = (
    r"(?:option|flag|(?:sub)?command|method|tool|handler|endpoint|route|column|function|argument"
    r"|parameter|field|property|action|operation)"
)
_BROKEN = re.compile(
    rf"(?i)\b(?:no(?: such)?|unknown|unrecogni[sz]ed|unexpected|unsupported) {_PARTS}\b"
    rf"|\b{_PARTS}(?: \S+)? (?:(?:is |was )?not (?:found|supported|recogni)|does not exist)"
    r"|missing column|\b(?-i:E(?:NOBUFS|2BIG|MFILE|PIPE|BADF))\b|maxBuffer"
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
_UNESCAPED = r"syntax|pars(?:e|ing)|malformed|unterminated|codec|(?:en|de)code"
_TECHNICAL = re.compile(
    rf"{_REJECTION.pattern}|{_UNESCAPED}|invalid|unexpected"
    r"|expect(?:ed|ing)|unsupported|json|exception|(?:went|gone) wrong|error occurred"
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
    r"|use|pass|instead|state|status(?! ?(?:code)?\W*\d)|transition|unknown"
    r"|(?<!went )(?<!gone )wrong|too|same|least|not (?:the|an?|in|your)"
    r"|(?:is|are|been) (?!invalid|sorry)\w+)\b"
)
"""Errors which say what else the caller should do, or should have done before."""
_WANTED = re.compile(
    r"(?i)(?:(?:^|: |['\"`])(?P<before>\w+)['\"`]? is (?:required|missing)\.?$"
    r"|(?:missing|required) (?:field|parameter|argument|property)s?:? ['\"`]?(?P<after>\w+))"
)
_MUST_BE = r"(?:(?:Input )?(?:must|should) be (?:an? )?(?:valid )?|[Ee]xpected )"
_TYPE_NAMES: dict[type, str] = {str: "string", list: r"(?:array|list)\.?$", dict: r"object\.?$"}
_OMISSIONS = ("no value", "null", '""')
"""What models send when they have no value."""
_KINDS_OF_TEXT = {
    "a space": r"\w \w",
    "an apostrophe": "'",
    "a double quote": '"',
    "a line break": r"\n",
    "a letter beyond ASCII": r"[^\0-\x7f]",
    "a sign such as & or #": r"[&#%]",
}
_FEW_TRIES, _SOME_TRIES, _MANY_TRIES = 3, 10, 100


def _blames(call: FuzzCall, *others: str) -> bool:
    """Return whether an error quotes or names a value that is not among a parameter's choices."""
    error = call.answer.error.replace(call.tool.name, "")
    names = [name for name in without(call.tool.fields, *others) if not choices_of(call.tool, name)]
    is_quoting = any(
        text[2:] and text in error for text in texts_in(without(free_arguments(call), *others))
    )
    return is_quoting or any(mentions(error, name) for name in names)


def _is_excused(call: FuzzCall, *names: str) -> bool:
    return bool(_CIRCUMSTANCES.search(call.answer.error)) or _blames(call, *names)


def _own_faults(run: Run, calls: list[FuzzCall]) -> Iterator[FuzzCall]:
    """Yield the calls that no better arguments, and no other circumstances, would have helped."""
    errors = Counter(call.answer.error for call in calls)
    for call in (call for call in calls if not _SURROUNDINGS.search(call.answer.error)):
        error, guesses = call.answer.error, run.guesses[call]
        if _BROKEN.search(error):
            # "Unknown command" may be about a parameter of that name, or a word in its value.
            said = [*re.findall(_PARTS, error.lower()), *MADE_UP.findall(error)]
            is_of_data = not {"field", "column", "property"}.isdisjoint(said)
            is_fair = not guesses or (_is_usual(error, errors) and not is_of_data)
            is_own = is_fair and not any(mentions(str(free_arguments(call)), w) for w in said)
        elif _belies_schema(call):
            is_own = True
        elif guesses:
            is_own = not _blames(call) and _fails_despite(guesses, call, errors)
        else:
            is_own = not _blames(call) and _has_no_excuse(call, errors)
        if is_own:
            yield call


def _is_usual(error: str, errors: Counter[str]) -> bool:
    return 2 * errors[error] > errors.total()


def _fails_despite(guesses: list[str], call: FuzzCall, errors: Counter[str]) -> bool:
    """Return whether a call's error is unlikely to come from the arguments that were guessed."""
    error = call.answer.error
    if any(has_notation(call.tool, name) or is_identifier(name) for name in guesses):
        return False
    if _BAD_REQUEST.search(error) and _is_usual(error, errors):
        return True
    # A value has passed the tool's own check, if that has turned others down by name.
    is_checked = all(any(mentions(each, name) for each in errors) for name in guesses)
    return is_checked and bool(_TECHNICAL.search(error)) and not _CIRCUMSTANCES.search(error)


def _has_no_excuse(call: FuzzCall, errors: Counter[str]) -> bool:
    """Judge the error of a call whose arguments were all sound."""
    tool, error, free = call.tool, call.answer.error, free_arguments(call)
    if "404" in error:
        names_nothing = not free or action_of(tool, call.given) in ("create", "search")
        return names_nothing and not any(is_identifier(k) or examples_of(tool, k) for k in free)
    # A file that is there may be of the wrong kind, unless no file makes a difference.
    if len(errors) > 1 and any(map(is_path, free)):
        return False
    is_excused = _CIRCUMSTANCES.search(error) and not _REJECTION.search(error)
    # A number that suits one tool may mean something else to another.
    has_amount = any(type(v) in (int, float) and not is_identifier(k) for k, v in free.items())
    is_stuck = _is_usual(error, errors) and not has_amount
    return not is_excused and (is_stuck or bool(_TECHNICAL.search(error)))


def _belies_schema(call: FuzzCall) -> bool:
    """Return whether an error disowns a listed choice, or wants what it has or cannot be given."""
    tool, error = call.tool, call.answer.error
    chosen = "|".join(map(re.escape, without(call.given, *free_arguments(call)))) or "$^"
    disowning = (
        rf"(?:invalid|unknown|unsupported) (?:{chosen})\b(?! \w)|(?:{chosen}) must be.* one of"
    )
    if re.search(disowning if tool.fields else "argument|parameter", error, re.IGNORECASE):
        return True
    for name, value in call.given.items():
        kind = _TYPE_NAMES.get(type(value)) if value or value == "" else None
        if kind and re.search(rf"\b{re.escape(name)}\W+{_MUST_BE}{kind}", error):
            return True
    for found in _WANTED.finditer(error):
        wanted = found["before"] or found["after"]
        if any(value and is_plain(value) for value in field_named(call.given, wanted)):
            return True
        # It may be wanted inside an argument, or be a plain word such as "approval".
        is_flat = all(
            is_plain(v) and not has_notation(tool, k) for k, v in free_arguments(call).items()
        )
        is_name = found["after"] or words_of(wanted)[1:]
        if is_flat and is_name and not mentions(str(tool.json_schema), wanted):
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
        for (name, way), tries in _by_way(run, tool).items():
            calls = _failures(tries)
            judge = _blame_text if way in _KINDS_OF_TEXT else _blame_value
            judge = _blame_omission if way in _OMISSIONS else judge
            for call, is_certain in judge(run, calls, name)[:1] if calls else ():
                message = f"it never works with {way} for `{name}`: {call.answer.error}"
                yield call, Fault(message, name, is_certain)


def _twins(run: Run, calls: list[FuzzCall], name: str) -> list[FuzzCall]:
    """Keep the failures that differ from a success only in one parameter, or in made-up words."""
    working = {MADE_UP.sub("", other_arguments(c, name)) for c in run.successes(calls[0].tool)}
    twins = (call for call in calls if MADE_UP.sub("", other_arguments(call, name)) in working)
    return [call for call in twins if not _SURROUNDINGS.search(call.answer.error)]


def _blame_text(run: Run, calls: list[FuzzCall], name: str) -> _Blame:
    """A tool may well refuse some texts, but would say so in its own words."""
    pattern = f"{_BAD_REQUEST.pattern}|{_UNESCAPED}"
    broken = (call for call in _twins(run, calls, name) if re.search(pattern, call.answer.error))
    return [(c, not is_named(name, QUERY)) for c in broken if not mentions(c.answer.error, name)]


def _blame_omission(run: Run, calls: list[FuzzCall], name: str) -> _Blame:
    """An optional parameter may be needed after all, or break the tool if it is blank."""
    tool, twins = calls[0].tool, _twins(run, calls, name)
    is_omitted, is_update = name not in calls[0].given, action_of(tool, {}) == "update"
    filled = (c for c in run.calls[tool] if c.given.get(name) and "" not in c.given.values())
    usual = {call.answer.error for call in filled}
    broken = [
        (call, is_omitted and not is_update)
        for call in twins
        if call.answer.error not in usual and _is_technical(call) and not _is_excused(call)
    ]
    is_told = is_update or mentions(tool.description, name) or choices_of(tool, name)
    is_needed = is_omitted and len(calls) > _SOME_TRIES and name in tool.shape.properties
    return broken or [(call, False) for call in twins if is_needed and not is_told]


def _blame_value(run: Run, calls: list[FuzzCall], name: str) -> _Blame:
    """A listed choice has to work. A flag or a free value may ask for what cannot be done."""
    tool, twins = calls[0].tool, _twins(run, calls, name)
    choices, rest = choices_of(tool, name), without(tool.fields, name)
    is_offered = bool(choices) and choices != [False, True]
    own = _own_faults(run, calls if choices else twins)
    broken = [call for call in own if not any(mentions(call.answer.error, key) for key in rest)]
    fair = [call for call in twins if name not in run.guesses[call]]
    is_excused = any((_blames if is_offered else _is_excused)(call, name) for call in fair)
    found = broken or ([] if is_excused else fair)
    if not choices and len(found) < _FEW_TRIES:
        return []
    return [(call, bool(broken) and (is_offered or _is_technical(call))) for call in found]


def _is_technical(call: FuzzCall) -> bool:
    return bool(_TECHNICAL.search(call.answer.error) or _BROKEN.search(call.answer.error))


def bad_request(run: Run) -> Faults:
    """Now and then, what a tool makes of sound arguments is rejected by the service behind it."""
    blamed = {call.tool for call, _ in choice_never_works(run)}
    for tool in (tool for tool in run.calls if run.successes(tool) and tool not in blamed):
        for call in (call for call in run.calls[tool] if call.answer.ending == "declined"):
            error = call.answer.error
            blanks = [name for name, value in call.given.items() if value == ""]
            is_technical = _BROKEN.search(error) or _REJECTION.search(error)
            if is_technical and not run.guesses[call] and not _blames(call, *blanks):
                yield call, Fault(f"it fails for sound arguments: {error}")
