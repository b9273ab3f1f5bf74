"""Runs the official suite's tool scenarios. The argument is a folder to install the suite in."""

import subprocess
import sys
from pathlib import Path

SUITE = "@modelcontextprotocol/conformance@0.1.16"
CALLS = ["simple-text", "image", "audio", "embedded-resource", "mixed-content", "error"]
SCENARIOS = [
    *("server-initialize", "ping", "tools-list", "json-schema-2020-12", "dns-rebinding-protection"),
    *(f"tools-call-{name}" for name in (*CALLS, "with-progress")),
]
# These need the server to send requests or logs to the client, which aifn's tools cannot do.
UNSUPPORTED = ["tools-call-with-logging", "tools-call-sampling", "tools-call-elicitation"]


def passes(scenario, url, folder):
    command = ["npx", "conformance", "server", "--url", url, "--scenario", scenario]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
    print("passed" if done.returncode == 0 else "failed", scenario)
    if done.returncode and scenario not in UNSUPPORTED:
        print(done.stdout, done.stderr)
    return done.returncode == 0


def main(folder):
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, SUITE], check=True)
    tools = Path(__file__).with_name("tools.py")
    command = [sys.executable, "-m", "aifn", "serve", tools, "--http", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line.split()[-1] for line in server.stderr if line.startswith("serving"))
            passed = [each for each in SCENARIOS + UNSUPPORTED if passes(each, url, folder)]
        finally:
            server.terminate()
    sys.exit(passed != SCENARIOS)


if __name__ == "__main__":
    main(sys.argv[1])
