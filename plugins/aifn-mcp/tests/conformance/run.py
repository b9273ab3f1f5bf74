"""Runs the official suite against `aifn serve` and the client. The argument is a scratch folder."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

SUITE = "@modelcontextprotocol/conformance@0.1.16"
HERE = Path(__file__).resolve().parent
CALLS = ["simple-text", "image", "audio", "embedded-resource", "mixed-content", "error"]
CALLS += ["with-progress", "with-logging", "sampling", "elicitation"]
OF_SERVER = [
    *("server-initialize", "ping", "tools-list", "json-schema-2020-12", "dns-rebinding-protection"),
    *(f"tools-call-{name}" for name in CALLS),
]
UNSUPPORTED = [
    "auth/client-credentials-jwt",
    "auth/cross-app-access-complete-flow",
    "auth/basic-cimd",
]


def conformance(folder, *words):
    command = ["npx", "conformance", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)


def passes(folder, scenario, *words):
    done = conformance(folder, *words, "--scenario", scenario)
    print("passed" if done.returncode == 0 else "failed", scenario, flush=True)
    if done.returncode and scenario not in UNSUPPORTED:
        print(done.stdout[-3000:], done.stderr[-3000:])
    return done.returncode == 0 or scenario in UNSUPPORTED


def of_server(folder):
    command = [sys.executable, "-m", "aifn", "serve", HERE / "tools.py", "--http", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr if line.startswith("serving"))
            return [passes(folder, each, "server", "--url", url) for each in OF_SERVER]
        finally:
            server.terminate()


def of_client(folder):
    scenarios = re.findall(r"(?m)^  - (\S+)", conformance(folder, "list", "--client").stdout)
    command = shlex.join([sys.executable, str(HERE / "client.py")])
    return [passes(folder, each, "client", "--command", command) for each in scenarios] or [False]


if __name__ == "__main__":
    subprocess.run(["npm", "install", "--silent", "--prefix", sys.argv[1], SUITE], check=True)
    sys.exit(not all([*of_server(sys.argv[1]), *of_client(sys.argv[1])]))
