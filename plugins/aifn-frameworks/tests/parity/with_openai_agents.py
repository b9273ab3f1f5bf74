import json
from dataclasses import dataclass

import agents
import desk
from agents import testing
from agents.tool_context import ToolContext

LACKS = ["refuse", "body"]
MORE = [([("whoami", {})], "desk")]
GIVEN = [({"n": 5}, ["count", "count"], ["6", "7"])]


@dataclass
class Context:
    n: int = 0


def chart():
    return [agents.ToolOutputText(text="Sales"), agents.ToolOutputImage(image_url=desk.PNG_URL)]


def whoami(run: ToolContext[Context]):
    return run.agent.name


def count(run: agents.RunContextWrapper[Context]):
    run.context.n += 1
    return str(run.context.n)


tools = agents.Agent(
    "desk", tools=[*map(agents.function_tool, [*desk.PLAIN, desk.wait, chart, count, whoami])]
)


async def production(calls):
    turns = [
        [testing.function_call(name, json.dumps(arguments), call_id=str(number))]
        for number, (name, arguments) in enumerate(calls)
    ]
    agent = tools.clone(model=testing.ScriptedModel([*turns, [testing.assistant_message("Done.")]]))
    config = agents.RunConfig(tracing_disabled=True)
    run = await agents.Runner.run(agent, "Go", context=Context(), run_config=config)
    items = run.to_input_list()
    return [_seen(each["output"]) for each in items if each.get("type") == "function_call_output"]


def _seen(output):
    if isinstance(output, str):
        return desk.Seen(output, failed=output.startswith("An error occurred"))
    images = [desk.data_in(each["image_url"]) for each in output if "image_url" in each]
    return desk.Seen("".join(each.get("text", "") for each in output), images)
