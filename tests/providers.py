"""A scripted server on loopback that speaks the three providers' streaming APIs."""

import http.server
import json
import threading

import pytest

KEY = "key-0123456789abcdef"
KINDS = ["openai", "openai-chat", "anthropic"]


def pieces(text):
    return [text[start : start + 3] for start in range(0, len(text), 3)]


def completions(text, calls, is_cut):
    deltas = [{"role": "assistant", "reasoning_content": "sea"}, {"reasoning_content": "led"}]
    deltas += [{"content": piece} for piece in pieces(text)]
    for index, (name, _) in enumerate(calls):
        deltas.append(
            {"tool_calls": [{"index": index, "id": f"c{index}", "function": {"name": name}}]}
        )
    for index, (_, arguments) in reversed([*enumerate(calls)]):
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": p}}]}
            for p in pieces(arguments)
        ]
    yield from ({"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    reason = "length" if is_cut else "tool_calls" if calls else "stop"
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    yield {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 2}}


REASONING = {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"}


def responses(text, calls, is_cut):
    yield from ({"type": "response.output_text.delta", "delta": piece} for piece in pieces(text))
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
    }
    output = [REASONING, *[said] * bool(text)] + [
        {
            "type": "function_call",
            "id": f"fc{n}",
            "call_id": f"c{n}",
            "name": name,
            "arguments": arguments,
        }
        for n, (name, arguments) in enumerate(calls)
    ]
    status, usage = "incomplete" if is_cut else "completed", {"input_tokens": 5, "output_tokens": 2}
    yield {
        "type": f"response.{status}",
        "response": {"status": status, "output": output, "usage": usage},
    }


def messages(text, calls, is_cut):
    yield {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 5}}}
    thought = [
        {"type": "thinking_delta", "thinking": "hm"},
        {"type": "signature_delta", "signature": "sealed"},
    ]
    blocks = [
        ({"type": "thinking", "thinking": ""}, thought),
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in pieces(text)]),
    ]
    for index, (name, arguments) in enumerate(calls):
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in ["", *pieces(arguments)]]
        blocks.append(({"type": "tool_use", "id": f"c{index}", "name": name, "input": {}}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    reason = "max_tokens" if is_cut else "tool_use" if calls else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 2}}
    yield {"type": "message_stop"}


def reply(text="", *calls, is_cut=False, dropped_events=0):
    return text, calls, is_cut, dropped_events


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["content-length"])))
        )
        answer = self.server.script.pop(0)
        if answer is None:  # It never answers.
            self.server.is_waiting.set()
            self.rfile.read()
            return
        if isinstance(answer, int):
            status, kind = answer, "application/json"
            body = json.dumps({"error": {"message": f"No,\nsaid the server to {KEY}."}})
        else:
            write = globals()[self.path.rpartition("/")[2]]
            events = (
                answer if isinstance(answer, list) else [*write(*answer[:3])][: -answer[3] or None]
            )
            names = (f"event: {event['type']}\n" if "type" in event else "" for event in events)
            status, kind = 200, "text/event-stream"
            body = "".join(
                f"{n}data: {json.dumps(e)}\n\n" for n, e in zip(names, events, strict=True)
            )
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests = [], []
        server.is_waiting = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
