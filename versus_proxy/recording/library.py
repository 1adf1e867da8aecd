"""Answers requests from a recording: its clients', and those that a proxy makes of Ollama."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from http import HTTPStatus

from versus_proxy.chat import Chat, Json, Message, ProxyError, to_json, tool_name
from versus_proxy.chat.messages import checked_tool
from versus_proxy.chat.wire import expect
from versus_proxy.dialects.addresses import BY_NAME, Address
from versus_proxy.recording.format import Recording
from versus_proxy.recording.matching import Index, Match, Meaning, Take, meaning_for_ollama, meaning_of, turns_of
from versus_proxy.recording.record import Facts, Record, Response, Sent
from versus_proxy.recording.replacing import Replacer
from versus_proxy.upstream.catalog import full_name
from versus_proxy.upstream.protocol import render_key
from versus_proxy.upstream.replayed import HISTORY_FIELD, REPLAY_FIELD

WOULD_MATCH = 'It would match with --match turns (in a test, match="turns"), which ignores such differences.'


class Library:
    """Finds the answer to a request in one recording."""

    def __init__(
        self,
        recording: Recording,
        test: str | None = None,
        *,
        match: Match = "exact",
        replacements: Mapping[str, str] | None = None,
    ) -> None:
        """Index a recording. Where several tests recorded the same request, `test` gets its own replies."""
        self.chats = 0
        self._recording = recording
        self._test = test
        self._match = match
        self._replacements = replacements or {}
        self._answered = Index()
        self._generated = Index()
        self._histories = Histories()
        self._facts: dict[str, Facts] = {}
        self._renderings: dict[tuple[str, str], str | None] = {}
        for label, record in self._records():
            self._add(label, record)

    def answer(self, method: str, route: str, body: Json | str, *, for_proxy: bool = False) -> Take:
        """Find the reply. A proxy gets what Ollama sent, and any other client what the recording proxy sent."""
        index = self._generated if for_proxy else self._answered
        meaning = meaning_for_ollama(method, route, body) if for_proxy else meaning_of(method, route, body)
        fields = body if isinstance(body, dict) else {}
        take = index.take(meaning)
        if turns := self._turns_to_match(method, route, body):
            take = self._by_turns[for_proxy].take(turns, take)
        elif take is None and for_proxy:
            take = self._histories.take(fields)
        if take:
            return take
        if (answer := self._from_facts(route, fields, for_proxy)) is not None:
            json_type = {"Content-Type": "application/json"}
            return Take(Response(HTTPStatus.OK, json_type, [(0, to_json(answer).decode())]))
        if turns:
            raise self._by_turns[for_proxy].miss(turns)
        turns = turns_of(method, route, body)
        raise index.miss(meaning, WOULD_MATCH if turns and self._by_turns[for_proxy].knows(turns) else "")

    def recorded(self, method: str, route: str, body: Json | str) -> Take | None:
        exact = self._answered.take(meaning_of(method, route, body))
        turns = self._turns_to_match(method, route, body)
        return self._by_turns[False].take(turns, exact) if turns else exact

    def _turns_to_match(self, method: str, route: str, body: Json | str) -> Meaning | None:
        return turns_of(method, route, body) if self._match == "turns" else None

    @cached_property
    def _by_turns(self) -> dict[bool, Index]:
        """Index the chats by their turns, for a proxy and for other clients. An exact replay needs this on a miss."""
        for_proxy, for_client = Index(), Index()
        for label, record in self._records():
            request, own = record.request, self._is_own(record)
            turns = turns_of(request.method, Address.of(request.path).route, request.body)
            if turns and record.response.status:
                for_client.add(label, turns, _take_of(record, record.response), preferred=own)
            history = {HISTORY_FIELD: _history_of(record)}
            for body, take in _generations(record):
                if turns := turns_of("POST", _route_of(body), body | history):
                    for_proxy.add(label, turns, take, preferred=own)
        return {True: for_proxy, False: for_client}

    def _records(self) -> Iterator[tuple[str, Record]]:
        """Yield each record with today's folders in it, after the label by which a miss names it."""
        chats = 0
        for record in self._recording:
            chats += bool(record.dialect)
            request, replacer = record.request, Replacer(self._replacements, record)
            label = f"turn {record.turn or chats}" if record.dialect else f"{request.method} {request.path}"
            upstream = [Sent(replacer.value(sent.body), replacer.reply(sent.response)) for sent in record.upstream]
            request = replace(request, body=replacer.value(request.body))
            yield label, replace(record, request=request, response=replacer.reply(record.response), upstream=upstream)

    def _is_own(self, record: Record) -> bool:
        return self._test is not None and record.test == self._test

    def _add(self, label: str, record: Record) -> None:
        self.chats += bool(record.dialect)
        request, own = record.request, self._is_own(record)
        if record.response.status:
            meaning = meaning_of(request.method, Address.of(request.path).route, request.body)
            self._answered.add(label, meaning, _take_of(record, record.response), preferred=own)
        for body, take in _generations(record):
            self._generated.add(label, meaning_for_ollama("POST", _route_of(body), body), take, preferred=own)
        self._histories.add(label, record, preferred=own)
        if record.facts:
            # A server with one model answers to any name.
            name = full_name(record.model or record.facts.model.name)
            self._facts[name] = record.facts
            self._renderings |= {(name, key): text for key, text in record.facts.renderings.items()}

    def _from_facts(self, route: str, body: Json, for_proxy: bool) -> Json | None:
        name = full_name(str(body.get("model") or body.get("name")))
        facts = self._facts.get(name)
        match route:
            case "/api/version" if self._facts:
                version: Json = {"version": next(iter(self._facts.values())).model.ollama_version}
                return version | {REPLAY_FIELD: True} if for_proxy else version
            case "/api/tags" | "/api/ps" if self._facts:
                return {"models": [tag(name, facts) for name, facts in self._facts.items()]}
            case "/v1/models" if self._facts:
                return {"object": "list", "data": [openai_model(name) for name in self._facts]}
            case "/api/show" if facts:
                wanted = facts.vocabulary if body.get("verbose") else None
                vocabulary = self._recording.vocabulary(wanted) if wanted else {}
                show = show_for_proxy if for_proxy else show_for_client
                return show(facts, vocabulary)
            case "/api/chat" | "/api/generate" if for_proxy and facts and body.get("_debug_render_only"):
                return self._rendering(name, body)
            case "/api/chat" if for_proxy and facts and not body.get("messages"):
                return {"model": name, "done": True, "done_reason": "load"}
        return None

    def _rendering(self, name: str, body: Json) -> Json:
        key = (name, render_key(Chat(body)))
        rendered = self._renderings.get(key)
        if rendered is None and not self._facts[name].can_render:
            return {}
        # Without the text of a prompt that was never rendered, the proxy goes on with its own bound.
        return {"_debug_info": {"rendered_template": rendered}}


