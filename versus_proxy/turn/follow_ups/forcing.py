"""Makes a model call a tool, for a client that demands a call and got none."""

from versus_proxy.chat import Chat, Json, Tool, to_json, tool_name
from versus_proxy.guard.instructions import uses_jinja
from versus_proxy.guard.model import Model


def with_call_forced(chat: Chat, model: Model) -> Chat:
    """The reply can then only be a call as JSON text, which is found like any other call in text."""
    # With Jinja, llama-server has a grammar of its own for the tools.
    if uses_jinja(model):
        return chat
    tools = [tool for tool in chat.tools if not chat.chosen_tools or tool_name(tool) in chat.chosen_tools]
    chat = chat.with_fields(format={"anyOf": [_call_schema(tool) for tool in tools]})
    # Ollama applies a format only once the thinking is over, which a model may never reach.
    return chat.with_fields(think=False) if model.can("thinking") else chat


def _call_schema(tool: Tool) -> Json:
    arguments = tool["function"].get("parameters")
    # A reference would point nowhere from inside this schema.
    if not arguments or b'"$ref"' in to_json(arguments):
        arguments = {"type": "object"}
    properties = {"name": {"const": tool_name(tool)}, "arguments": arguments}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
