"""Makes a model call a tool, for a client that demands a call and got none."""

from versus_proxy.chat import Chat, Json, Tool, to_json, tool_name
from versus_proxy.guard.decisions import Fitted
from versus_proxy.upstream.model import uses_jinja


def with_call_forced(chat: Chat, fitted: Fitted) -> Chat:
    """The reply can then only be a call as JSON text, which is found like any other call in text."""
    model = fitted.model
    # With Jinja, llama-server has a grammar of its own for the tools.
    if uses_jinja(model) or model.speaks_openai:
        return chat
    # The prompt may show them abridged.
    tools = [tool for tool in fitted.asked.tools if not chat.chosen_tools or tool_name(tool) in chat.chosen_tools]
    chat = chat.with_fields(format={"anyOf": [_call_schema(tool) for tool in tools]})
    # Ollama applies a format only once the thinking is over, which a model may never reach.
    if model.can("thinking") and model.features.formats_without_thinking:
        return chat.with_fields(think=False)
    return chat


def _call_schema(tool: Tool) -> Json:
    arguments = tool["function"].get("parameters")
    # A reference would point nowhere from inside this schema.
    if not arguments or b'"$ref"' in to_json(arguments):
        arguments = {"type": "object"}
    properties = {"name": {"const": tool_name(tool)}, "arguments": arguments}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
