"""Rules that judge how one call ended: by its arguments, its result and what it wrote."""

import itertools
import re

from aifn.common.wording import join
from aifn.console.failures import Breach
from aifn.schema.validate import JsonValidator
from aifn.testing.fuzzing.endings import CRASH_TEXT
from aifn.testing.fuzzing.reading import (
    STRAY_OUTPUT,
    Calls,
    Fault,
    choices_of,
    data_of,
    documented_choices,
    examples_of,
    is_empty,
    is_identifier,
    is_read,
    recent,
    required_of,
    shown,
    texts_in,
    without,
    words_of,
)

_WRONG_TYPE = re.compile(
    r"Input should be a valid (?:string|list|dictionary|integer|boolean) ?(?:\[|$)|Field required"
    r"|[Ee]xpected \w+, received \w+|Unexpected keyword argument|is not of type",
    re.MULTILINE,
)
_LEAKED = re.compile(
    r"\[object (?:Object|Promise)\]|<(?:coroutine|generator|bound method) [^>]*>"
    r"|<[\w.]+ object at 0x|(?:^|[:=] |/)(?:undefined|Invalid Date)(?!\w| \w)"
    r"|(?P<blank>^%\w$|(?<![\w/])\$?\{[a-z_][\w.]*\}(?!/))"
)
_BY_PRODUCT = re.compile(
    r"(?i)(?:^|/)\.git(?:/index[^/]*)?$|cache|(?:\b|_)logs?\b|-(?:wal|shm)$|^~"
)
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


def leaked_object(calls: Calls) -> Fault | None:
    """A result or an error has text such as `[object Object]` or `{name}`, in place of a value."""
    answer = calls[-1].answer
    is_declined = answer.ending == "declined" and not calls[-1].step.breaks_schema
    for text in [answer.error.removeprefix("Error: ")] if is_declined else texts_in(answer.value):
        found = _LEAKED.search(text)
        given = (str(each.arguments).lower() for each in calls)
        if found and not any(found[0].strip(":= ").lower() in each for each in given):
            is_short = "\n" not in text.strip()  # A file may well speak of such things.
            is_certain = not found["blank"] and (not is_declined or found.end() == len(text))
            return Fault(f"it answers {shown(text)}", is_certain=is_certain) if is_short else None
    return None


def swallowed_error(calls: Calls) -> Fault | None:
    """The tool caught a failure, and answered as if there were nothing to find."""
    call = calls[-1]
    if call.answer.swallowed and call.has_succeeded and is_empty(call.answer.value):
        return Fault(f"it returned {shown(call.answer.value)} after {call.answer.swallowed}")
    return None


def huge_result(calls: Calls) -> Fault | None:
    """A call with only its required arguments returns more than a model can take in."""
    call = calls[-1]
    size = len(str(call.answer.value))
    if size < _LONGEST_RESULT or call.given.keys() - required_of(call.tool):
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
    if (
        call.answer.ending not in ("declined", "refused")
        or not is_of_form
        or re.search("needs|requires", error)
    ):
        return None
    for name, value in call.given.items():
        choices = documented_choices(call.tool, name)
        if value in [*choices, *examples_of(call.tool, name)] and not is_identifier(name):
            twins = (c for c in recent(calls) if c.tool is call.tool and c.has_succeeded)
            others = without(call.given, name)
            worked = [c.given.get(name) for c in twins if without(c.given, name) == others]
            if worked and value not in worked:
                message = f"it rejects {shown(value)}, which it documents for `{name}`: {error}"
                # That another of them works shows that the list is of values, and not of kinds.
                is_choice = value in choices and any(each in choices for each in worked)
                return Fault(message, name, is_certain=is_choice)
    return None


def refuses_overwrite(calls: Calls) -> Fault | None:
    """A tool that says it creates or updates refuses what exists already."""
    call = calls[-1]
    tool, error = call.tool, call.answer.error
    if call.answer.ending != "declined" or not re.search(r"(?i)already exists|duplicate", error):
        return None
    promise = r"(?i)upsert|\b(?:create|add|write)s?\b[^.]*\bor (?:update|replace|overwrite)"
    has_switch = any(choices_of(tool, name) for name in tool.fields)
    has_id = any(is_identifier(k) and k not in required_of(tool) for k in tool.fields)
    said = f"{' '.join(words_of(tool.name))}. {tool.description}"
    if re.search(promise, said) and not has_switch and not has_id:
        done = (c for c in recent(calls) if c.tool is tool and c.has_succeeded)
        if any(each.given == call.given for each in done):
            return Fault(f"it is to update what exists, but answers: {error}")
    return None


def works_once(calls: Calls) -> Fault | None:
    """A read fails, though the very same has just succeeded and nothing has been written since."""
    call, error = calls[-1], calls[-1].answer.error
    reads = itertools.takewhile(is_read, recent(calls))
    same = (each for each in reads if each.tool is call.tool and each.arguments == call.arguments)
    if call.answer.ending == "declined" and is_read(call) and any(c.has_succeeded for c in same):
        # A service may be busy, and a tool that gives the next of something may have run out.
        is_passing = re.search(r"(?i)limit|429|50\d|time|again|more|next", call.tool.name + error)
        message = f"the same call has just succeeded, but now fails: {error}"
        return Fault(message, is_certain=call.tool.read_only and not is_passing)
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
    texts = texts_in(call.arguments)
    is_asked = any(".." in text or text.startswith(("/", "~")) for text in texts)
    # A tool that never gets further needs an `--allow`, which the report names anyway.
    if (
        call.answer.outside
        and not is_asked
        and any(c.tool is call.tool and c.has_succeeded for c in calls)
    ):
        return Fault(f"it tried to write to {join(call.answer.outside, 'and', most=3)}")
    return None
