"""What the trim keeps of a conversation, beside Ollama's sliding window: python -m benchmarks.trim PATH...

It needs no running Ollama. README.md explains the measures.
"""

import asyncio
import gzip
import json
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import click
import gguf

from benchmarks.claude_code_logs import read_log
from benchmarks.pi_transcripts import is_transcript, read_transcript
from benchmarks.trim_baselines import simple_rule, sliding_window
from benchmarks.trim_measures import Conversation, Measures, Shortener
from tests.lab.models import vocabulary_file
from versus_proxy.chat import Message, ProxyError
from versus_proxy.dialects.native import NativeChat
from versus_proxy.guard.budget import Budget, budget_for
from versus_proxy.history.steps import History
from versus_proxy.recording.format import SUFFIX, Recording
from versus_proxy.recording.verify import Verifier
from versus_proxy.settings import Policy, Settings
from versus_proxy.settings.values import parse_size
from versus_proxy.tokens.costs import Allowance, TokenCosts
from versus_proxy.tokens.vocabulary import from_vocabulary
from versus_proxy.trim import Frames, Limits, trim
from versus_proxy.upstream.model import Model
from versus_proxy.upstream.protocol import Window

USUAL_WINDOWS = (32768, 65536)
IMAGE_TOKENS = 2048
# What Ollama's Qwen 3.5 renderer adds to a prompt and its parts.
QWEN35 = Allowance(prompt=18, message=7, call=32, argument=9, escapes_arguments=False, thinking="latest")
# The tokens of the system prompt and tools that a file lacks.
STAND_IN_TOKENS = 3000
CLAUDE_CODES_TOKENS = 11_800
COLUMNS = ("Requests", "User's words", "Changed files", "Thoughts", "Edits in view", "Room in use", "Read")


@cache
def qwen_costs() -> TokenCosts:
    fields = gguf.GGUFReader(vocabulary_file("qwen2")).fields
    counter = from_vocabulary({name: field.contents() for name, field in fields.items()}, llama_server=True)
    return TokenCosts(counter, IMAGE_TOKENS, QWEN35)


def stand_in_prompt(tokens: int) -> Message:
    return {"role": "system", "content": " word" * tokens}


def from_log(path: Path) -> Conversation:
    messages, typed = read_log(path.read_text("utf-8-sig"))
    if not messages:
        raise ProxyError("it holds no messages")
    return Conversation([stand_in_prompt(CLAUDE_CODES_TOKENS), *messages], qwen_costs(), QWEN35.prompt, typed)


def from_file(path: Path) -> Conversation:
    data = path.read_bytes()
    body = json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
    if is_transcript(body):
        return Conversation([stand_in_prompt(CLAUDE_CODES_TOKENS), *read_transcript(body)], qwen_costs(), QWEN35.prompt)
    if not isinstance(body, dict):
        body = {"messages": body}
    chat = NativeChat().decode(body | {"model": "any"})
    if not chat.messages:
        raise ProxyError("it holds no messages")
    messages = chat.messages
    if messages[0].get("role") != "system":
        messages = [stand_in_prompt(STAND_IN_TOKENS), *messages]
    costs = qwen_costs()
    return Conversation(messages, costs, QWEN35.prompt + costs.tools(chat.tools))


async def from_recording(path: Path) -> tuple[Conversation, int]:
    """Its longest history, counted as its model counts, and the window that it ran with."""
    recording = Recording(path)
    verifier = Verifier(recording, Settings())
    records = (record for record in recording if record.facts and record.dialect)
    longest = max(records, key=lambda record: len(verifier.guard_and_chat(record)[1].messages), default=None)
    if longest is None:
        raise ProxyError("it holds no chats")
    decision = (await verifier.decide(longest)).decision
    frame = await decision.sizer.frame(decision.request.chat)
    return Conversation(decision.request.chat.messages, frame.costs, frame.tokens), decision.window.tokens


def by_trim(conversation: Conversation, budget: Budget, history: list[Message]) -> list[Message]:
    costs, frame = conversation.costs, conversation.frame
    return trim(History(history), costs, Policy(), Frames(frame, frame), Limits(budget.prompt, budget.ceiling)).messages


def compare(conversations: list[Conversation], window: int, old_text: re.Pattern[str]) -> None:
    budget = budget_for(Window(window, "request"), Model("any", "", ""), {}, Policy())
    shorteners: dict[str, Callable[[Conversation], Shortener]] = {
        "Ollama alone": lambda conversation: partial(sliding_window, conversation, window),
        "Simple rule": lambda conversation: partial(simple_rule, conversation, budget.prompt),
        "versus-proxy": lambda conversation: partial(by_trim, conversation, budget),
    }
    print_row(f"\n{f'Window {window:,}':<16}", *COLUMNS)
    for name, shortener in shorteners.items():
        measures = Measures(old_text, budget.prompt)
        for conversation in conversations:
            measures.take(conversation, shortener(conversation))
        shares = (measures.words, measures.files, measures.thoughts, measures.edits, measures.room)
        print_row(f"{name:<16}", measures.requests, *shares, f"{measures.read:.2f}")


def load(path: Path) -> tuple[Conversation, int | None]:
    """With the window that it ran in, if that is known."""
    try:
        if path.is_dir() or path.suffix == SUFFIX:
            return asyncio.run(from_recording(path))
        return from_log(path) if path.suffix == ".jsonl" else from_file(path), None
    except (ProxyError, ValueError, OSError, EOFError) as error:
        raise click.ClickException(f"{path} can't be read as a conversation: {error}") from None


def print_row(name: str, *cells: object) -> None:
    print(name + "".join(f"{cell!s:>15}" for cell in cells), flush=True)


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--window", "windows", multiple=True, type=parse_size, help="[default: the recorded one, or 32k and 64k]")
@click.option("--old-text", default="^old", show_default=True, help="Matches the name of an edit's old text.")
@click.option("--longer-than", type=parse_size, help="Leaves out conversations of up to this many tokens.")
def main(paths: tuple[Path, ...], windows: tuple[int, ...], old_text: str, longer_than: int | None) -> None:
    """Each path is a recording, a log of Claude Code's (.jsonl), or JSON (also .gz) that holds a transcript of pi's, a
    native chat request or a list of its messages. The figures are taken over all of them together."""
    try:
        pattern = re.compile(old_text, re.IGNORECASE)
    except re.error as error:
        raise click.BadParameter(str(error), param_hint="--old-text") from None
    loaded = [load(path) for path in paths]
    conversations = [one for one, _ in loaded if one.size(one.messages) > (longer_than or 0)]
    messages = sum(len(conversation.messages) for conversation in conversations)
    tokens = sum(conversation.size(conversation.messages) for conversation in conversations)
    print(f"{len(conversations):,} conversations, {messages:,} messages, {tokens:,} tokens")
    recorded = sorted({window for _, window in loaded if window})
    for window in windows or recorded or USUAL_WINDOWS:
        compare(conversations, window, pattern)


if __name__ == "__main__":
    main()
