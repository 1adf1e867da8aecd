"""The two refusals. Clients choose what to do next from these very words."""

import re

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.guard.parts import Parts
from versus_proxy.guard.tools import UNGROUPED
from versus_proxy.guard.window import Budget, Window

NAMED_PARTS = 3
# OpenCode repeats a request for a minute if these digits are anywhere in the error.
_LIKE_A_STATUS = re.compile("429|50[0234]|524")


def too_long(chat: Chat, tokens: int, limit: int, parts: Parts, window: Window, budget: Budget) -> ProxyError:
    """The wording that makes a client compact its history and try again."""
    way_out = "Shorten the prompt" if chat.route == "generate" else "Compact the conversation or start a new one"
    if chat.images:
        way_out = f"Each image is assumed to cost what image_tokens says, so lower that if it is too high. {way_out}"
    return ProxyError(
        f"prompt is too long: {tokens} tokens > {limit} maximum (context_length_exceeded). "
        f"{chat.model} runs with a window of {budget.window:,}, less {budget.window - limit:,} for the reply. "
        f"The largest parts are {_largest(parts.kinds)}.{_tool_costs(parts)} "
        f"{way_out}, or raise {window_lever(window)}.",
        code="context_length_exceeded",
    )


def fixed_too_large(chat: Chat, tokens: int, limit: int, parts: Parts, window: Window) -> ProxyError:
    """Compacting can't help here, so this avoids every phrase that clients take as a cue to compact."""
    subject = f"The system prompt and {len(chat.tools)} tools need" if chat.tools else "The system prompt needs"
    largest = _largest({"the system prompt": parts.kinds["system"], "the tools": parts.kinds["tools"]})
    return ProxyError(
        f"{subject} {_figure(tokens)} tokens, but {chat.model} has room for {_figure(limit)} (fixed_prompt_too_large). "
        f"The largest parts are {largest}.{_tool_costs(parts)} "
        f"Raise {window_lever(window)}, or hide tools with deny_tools.",
        code="fixed_prompt_too_large",
    )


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
    }
    return levers.get(window.source, "--context-length")
