"""Rules that link calls by the names of ids and fields, whatever the tools are called."""

import pytest

import aifn
from aifn.testing.fuzzing.model import Reference
from fuzzed import (
    call_of,
    declined,
    described,
    remarks_after,
    remarks_on_tools_of,
    rules_on,
    rules_on_run,
    text_tool,
)


class Board:
    def __init__(self, bug):
        self.bug, self.notes = bug, []
        self.cards = {key: {"card_id": key, "lane_id": "l1", "labels": []} for key in ("c1", "c2")}

    def _card(self, card_id):
        if card_id not in self.cards:
            raise aifn.ToolError("no such card")
        return self.cards["c1" if self.bug == "first card" else card_id]

    @aifn.tool(read_only=True)
    def overview(self) -> dict:
        if self.bug == "chokes" and any("\n" in each for each in self.notes):
            raise aifn.ToolError("Failed to parse the board")
        lanes = [{"lane_id": "l1"}, {"lane_id": "l2"}]
        return {"cards": [*self.cards.values()], "lanes": lanes, "notes": self.notes}

    @aifn.tool(read_only=True)
    def snapshot(self) -> str:
        if self.bug == "reloads":
            self.notes.clear()
            for card in self.cards.values():
                card["labels"] = []
        return "taken"

    def update_card(self, card_id: str, lane_id: str) -> str:
        card = self._card(card_id)
        if lane_id not in ("l1", "l2"):
            raise aifn.ToolError("no such lane")
        card["lane_id"] = card["lane_id"] if self.bug == "stays" else lane_id
        return "updated"

    def add_label(self, card_id: str, label: str) -> str:
        self._card(card_id)["labels"] += [] if self.bug == "unlabelled" else [label]
        return "added"

    def jot(self, content: str) -> str:
        self.notes.append(content)
        return "noted"


def test_a_sound_board_gets_no_remark():
    assert remarks_on_tools_of(Board(None)) == set()


@pytest.mark.parametrize(
    ("bug", "rule"),
    [
        ("stays", "stale-read"),
        ("unlabelled", "stale-read"),
        ("first card", "wrong-item-changed"),
        ("reloads", "lost-by-read"),
        ("chokes", "broken-by-write"),
    ],
)
def test_a_fault_is_a_finding_of_its_rule(bug, rule):
    assert (rule, True) in remarks_on_tools_of(Board(bug))


def taking(call, name, source, *path):
    call.step.references[name,] = Reference(source.step, path)
    return call


def test_a_new_id_is_read_by_the_name_that_the_description_gives_it():
    made = call_of(text_tool("set_scene", "title"), {"title": "zqabx"}, {"entity_id": "e1"})
    schema = {"properties": {"identifier": {"type": "string"}}, "required": ["identifier"]}
    for description, rules in (("By its entity id.", ["unreadable"]), ("By its serial.", [])):
        get = described("get_entity", schema, description)
        assert rules_on(made, declined(get, {"identifier": "e1"}, "not found")) == rules


def test_a_write_answers_with_the_place_that_it_was_given():
    threads = call_of(text_tool("list_threads"), {}, [{"thread_id": "t1"}])
    draft = text_tool("save_draft", optional=["thread_id"])

    def rules(answer):
        return rules_on(
            threads,
            taking(
                call_of(draft, {"thread_id": "t1"}, answer), "thread_id", threads, 0, "thread_id"
            ),
        )

    assert rules({"draft_id": "d1", "thread_id": "t1"}) == []
    assert rules({"draft_id": "d1", "thread_id": "t9"}) == ["wrong-place"]
    assert rules({"thread_id": "t9"}) == []


def test_a_listed_item_is_asked_for_in_its_own_place():
    listing = call_of(text_tool("list_jobs"), {}, [{"job_id": "7", "project_id": "api"}])
    get = text_tool("get_job", "job_id", optional=["project_id"])
    assert rules_on(listing, declined(get, {"job_id": "7"}, "no such job")) == []
    failure = declined(get, {"job_id": "7", "project_id": "api"}, "no such job")
    assert "listed-rejected" in rules_on(listing, failure)


def test_a_count_above_one_full_page_is_a_finding_unless_an_option_may_give_the_rest():
    key = {"pull_id": 7}
    pull = call_of(text_tool("get_pull", "pull_id"), key, key | {"changed_files": 47})

    def remarks(size, *optional):
        files = text_tool("get_pull_files", "pull_id", optional=optional)
        return remarks_after(pull, call_of(files, key, [f"f{n}" for n in range(size)]))

    assert remarks(30) == [("missing-items", True)]
    assert remarks(46) == [("missing-items", False)]
    assert remarks(47) == remarks(30, "include_deleted") == []