def _take_of(record: Record, response: Response) -> Take:
    return Take(response, finished=record.ending != "hang-up")


def _generations(record: Record) -> list[tuple[Json, Take]]:
    return [(sent.body, _take_of(record, sent.response)) for sent in record.upstream if sent.response.status]


def _route_of(generation: Json) -> str:
    return "/api/chat" if "messages" in generation else "/api/generate"


def _history_of(record: Record) -> list[Message] | None:
    body = record.request.body
    if record.dialect in BY_NAME and isinstance(body, dict):
        with suppress(ProxyError):
            return body.get(HISTORY_FIELD) or BY_NAME[record.dialect]().decode(body).messages
    return None


class Histories:
    """Finds a generation by the client's history, for a proxy that trims or mends otherwise than the recorded one."""

    def __init__(self) -> None:
        self._index = Index()

    def add(self, label: str, record: Record, *, preferred: bool) -> None:
        takes = _generations(record)
        history = _history_of(record) if takes else None
        if history is None or record.decision is None:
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
    """Describe a generation by the client's history. A trim may abridge tools, so then only their names count."""
    tools = expect(sent.get("tools") or [], list, "tools")
    names = [tool_name(checked_tool(tool, "tools")) for tool in tools]
    return meaning_for_ollama(
        "POST", "/api/chat", sent | {"messages": history, "tools": names if was_trimmed else tools}
    )


def tag(name: str, facts: Facts) -> Json:
    """A row of `/api/tags` and `/api/ps`."""
    return {"name": name, "model": name, "digest": facts.model.digest, "context_length": facts.window.tokens}


def openai_model(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "library"}


def show_for_client(facts: Facts, vocabulary: Json) -> Json:
    """`/api/show` with the real window, as the proxy gives it."""
    return _show(facts, vocabulary, num_ctx=facts.window.tokens, length=facts.window.tokens)


def show_for_proxy(facts: Facts, vocabulary: Json) -> Json:
    """`/api/show` as Ollama gave it, as far as a proxy reads it."""
    return _show(facts, vocabulary, num_ctx=facts.model.num_ctx, length=facts.model.trained)


def _show(facts: Facts, vocabulary: Json, *, num_ctx: int | None, length: int | None) -> Json:
    model = facts.model
    architecture = model.architecture or vocabulary.get("general.architecture", "recorded")
    info = {"general.architecture": architecture, f"{architecture}.context_length": length}
    if model.hybrid:
        info[f"{architecture}.ssm.recorded"] = True
    parameters = {"num_ctx": num_ctx, "num_predict": model.num_predict}
    instructions = {"RENDERER": model.renderer, "PARSER": model.parser, "DRAFT": "recorded" if model.drafts else ""}
    return {
        "parameters": "\n".join([_lines(parameters), *(f"stop {to_json(stop).decode()}" for stop in model.stops)]),
        "modelfile": _lines(instructions),
        "template": model.template,
        "details": {"format": "safetensors" if model.mlx else "gguf"},
        "model_info": info | vocabulary,
        "capabilities": model.capabilities,
        "system": model.system,
        "messages": model.messages,
        "slot_length": model.slot,
        "speaks_openai": model.speaks_openai,
        "takes_late_system": model.takes_late_system,
        "thinking": {"values": model.thinking_values},
    }


def _lines(values: Json) -> str:
    return "\n".join(f"{name} {value}" for name, value in values.items() if value)
