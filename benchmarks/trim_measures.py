"""What a way of shortening a conversation keeps in view, and how much it makes Ollama read.

It reads a history in its own plain way, so that a fault in the product's reading can't hide in the figures.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from os.path import commonprefix

from versus_proxy.chat import Call, Message, call_arguments, tool_name
from versus_proxy.tokens.costs import TokenCosts

# Shorter lines of an edit's old text are found everywhere.
SHORTEST_LINE = 12
# In characters: a thought this long counts, and is kept if its end is.
LONG_THOUGHT = 400
THOUGHTS_END = 200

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

    def as_rendered(self, messages: list[Message]) -> list[Message]:
        """Without the thinking that the template leaves out."""
        users = [at for at, message in enumerate(messages) if message.get("role") == "user"]
        first_shown = {"all": 0, "latest": max(users, default=0), "none": len(messages)}[self.costs.allowance.thinking]
        hidden = [message | {"thinking": ""} for message in messages[:first_shown]]
        return [*hidden, *({"thinking": ""} | message for message in messages[first_shown:])]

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
    budget: int
    words: Share = field(default_factory=Share)
    files: Share = field(default_factory=Share)
    thoughts: Share = field(default_factory=Share)
    room: Share = field(default_factory=Share)
    edits: Share = field(default_factory=Share)
    requests: int = 0
    tokens_read: int = 0
    tokens: int = 0

    @property
    def read(self) -> float:
        """Over all requests, as a multiple of the conversations' size at their last requests."""
        return self.tokens_read / max(1, self.tokens)

    def take(self, conversation: Conversation, shorten: Shortener) -> None:
        before: list[Message] = []
        history: list[Message] = []
        for history, calls in conversation.requests():
            shortened = shorten(history)
            prompt = conversation.as_rendered(shortened)
            self.tokens_read += _after_shared_start(prompt, before, conversation.costs)
            if shortened != history:
                self.requests += 1
                self._note_kept(conversation, history, text_of(prompt))
                self._note_edits(history, prompt, calls)
                fixed = conversation.size(history[:1])
                self.room.kept += conversation.size(prompt) - fixed
                self.room.of += self.budget - fixed
            before = prompt
        self.tokens += conversation.size(history)

    def _note_kept(self, conversation: Conversation, history: list[Message], seen: str) -> None:
        for words in conversation.words_in(history):
            self.words.add(words in seen)
        for path in _changed_files(history):
            self.files.add(path in seen)
        for message in history:
            if len(thought := message.get("thinking", "").strip()) >= LONG_THOUGHT:
                self.thoughts.add(thought[-THOUGHTS_END:] in seen)

    def _note_edits(self, history: list[Message], prompt: list[Message], calls: list[Call]) -> None:
        for call in filter(_changes_a_file, calls):
            lines = self._old_lines(call)
            known, seen = text_of(history), text_of(prompt)
            if lines and all(line in known for line in lines):
                self.edits.add(all(line in seen for line in lines))

    def _old_lines(self, call: Call) -> list[str]:
        texts = [value for name, value in _named_texts(call_arguments(call)) if self.old_text.search(name)]
        lines = (line.strip() for text in texts for line in text.splitlines())
        return [line for line in lines if len(line) >= SHORTEST_LINE]


def _after_shared_start(prompt: list[Message], before: list[Message], costs: TokenCosts) -> int:
    for place, (new, old) in enumerate(zip(prompt, before, strict=False)):
        if new != old:
            shared = commonprefix([new.get("content", ""), old.get("content", "")])  # noqa: RUF071
            return sum(map(costs.message, prompt[place:])) - costs.text(shared)
    return sum(map(costs.message, prompt[len(before) :]))


def _named_texts(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text among a call's arguments, however deep, with the name of its field."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _named_texts(inner, key)
    elif isinstance(value, list):
        for inner in value:
            yield from _named_texts(inner, name)
    else:
        yield name, str(value)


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
        texts += [message.get("thinking", ""), message.get("content", "")]
        for call in message.get("tool_calls", ()):
            texts += [text for _, text in _named_texts(call_arguments(call))]
    return "\n".join(texts)
