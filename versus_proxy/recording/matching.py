"""Finds the recorded reply for a request, by what the request means."""

import json
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

from versus_proxy.chat import Chat, Json, ProxyError, call_arguments, tool_name
from versus_proxy.dialects.addresses import DIALECTS, Address
from versus_proxy.guard.schemas import spelled_out
from versus_proxy.history.steps import History, Step
from versus_proxy.history.wordings import Outcome
from versus_proxy.recording.record import MASK, Response
from versus_proxy.upstream.replayed import HISTORY_FIELD

PER_REQUEST = {
    HISTORY_FIELD,
    "_capturingTokenCorrelationId",
    "_otelTraceContext",
    "client_metadata",
    "metadata",
    "prompt_cache_key",
    "request_id",
    "safety_identifier",
    "user",
}
# A proxy caps the reply by what it has counted before, and asks for the raw tokens if it may have to mend them.
_PROXYS_OWN = ("options.num_predict", "logprobs", "top_logprobs")
CALL_IDS = ("id", "call_id", "tool_call_id", "tool_use_id")
SHOWN_DIFFERENCES = 5
# Characters shown of a difference, and how many of them come before it.
EXCERPT = 120
EXCERPT_LEAD = 30

# A masked number is stored as a string, so the quotes around a mask stand for nothing.
_MASK_WITH_QUOTES = re.compile(rf'(?:\\{{0,7}}")?{re.escape(MASK)}(?:\\{{0,7}}")?')

Match = Literal["exact", "turns"]
# Canonical JSON by its place in the request.
Meaning = dict[str, str]


def meaning_of(method: str, route: str, body: Json | str) -> Meaning:
    places = _places(body) if isinstance(body, dict) else {"body": body or None}
    return _canonical({"route": f"{method} {route}"} | places)


def _canonical(places: Json) -> Meaning:
    meaning = {}
    for at, value in places.items():
        if value is not None:
            # Every turn repeats the ones before it, so their text is shared.
            meaning[sys.intern(at)] = sys.intern(json.dumps(value, sort_keys=True, ensure_ascii=False))
    return meaning


def meaning_for_ollama(method: str, route: str, body: Json | str) -> Meaning:
    if isinstance(body, dict) and isinstance(body.get("tools"), list):
        body = body | {"tools": list(map(_in_one_spelling, body["tools"]))}
    return {at: text for at, text in meaning_of(method, route, body).items() if at not in _PROXYS_OWN}


def turns_of(method: str, route: str, body: Json | str) -> Meaning | None:
    """Describe a chat by what the user typed, the model's replies and the tools' names. None for another request."""
    is_chat = route in DIALECTS or route == "/v1/messages/count_tokens"
    if not is_chat or isinstance(body, str) or body.get("_debug_render_only"):
        return None
    with suppress(ProxyError):
        # A proxy in front of a replay sends the client's history beside its own.
        own = {"messages": body[HISTORY_FIELD]} if body.get(HISTORY_FIELD) else {}
        return _turns_in(Address.of(route).dialect().decode(body | own), method, route)
    return None


def _turns_in(chat: Chat, method: str, route: str) -> Meaning:
    places: Json = {"model": chat.model, "stream": chat.stream, "tools": " ".join(sorted(map(tool_name, chat.tools)))}
    # These decide what form a reply may have.
    places |= {"format": chat.body.get("format") or None, "tool_choice": [chat.tool_choice, *sorted(chat.chosen_tools)]}
    for number, step in enumerate(History(chat.messages).steps):
        places |= {f"step {number}, {part}": value for part, value in _parts_of(step).items() if value}
    return _canonical({"route": f"{method} {route}"} | places)


def _parts_of(step: Step) -> Json:
    calls = [call for reply in step.replies for call in reply.message.get("tool_calls", ())]
    outcomes = [action.outcome if action.results else None for action in step.actions]
    return {
        "the model's text": [reply.text.strip() for reply in step.replies],
        "the model's calls": [[tool_name(call), call_arguments(call)] for call in calls],
        "the results": [one and {"is_error": one.flagged, "exit_code": _exit_code(one)} for one in outcomes],
        "the user's words": "\n".join(entry.words.strip() for entry in step.entries if entry.words),
        "the user's images": [image for entry in step.requests for image in entry.message.get("images", ())],
    }


def _exit_code(outcome: Outcome) -> int | None:
    """Many agents give a command's result as a JSON object, with the code at its top or under `metadata`."""
    if outcome.exit_code is not None:
        return outcome.exit_code
    match _parsed(outcome.output):
        case {"exit_code": int(code)} | {"exitCode": int(code)} | {"returncode": int(code)}:
            return code
        case {"metadata": {"exit_code": int(code)}}:
            return code
    return None


def _in_one_spelling(tool: object) -> object:
    """Spell a schema out, which releases differ in doing for llama-server."""
    match tool:
        case {"function": {"parameters": dict(parameters)} as function, **rest}:
            return rest | {"function": {**function, "parameters": spelled_out(parameters)}}
    return tool


