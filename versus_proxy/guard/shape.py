"""What the user's settings change in a chat before it is counted: its options and its tools."""

from dataclasses import replace

from versus_proxy.chat import Chat
from versus_proxy.guard.surface import shown_tools
from versus_proxy.settings import ModelSettings, Policy


def shape(chat: Chat, section: ModelSettings, policy: Policy) -> Chat:
    options = section.samplers | {name: v for name, v in chat.options.items() if name not in section.drop_options}
    if options != chat.options:
        chat = chat.with_fields(options=options)
    if chat.tools:
        tools, hidden = shown_tools(chat, policy)
        chat = replace(chat.with_fields(tools=tools), hidden_tools=tuple(hidden))
    return chat