def test_a_page_that_is_cut_short_gives_a_cursor():
    listing, cats = text_tool("list_cats", optional=["limit", "cursor"]), [{"id": 1}, {"id": 2}]
    whole = call_of(listing, {}, {"cats": cats})
    assert rules_on(whole, call_of(listing, {"limit": 1}, {"cats": cats[:1], "marker": "b"})) == []
    assert rules_on(whole, call_of(listing, {"limit": 1}, {"cats": cats[:1]})) == ["no-next-page"]


def test_a_first_page_is_empty_only_if_the_total_is_zero():
    listing = text_tool("list_cats", optional=["page"])
    assert rules_on(call_of(listing, {}, {"cats": [], "total": 3})) == ["wrong-count"]
    assert rules_on(call_of(listing, {"page": 9}, {"cats": [], "total": 3})) == []


def test_the_pattern_for_all_files_finds_those_in_folders():
    grep = text_tool("grep", optional=["glob"])
    nothing = call_of(grep, {"glob": "**/*"}, [])
    assert rules_on(call_of(grep, {}, ["src/a.py"]), nothing) == ["glob-misses"]
    assert rules_on(call_of(grep, {}, ["a.py"]), nothing) == []


def test_a_read_only_tool_gives_the_same_answer_twice():
    look = described("look", {}, read_only=True)
    assert rules_on(call_of(look, {}, ["Tom"]), call_of(look, {}, [])) == ["works-once"]
    assert rules_on(call_of(look, {}, ["Tom"]), call_of(look, {}, ["Kit"])) == []


def test_what_a_failed_call_has_stored_is_a_warning():
    save, listing = text_tool("save", "name"), call_of(text_tool("list_files"), {}, ["zqabx"])
    failure = declined(save, {"name": "zqabx"}, "unknown encoding")
    assert remarks_after(failure, listing) == [("failed-but-done", False)]
    assert remarks_after(call_of(save, {"name": "zqabx"}), failure, listing) == []


@pytest.mark.parametrize(("key", "remarks"), [(None, [("blank-id", True)]), ("t1", [])])
def test_a_new_item_has_an_id(key, remarks):
    made = (call_of(tab, {}, {"tab_id": key}) for tab in [text_tool("add_tab")] * 3)
    assert rules_on_run(*made) == remarks


@pytest.mark.parametrize(
    ("extra", "remarks"), [({}, [("never-shown", False)]), ({"cc": "zqacx"}, [])]
)
def test_an_option_that_no_read_shows_is_a_warning(extra, remarks):
    post = call_of(text_tool("post", "text", optional=["cc"]), {"text": "zqabx", "cc": "zqacx"})
    read = call_of(text_tool("list_mail"), {}, [{"text": "zqabx"} | extra])
    assert rules_on_run(post, read) == remarks


@pytest.mark.parametrize(
    ("items", "remarks"), [({}, [("untyped-parameter", False)]), ({"type": "string"}, [])]
)
def test_a_list_says_what_it_holds(items, remarks):
    tool = described("tag", {"properties": {"tags": {"type": "array", "items": items}}})
    assert rules_on_run(call_of(tool, {"tags": ["a"]}, "done")) == remarks


@pytest.mark.parametrize(
    ("error", "remarks"),
    [
        ("Invalid arguments: commit_id: Required", [("never-works", True)]),
        ("API error 403: Forbidden", [("never-works", True)]),
        ("command FETCH is illegal in state AUTH", [("never-works", True)]),
        ("API error 401: sign in again", [("never-works", False)]),
        ("no attachment", []),
    ],
)
def test_a_reader_that_never_takes_a_listed_id_is_to_blame_unless_it_has_an_excuse(error, remarks):
    listing = call_of(described("inbox", {}, read_only=True), {}, [{"mail_id": "m1"}])
    failure = declined(text_tool("render", "mail_id"), {"mail_id": "m1"}, error)
    assert rules_on_run(listing, taking(failure, "mail_id", listing, 0, "mail_id")) == remarks


def test_a_query_in_an_unknown_language_is_no_sound_argument():
    failure = declined(text_tool("run", "query"), {"query": "zqabx"}, "Syntax error near the start")
    assert ("never-works", True) not in rules_on_run(
        call_of(text_tool("ping"), {}, "pong"), failure
    )


@pytest.mark.parametrize(
    ("description", "error", "remarks"),
    [
        ("The unit defaults to cm.", "no way to measure", [("choice-never-works", True)]),
        ("Measure it.", "unit is empty", [("choice-never-works", True)]),
        ("Measure it.", "give either unit or a ruler", []),
    ],
)
def test_an_optional_parameter_may_be_left_out(description, error, remarks):
    measure = described("measure", {"properties": {"unit": {"type": "string"}}}, description)
    failures = [declined(measure, {}, error) for _ in range(11)]
    assert rules_on_run(call_of(measure, {"unit": "cm"}, 3), *failures) == remarks


