"""How fuzzing tells a success from a refusal, a deliberate error and a crash."""

import pytest

from aifn.testing.fuzzing.endings import error_in


@pytest.mark.parametrize(
    "result",
    [
        "Error: the document does not exist",
        "Database error: no such table: t",
        "Failed to add the heading: bad level",
        "Document a.docx does not exist",
        "Error getting the user: 'email'",
        "❌ That went badly",
        "Oops: 'bool' object has no attribute 'lower'",
        '{"error": "no such note"}',
        {"success": False, "message": "no"},
        {"status": "error", "detail": "no"},
        [{"type": "text", "text": "Invalid range"}],
    ],
)
def test_an_error_in_an_ordinary_result_is_recognised(result):
    assert error_in(result)


@pytest.mark.parametrize(
    "result",
    [
        "No notes found",
        "0 errors",
        "Error handling in Python",
        "Created the folder, since it does not exist",
        "# Notes\nError: this line is part of a document",
        {"error": None, "rows": []},
        {"job_id": 7, "status": "failed", "error": "disk full"},
        {"valid": False, "error": "a comma is missing"},
        ["Error: one line of a log", "another"],
    ],
)
def test_a_result_that_only_speaks_of_errors_is_none(result):
    assert not error_in(result)
