"""Rules about text that is stored, edited and read again."""

import html
import itertools
import re
from collections import defaultdict

from aifn.common.wording import JsonPath
from aifn.testing.fuzzing.readback import ReadBack, text_of
from aifn.testing.fuzzing.reading import (
    CONTENT,
    MADE_UP,
    MOST_CALLS_BACK,
    SIGNS,
    Calls,
    Fault,
    data_of,
    edit_parameters,
    is_named,
    is_read,
    key_of,
    leaves,
    parameters_named,
    shown,
    texts_in,
)


def altered_text(seen: ReadBack) -> Fault | None:
    """Text does not come back as it was written."""
    if not seen.after.has_succeeded or seen.action in ("delete", "other"):
        return None
    result = data_of(seen.after.answer.value)
    for name in parameters_named(seen.write.tool, CONTENT):
        sent = seen.write.given.get(name)
        first = sent.partition(" ")[0] if isinstance(sent, str) else ""
        if not isinstance(sent, str) or not MADE_UP.fullmatch(first):
            continue
        # Text inside other text may have been rendered, numbered or quoted on purpose.
        field = seen.field(seen.new, name) if not isinstance(result, str) else []
        alone = [*texts_in(field or (result if seen.is_of_the_item else None))]
        if len(alone) != 1 or not alone[0].startswith(f"{first} ") or first not in seen.new_words:
            continue
        is_cut = re.search(r"(?i)truncat|…|\.\.\.", text_of(seen.after))
        is_summary = not seen.is_of_the_item and sent.startswith(alone[0].strip())
        if sent.strip() not in alone[0] and not is_cut and not is_summary:
            message = f"`{name}` was written as {shown(sent)}, and is read as {shown(alone[0])}"
            said = f"{seen.write.tool.description} {seen.after.tool.description}"
            is_rendered = re.search(r"(?i)html|render|saniti|preview|summar|up to|first", said)
            return Fault(message, name, is_certain=seen.is_of_the_item and not is_rendered)
    return None


def stray_edit(seen: ReadBack) -> Fault | None:
    """A call that was to replace one word has changed other parts of the text too."""
    write, before = seen.write, seen.before
    words = [str(write.given.get(name)) for name in edit_parameters(write.tool) or ()]
    if not (before and words and all(map(MADE_UP.fullmatch, words))):
        return None
    old, new = words
    # Only a read that gave the text just as it was written can show what became of it.
    written = texts_in([call.arguments for call in seen.earlier[:MOST_CALLS_BACK]])
    texts = [t for t in texts_in(data_of(before.answer.value)) if old in t and t in written]
    edited = [t for t in texts_in(data_of(seen.after.answer.value)) if new in t]
    if len(texts) != 1 or len(edited) != 1 or texts[0].count(old) > 1 or new not in seen.new_words:
        return None
    if texts[0].replace(old, new).strip() in edited[0]:
        return None
    message = f"{write.tool.name} was to replace a word, but {shown(texts[0])} became"
    # Where the line endings were mixed, making them alike may be meant as a service.
    is_uniform = texts[0].count("\r\n") == texts[0].count("\n") > 0
    return Fault(f"{message} {shown(edited[0])}", write.tool.name, is_certain=is_uniform)


def lost_text(seen: ReadBack) -> Fault | None:
    """A call that was to add text has replaced what was there."""
    writer = seen.write.tool
    if seen.action == "append" and seen.after.has_succeeded and seen.is_of_the_item:
        for name in parameters_named(writer, CONTENT):
            for old in itertools.islice(seen.earlier_texts(name), 1):
                if old not in text_of(seen.after):
                    return Fault(f"{writer.name} was to add text, but {shown(old)} is gone")
    return None


def garbled_text(calls: Calls) -> Fault | None:
    """Signs such as `$` or `é` are lost from the middle of a text that any tool shows again."""
    for text in texts_in(data_of(calls[-1].answer.value)) if calls[-1].has_succeeded else ():
        for word, inner in re.findall(rf"({MADE_UP.pattern}) ([^\n]{{1,120}}?) \1", text):
            # Inside other text, escapes are a way of showing it.
            if text != f"{word} {inner} {word}" and re.search(r"\\[ux]", inner):
                continue
            parts = html.unescape(inner).replace("\\", "").lower().split()
            lost = [each for each in SIGNS.split() if each not in parts]
            if not 0 < len(lost) <= 2:  # A search index drops all signs alike.
                continue
            for write in itertools.filterfalse(is_read, calls[-MOST_CALLS_BACK:]):
                for path, sent in leaves(write.arguments):
                    if sent == f"{word} {SIGNS} {word}":
                        message = f"{write.tool.name} was given {shown(SIGNS)}, but {shown(inner)}"
                        is_prose = is_named(key_of(path), CONTENT) or "\\u" in inner
                        return Fault(f"{message} comes back", write.tool.name, is_prose)
    return None


def split_text(calls: Calls) -> Fault | None:
    """A stored word comes back as a list of its letters, since a text was taken for a list."""
    call, letters = calls[-1], defaultdict[JsonPath, str](str)
    for path, leaf in leaves(data_of(call.answer.value)) if call.has_succeeded else ():
        if isinstance(leaf, str) and len(leaf) == 1 and path and type(path[-1]) is int:
            letters[path[:-1]] += leaf
    for path, text in letters.items():
        # A tool may well spell out what it is given, but not what another has stored.
        if any(word not in str(call.arguments) for word in MADE_UP.findall(text)):
            return Fault(f"`{key_of(path) or 'the result'}` is a list of letters: {shown([*text])}")
    return None
