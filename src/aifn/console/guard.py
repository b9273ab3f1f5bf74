"""The program that cleans up after an aifn process which cannot do so itself.

Python runs no code while C code holds the interpreter lock, and none after SIGKILL or a crash. So
each command starts this program, and kills it again as it ends. Until it is needed it only waits,
and it imports nothing, so that it costs a command next to no time.

Its arguments are the command's process id and `sys.path`. Its input has a line `watch PID` for each
further process to clean up after. Any other line comes from `faulthandler`, and means that the
command has had a signal to stop.
"""

import sys

KILL_SECONDS = 0.9
"""How long a process may take to stop when it is told to."""


def main(command: str, *path: str) -> None:
    """Wait until the command has gone, and then end the processes that it has left behind."""
    watched = [int(command)]
    for line in sys.stdin.buffer:
        if line.startswith(b"watch "):
            watched.append(int(line.split()[1]))
        else:
            _kill_later(watched[0])
    sys.path[:] = path
    from aifn.console.processes import end_family

    end_family(watched)


def _kill_later(pid: int) -> None:
    import os
    import threading

    def kill() -> None:
        if os.getppid() == pid:  # Or it has ended, and the id may be another's by now.
            os.kill(pid, 9)

    timer = threading.Timer(KILL_SECONDS, kill)
    timer.daemon = True
    timer.start()


if __name__ == "__main__":
    main(*sys.argv[1:])
