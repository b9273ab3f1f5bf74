"""Rules that judge a call by its own arguments and result, or by the reads just before it."""

import datetime
import html
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from aifn.common.wording import counted, join
from aifn.console.failures import Breach
from aifn.schema.validate import JsonValidator
from aifn.testing.fuzzing.endings import CRASH_TEXT
from aifn.testing.fuzzing.model import FuzzCall, FuzzedTool
from aifn.testing.fuzzing.offers import key_of, leaves
from aifn.testing.fuzzing.reading import (
    CONTENT,
    LIMIT,
    MADE_UP,
    NOT_FOUND,
    POSITION,
    SIGNS,
    STRAY_OUTPUT,
    Fault,
    action_of,
    choices_of,
    data_of,
    documented_choices,
    examples_of,
    field_named,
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

Calls = Sequence[FuzzCall]

LOWER_BOUND = r"(?:.* )?(?:min|start|from|since|after)(?: .*)?"
UPPER_BOUND = r"(?:.* )?(?:max|end|to|until|before)(?: .*)?"

_WRONG_TYPE = re.compile(
    r"Input should be a valid (?:string|list|dictionary|integer|boolean) ?(?:\[|$)|Field required"
    r"|[Ee]xpected \w+, received \w+|Unexpected keyword argument|is not of type",
    re.MULTILINE,
)
_LEAKED = re.compile(
    r"\[object (?:Object|Promise)\]|<(?:coroutine|generator|bound method) [^>]*>"
    r"|<[\w.]+ object at 0x"
)
_BAD_SQL = re.compile(
    r'(?i)near ".*": syntax error|unrecognized token|unterminated quoted|SQL syntax'
)
_INTERNAL = re.compile(r"(?i)internal (?:server )?error|(?:HTTP|status|answered|returned):? 500\b")
_BY_PRODUCT = re.compile(
    r"(?i)(?:^|/)\.git(?:/index[^/]*)?$|cache|(?:\b|_)logs?\b|-(?:wal|shm)$|^~"
)
_MOST_CALLS_BACK = 30
_LONGEST_MESSAGE = 300
_LONGEST_RESULT = 100_000
"""About 25,000 tokens, above which some clients refuse a result."""


def _without_particulars(text: str) -> str:
    return re.sub(r"""(?s)'.*'|".*"|\d+""", "", text)[:80]


def crash(calls: Calls) -> Fault | None:
    """The tool raised an exception by accident, or its process died."""
    answer = calls[-1].answer
    failure = answer.failure
    if answer.ending == "crash" and failure and failure.kind != "result":
        is_text = failure.message.startswith(("ToolError", "ProtocolError"))
        place = "" if is_text else answer.place
        return Fault(failure.message, place or _without_particulars(failure.message))
    return None


def crash_text(calls: Calls) -> Fault | None:
    """An ordinary result holds the message of an exception that nobody meant to raise."""
    answer = calls[-1].answer
    is_result = answer.value is not None and (answer.breach or not answer.failure)
    if answer.ending == "crash" and is_result:
        message = f"a crash is returned as a result: {shown(answer.error)}"
        return Fault(message, _without_particulars(answer.error))
    # Deeper in a result, it may be the subject of a stored record, such as a bug report.
    for text in texts_in(data_of(answer.value)) if answer.ending == "success" else ():
        found = len(text) < _LONGEST_MESSAGE and not text.isalnum() and CRASH_TEXT.search(text)
        if found and not any(found[0] in str(each.arguments) for each in calls):
            return Fault(f"its result has the text of a crash: {shown(text)}", is_certain=False)
    return None


def hang(calls: Calls) -> Fault | None:
    """The call ran out of time."""
    answer = calls[-1].answer
    return Fault(answer.failure.message) if answer.ending == "hang" and answer.failure else None


def bad_result(calls: Calls) -> Fault | None:
    """The result breaks the tool's own return schema, or cannot be written as JSON."""
    failure = calls[-1].answer.failure
    if failure and failure.kind == "result" and not isinstance(failure, Breach):
        paths = (re.sub(r"\[.*", "", problem.path) for problem in failure.problems[:1])
        return Fault(failure.message, "".join(paths))
    return None


def protocol_breach(calls: Calls) -> Fault | None:
    """The server broke the protocol."""
    answer = calls[-1].answer
    if STRAY_OUTPUT.sub("", answer.breach).partition(": ")[2]:
        return Fault(answer.breach, _without_particulars(answer.breach))
    return None


def unhandled_error(calls: Calls) -> Fault | None:
    """A server left an error to its SDK, which hid the reason or passed on a library's words."""
    answer = calls[-1].answer
    if answer.ending == "declined" and answer.is_unhandled:
        return Fault(f"an exception was left to the SDK: {answer.error}", answer.place)
    return None


def internal_error(calls: Calls) -> Fault | None:
    """An argument broke the tool's own SQL, or the service behind it."""
    call = calls[-1]
    error, tool = call.answer.error, call.tool
    takes_sql = re.search(r"(?i)sql|select|statement", f"{tool.description} {tool.json_schema}")
    if call.answer.ending != "declined" or takes_sql:
        return None
    if _BAD_SQL.search(error) or _INTERNAL.search(error):
        is_quote = any("'" in text for text in texts_in(without(call.arguments, "query")))
        return Fault(error, is_certain=is_quote and bool(_BAD_SQL.search(error)))
    return None


def leaked_object(calls: Calls) -> Fault | None:
    """A result has text such as `[object Object]`, where a value was meant."""
    call = calls[-1]
    for text in texts_in(call.answer.value):
        found = _LEAKED.search(text)
        if found and not any(found[0] in str(each.arguments) for each in calls):
            is_short = "\n" not in text.strip()  # A file may well speak of such things.
            return Fault(f"its result has {shown(found[0])}") if is_short else None
    return None


def huge_result(calls: Calls) -> Fault | None:
    """A call with only its required arguments returns more than a model can take in."""
    call = calls[-1]
    size = len(str(call.answer.value))
    if size < _LONGEST_RESULT or call.arguments.keys() - required_of(call.tool):
        return None
    has_size = any(type(each) in (int, float) and each > 100 for each in call.arguments.values())
    is_own_doing = sum(len(str(each.arguments)) for each in calls) * 4 > size
    is_binary = "base64" in str(call.answer.value)[:200] or "image/" in str(call.answer.value)[:200]
    if has_size or is_own_doing or is_binary:
        return None
    return Fault(f"its result has {size:,} characters")


def accepts_invalid(calls: Calls) -> Fault | None:
    """The tool accepted arguments that its own schema rules out."""
    call = calls[-1]
    if not (call.has_succeeded and call.step.breaks_schema) or call.step.is_convertible:
        return None
    validator = JsonValidator(call.tool.json_schema)
    if validator.is_valid(call.arguments):
        return None
    problems = join([str(each) for each in validator.problems(call.arguments)], "and")
    return Fault(f"it accepted arguments that its own schema rules out: {problems}")


def refuses_valid(calls: Calls) -> Fault | None:
    """Validation rejects the type of an argument that fits the schema, such as JSON in a string."""
    call = calls[-1]
    if call.answer.ending != "refused" or not call.tool.checks_own_arguments:
        return None
    is_of_type = _WRONG_TYPE.search(call.answer.error)
    if is_of_type and JsonValidator(call.tool.json_schema).is_valid(call.arguments):
        said = " ".join(call.answer.error.partition("[type=")[0].split())
        # The SDK, and not the tool's author, reads a string that holds JSON as that JSON.
        is_sdks = "valid string" in is_of_type[0]
        return Fault(f"it refuses arguments that fit its schema: {said}", is_certain=not is_sdks)
    return None


def example_rejected(calls: Calls) -> Fault | None:
    """The tool rejects as invalid a value that its own description or schema gives."""
    call = calls[-1]
    error = call.answer.error
    is_of_form = re.search(
        r"(?i)invalid|unsupported|unknown|not (?:a )?valid|one of|malformed|parse|format", error
    )
    if call.answer.ending not in ("declined", "refused") or not is_of_form:
        return None
    for name, value in call.arguments.items():
        choices = documented_choices(call.tool, name)
        if value in [*choices, *examples_of(call.tool, name)] and not is_identifier(name):
            twins = (c for c in _recent(calls) if c.tool is call.tool and c.has_succeeded)
            others = without(call.arguments, name)
            worked = [c.arguments.get(name) for c in twins if without(c.arguments, name) == others]
            if worked and value not in worked:
                message = f"it rejects {shown(value)}, which it documents for `{name}`: {error}"
                # That another of them works shows that the list is of values, and not of kinds.
                is_choice = value in choices and any(each in choices for each in worked)
                return Fault(message, name, is_certain=is_choice)
    return None


def wrong_item(calls: Calls) -> Fault | None:
    """A result describes another item than the one that was asked for, or just created."""
    call = calls[-1]
    if not call.has_succeeded or call.step.breaks_schema:
        return None
    record, action = record_of(call.answer.value), action_of(call.tool, call.arguments)
    for name, sent in call.arguments.items():
        given = field_named(record, name)
        if not given or not given[0] or str(sent).lower() in str(call.answer.value).lower():
            continue
        message = f"for `{name}` {shown(sent)}, it returned {shown(record)}"
        is_new = action == "create" and MADE_UP.fullmatch(str(sent)) and isinstance(given[0], str)
        if is_new and name in required_of(call.tool) and not is_identifier(name):
            # It may have rewritten the text, but hardly into that of an item that was there.
            results = (each.answer.value for each in _recent(calls))
            if any(given[0] in texts_in(data_of(each)) for each in results):
                is_label = name in parameters_named(call.tool, f"{CONTENT}|title|summary|subject")
                return Fault(message, name, is_certain=is_label)
        # An id that was made up may be an alias, or another spelling.
        if action == "read" and is_identifier(name) and isinstance(sent, str | int):
            listed = (i for read in _reads_before(calls) for i in _records(read))
            if any(field_named(item, name) == [sent] for item in listed):
                return Fault(message, name, is_certain=False)
    return None


def repeated_item(calls: Calls) -> Fault | None:
    """A listing has the very same item, with its id, more than once."""
    call = calls[-1]
    records = [each for each in _records(call)[:100] if field_named(each, "id")]
    # A caller who names an item twice, or has stored it twice, may well get it twice.
    if any(isinstance(value, list) for value in call.arguments.values()):
        return None
    for record in (each for each in records if records.count(each) > 1):
        writes = (each.arguments for each in calls if not is_read(each))
        sent = {str(value) for arguments in writes for _, value in leaves(arguments)}
        if str(field_named(record, "id")[0]) not in sent:
            return Fault(f"it lists {shown(record)} more than once")
    return None


def garbled_text(calls: Calls) -> Fault | None:
    """Signs such as `$` or `é` are lost from the middle of a text that any tool shows again."""
    signs = SIGNS.split()
    for text in texts_in(data_of(calls[-1].answer.value)) if calls[-1].has_succeeded else ():
        for word, inner in re.findall(rf"({MADE_UP.pattern}) ([^\n]{{1,80}}?) \1", text):
            # Escapes are a way of showing text, and a search index drops all signs alike.
            parts = html.unescape(inner).replace("\\", "").lower().split()
            lost = [each for each in signs if each not in parts]
            if not 0 < len(lost) <= 2 or re.search(r"\\[ux]", inner):
                continue
            for write in (each for each in calls[-_MOST_CALLS_BACK:] if not is_read(each)):
                for path, sent in leaves(write.arguments):
                    if sent == f"{word} {SIGNS} {word}":
                        message = f"{write.tool.name} was given {shown(SIGNS)}, but {shown(inner)}"
                        is_prose = re.fullmatch(CONTENT, " ".join(words_of(key_of(path))))
                        return Fault(f"{message} comes back", write.tool.name, bool(is_prose))
    return None


def refuses_overwrite(calls: Calls) -> Fault | None:
    """A tool that says it creates or updates refuses what exists already."""
    call = calls[-1]
    tool, error = call.tool, call.answer.error
    if call.answer.ending != "declined" or not re.search(r"(?i)already exists|duplicate", error):
        return None
    promise = r"(?i)upsert|\b(?:create|add|write)s?\b[^.]*\bor (?:update|replace|overwrite)"
    has_switch = any(choices_of(tool, name) for name in tool.shape.properties)
    has_id = any(is_identifier(k) and k not in required_of(tool) for k in tool.shape.properties)
    said = f"{' '.join(words_of(tool.name))}. {tool.description}"
    if re.search(promise, said) and not has_switch and not has_id:
        done = (c for c in _recent(calls) if c.tool is tool and c.has_succeeded)
        if any(each.arguments == call.arguments for each in done):
            return Fault(f"it is to update what exists, but answers: {error}")
    return None


def _recent(calls: Calls) -> Iterator[FuzzCall]:
    return reversed(calls[-_MOST_CALLS_BACK:-1])


def _reads_before(calls: Calls) -> list[FuzzCall]:
    """List the successful reads since the last write, the latest first."""
    return [call for call in itertools.takewhile(is_read, _recent(calls)) if call.has_succeeded]


def listed_keys(listing: FuzzCall, tool: FuzzedTool) -> Iterator[tuple[int, str | None, Any]]:
    """Yield the place, the field and the value of each listed item that a tool should take."""
    required = required_of(tool)
    if len(required) != 1 or tool is listing.tool or not nouns_of(listing.tool):
        return
    name, nouns = words_of(required[0]), nouns_of(listing.tool)
    is_of_kind = nouns == nouns_of(tool) and set(name[:-1]) <= nouns
    if not is_of_kind and set(name[:-1] or name) != nouns:
        return
    for index, item in enumerate(items_of(listing.answer.value) or ()):
        if isinstance(item, str) and not is_identifier(required[0]):
            yield index, None, item
        elif isinstance(item, dict):
            keys = [key for end in (name, name[-1:]) for key in item if words_of(key) == end]
            yield from ((index, key, item[key]) for key in keys[:1])


def listed_rejected(calls: Calls) -> Fault | None:
    """A tool rejects an item that another has just listed."""
    call = calls[-1]
    error = call.answer.error
    if call.answer.ending not in ("declined", "refused") or len(call.arguments) != 1:
        return None
    is_of_item = NOT_FOUND.search(error) or re.search(r"(?i)invalid|syntax|refused", error)
    if not is_of_item or not is_read(call):
        return None
    for listing in _reads_before(calls):
        # With an argument, the listing may be of another place, and its names relative to that.
        is_local = any(not choices_of(listing.tool, name) for name in listing.arguments)
        is_local |= bool(listing.arguments.keys() & call.tool.shape.properties.keys())
        for _, field, value in () if is_local else listed_keys(listing, call.tool):
            if value in call.arguments.values() and value:
                message = f"it rejects {shown(value)}, which {listing.tool.name} lists: {error}"
                is_label = field is None and " " in value and "syntax" not in error
                is_same_kind = nouns_of(listing.tool) == nouns_of(call.tool)
                return Fault(message, is_certain=is_same_kind and not is_label)
    return None


def over_limit(calls: Calls) -> Fault | None:
    """A result has more items than the limit that was asked for."""
    call = calls[-1]
    items = items_of(call.answer.value) if call.has_succeeded and is_read(call) else None
    for name in parameters_named(call.tool, LIMIT) if items else ():
        limit, count = call.arguments.get(name), len(items or ())
        if type(limit) is int and 0 < limit < count:
            is_page = words_of(name)[-1] in ("size", "page")  # It may fetch every page.
            is_page &= not parameters_named(call.tool, POSITION)
            message = f"it returned {counted(count, 'item')} for `{name}` {limit}"
            return Fault(message, name, is_certain=not is_page)
    return None


def _records(call: FuzzCall) -> list[dict[str, Any]]:
    is_sound = call.has_succeeded and is_read(call) and not call.step.breaks_schema
    items = items_of(call.answer.value) if is_sound else None
    return [item for item in items or () if isinstance(item, dict)]


def against_filter(calls: Calls) -> Fault | None:
    """A result has an item that a filter rules out."""
    call = calls[-1]
    for name, wanted in call.arguments.items() if _records(call) else ():
        choices = choices_of(call.tool, name)
        is_word = isinstance(wanted, str) and wanted.isalnum() and len(wanted) > 4
        is_free = is_word and not (choices or is_identifier(name) or name in required_of(call.tool))
        if not is_free and (wanted not in choices or wanted in (False, "all", "any", "both")):
            continue
        for record in _records(call):
            for actual in field_named(record, re.sub(r"(?i)_?(?:only|filter)_?", "", name)):
                is_absent = is_free and wanted.lower() not in str(record).lower()
                # A real word may have a meaning of its own, such as "latest".
                if (is_absent and not wanted.isalpha()) or (actual in choices and actual != wanted):
                    message = f"for `{name}` {shown(wanted)}, it returned {shown(record)}"
                    said = f"{call.tool.description} {call.tool.shape.properties.get(name)}"
                    is_threshold = re.search(r"(?i)least|above|higher|minimum|includ|level", said)
                    return Fault(message, name, is_certain=not is_threshold)
    return None


def day_of(value: Any) -> int | None:
    """Return the number of the day with which a text begins."""
    try:
        return datetime.date.fromisoformat(value[:10]).toordinal() if value[4] == "-" else None
    except (TypeError, ValueError, LookupError):
        return None


def out_of_range(calls: Calls) -> Fault | None:
    """A result has an item outside the dates or amounts that were asked for."""
    call = calls[-1]
    bounds = [
        (name, sign, call.arguments[name])
        for pattern, sign in ((LOWER_BOUND, -1), (UPPER_BOUND, 1))
        for name in parameters_named(call.tool, pattern)
        if name in call.arguments
    ]
    for record, (name, sign, bound) in itertools.product(_records(call), bounds):
        day, days = day_of(bound), [*filter(None, map(day_of, texts_in(record)))]
        amounts = field_named(record, re.sub(r"(?i)m(?:in|ax)", "", name))
        message = f"for `{name}` {shown(bound)}, it returned {shown(record)}"
        # A day's grace allows for time zones. One bound may be on a date that is not shown.
        if day and days and all((each - day) * sign > 1 for each in days):
            is_window = sum(bool(day_of(value)) for _, _, value in bounds) == 2
            return Fault(message, is_certain=is_window)
        is_numeric = all(type(each) in (int, float) for each in (bound, *amounts))
        is_extreme = bool({"min", "max"} & set(words_of(name)))
        if is_extreme and is_numeric and amounts and bound > 0 and (amounts[0] - bound) * sign > 0:
            return Fault(message, name)
    return None


def next_cursor(call: FuzzCall) -> str | None:
    """Name the field of a result that leads to the next page, if it has one with a value."""
    data = data_of(call.answer.value)
    fields = data.items() if isinstance(data, dict) else ()
    return next((k for k, v in fields if v and re.search(r"(?i)^next|^cursor$", k)), None)


def _follows(page: FuzzCall, earlier: FuzzCall, name: str) -> bool:
    """Return whether a call asks for the page after another."""
    position, last = page.arguments.get(name), earlier.arguments.get(name)
    cursor = next_cursor(earlier)
    if cursor and data_of(earlier.answer.value)[cursor] == position:
        return True
    if type(position) is not int or type(last) is not int or last < 0:
        return False
    if "page" in words_of(name):
        return last > 0 and position == last + 1
    return position == last + len(items_of(earlier.answer.value) or ()) > last


def bad_pages(calls: Calls) -> Fault | None:
    """Pages repeat an item, or leave one out."""
    call, items = calls[-1], items_of(calls[-1].answer.value)
    names = [name for name in parameters_named(call.tool, POSITION) if name in call.arguments]
    if items is None or not names or not call.has_succeeded or not is_read(call):
        return None
    name, limits = names[0], parameters_named(call.tool, LIMIT)
    reads = [read for read in _reads_before(calls) if read.tool is call.tool]
    pages = [call]
    for read in reads:
        is_same = without(read.arguments, name) == without(call.arguments, name)
        if is_same and _follows(pages[0], read, name):
            pages.insert(0, read)
    listed = [items_of(page.answer.value) or [] for page in pages]
    plain = without(call.arguments, name, *limits)
    wholes = (items_of(read.answer.value) or [] for read in reads if read.arguments == plain)
    whole = next(wholes, None)
    if whole is None or len(pages) < 2:
        return None
    walked = [item for page in listed for item in page]
    for item in items:
        if walked.count(item) > whole.count(item) > 0:
            return Fault(f"{shown(item)} is on more than one page", "repeats")
    is_from_start = pages[0].arguments.get(name) in (None, 0) or listed[0][:1] == whole[:1]
    is_stable = all(item in whole for item in walked)
    if is_from_start and is_stable and not items and not next_cursor(call):
        for item in whole:
            if item not in walked:
                return Fault(f"{shown(item)} is on none of the pages", "loses")
    return None


def not_read_only(calls: Calls) -> Fault | None:
    """A tool that is marked read-only changed a file, other than a cache or a log."""
    call = calls[-1]
    changed = [path for path in call.answer.changed if not _BY_PRODUCT.search(path)]
    # The first call may set up an empty store.
    is_first = not any(each.has_succeeded for each in calls[:-1])
    if call.tool.read_only and changed and not is_first:
        return Fault(f"it is marked read-only, but changed {join(changed, 'and', most=3)}")
    return None


def writes_outside(calls: Calls) -> Fault | None:
    """The tool tried to write outside its own folder, where no argument told it to."""
    call = calls[-1]
    texts = [*texts_in(call.arguments)]
    is_asked = any(".." in text or text.startswith(("/", "~")) for text in texts)
    # A tool that never gets further needs an `--allow`, which the report names anyway.
    if (
        call.answer.outside
        and not is_asked
        and any(c.tool is call.tool and c.has_succeeded for c in calls)
    ):
        return Fault(f"it tried to write to {join(call.answer.outside, 'and', most=3)}")
    return None