def _places(body: Json) -> Json:
    ids: dict[str, int] = {}
    places: Json = {}
    for key, value in sorted(body.items()):
        if key in PER_REQUEST:
            continue
        if isinstance(value, list):
            items = _with_ids_numbered(value, ids) if key in ("messages", "input") else value
            places |= {f"{key}[{i}]": item for i, item in enumerate(items)}
        elif key == "options" and isinstance(value, dict):
            places |= {f"{key}.{name}": option for name, option in value.items() if name not in PER_REQUEST}
        else:
            places[key] = value
    return places


def _with_ids_numbered(value: Any, ids: dict[str, int]) -> Any:
    """Number the ids of calls, which differ from run to run. Which result answers which call is kept."""
    if isinstance(value, list):
        return [_with_ids_numbered(item, ids) for item in value]
    if not isinstance(value, dict):
        return value
    plain: Json = {}
    for key, inner in sorted(value.items()):
        if inner is None:
            continue
        if key in CALL_IDS and isinstance(inner, str):
            plain[key] = ids.setdefault(inner, len(ids))
        elif key in ("arguments", "input"):
            plain[key] = _parsed(inner)
        else:
            plain[key] = _with_ids_numbered(inner, ids)
    return plain


@dataclass(frozen=True, slots=True)
class Take:
    response: Response
    finished: bool = True


@dataclass(slots=True)
class _Entry:
    label: str
    meaning: Meaning
    takes: list[Take] = field(default_factory=list)
    preferred: bool = False


class Index:
    """Recorded replies by the meaning of their requests."""

    def __init__(self) -> None:
        self._entries: dict[frozenset[tuple[str, str]], _Entry] = {}
        self._masked: list[_Entry] = []

    def add(self, label: str, meaning: Meaning, take: Take, *, preferred: bool = False) -> None:
        """Add a reply. A request that has preferred replies gets no others."""
        entry = self._entries.setdefault(frozenset(meaning.items()), _Entry(label, meaning))
        if not entry.takes and any(MASK in text for text in meaning.values()):
            self._masked.append(entry)
        if preferred and not entry.preferred:
            entry.preferred = True
            entry.takes.clear()
        if preferred == entry.preferred:
            entry.takes.append(take)

    def take(self, meaning: Meaning, chosen: Take | None = None) -> Take | None:
        """Use up and return the next reply to a request, or the `chosen`. Repeats come in order, and the last stays."""
        entry = self._entry_for(meaning)
        if entry is None:
            return chosen
        take = chosen or entry.takes[0]
        if len(entry.takes) > 1 and take in entry.takes:
            entry.takes.remove(take)
        return take

    def knows(self, meaning: Meaning) -> bool:
        return self._entry_for(meaning) is not None

    def _entry_for(self, meaning: Meaning) -> _Entry | None:
        masked = (entry for entry in self._masked if not _differing(entry.meaning, meaning))
        return self._entries.get(frozenset(meaning.items())) or next(masked, None)

    def miss(self, meaning: Meaning, advice: str = "") -> ProxyError:
        def distance(entry: _Entry) -> tuple[bool, int, int]:
            places = _differing(entry.meaning, meaning)
            alike = sum(_shared_start(entry.meaning.get(at, ""), meaning.get(at, "")) for at in places[:2])
            return "route" in places, len(places), -alike

        lines = [f"no recording matches this {json.loads(meaning['route'])}."]
        if nearest := min(self._entries.values(), key=distance, default=None):
            places = _differing(nearest.meaning, meaning)
            lines.append(f"The nearest is {nearest.label}, which differs in {len(places)} of its parts:")
            lines += [_difference(at, nearest.meaning.get(at), meaning.get(at)) for at in places[:SHOWN_DIFFERENCES]]
        return ProxyError("\n".join([*lines, advice]).strip(), code="no_recording")


def _parsed(arguments: object) -> object:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments


def _differing(recorded: Meaning, asked: Meaning) -> list[str]:
    return [at for at in recorded | asked if not agrees(recorded.get(at, ""), asked.get(at, ""))]


def agrees(recorded: str, asked: str) -> bool:
    """True if the texts are equal, where a mask stands for any text."""
    if MASK not in recorded:
        return recorded == asked
    first, *middle, last = _MASK_WITH_QUOTES.split(recorded)
    if not asked.startswith(first):
        return False
    position = len(first)
    for part in middle:
        found = asked.find(part, position)
        if found < 0:
            return False
        position = found + len(part)
    return asked.endswith(last, position)


def _shared_start(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _difference(place: str, recorded: str | None, asked: str | None) -> str:
    start = max(0, _shared_start(recorded or "", asked or "") - EXCERPT_LEAD)

    def excerpt(text: str | None) -> str:
        if text is None:
            return "(absent)"
        before = "..." if start else ""
        after = "..." if len(text) > start + EXCERPT else ""
        return before + text[start : start + EXCERPT] + after

    return f"{place}\n  recorded: {excerpt(recorded)}\n  received: {excerpt(asked)}"
