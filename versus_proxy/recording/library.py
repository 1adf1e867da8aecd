"""What a recording can answer: its clients' requests, and those that a versus-proxy makes of Ollama."""

from versus_proxy.chat import Chat, Json, ProxyError, to_json
from versus_proxy.dialects.routes import Address
from versus_proxy.ollama.catalog import full_name
from versus_proxy.ollama.rendering import render_key
from versus_proxy.recording.format import Recording
from versus_proxy.recording.matching import Index, Meaning, Take, meaning_of
from versus_proxy.recording.record import Facts, Record, Response


class Library:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._answered = Index()
        self._generated = Index()
        self._facts: dict[str, Facts] = {}
        self._renderings: dict[tuple[str, str], str | None] = {}
        self.chats = 0
        for record in recording:
            self._add(record)

    def answer(self, method: str, route: str, body: Json | str, *, for_proxy: bool = False) -> Take:
        """A proxy gets Ollama's side of the recording, and any other client the proxy's."""
        index = self._generated if for_proxy else self._answered
        meaning = _for_ollama(method, route, body) if for_proxy else meaning_of(method, route, body)
        if take := index.take(meaning):
            return take
        if (answer := self._from_facts(route, body if isinstance(body, dict) else {}, for_proxy)) is not None:
            return Take(Response(200, {"Content-Type": "application/json"}, [(0, to_json(answer).decode())]))
        raise index.miss(meaning)

    def recorded(self, method: str, route: str, body: Json | str) -> Take | None:
        return self._answered.take(meaning_of(method, route, body))

    def _add(self, record: Record) -> None:
        request = record.request
        if record.dialect:
            self.chats += 1
        label = f"turn {self.chats}" if record.dialect else f"{request.method} {request.path}"
        route, finished = Address.of(request.path).route, record.ending != "hang-up"
        if record.response.status:
            self._answered.add(label, meaning_of(request.method, route, request.body), Take(record.response, finished))
        for sent in record.upstream:
            if sent.response.status:
                meaning = _for_ollama("POST", "/api/chat" if "messages" in sent.body else "/api/generate", sent.body)
                self._generated.add(label, meaning, Take(sent.response, finished))
        if facts := record.facts:
            self._facts[name := full_name(facts.model.name)] = facts
            self._renderings |= {(name, key): text for key, text in facts.renderings.items()}

    def _from_facts(self, route: str, body: Json, for_proxy: bool) -> Json | None:
        """Clients look a model up before they chat, whether or not the recorded one did."""
        facts = self._facts.get(name := full_name(str(body.get("model") or body.get("name"))))
        match route:
            case "/api/version" if self._facts:
                return {"version": next(iter(self._facts.values())).model.ollama_version}
            case "/api/tags" | "/api/ps" if self._facts:
                return {"models": [_listed(name, facts) for name, facts in self._facts.items()]}
            case "/v1/models" if self._facts:
                listed = [{"id": name, "object": "model", "created": 0, "owned_by": "library"} for name in self._facts]
                return {"object": "list", "data": listed}
            case "/api/show" if facts:
                wanted = facts.vocabulary if body.get("verbose") else None
                return _shown(facts, self._recording.vocabulary(wanted) if wanted else {}, honest=not for_proxy)
            case "/api/chat" | "/api/generate" if for_proxy and facts and body.get("_debug_render_only"):
                if (key := (name, render_key(Chat(body)))) not in self._renderings:
                    raise ProxyError("this prompt's rendering was not recorded", code="no_recording")
                return {"_debug_info": {"rendered_template": self._renderings[key]}}
            case "/api/chat" if for_proxy and facts and not body.get("messages"):
                return {"model": name, "done": True, "done_reason": "load"}
        return None


def _for_ollama(method: str, route: str, body: Json | str) -> Meaning:
    # The cap on the reply depends on what the proxy has counted before.
    return {at: text for at, text in meaning_of(method, route, body).items() if at != "options.num_predict"}


def _listed(name: str, facts: Facts) -> Json:
    return {"name": name, "model": name, "digest": facts.model.digest, "context_length": facts.window.tokens}


def _shown(facts: Facts, vocabulary: Json, *, honest: bool) -> Json:
    model, architecture = facts.model, vocabulary.get("general.architecture", "recorded")
    parameters = {"num_ctx": facts.window.tokens if honest else model.num_ctx, "num_predict": model.num_predict}
    length = facts.window.tokens if honest else model.trained
    return {
        "parameters": "\n".join(f"{name} {value}" for name, value in parameters.items() if value),
        "model_info": {"general.architecture": architecture, f"{architecture}.context_length": length} | vocabulary,
        "capabilities": model.capabilities,
        "system": model.system,
        "messages": model.messages,
    }
