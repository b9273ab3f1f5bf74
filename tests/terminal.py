"""A real pseudo-terminal, with an emulator that shows what a person would see on it."""

import re
import time

import pexpect
import pyte

from support import AIFN


class Seat:
    """A person's place at `aifn repl`."""

    def __init__(self, project, *arguments, columns=100, rows=60, **env):
        data = str(project.root.parent / "data")
        self.child = pexpect.spawn(
            AIFN,
            ["repl", *arguments],
            cwd=project.root,
            env=project.environment(XDG_DATA_HOME=data, **env),
            dimensions=(rows, columns),
        )
        self.child.delaybeforesend = None
        self.screen = pyte.Screen(columns, rows)
        self.screen.write_process_input = self.child.send
        self._stream = pyte.ByteStream(self.screen)
        self.see_prompt()

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def see(self, pattern):
        """Wait until the screen shows a pattern."""
        deadline = time.monotonic() + 30
        while not re.search(pattern, self.text, re.M):
            assert time.monotonic() < deadline, f"no {pattern!r} on:\n{self.text.rstrip()}"
            self._read()
        return self.text

    def _read(self):
        try:
            self._stream.feed(self.child.read_nonblocking(65536, timeout=0.1))
        except pexpect.TIMEOUT:
            pass
        except pexpect.EOF:
            raise AssertionError(f"the session ended:\n{self.text.rstrip()}") from None

    def see_prompt(self):
        return self.see(r"^aifn>$[\s\S]*Tab completes")

    def type(self, keys):
        self.child.send(keys)

    def start(self, keys):
        """Type an entry on a clear screen."""
        self.screen.erase_in_display(2)
        self.type(f"{keys}\r")

    def enter(self, keys):
        """Type an entry, and give what has appeared by the next prompt."""
        self.start(keys)
        return self.finish()

    def finish(self):
        return self.see(r"\S[\s\S]*\naifn>$[\s\S]*Tab completes").rpartition("\naifn>")[0]

    def leave(self, keys="\x04"):
        self.type(keys)
        self.child.expect(pexpect.EOF, timeout=30)
        self.child.close()
        return self.child.exitstatus
