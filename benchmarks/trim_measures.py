"""What a way of shortening a conversation keeps in view, and how much it makes Ollama read."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from versus_proxy.chat import Call, Message, call_arguments
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.edits import WRAPPERS_REMOVED
from versus_proxy.trim.wording import unwrap

# Shorter lines of an edit's old text are found everywhere.
SHORTEST_LINE = 12
# The last three steps and their results.
LAST_MESSAGES = 6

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

    def size(self, messages: list[Message]) -> int:
        return self.frame + sum(map(self.costs.message, messages))

    def requests(self) -> Iterator[tuple[list[Message], list[Call]]]:
        """The history before each of the assistant's messages, with the calls that it then made."""
        for end, (previous, message) in enumerate(pairwise(self.messages), 1):
            if message.get("role") == "assistant" and previous.get("role") != "assistant":
                yield self.messages[:end], message.get("tool_calls", [])
        if self.messages[-1].get("role") == "tool":
            yield self.messages, []


class Measures:
    """Taken over the requests that were shortened."""

    def __init__(self, conversation: Conversation, shorten: Shortener, old_text: re.Pattern[str]) -> None:
        self.words = Share()
        self.task = Share()
        self.last_steps = Share()
        self.edits = Share()
        self.sizes: list[int] = []
        self._conversation = conversation
        self._old_text = old_text
        self._tokens_read = 0
        self._longest: list[Message] = []
        before: list[Message] = []
        for history, calls in conversation.requests():
            prompt = shorten(history)
            if prompt != history:
                self._note_size(prompt, before)
                self._note_words(history, prompt)
                self._note_steps(history, text_of(prompt), calls)
            before = prompt
            self._longest = history

    @property
    def read(self) -> float:
        """As a multiple of the conversation's size at its last request."""
        return self._tokens_read / self._conversation.size(self._longest)

    def _note_size(self, prompt: list[Message], before: list[Message]) -> None:
        pairs = enumerate(zip(prompt, before, strict=False))
        cached = next((place for place, (new, old) in pairs if new != old), len(before))
        self._tokens_read += sum(map(self._conversation.costs.message, prompt[cached:]))
        self.sizes.append(self._conversation.size(prompt))

    def _note_words(self, history: list[Message], prompt: list[Message]) -> None:
        said = _typed(history)
        seen = set(_typed(prompt))
        for text in said:
            self.words.add(text in seen)
        if said:
            self.task.add(said[0] in seen)

    def _note_steps(self, history: list[Message], seen: str, calls: list[Call]) -> None:
        self.last_steps.add(all(message.get("content", "") in seen for message in history[-LAST_MESSAGES:]))
        for lines in filter(None, map(self._old_lines, calls)):
            known = text_of(history)
            if all(line in known for line in lines):
                self.edits.add(all(line in seen for line in lines))

    def _old_lines(self, call: Call) -> list[str]:
        texts = [value for name, value in call_arguments(call).items() if self._old_text.search(name)]
        lines = (line.strip() for text in texts for line in str(text).splitlines())
        return [line for line in lines if len(line) >= SHORTEST_LINE]


def _typed(messages: list[Message]) -> list[str]:
    """The user's messages, less a client's wrappers."""
    texts = (message.get("content", "") for message in messages if message.get("role") == "user")
    return [words for text in texts if (words := unwrap(text).words.removeprefix(WRAPPERS_REMOVED))]


def text_of(messages: list[Message]) -> str:
    texts = []
    for message in messages:
        texts.append(message.get("content", ""))
        for call in message.get("tool_calls", ()):
            texts += map(str, call_arguments(call).values())
    return "\n".join(texts)


def sliding_window(conversation: Conversation, window: int, history: list[Message]) -> list[Message]:
    """What Ollama does alone: it drops the oldest messages until the rest fits, but no system message nor the last."""
    excess = conversation.size(history) - window
    start = 0
    while excess > 0 and start < len(history) - 1:
        if history[start].get("role") != "system":
            excess -= conversation.costs.message(history[start])
        start += 1
    return [message for message in history[:start] if message.get("role") == "system"] + history[start:]
