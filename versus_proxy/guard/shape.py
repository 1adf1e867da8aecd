"""What changes in a chat before it is counted: what its model can't do, and what the user's settings say."""

from dataclasses import replace

from versus_proxy.chat import Chat
from versus_proxy.chat.messages import WEB_SEARCH
from versus_proxy.guard.model import Model
from versus_proxy.guard.tools import shown_tools
from versus_proxy.settings import Settings


def within_abilities(chat: Chat, model: Model) -> Chat:
    """A translated chat without what this Ollama or this model can't do."""
    if not chat.translated_from:
        return chat
    if chat.offers_search and chat.translated_from in model.features.no_search_in:
        chat = chat.with_fields(tools=[tool for tool in chat.tools if tool.get("type") != WEB_SEARCH])
        chat = replace(chat, left_out=(*chat.left_out, WEB_SEARCH))
    # Agents ask every model to think, and the native route would answer 400.
    if chat.body.get("think") and not model.can("thinking"):
        chat = chat.without_field("think")
    return chat


def with_settings(chat: Chat, model: Model, settings: Settings) -> Chat:
    section = settings.for_model(model.name)
    kept = {name: value for name, value in chat.options.items() if name not in section.drop_options}
    if settings.client_window and kept.get("num_ctx") == settings.client_window:
        # The client only repeats what we told it.
        del kept["num_ctx"]
    options = section.samplers | kept
    if options != chat.options:
        chat = chat.with_fields(options=options)
    if chat.tools:
        tools, hidden = shown_tools(chat, settings)
        chat = replace(chat.with_fields(tools=tools), hidden_tools=tuple(hidden))
    return chat
