"""Contracts of a whole server: its instructions, prompts and resource templates."""

import json
import sys

SERVER = """
import json, sys

OFFER = json.load(open("offer.json"))
for line in sys.stdin:
    request = json.loads(line)
    reply = {"error": {"code": -32601, "message": "No such method."}}
    if request["method"] == "initialize":
        about = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "s", "version": "1"}}
        reply = {"result": about | OFFER["initialize"]}
    elif request["method"] in OFFER:
        pages = OFFER[request["method"]]
        reply = pages[int(request.get("params", {}).get("cursor", 0))]
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""
TOOL = {"name": "t", "inputSchema": {"type": "object"}}
GREET = {"name": "greet", "arguments": [{"name": "who"}]}
NOTE = {"name": "note", "uriTemplate": "note://{id}"}
KEY = "sk-ant-api03-" + "aB3dE6gH9jK2mN5pQ8sT" * 2


def serve(project, *, tools=(TOOL,), instructions="Be brief.", prompts=(), **replies):
    """Give each prompt a page of its own."""
    pages = [{"result": {"prompts": [p], "nextCursor": str(n)}} for n, p in enumerate(prompts, 1)]
    capabilities = {"tools": {}, "prompts": {}, "resources": {}}
    offer = {
        "initialize": {"capabilities": capabilities, "instructions": instructions},
        "tools/list": [{"result": {"tools": tools}}],
        "prompts/list": [*pages, {"result": {"prompts": []}}],
    }
    offer |= {"resources/templates/list": [replies["templates"]]} if replies else {}
    project.write("offer.json", json.dumps(offer))
    project.write("server.py", SERVER)
    command = f"command = {json.dumps(sys.executable)}\nargs = ['server.py']"
    project.write("pyproject.toml", f"[tool.aifn.mcp.s]\n{command}")


def test_a_server_without_tools_has_a_contract_that_holds_no_secret(project):
    templates = {"result": {"resourceTemplates": [NOTE]}}
    prompts = [{"name": "first"}, GREET]
    serve(project, tools=[], instructions=f"Use {KEY}", prompts=prompts, templates=templates)
    run = project.run("snapshot", "s", "-o", "c.json")
    assert "wrote 0 tools, 2 prompts and 1 template" in run.err
    assert KEY not in (project.root / "c.json").read_text()
    assert project.run("diff", "c.json").out == "no changes\n"

    stricter = GREET | {"arguments": [{"name": "who", "required": True}]}
    serve(project, tools=[], prompts=[prompts[0], stricter])
    run = project.run("diff", "c.json")
    assert run.code == 1
    assert run.out.splitlines() == [
        "breaking    s prompt greet arguments.who: is now required",
        "breaking    s template note://{id}: was removed",
        "wording     s: its instructions changed",
        "2 breaking, 1 wording",
    ]


def test_a_contract_of_tools_alone_shows_no_change_until_it_is_updated(project):
    serve(project, prompts=[GREET])
    assert "servers" not in json.loads(project.run("snapshot", "s.t").out)
    contract = json.loads(project.run("snapshot", "s").out)
    project.write("c.json", json.dumps({k: v for k, v in contract.items() if k != "servers"}))
    run = project.run("diff", "c.json")
    assert (run.out, "--update adds" in run.err) == ("no changes\n", True)
    project.run("diff", "c.json", "--update")
    assert json.loads((project.root / "c.json").read_text()) == contract


def test_a_listing_that_fails_is_never_taken_for_an_empty_one(project):
    serve(project)
    project.run("snapshot", "s", "-o", "c.json")
    serve(project, templates={"error": {"code": -32603, "message": "No database."}})
    run = project.run("diff", "c.json")
    assert (run.code, "No database." in run.out) == (1, True)
    run = project.run("snapshot", "s")
    assert (run.code != 0, "No database." in run.err) == (True, True)
