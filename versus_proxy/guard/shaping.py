"""Turns a client's chat into a request: within what its model can do, with the user's settings, and read once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from versus_proxy.chat import Chat, Message, tool_name
from versus_proxy.chat.messages import WEB_SEARCH
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.mending import mended_history
from versus_proxy.guard.tools import tools_for_model
from versus_proxy.history.steps import History
from versus_proxy.settings import Settings
from versus_proxy.upstream.model import Model

LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max", "ultra")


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
    shaped, hidden = with_settings(chat, model, settings)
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
    hidden: list[str] = []
    if chat.tools:
        tools, hidden = tools_for_model(chat, settings)
        chat = chat.with_fields(tools=tools)
    return _with_tool_choice(chat, can_demand=settings.mends or model.speaks_openai), hidden


def within_abilities(chat: Chat, model: Model) -> Chat:
    """Take out of a translated chat what this server or this model can't do."""
    if model.speaks_openai:
        chat = _with_own_fields(chat)
    if not chat.translated_from:
        return chat
    if chat.offers_search and (model.speaks_openai or chat.translated_from in model.features.no_search_in):
        chat = chat.with_fields(tools=[tool for tool in chat.tools if tool.get("type") != WEB_SEARCH])
        chat = replace(chat, left_out=(*chat.left_out, WEB_SEARCH))
    # Agents ask every model to think, and the native route would answer 400.
    if chat.body.get("think") and not model.can("thinking"):
        chat = chat.without_field("think")
    if isinstance(level := chat.body.get("think"), str) and model.thinking_values:
        chat = chat.with_fields(think=_nearest_level(chat.effort or level, model.thinking_values))
    return chat


def _with_own_fields(chat: Chat) -> Chat:
    chat = replace(chat, body=chat.extra | chat.body)
    if chat.body.get("n_probs"):
        chat = chat.with_fields(logprobs=True, top_logprobs=chat.body["n_probs"])
    limit = chat.body.get("n_predict")
    # It would outrank the limit that keeps the reply within the window.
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
        chat = replace(chat, tool_choice="auto", chosen_tools=frozenset(), left_out=(*chat.left_out, "tool_choice"))
    if chat.one_call and not can_demand:
        chat = replace(chat, one_call=False, left_out=(*chat.left_out, "parallel_tool_calls"))
    return chat.without_field("tools") if chat.tool_choice == "none" else chat
