"""What a way of shortening a conversation keeps in view, and how much it makes Ollama read.

It reads a history in its own plain way, so that a fault in the product's reading can't hide in the figures.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from versus_proxy.chat import Call, Message, call_arguments, tool_name
from versus_proxy.recording.record import MARKER_START
from versus_proxy.tokens.costs import TokenCosts

# Shorter lines of an edit's old text are found everywhere.
SHORTEST_LINE = 12
# The last three steps and their results.
LAST_MESSAGES = 6

_CHANGING_TOOL = re.compile("edit|write", re.IGNORECASE)
_PATH = re.compile("path", re.IGNORECASE)
_REDIRECTION = re.compile(r"(?:^|&& )(?:cat (?:<< ?\S+ )?>>? ?|sed -i .*['\"] )([\w./-]+\.\w+)", re.MULTILINE)
_REMINDER = re.compile("<system-reminder>.*?</system-reminder>", re.DOTALL)

# Takes a history; gives the messages that the model would read.
Shortener = Callable[[list[Message]], list[Message]]


@dataclass
class Share:
    kept: int = 0
    of: int = 0

    def add(self, kept: bool) -> None:
        self.kept += kept
        self.of += 1

    def __str__(self) -> str:
        return f"{self.kept / self.of:.1%}" if self.of else "-"


@dataclass(frozen=True)
class Conversation:
    messages: list[Message]
    costs: TokenCosts
    # The tokens of the tools and the template.
    frame: int
    # The texts that the user typed, where the source tells them from others in the user's role.
    typed: list[str] | None = None

    def size(self, messages: list[Message]) -> int:
        return self.frame + sum(map(self.costs.message, messages))

    def requests(self) -> Iterator[tuple[list[Message], list[Call]]]:
        """The history before each of the assistant's messages, with the calls that it then made."""
        for end, (previous, message) in enumerate(pairwise(self.messages), 1):
            if message.get("role") == "assistant" and previous.get("role") != "assistant":
                yield self.messages[:end], message.get("tool_calls", [])
        if self.messages[-1].get("role") == "tool":
            yield self.messages, []

    def words_in(self, history: list[Message]) -> list[str]:
        texts = [message.get("content", "") for message in history if message.get("role") == "user"]
        texts = [text for text in texts if self.typed is None or text in self.typed]
        return [words for text in texts if "<returncode>" not in text and (words := _REMINDER.sub("", text).strip())]


@dataclass
class Measures:
    """Taken over the requests that were shortened, in all the conversations that it is given."""

    old_text: re.Pattern[str]
    words: Share = field(default_factory=Share)
    files: Share = field(default_factory=Share)
    false_examples: Share = field(default_factory=Share)
    last_steps: Share = field(default_factory=Share)
    edits: Share = field(default_factory=Share)
    requests: int = 0
    tokens_read: int = 0
    tokens: int = 0

    @property
    def read(self) -> float:
        """As a multiple of the conversations' size at their last requests."""
        return self.tokens_read / max(1, self.tokens)

    def take(self, conversation: Conversation, shorten: Shortener) -> None:
        before: list[Message] = []
        history: list[Message] = []
        for history, calls in conversation.requests():
            prompt = shorten(history)
            if prompt != history:
                self.requests += 1
                self.tokens_read += sum(map(conversation.costs.message, _after_shared_start(prompt, before)))
                self._note_kept(conversation, history, text_of(prompt))
                self._note_calls(history, prompt, calls)
            before = prompt
        self.tokens += conversation.size(history)

    def _note_kept(self, conversation: Conversation, history: list[Message], seen: str) -> None:
        for words in conversation.words_in(history):
            self.words.add(words in seen)
        for path in _changed_files(history):
            self.files.add(path in seen)
        self.last_steps.add(all(message.get("content", "") in seen for message in history[-LAST_MESSAGES:]))

    def _note_calls(self, history: list[Message], prompt: list[Message], calls: list[Call]) -> None:
        for call in filter(_changes_a_file, calls):
            examples = [each for message in prompt for each in message.get("tool_calls", ()) if _changes_a_file(each)]
            self.false_examples.add(MARKER_START in text_of([{"tool_calls": examples}]))
            lines = self._old_lines(call)
            known, seen = text_of(history), text_of(prompt)
            if lines and all(line in known for line in lines):
                self.edits.add(all(line in seen for line in lines))

    def _old_lines(self, call: Call) -> list[str]:
        texts = [value for name, value in call_arguments(call).items() if self.old_text.search(name)]
        lines = (line.strip() for text in texts for line in str(text).splitlines())
        return [line for line in lines if len(line) >= SHORTEST_LINE]


def _after_shared_start(prompt: list[Message], before: list[Message]) -> list[Message]:
    pairs = enumerate(zip(prompt, before, strict=False))
    return prompt[next((place for place, (new, old) in pairs if new != old), len(before)) :]


def _changes_a_file(call: Call) -> bool:
    return bool(_CHANGING_TOOL.search(tool_name(call))) and any(map(_PATH.search, call_arguments(call)))


def _changed_files(history: list[Message]) -> set[str]:
    paths = set()
    for message in history:
        for call in filter(_changes_a_file, message.get("tool_calls", ())):
            paths |= {str(value) for name, value in call_arguments(call).items() if _PATH.search(name)}
        if message.get("role") == "assistant" and "```bash" in message.get("content", ""):
            paths |= set(_REDIRECTION.findall(message["content"]) if message["content"].endswith("```") else ())
    return paths


def text_of(messages: list[Message]) -> str:
    texts = []
    for message in messages:
        texts.append(message.get("content", ""))
        for call in message.get("tool_calls", ()):
            texts += map(str, call_arguments(call).values())
    return "\n".join(texts)
