"""What every layer shares: the request, its messages, the events of a reply, and errors."""

from versus_proxy.chat.errors import ProxyError
from versus_proxy.chat.messages import Call, Message, Tool, call_arguments, marker, tool_name
from versus_proxy.chat.request import Chat
from versus_proxy.chat.wire import Json, to_json

__all__ = ["Call", "Chat", "Json", "Message", "ProxyError", "Tool", "call_arguments", "marker", "to_json", "tool_name"]
