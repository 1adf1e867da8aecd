"""The two refusals. Clients choose what to do next from these very words."""

import re

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.guard.budget import Budget
from versus_proxy.guard.decisions import Parts
from versus_proxy.guard.tools import UNGROUPED
from versus_proxy.upstream.protocol import Window

NAMED_PARTS = 3
# OpenCode repeats a request for a minute if these digits are anywhere in the error.
_LIKE_A_STATUS = re.compile("429|50[0234]|524")


def too_long(
    chat: Chat, tokens: int, limit: int, parts: Parts, window: Window, budget: Budget, *, for_one_message: bool = False
) -> ProxyError:
    """Word the refusal that makes a client compact its history and try again."""
    sentences = [
        f"prompt is too long: {tokens} tokens > {limit} maximum (context_length_exceeded).",
        f"{chat.model} runs with a window of {budget.window:,}, less {budget.window - limit:,} for the reply.",
        f"The largest parts are {_largest(parts.kinds)}.{_tool_costs(parts)}",
    ]
    if chat.body.get("truncate") is False:
        sentences.append("The request asks not to be truncated.")
    sentences.append(f"{_way_to_shorten(chat, for_one_message)}, or raise {window_lever(window)}.")
    return ProxyError(" ".join(sentences), code="context_length_exceeded")


def fixed_too_large(chat: Chat, tokens: int, limit: int, parts: Parts, window: Window, total: int = 0) -> ProxyError:
    """Word the refusal that compacting can't cure, without any phrase that clients take as a cue for it."""
    tools = "1 tool" if len(chat.tools) == 1 else f"{len(chat.tools)} tools"
    subject = f"The system prompt and {tools} need" if chat.tools else "The system prompt needs"
    fits_alone = tokens <= limit < total
    beside = f" and the opening messages {_figure(total - tokens)}" if fits_alone else ""
    largest = _largest({"the system prompt": parts.kinds["system"], "the tools": parts.kinds["tools"]})
    return ProxyError(
        f"{subject} {_figure(tokens)} tokens{beside}, but {chat.model} has room for {_figure(limit)} "
        f"(fixed_prompt_too_large). The largest parts are {largest}.{_tool_costs(parts)} "
        f"Raise {window_lever(window)}, or hide tools with deny_tools.",
        code="fixed_prompt_too_large",
    )


def _way_to_shorten(chat: Chat, for_one_message: bool) -> str:
    if chat.route == "generate":
        return "Shorten the prompt"
    if for_one_message or len([message for message in chat.messages if message.get("role") != "system"]) == 1:
        return "Shorten the message"
    return "Compact the conversation or start a new one"


def _tool_costs(parts: Parts) -> str:
    servers = _largest({glob: tokens for glob, tokens in parts.servers.items() if glob != UNGROUPED})
    costs = {"MCP servers": servers, "tools": _largest(parts.tools)}
    return "".join(f" The costliest {what} are {largest}." for what, largest in costs.items() if largest)


def _largest(sizes: dict[str, int]) -> str:
    top = sorted(sizes.items(), key=lambda item: -item[1])[:NAMED_PARTS]
    return ", ".join(f"{name} ({_figure(tokens)})" for name, tokens in top if tokens)


def _figure(tokens: int) -> str:
    below = next(number for number in range(tokens, -1, -1) if not _LIKE_A_STATUS.search(f"{number:,}"))
    return f"{tokens:,}" if below == tokens else f"over {below:,}"


def window_lever(window: Window) -> str:
    levers = {
        "request": "num_ctx in the client",
        "model setting": "this model's window in the versus-proxy settings",
        "Modelfile": "num_ctx in the Modelfile",
        "slot": "the server's --ctx-size",
    }
    return levers.get(window.source, "--context-length")
