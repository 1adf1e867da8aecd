"""What the trim keeps of a conversation, beside Ollama's sliding window: python -m benchmarks.trim PATH

It needs no running Ollama. docs/trim.md explains the measures.
"""

import asyncio
import gzip
import json
import re
from functools import partial
from pathlib import Path

import click
import gguf

from benchmarks.trim_measures import Conversation, Measures, sliding_window
from tests.lab.models import vocabulary_file
from versus_proxy.chat import Message, ProxyError
from versus_proxy.dialects.native import NativeChat
from versus_proxy.guard.model import Model
from versus_proxy.guard.window import Budget, Window, divide
from versus_proxy.recording.format import SUFFIX, Recording
from versus_proxy.recording.verify import Verifier
from versus_proxy.settings import Policy, Settings
from versus_proxy.settings.values import parse_size
from versus_proxy.tokens.costs import Allowance, TokenCosts
from versus_proxy.tokens.vocabulary import from_vocabulary
from versus_proxy.trim import trim

USUAL_WINDOWS = (32768, 65536)
IMAGE_TOKENS = 2048
# What Ollama's Qwen 3.5 renderer adds to a prompt and its parts.
QWEN35 = Allowance(prompt=18, message=7, call=32, argument=9, escapes_arguments=False)
STAND_IN_PROMPT: Message = {"role": "system", "content": " word" * 3000}
COLUMNS = ("Requests", "User's words", "First message", "Last steps", "Edits in view", "Read", "Smallest")


def qwen_costs() -> TokenCosts:
    fields = gguf.GGUFReader(vocabulary_file("qwen2")).fields
    counter = from_vocabulary({name: field.contents() for name, field in fields.items()}, llama_server=True)
    return TokenCosts(counter, IMAGE_TOKENS, QWEN35)


def from_file(path: Path) -> Conversation:
    data = path.read_bytes()
    body = json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
    if not isinstance(body, dict):
        body = {"messages": body}
    chat = NativeChat().decode(body | {"model": "any"})
    if not chat.messages:
        raise ProxyError("it holds no messages")
    messages = chat.messages
    if messages[0].get("role") != "system":
        messages = [STAND_IN_PROMPT, *messages]
    costs = qwen_costs()
    return Conversation(messages, costs, QWEN35.prompt + costs.tools(chat.tools))


async def from_recording(path: Path) -> tuple[Conversation, int]:
    """Its longest history, counted as its model counts, and the window that it ran with."""
    recording = Recording(path)
    verifier = Verifier(recording, Settings())
    records = (record for record in recording if record.facts and record.dialect)
    longest = max(records, key=lambda record: len(verifier.restage(record)[1].messages), default=None)
    if longest is None:
        raise ProxyError("it holds no chats")
    decision = (await verifier.decide(longest)).decision
    frame = await decision.sizer.frame(decision.asked)
    return Conversation(decision.asked.messages, frame.costs, frame.tokens), decision.window.tokens


def by_trim(conversation: Conversation, budget: Budget, history: list[Message]) -> list[Message]:
    costs, frame = conversation.costs, conversation.frame
    return trim(history, costs, Policy(), frame=frame, budget=budget.prompt, ceiling=budget.ceiling).messages


def compare(conversation: Conversation, window: int, old_text: re.Pattern[str]) -> None:
    budget = divide(Window(window, "request"), Model("any", "", ""), {}, Policy())
    shorteners = {
        "Ollama alone": partial(sliding_window, conversation, window),
        "versus-proxy": partial(by_trim, conversation, budget),
    }
    print_row(f"\n{f'Window {window:,}':<16}", *COLUMNS)
    for name, shorten in shorteners.items():
        measures = Measures(conversation, shorten, old_text)
        shares = (measures.words, measures.task, measures.last_steps, measures.edits)
        smallest = f"{min(measures.sizes):,}" if measures.sizes else "-"
        print_row(f"{name:<16}", len(measures.sizes), *shares, f"{measures.read:.1f}", smallest)


def print_row(name: str, *cells: object) -> None:
    print(name + "".join(f"{cell!s:>15}" for cell in cells), flush=True)


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--window", "windows", multiple=True, type=parse_size, help="[default: the recorded one, or 32k and 64k]")
@click.option("--old-text", default="^old", show_default=True, help="Matches the name of an edit's old text.")
def main(path: Path, windows: tuple[int, ...], old_text: str) -> None:
    """PATH is a recording, or JSON (also .gz) that holds a native chat request or a list of its messages."""
    try:
        pattern = re.compile(old_text, re.IGNORECASE)
    except re.error as error:
        raise click.BadParameter(str(error), param_hint="--old-text") from None
    try:
        if path.is_dir() or path.suffix == SUFFIX:
            conversation, recorded = asyncio.run(from_recording(path))
            windows = windows or (recorded,)
        else:
            conversation = from_file(path)
    except (ProxyError, ValueError, OSError, EOFError) as error:
        raise click.ClickException(f"{path} can't be read as a conversation: {error}") from None
    print(f"{len(conversation.messages):,} messages, {conversation.size(conversation.messages):,} tokens")
    for window in windows or USUAL_WINDOWS:
        compare(conversation, window, pattern)


if __name__ == "__main__":
    main()
