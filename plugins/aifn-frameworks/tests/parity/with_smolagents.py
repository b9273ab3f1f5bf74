import io

import desk
from PIL import Image
from smolagents import ChatMessage, Model, ToolCallingAgent, tool

LACKS = ["refuse", "wait", "count", "body"]
MORE = [([("chart", {}), ("width", {"image": "image.png"})], 1)]


def ship(address: dict) -> str:
    """Ship.

    Args:
        address: Where to.
    """
    return desk.ship(address)


def chart() -> Image.Image:
    """Draw."""
    return Image.open(io.BytesIO(desk.PNG))


def width(image: object) -> int:
    """Measure.

    Args:
        image: The name under which the agent keeps it.
    """
    return image.width


tools = [*map(tool, [ship, desk.greet, desk.share, desk.give, chart, width])]


def production(calls):
    turns = [*calls, ("final_answer", {"answer": "Done."})]

    class Scripted(Model):
        def generate(self, *_, **__):
            name, arguments = turns.pop(0)
            call = {
                "id": "1",
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            return ChatMessage.from_dict({"role": "assistant", "tool_calls": [call]})

    agent = ToolCallingAgent(tools, Scripted(), verbosity_level=-1)
    agent.run("Go")
    return [_seen(step, agent) for step in agent.memory.steps[1:-1]]


def _seen(step, agent):
    if step.observations != "Stored 'image.png' in memory.":
        return desk.Seen(str(step.error or step.observations), failed=bool(step.error))
    file = io.BytesIO()
    agent.state["image.png"].save(file, "PNG")
    return desk.Seen(images=[file.getvalue()])
