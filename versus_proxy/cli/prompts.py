"""`versus-proxy explain --prompt`: what the model was sent, readable in a terminal."""

from dataclasses import dataclass, replace
from http import HTTPStatus

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.cli.report import say
from versus_proxy.diagnose.prompt_view import Mark, Passage, sent_passages
from versus_proxy.diagnose.wording import size_text
from versus_proxy.guard.decisions import Fitted, Refusal
from versus_proxy.guard.guard import Guard
from versus_proxy.recording.record import Record
from versus_proxy.recording.verify import Verifier
from versus_proxy.upstream.protocol import Upstream

MARK_WORDS: dict[Mark, str] = {
    "logbook": "LOGBOOK: written by the proxy, in place of the oldest steps",
    "shortened": "SHORTENED by the proxy",
    "changed": "MENDED by the proxy",
    "added": "ADDED by the proxy, for another try",
    "hidden": "HIDDEN: the model's template leaves this out",
}


@dataclass(frozen=True, slots=True)
class ShownPrompt:
    title: str
    passages: list[Passage]


async def prompt_of_request(guard: Guard[Upstream], chat: Chat) -> ShownPrompt:
    return _as_decided(chat, await guard.without_observe().fit(chat))


async def prompt_of_turn(record: Record, verifier: Verifier, *, as_recorded: bool) -> ShownPrompt:
    """Show the recorded prompt, or else the one that today's proxy would send with other settings."""
    _, asked = verifier.guard_and_chat(record)
    decision = (await verifier.decide(record, never_observe=not as_recorded)).decision
    if not as_recorded:
        return _as_decided(asked, decision)
    route = asked.route
    read = [Chat(sent.body, route) for sent in record.upstream if sent.response.status in (0, HTTPStatus.OK)]
    if not read or not record.decision:
        raise ProxyError(f"the model saw no prompt on this turn, which ended with status {record.response.status}")
    then = record.decision
    size = size_text(record.prompt_tokens, "exact") if record.prompt_tokens else size_text(then.tokens, then.count)
    title = f"{record.model} was sent this: {size}, in a window of {then.window:,}"
    abridged = tuple(then.abridged) if then.action == "trim" else ()
    return ShownPrompt(title, sent_passages(asked, read, replace(decision, abridged=abridged)))


def _as_decided(asked: Chat, decision: Fitted | Refusal) -> ShownPrompt:
    if isinstance(decision, Refusal):
        raise ProxyError(f"the model would see no prompt, since this would be refused: {decision.error.message}")
    size = size_text(decision.size.tokens, decision.size.label)
    title = f"{asked.model} would be sent this: {size}, in a window of {decision.window.tokens:,}"
    return ShownPrompt(title, sent_passages(asked, [decision.chat], decision))


def show_prompt(prompt: ShownPrompt) -> None:
    say(prompt.title, "bold")
    for passage in prompt.passages:
        heading = f"{passage.role} ({passage.about})" if passage.about else passage.role
        mark = f"  [{MARK_WORDS[passage.mark]}]" if passage.mark else ""
        say(f"\n== {' '.join(heading.split())}{mark}", "bold yellow" if mark else "bold")
        # Indented, so that no line of a text can pass for a heading.
        say("\n".join(f"   {line.removesuffix(chr(13))}" for line in passage.text.split("\n")))
