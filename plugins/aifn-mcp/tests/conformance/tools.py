"""The tools that the official suite calls, by the names that it expects."""

import time

import pydantic

import aifn


def test_simple_text():
    """Give text."""
    return "Some text."


def test_image_content():
    """Give an image."""
    return aifn.DataContent(b"\x89PNG\r\n\x1a\n", "image/png")


def test_audio_content():
    """Give a sound."""
    return aifn.DataContent(b"RIFF", "audio/wav")


def test_embedded_resource():
    """Give a file."""
    return aifn.DataContent(b"A file.", "text/plain")


def test_multiple_content_types():
    """Give text, an image and a file."""
    return [aifn.TextContent("Two things:"), test_image_content(), test_embedded_resource()]


def test_error_handling():
    """Fail."""
    raise aifn.ToolError("It failed.")


def test_tool_with_progress():
    """Report progress three times."""
    for done in (0, 50, 100):
        aifn.report_progress(done, 100)
        time.sleep(0.05)
    return "Done."


Address = pydantic.create_model("address", street=str, city=str)


def _nested(name: str, address: Address):
    """Take a nested object."""


json_schema_2020_12_tool = aifn.create(
    _nested,
    name="json_schema_2020_12_tool",
    schema_options=aifn.SchemaOptions(include_schema_keyword=True),
)


def test_tool_with_logging():
    """Log three times."""
    for text in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        aifn.log(text)
        time.sleep(0.05)
    return "Done."


async def test_sampling(prompt: str):
    """Ask the client's model."""
    return f"LLM response: {await aifn.sample(prompt, max_tokens=100)}"


async def test_elicitation(message: str):
    """Ask the user."""
    fields = {name: {"type": "string"} for name in ("username", "email")}
    form = {"type": "object", "properties": fields, "required": [*fields]}
    return f"User response: {await aifn.elicit(message, form)}"
