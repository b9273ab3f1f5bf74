"""Each rule about text sees its own fault in a small editor, and none blames the sound one."""

import difflib

import pytest

import aifn
from aifn.testing.fuzzing.reading import SIGNS
from fuzzed import call_of, remarks_after, remarks_on_tools_of, text_tool


class Editor:
    def __init__(self, bug):
        self.bug, self.files, self.added = bug, {}, ""

    def write_file(self, path: str, content: str) -> str:
        if self.bug == "unticks":
            content = content.replace("[x] ", "")
        if self.bug == "keeps the size" and path in self.files:
            content = content[: len(self.files[path]) - 1]
        self.files[path] = content
        return "written"

    def read_file(self, path: str) -> str:
        if path not in self.files:
            raise aifn.ToolError("no such file")
        text = self.files[path]
        return text.replace("\r\n", "\n") if self.bug == "hides CR" else text

    def append_file(self, path: str, text: str) -> str:
        self.read_file(path)
        self.added = self.added + text if self.bug == "repeats" else text
        self.files[path] += self.added
        return "appended"

    def edit_file(self, path: str, old_text: str, new_text: str) -> str:
        self.read_file(path)
        text = self.files[path]
        if old_text not in text and self.bug == "guesses":
            old_text = next(iter(difflib.get_close_matches(old_text, text.split())), old_text)
        if not old_text or old_text not in text:
            raise aifn.ToolError("the text was not found")
        self.files[path] = text.replace(old_text, new_text, 1)
        return "edited"

    def move_file(self, source: str, destination: str) -> str:
        """Move a file. If the destination exists, the call fails."""
        self.read_file(source)
        is_checked = self.bug != ("drops itself" if source == destination else "overwrites")
        if destination in self.files and is_checked:
            raise aifn.ToolError("the destination already exists")
        self.files[destination] = self.files[source]
        del self.files[source]
        return "moved"


def test_a_sound_editor_gets_no_remark():
    assert remarks_on_tools_of(Editor(None)) == set()


@pytest.mark.parametrize(
    ("bug", "rule"),
    [
        ("unticks", "altered-text"),
        ("keeps the size", "lost-value"),
        ("hides CR", "edit-misses"),
        ("repeats", "repeated-text"),
        ("guesses", "blind-edit"),
        ("drops itself", "lost-by-move"),
        ("overwrites", "lost-by-move"),
    ],
)
def test_a_fault_is_a_finding_of_its_rule(bug, rule):
    assert (rule, True) in remarks_on_tools_of(Editor(bug))


def test_a_store_of_single_lines_may_join_lines():
    key, get = {"id": "t1"}, text_tool("get_todo", "id")
    add = call_of(text_tool("add_todo", "text"), {"text": "zqabx one\ntwo"}, key)
    for stored, is_finding in (("zqabx one two", False), ("zqabx one", True)):
        read = call_of(get, key, key | {"text": stored})
        assert remarks_after(add, read) == [("altered-text", is_finding)]


@pytest.mark.parametrize(("maker", "rules"), [("create_page", ["lost-text"]), ("add_line", [])])
def test_a_part_that_is_added_to_what_another_tool_made_replaces_nothing(maker, rules):
    key, add, get = (
        {"name": "plan"},
        text_tool("add_line", "name", "text"),
        text_tool("get_page", "name"),
    )
    calls = [call_of(add if maker == "add_line" else text_tool(maker, "name"), key)]
    calls += [call_of(add, key | {"text": "zqabx"}), call_of(get, key, "zqabx")]
    calls += [call_of(add, key | {"text": "zqacx"}), call_of(get, key, "zqacx")]
    assert [rule for rule, _ in remarks_after(*calls)] == rules


def test_signs_that_a_later_call_has_edited_are_not_garbled():
    write = call_of(text_tool("write", "text"), {"text": f"zqabx {SIGNS} zqabx"})
    read = call_of(text_tool("read"), {}, f"zqabx {SIGNS.replace('100', 'ten')} zqabx")
    assert remarks_after(write, read) == [("garbled-text", True)]
    assert remarks_after(write, call_of(text_tool("tidy"), {}), read) == []