def test_an_unflagged_error_is_a_finding_if_the_tool_flags_others():
    run = text_tool("run", "name")
    told, flagged = (
        declined(run, {"name": "a"}, "Error: busy"),
        declined(run, {"name": "b"}, "no such name"),
    )
    told.answer.value, flagged.answer.failure = "Error: busy", object()
    works = call_of(run, {"name": "c"}, "done")
    assert rules_on_run(works, told) == [("unflagged-error", False)]
    assert rules_on_run(works, told, flagged) == [("unflagged-error", True)]


@pytest.mark.parametrize(("stored", "rules"), [(None, ["altered-value"]), ("t1", [])])
def test_a_new_item_has_the_parent_that_it_was_given(stored, rules):
    listing, create = (
        text_tool("list_tasks"),
        text_tool("create_task", "title", optional=["parent_id"]),
    )
    before = call_of(listing, {}, [{"id": "t1"}])
    made = call_of(create, {"title": "zqabx", "parent_id": "t1"}, {"id": "t2"})
    after = call_of(
        listing, {}, [{"id": "t1"}, {"id": "t2", "title": "zqabx", "parent_id": stored}]
    )
    assert rules_on(before, taking(made, "parent_id", before, 0, "id"), after) == rules


def test_a_write_that_gives_out_a_new_id_is_read_back_as_a_creation():
    write, key = text_tool("issue_write", "title", optional=["body"]), {"issue_id": "i1"}
    made = call_of(write, {"title": "zqabx", "body": "zqacx"}, key)
    read = call_of(text_tool("issue_read", "issue_id"), key, {"title": "zqabx", "body": ""})
    assert rules_on(made, read) == ["altered-value"]
    made.answer.value = key | {"warning": "You may not set the body."}
    assert rules_on(made, read) == []


def test_a_filter_may_be_named_for_its_field_in_other_words():
    search = text_tool("list_posts", optional=["filter_in_channel"])
    whole = call_of(search, {}, [{"channel": "#dev"}])
    assert rules_on(whole, call_of(search, {"filter_in_channel": "#dev"}, [])) == ["filter-misses"]


@pytest.mark.parametrize(("title", "rules"), [("zqabx", ["search-misses"]), ("Plan", [])])
def test_a_search_may_look_only_at_titles(title, rules):
    made = call_of(text_tool("add_note", "title", "body"), {"title": title, "body": "zqabx"})
    assert (
        rules_on(made, call_of(text_tool("search_notes", "query"), {"query": "zqabx"}, [])) == rules
    )


def test_a_tool_that_says_it_gives_a_selection_is_not_blamed_for_the_rest():
    stats = call_of(text_tool("get_stats"), {}, {"total_customers": 500})
    best = call_of(text_tool("list_top_customers"), {}, [*"abcdefghij"])
    assert remarks_after(stats, best) == [("missing-items", False)]


def test_a_field_that_drifts_is_no_change_to_another_item():
    listing, key = text_tool("list_tasks"), {"task_id": "a1"}
    before, after = (call_of(listing, {}, [key, {"task_id": "a2", "elapsed": n}]) for n in (1, 2))
    assert rules_on(before, call_of(text_tool("finish", "task_id"), key, "done"), after) == []


def test_a_move_may_overwrite_if_it_says_so():
    schema = text_tool("move", "source", "destination").json_schema
    move = described("move", schema, "If the destination exists it is replaced; fails if not.")
    read, key = text_tool("read", "path"), {"path": "b"}
    moved = call_of(move, {"source": "a", "destination": "b"}, "moved")
    assert rules_on(call_of(read, key, "zqabx"), moved, call_of(read, key, "zqacx")) == []


def test_a_parameter_may_be_a_text_or_an_object():
    either = {"anyOf": [{"type": "string"}, {"type": "object", "properties": {"start": True}}]}
    listing = described("list_events", {"properties": {"date": either}})
    assert [*listing.fields] == ["date"]
    assert rules_on_run(call_of(listing, {"date": "2024-01-15"}, ["Lunch"])) == []


def test_a_parameter_that_names_a_field_is_not_a_value_for_one():
    get, key = text_tool("get_item", "id"), {"id": "i1"}
    before, after = (call_of(get, key, key | {"field": ""}) for _ in range(2))
    update = call_of(text_tool("update_item", "id", "field"), key | {"field": "name"}, "done")
    assert rules_on(before, update, after) == []
