"""Have a real model on llama.cpp call a tool. The arguments are the model's file, and options."""

import asyncio
import socket
import subprocess
import sys
import time
import urllib.request

import aifn
from aifn import chat

asked = []


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    asked.append(city)
    return "rainy"


# The smallest models call a tool only after they have seen it done.
HISTORY = [
    chat.ChatMessage("user", "What is the weather in Paris?"),
    chat.ChatMessage("assistant", chat.FunctionCallContent("c0", "get_weather", {"city": "Paris"})),
    chat.ChatMessage("tool", chat.FunctionResultContent("c0", "sunny")),
    chat.ChatMessage("assistant", "It is sunny in Paris."),
    chat.ChatMessage("user", "What is the weather in Oslo?"),
]


def wait_for(server, address):
    while server.poll() is None:
        try:
            return urllib.request.urlopen(f"{address}/health", timeout=5).close()
        except OSError:
            time.sleep(0.2)
    sys.exit("llama-server did not start; run it by hand to see why")


async def converse(address):
    parameters = {"temperature": 0, "max_tokens": 100}
    model = aifn.Host.load().chat_client(
        "openai-chat:local", base_url=f"{address}/v1", parameters=parameters
    )
    client = chat.FunctionInvokingChatClient(model, max_iterations=1)
    response = await client.get_response(
        HISTORY, chat.ChatOptions(tools=[aifn.create(get_weather)])
    )
    await model.aclose()
    print(f"called with {asked}; answered {response.text!r}; {response.usage}")
    assert asked == ["Oslo"]


with socket.create_server(("127.0.0.1", 0)) as probe:
    port = probe.getsockname()[1]
command = [
    "llama-server",
    "--host",
    "127.0.0.1",
    "--port",
    str(port),
    "--jinja",
    "-c",
    "2048",
    "-m",
]
with subprocess.Popen([*command, *sys.argv[1:]], stderr=subprocess.DEVNULL) as server:
    try:
        wait_for(server, f"http://127.0.0.1:{port}")
        asyncio.run(converse(f"http://127.0.0.1:{port}"))
    finally:
        server.terminate()
