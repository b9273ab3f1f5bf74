import desk
import dspy
from dspy.adapters.base import _tool_result_content
from dspy.utils import DummyLM

LACKS = ["refuse", "count", "body"]


def chart():
    return dspy.Image(desk.PNG_URL)


tools = [*map(dspy.Tool, [*desk.PLAIN, desk.wait, chart])]


async def production(calls):
    turns = [*calls, ("submit", {"answer": "Done."})]
    answers = [
        {"next_thought": ".", "tool_calls": {"tool_calls": [{"name": name, "args": arguments}]}}
        for name, arguments in turns
    ]
    with dspy.context(lm=DummyLM(answers)):
        done = await dspy.ReAct("question -> answer", tools).acall(question="Go")
    [result] = done.history.messages[0]["tool_calls"].tool_call_results.tool_call_results
    content = _tool_result_content(result.value)
    if isinstance(content, str):
        return [desk.Seen(content, failed=result.is_error)]
    return [desk.Seen(images=[desk.data_in("," + part.data) for part in content])]
