"""Turns a client's chat into a request: within what its model can do, with the user's settings, and read once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from versus_proxy.chat import Chat, Message, ProxyError, tool_name
from versus_proxy.chat.messages import WEB_SEARCH, is_address
from versus_proxy.chat.repairs import Repair
from versus_proxy.chat.request import OF_A_MESSAGE
from versus_proxy.guard.mending import mended_history
from versus_proxy.guard.tools import tools_for_model, with_patterns_anchored
from versus_proxy.history.steps import History
from versus_proxy.settings import Settings
from versus_proxy.upstream.model import LEVELS, OLLAMAS_OWN, Model

# Where a dialect hasn't read them, these would have the server write several replies into one stream.
_CHOICES = ("n", "n_cmpl")
# In a translated chat, the others would pass for Ollama's fields of those names.
_NOT_FOR_LLAMA_SERVER = (*_CHOICES, "context", "format", "images", "prompt", "raw", "suffix", "system", "template")


@dataclass(frozen=True, slots=True)
class Request:
    """A chat with the user's settings applied, its history mended, and nothing cut."""

    chat: Chat
    # The reading of `chat.messages`.
    history: History
    # The messages as the client sent them.
    original: list[Message]
    hidden_tools: tuple[str, ...] = ()
    repairs: tuple[Repair, ...] = ()


def read_request(chat: Chat, model: Model, settings: Settings) -> Request:
    """Apply the settings, and mend and read the history. Slow on a large chat."""
    shaped, hidden = with_settings(without_search(chat), model, settings)
    if chat.route != "chat":
        return Request(shaped, History(chat.messages), chat.messages)
    history, repairs = mended_history(chat.messages, model, settings)
    return Request(shaped.with_fields(messages=history.messages), history, chat.messages, tuple(hidden), tuple(repairs))


def with_settings(chat: Chat, model: Model, settings: Settings) -> tuple[Chat, list[str]]:
    """Apply the settings on options and tools. Also return the names of the tools that they hide."""
    chat = within_abilities(chat, model)
    section = settings.for_model(model.name)
    kept = {name: value for name, value in chat.options.items() if name not in section.drop_options}
    if settings.client_window and kept.get("num_ctx") == settings.client_window:
        # The client only repeats what we told it.
        del kept["num_ctx"]
    options = section.samplers | kept
    if options != chat.options:
        chat = chat.with_fields(options=options)
    if isinstance(wanted := chat.body.get("format"), dict) and not model.mlx:
        chat = chat.with_fields(format=with_patterns_anchored(wanted))
    hidden: list[str] = []
    if chat.tools:
        tools, hidden = tools_for_model(chat, model, settings)
        chat = chat.with_fields(tools=tools)
    chat = _with_tool_choice(chat, can_demand=settings.mends or model.speaks_openai)
    # llama-server shows the tools and allows no call. Ollama can only be kept from calls by not showing them.
    return chat.without_field("tools") if chat.tool_choice == "none" and not model.speaks_openai else chat, hidden


def within_abilities(chat: Chat, model: Model) -> Chat:
    """Take out of a chat what this server or this model can't do, and note it as left out."""
    if model.speaks_openai:
        return _with_thinking(_for_llama_server(chat), model)
    if not chat.translated_from:
        return chat
    if any(is_address(image) for message in chat.messages for image in message.get("images", ())):
        raise ProxyError("an image must be given as base64 data; Ollama doesn't fetch images")
    if chat.effort and chat.effort not in ("none", *LEVELS, *model.thinking_values):
        raise ProxyError(f"the reasoning effort must be one of none, {', '.join(LEVELS)}")
    return _with_thinking(chat.leaving_out(*chat.unread), model)


def without_search(chat: Chat) -> Chat:
    """Take out the web search, which only Ollama's own routes can run."""
    if not chat.offers_search:
        return chat
    return chat.with_fields(tools=[tool for tool in chat.tools if tool.get("type") != WEB_SEARCH]).leaving_out(
        WEB_SEARCH
    )


def _with_thinking(chat: Chat, model: Model) -> Chat:
    think = chat.body.get("think")
    if not think:
        return chat
    # Agents ask every model to think, and Ollama's native route would answer 400.
    if not model.can("thinking"):
        return chat.without_field("think").leaving_out("thinking")
    wanted = chat.effort or think
    if wanted is True:
        return chat
    if model.thinking_values and (wanted in LEVELS or not model.speaks_openai):
        return chat.with_fields(think=_nearest_level(wanted, model.thinking_values))
    return chat.leaving_out("effort") if think is True else chat


def _for_llama_server(chat: Chat) -> Chat:
    """Give a chat the client's fields that only llama-server has, and report those that only Ollama has."""
    left_out = [name for name in chat.left_out if not (chat.is_chat_completion and name.startswith(OF_A_MESSAGE))]
    left_out += [name for name in chat.body | chat.options if name in OLLAMAS_OWN]
    left_out += [name for name in (*chat.unread, *chat.options) if name in _NOT_FOR_LLAMA_SERVER]
    left_out += [name for name in _CHOICES if name in chat.body]
    extra = {name: value for name, value in chat.extra.items() if name not in _NOT_FOR_LLAMA_SERVER}
    chat = replace(chat, body=extra | chat.body, left_out=tuple(left_out))
    if chat.body.get("n_probs"):
        chat = chat.with_fields(logprobs=True, top_logprobs=chat.body["n_probs"])
    limit = chat.body.get("n_predict")
    # It would outrank a lower limit that a second try sets.
    chat = chat.without_field("n_predict")
    return chat.with_options(num_predict=limit) if isinstance(limit, int) else chat


def _nearest_level(wanted: str, values: Sequence[str | bool]) -> str | bool:
    """Pick the model's level of thinking that is nearest to `wanted`. A tie goes to the higher."""
    if wanted in values:
        return wanted
    known = [level for level in reversed(LEVELS) if level in values]
    if not known or wanted not in LEVELS:
        return True
    return min(known, key=lambda level: abs(LEVELS.index(level) - LEVELS.index(wanted)))


def _with_tool_choice(chat: Chat, *, can_demand: bool) -> Chat:
    """Keep the demands on calls that the turn can enforce, and report the others as left out."""
    offered = {tool_name(tool) for tool in chat.tools}
    chosen = offered & chat.chosen_tools if chat.chosen_tools else offered
    demands = chat.tool_choice != "auto" or bool(chat.chosen_tools)
    can_be_met = chat.tool_choice == "none" or (bool(chosen) and not chat.structured)
    if demands and not (can_demand and can_be_met):
        chat = replace(chat, tool_choice="auto", chosen_tools=frozenset()).leaving_out("tool_choice")
    if chat.one_call and not can_demand:
        chat = replace(chat, one_call=False).leaving_out("parallel_tool_calls")
    return chat
