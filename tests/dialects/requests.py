"""One agent conversation, written in each dialect."""

import json

from tests.conversations import SYSTEM, TASK, TOOLS, code

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}


def rounds_of(count, tokens):
    return [(f"call_{n}", {"path": f"src/m{n}.py"}, code(tokens, n)) for n in range(count)]


def chat(model, rounds=0, tokens=600, tools=TOOLS, **fields):
    messages = [dict(SYSTEM), dict(TASK)]
    for call_id, arguments, output in rounds_of(rounds, tokens):
        function = {"name": "read_file", "arguments": json.dumps(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": output})
    return {"model": model, "messages": messages, "tools": tools} | fields


def responses(model, rounds=0, tokens=600, tools=TOOLS, **fields):
    items = [TASK]
    for call_id, arguments, output in rounds_of(rounds, tokens):
        items.append({"type": "reasoning", "summary": [], "encrypted_content": "One more file."})
        items.append(
            {"type": "function_call", "call_id": call_id, "name": "read_file", "arguments": json.dumps(arguments)}
        )
        items.append({"type": "function_call_output", "call_id": call_id, "output": output})
    tools = [{"type": "function"} | tool["function"] if "function" in tool else tool for tool in tools]
    return {"model": model, "instructions": SYSTEM["content"], "input": items, "tools": tools} | fields


def anthropic(model, rounds=0, tokens=600, tools=TOOLS, **fields):
    def declared(name, parameters, description=""):
        return {"name": name, "description": description, "input_schema": parameters}

    messages = [TASK]
    for call_id, arguments, output in rounds_of(rounds, tokens):
        use = {"type": "tool_use", "id": call_id, "name": "read_file", "input": arguments}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": [{"type": "text", "text": output}]}
        thinking = {"type": "thinking", "thinking": "One more file.", "signature": ""}
        messages += [{"role": "assistant", "content": [thinking, use]}, {"role": "user", "content": [result]}]
    tools = [declared(**tool["function"]) if "function" in tool else tool for tool in tools]
    system = [{"type": "text", "text": SYSTEM["content"]}]
    return {"model": model, "max_tokens": 32000, "system": system, "messages": messages, "tools": tools} | fields


BODIES = {"chat": chat, "responses": responses, "anthropic": anthropic}


def request(dialect, *arguments, **fields):
    """The path and the body."""
    return PATHS[dialect], BODIES[dialect](*arguments, **fields)


def events(text):
    data = (line.removeprefix("data: ") for line in text.split("\n") if line.startswith("data: "))
    return [line if line == "[DONE]" else json.loads(line) for line in data]
