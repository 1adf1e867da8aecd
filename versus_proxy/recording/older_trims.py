"""Finds Ollama's reply to a turn that an earlier release trimmed in another way than today's proxy does."""

import json
from dataclasses import dataclass

from versus_proxy.chat import Json, Message, ProxyError, call_arguments, tool_name
from versus_proxy.dialects.native import checked_chat
from versus_proxy.dialects.routes import BY_NAME
from versus_proxy.recording.matching import Meaning, Take
from versus_proxy.recording.record import MARKER_START, Record

# Two trims of one newest message have at least this many characters in common at its start.
KEPT_START = 40


@dataclass(frozen=True, slots=True)
class _TrimmedTurn:
    besides_messages: Meaning
    # Each message of the client's history, hashed.
    history: list[int]
    newest_start: str
    take: Take


class OlderTrims:
    """Takes a prompt for a recorded turn's if it is any trim of that turn's history, and the same in all else."""

    def __init__(self) -> None:
        self._turns: list[_TrimmedTurn] = []

    def add(self, record: Record, sent: Meaning, take: Take) -> None:
        was_trimmed = record.decision is not None and record.decision.action == "trim"
        body = record.request.body
        if record.version != 1 or not was_trimmed or record.dialect not in BY_NAME or isinstance(body, str):
            return
        try:
            messages = BY_NAME[record.dialect]().decode(body).messages
        except ProxyError:
            return
        history = [hash(_said(message)) for message in messages]
        self._turns.append(_TrimmedTurn(_besides_messages(sent), history, _start(messages[-1]), take))

    def take(self, asked: Meaning, body: Json) -> Take | None:
        besides_messages = _besides_messages(asked)
        alike = [turn for turn in self._turns if turn.besides_messages == besides_messages]
        if not (alike and body.get("messages")):
            return None
        messages = checked_chat(body).messages
        matching = [turn for turn in alike if _is_trim_of(turn, messages)]
        # A later turn's history holds an earlier one's.
        return min(matching, key=lambda turn: len(turn.history)).take if matching else None


def _is_trim_of(turn: _TrimmedTurn, messages: list[Message]) -> bool:
    said = [_said(message) for message in messages]
    uncut = [hash(text) for text in said if MARKER_START not in text]
    if len(uncut) == len(said):
        return False
    if MARKER_START in said[-1]:
        ends_alike = _start(messages[-1]) == turn.newest_start
    else:
        ends_alike = uncut[-1] == turn.history[-1]
    rest = iter(turn.history)
    return ends_alike and all(message in rest for message in uncut)


def _said(message: Message) -> str:
    """Without its thinking, which a trim removes with no marker, and without ids."""
    calls = [(tool_name(call), call_arguments(call)) for call in message.get("tool_calls", ())]
    return json.dumps([message.get("role"), message.get("content", ""), calls], sort_keys=True)


def _start(message: Message) -> str:
    return message.get("content", "")[:KEPT_START]


def _besides_messages(meaning: Meaning) -> Meaning:
    return {at: text for at, text in meaning.items() if not at.startswith("messages[")}
