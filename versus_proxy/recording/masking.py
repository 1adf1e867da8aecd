"""Takes the user's secrets out of a record, also where a stream spells one over many chunks."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from versus_proxy.chat import to_json
from versus_proxy.recording.record import (
    MARKER_START,
    MASK,
    Facts,
    Json,
    Outcome,
    Record,
    Repair,
    Response,
    Sent,
)
from versus_proxy.recording.reply_texts import JSON_STRING, whole_lines, with_strings_rewritten
from versus_proxy.recording.secrets import Secrets

_PROSE_KEYS = ("content", "thinking", "description")

# A call's arguments are the only numbers of a reply that aren't Ollama's counts, times or vectors.
_ARGUMENTS = re.compile(r'"(?:arguments|input)":\s*+(?=\{)')
_LOGPROBS = re.compile(r'"logprobs":\s*+(?=\[)')
# Logprobs spell the reply a second time, token by token and byte by byte.
_TOKEN = re.compile(rf'"token":\s*+{JSON_STRING}')
_TOKEN_LIST = re.compile(rf'"(bytes|tokens)":\s*+\[(?:[\d,\s]|{JSON_STRING})*+\]?')
# The ids of all the tokens of a generate request's prompt and reply.
_CONTEXT = re.compile(r'"context":\s*+\[[\d,\s]*+\]?(?=[,}]|$)')
_DECODER = json.JSONDecoder()


def masked_record(record: Record, secrets: Secrets) -> Record:
    request = replace(record.request, body=secrets.value(_without_context(record.request.body)))
    facts = _masked_facts(record.facts, secrets) if record.facts else None
    masked = request != record.request or facts != record.facts
    upstream = [_with_masked_reply(sent, secrets) for sent in record.upstream]
    if masked or any(sent.masked for sent in upstream):
        # No pattern knows a secret that a cut has halved, or that stands beside other text than it did.
        given = {"", *_texts_in(record.request.body)}
        upstream = [replace(sent, body=_without_made_texts(sent.body, given)) for sent in upstream]

    if facts:
        # Nor does a pattern know a secret that a template has escaped.
        renderings = {} if masked else _without_secrets(facts.renderings, secrets)
        facts = replace(facts, renderings=renderings)
    return replace(
        record,
        request=request,
        response=without_context(masked_reply(record.response, secrets)),
        upstream=[replace(sent, body=secrets.value(_without_context(sent.body))) for sent in upstream],
        decision=_masked_outcome(record.decision, secrets) if record.decision else None,
        facts=facts,
        repairs=_masked_repairs(record.repairs, secrets),
        masked=masked,
    )


def masked_folders(folders: dict[str, str], secrets: Secrets) -> dict[str, str]:
    """Mask a test's `replace`. A folder that is all mask is left out, since every other secret would pass for it."""
    masked = {secrets.text(name): secrets.text(folder) for name, folder in folders.items()}
    return {name: folder for name, folder in masked.items() if MASK not in (name.strip("/\\"), folder.strip("/\\"))}


def _masked_facts(facts: Facts, secrets: Secrets) -> Facts:
    model = replace(
        facts.model,
        system=secrets.text(facts.model.system),
        messages=secrets.value(facts.model.messages),
        template=secrets.text(facts.model.template),
    )
    # A rule may spell the secret that it stops, and with a mask in it it would be no pattern.
    rules = [rule for rule in facts.policy.get("call_rules", []) if secrets.value(rule) == rule]
    return replace(
        facts,
        model=model,
        policy=facts.policy | {"call_rules": rules},
        first_decision=_masked_outcome(facts.first_decision, secrets),
    )


def _with_masked_reply(sent: Sent, secrets: Secrets) -> Sent:
    response = masked_reply(sent.response, secrets)
    return Sent(sent.body, without_context(response), masked=response != sent.response)


def _masked_outcome(outcome: Outcome, secrets: Secrets) -> Outcome:
    return replace(
        outcome,
        each_cut=[replace(cut, tool=secrets.value(cut.tool)) for cut in outcome.each_cut],
        abridged=secrets.value(outcome.abridged),
        mended=_masked_repairs(outcome.mended, secrets),
    )


def _masked_repairs(repairs: list[Repair], secrets: Secrets) -> list[Repair]:
    return [replace(repair, tool=secrets.text(repair.tool)) for repair in repairs]


def _without_secrets(renderings: dict[str, str | None], secrets: Secrets) -> dict[str, str | None]:
    return {key: text for key, text in renderings.items() if not secrets.is_in(text or "")}


def _without_context(body: Json | str) -> Any:
    """Empty a generate request's `context`, which spells earlier prompts as ids that no pattern can read."""
    if isinstance(body, dict) and body.get("context"):
        return body | {"context": []}
    return body


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(inner)


def _without_made_texts(value: Any, given: set[str], key: str = "") -> Any:
    """Masks each text that the proxy has cut, joined or added. `given` are the client's own."""
    if isinstance(value, dict):
        return {name: _without_made_texts(inner, given, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_without_made_texts(inner, given) for inner in value]
    if not isinstance(value, str):
        return value
    is_made = key in _PROSE_KEYS and value not in given
    return MASK if is_made or MARKER_START in value else value


def masked_reply(response: Response, secrets: Secrets) -> Response:
    """Mask a reply's bytes. Return `response` itself if it holds no secret."""
    chunks = whole_lines(response.chunks)
    texts = [text for _, text in chunks]
    masked = [_with_masked_arguments(text, secrets) for text in texts]
    masked = with_strings_rewritten(masked, secrets.stream)
    # A gateway's error may be plain text.
    if not response.text.lstrip().startswith(("{", "data:", "event:", ":")):
        masked = secrets.stream(masked)

    # The tokens also hold what Ollama's parser has swallowed.
    if masked == texts and not secrets.is_in(_spelt_by_tokens(texts)):
        return response
    return replace(response, chunks=[(at, _without_tokens(text)) for (at, _), text in zip(chunks, masked, strict=True)])


def without_context(response: Response) -> Response:
    if not _CONTEXT.search(response.text):
        return response
    chunks = whole_lines(response.chunks)
    return replace(response, chunks=[(at, _CONTEXT.sub('"context":[]', text)) for at, text in chunks])


def _with_masked_arguments(text: str, secrets: Secrets) -> str:
    parts = []
    position = 0
    for start, end, arguments in _values_after(_ARGUMENTS, text):
        masked = secrets.arguments(arguments)
        if masked != arguments:
            parts += [text[position:start], to_json(masked).decode()]
            position = end
    return "".join(parts) + text[position:]


def _spelt_by_tokens(texts: list[str]) -> str:
    tokens = []
    for text in texts:
        for _, _, logprobs in _values_after(_LOGPROBS, text):
            tokens += [str(entry.get("token", "")) for entry in logprobs if isinstance(entry, dict)]
    return "".join(tokens)


def _without_tokens(text: str) -> str:
    if '"logprobs"' not in text:
        return text
    return _TOKEN_LIST.sub(r'"\1":[]', _TOKEN.sub('"token":""', text))


def _values_after(key: re.Pattern[str], text: str) -> Iterator[tuple[int, int, Any]]:
    """Yield the start, the end and the value of the JSON that follows each match."""
    end = 0
    while match := key.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, match.end())
        except ValueError:
            return
        yield match.end(), end, value
