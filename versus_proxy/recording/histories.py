"""Finds Ollama's replies to a trimmed turn by the client's history, so that a proxy which trims otherwise gets them."""

from versus_proxy.chat import Json, ProxyError, tool_name
from versus_proxy.chat.messages import checked_tool
from versus_proxy.chat.reading import expect
from versus_proxy.chat.request import HISTORY_FIELD
from versus_proxy.dialects.routes import BY_NAME
from versus_proxy.recording.matching import Index, Meaning, Take, meaning_for_ollama
from versus_proxy.recording.record import Record


class Histories:
    def __init__(self) -> None:
        self._index = Index()

    def add(self, label: str, record: Record, takes: list[tuple[Json, Take]], *, preferred: bool) -> None:
        body = record.request.body
        was_trimmed = record.decision is not None and record.decision.action == "trim"
        if not was_trimmed or record.dialect not in BY_NAME or isinstance(body, str):
            return
        try:
            history = BY_NAME[record.dialect]().decode(body).messages
        except ProxyError:
            return
        for sent, take in takes:
            self._index.add(label, _meaning(sent, history), take, preferred=preferred)

    def take(self, sent: Json) -> Take | None:
        history = sent.get(HISTORY_FIELD)
        return self._index.take(_meaning(sent, history)) if history else None


def _meaning(sent: Json, history: object) -> Meaning:
    """Of the tools only the names count, since the trim also decides which of them are abridged."""
    tools = expect(sent.get("tools") or [], list, "tools")
    names = [tool_name(checked_tool(tool, "tools")) for tool in tools]
    return meaning_for_ollama("POST", "/api/chat", sent | {"messages": history, "tools": names})
