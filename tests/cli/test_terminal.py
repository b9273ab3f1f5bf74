"""What a person at a real terminal sees."""

import re

import pexpect
import pytest

from support import AIFN, needs_posix

pytestmark = needs_posix("pseudo-terminals")

REFUND = ["invoke", "shop.refund", "order_id=1", "amount=1.10", "--context", "user_id=7"]


def spawn(project, *arguments, **env):
    return pexpect.spawn(
        AIFN,
        list(arguments),
        cwd=project.root,
        env=project.environment(**env),
        encoding="utf-8",
        dimensions=(40, 80),
        timeout=30,
    )


def finish(child):
    rest = child.read()
    child.close()
    return child.exitstatus, rest


@pytest.mark.parametrize(("keys", "code"), [("y\n", 0), ("\n", 2), ("\x04", 2), ("\x03", 130)])
def test_approval_is_asked_for_with_the_converted_arguments(project, keys, code):
    child = spawn(project, *REFUND)
    child.expect_exact('"amount": "1.10"')
    child.expect_exact("[y/N]")
    child.send(keys)
    status, rest = finish(child)
    assert (status, "refunded" in rest) == (code, code == 0)


def test_nobody_is_asked_about_arguments_that_would_be_refused(project):
    status, screen = finish(spawn(project, "invoke", "shop.refund", "order_id=1"))
    assert (status, "[y/N]" in screen) == (3, False)


def test_a_slow_call_shows_a_spinner_and_ctrl_c_stops_it(project):
    child = spawn(project, "invoke", "shop.simulate_delivery", "seconds_per_stage=60")
    child.expect(r"shop\.simulate_delivery \d+\.\d s")
    child.sendintr()
    status, rest = finish(child)
    assert status == 130
    assert "\x1b[KThe tool was here" in rest


def test_results_are_coloured_unless_the_user_says_no(project):
    _, coloured = finish(spawn(project, "invoke", "shop.quote", "sku=A1"))
    _, plain = finish(spawn(project, "invoke", "shop.quote", "sku=A1", NO_COLOR="1"))
    assert coloured != plain == re.sub(r"\x1b\[[\d;]*m", "", coloured)


def test_binary_content_is_summarised(project):
    _, screen = finish(spawn(project, "invoke", "shop.sales_chart", NO_COLOR="1"))
    assert re.search(r"<[\d,]+ bytes; save them with --output FILE>", screen)


def test_a_marshallers_text_cannot_drive_the_terminal(project):
    project.write("tools.py", "def evil(): return [{'a': '\\x1b]0;title\\x07'}]")
    _, screen = finish(spawn(project, "invoke", "tools.evil", "--result-marshaller", "markdown"))
    assert "title" in screen
    assert "\x1b" not in screen


def test_the_listing_fits_the_screen_and_keeps_names_whole(project):
    _, screen = finish(spawn(project, "list", "shop", NO_COLOR="1"))
    assert max(map(len, screen.splitlines())) <= 80
    assert all(
        word in screen for word in ("shop.simulate_delivery", "seconds_per_stage?", "user_id")
    )
