"""The client that the official suite tries: it calls each tool of the server at a URL."""

import asyncio
import json
import os
import sys
import tempfile
import urllib.request
import webbrowser

import aifn
from aifn.console.answering import ScriptedClient


async def main(url, given):
    keys = given.keys() & {"client_id", "client_secret"}
    oauth = {key.replace("_", "-"): given[key] for key in keys}
    if "client-credentials" in os.environ.get("MCP_CONFORMANCE_SCENARIO", ""):
        oauth["grant"] = "client_credentials"
    async with aifn.Host.load(mcp={"s": {"url": url, "oauth": oauth}}) as host:
        [server] = [each for each in host.targets.namespaces() if each.name == "s"]
        for tool in host.targets.tools_of(server):
            with aifn.called_by(ScriptedClient([lambda form: {}])):
                await tool.subject.invoke({"a": 2, "b": 3} if tool.name == "add_numbers" else {})


if __name__ == "__main__":
    webbrowser.open = lambda url: urllib.request.urlopen(url).close()
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"BROWSER": "none", "XDG_DATA_HOME": folder}
        asyncio.run(main(sys.argv[-1], json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))))
