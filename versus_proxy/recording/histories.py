"""Finds Ollama's replies by the client's history, for a proxy that words or trims a prompt otherwise than it was."""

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
        if not takes or record.decision is None or record.dialect not in BY_NAME or isinstance(body, str):
            return
        try:
            history = BY_NAME[record.dialect]().decode(body).messages
        except ProxyError:
            return
        was_trimmed = record.decision.action == "trim"
        if was_trimmed or history != takes[0][0].get("messages", history):
            for sent, take in takes:
                self._index.add(label, _meaning(sent, history, was_trimmed), take, preferred=preferred)

    def take(self, sent: Json) -> Take | None:
        if not (history := sent.get(HISTORY_FIELD)):
            return None
        return self._index.take(_meaning(sent, history, True)) or self._index.take(_meaning(sent, history, False))


def _meaning(sent: Json, history: object, was_trimmed: bool) -> Meaning:
    """After a trim only the tools' names count, since the trim also decides which of them are abridged."""
    tools = expect(sent.get("tools") or [], list, "tools")
    names = [tool_name(checked_tool(tool, "tools")) for tool in tools]
    return meaning_for_ollama(
        "POST", "/api/chat", sent | {"messages": history, "tools": names if was_trimmed else tools}
    )
