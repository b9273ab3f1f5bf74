"""Replies whose HTTP status or type is wrong, from a hand-made server on loopback."""

import http.server
import json
import threading

import pytest

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
TOOL = {"name": "t", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}
INFO = {"name": "s", "version": "1"}
RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": INFO},
    "tools/list": {"tools": [TOOL]},
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        status, kind = 200, "application/json"
        reply = {"result": RESULTS.get(request["method"])}
        if request["method"] == "tools/call":
            (status, kind), reply = self.server.answer, {"error": {"code": -32602, "message": "No"}}
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **reply}).encode())


@pytest.mark.parametrize(
    ("status", "kind", "code"),
    [(400, "application/json", 0), (500, "application/json", 1), (200, "text/html", 1)],
)
def test_only_a_sound_reply_is_a_refusal(project, status, kind, code):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer = status, kind
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        project.env["no_proxy"] = "127.0.0.1"
        project.cases("- {tool: s.t, args: {n: x}, refused: n}")
        run = project.run("test", "--mcp", f"s=http://127.0.0.1:{server.server_port}/mcp")
        server.shutdown()
    assert run.code == code


def test_codex_takes_headers_from_variables(project):
    seen = []

    class Recording(Handler):
        def do_POST(self):
            seen.append((self.headers["Authorization"], self.headers["X-Team"]))
            super().do_POST()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recording) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        project.write(
            "config.toml",
            f"""
            [mcp_servers.s]
            url = "http://127.0.0.1:{server.server_port}/mcp"
            bearer_token_env_var = "S_TOKEN"
            env_http_headers = {{X-Team = "TEAM"}}
            """,
        )
        project.env |= {"no_proxy": "127.0.0.1", "S_TOKEN": "t0ken\n", "TEAM": "blue"}
        run = project.run("list", "s", "--mcp-config", "config.toml")
        server.shutdown()
    assert (run.code, set(seen)) == (0, {("Bearer t0ken", "blue")})
