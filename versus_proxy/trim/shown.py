"""A step as it stands in the prompt. Only its results and its thinking can change."""

from dataclasses import dataclass, field

from versus_proxy.chat import Message
from versus_proxy.chat.messages import with_content
from versus_proxy.history.files import base_name
from versus_proxy.history.sentences import lasting_subject
from versus_proxy.history.steps import Entry, Step
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.clipping import SHORTEST_CLIP, clipped_result, even_limit
from versus_proxy.trim.notes import Note
from versus_proxy.trim.talk_notes import without_inline_thinking


@dataclass(eq=False)
class ShownStep:
    step: Step
    number: int
    costs: TokenCosts
    notes: list[Note]
    messages: dict[Entry, Message] = field(init=False)
    original_sizes: dict[Entry, int] = field(init=False)
    sizes: dict[Entry, int] = field(init=False)
    tokens: int = field(init=False)
    # The names of the files that it shows or changes.
    files: set[str] = field(init=False)
    clipped: set[Entry] = field(default_factory=set)
    is_gone: bool = False

    def __post_init__(self) -> None:
        self.messages = {entry: entry.message for entry in self.step.entries}
        self.original_sizes = {entry: self.costs.message(entry.message) for entry in self.step.entries}
        self.sizes = self.original_sizes.copy()
        self.tokens = sum(self.sizes.values())
        effects = [action.effect for action in self.step.actions]
        self.files = {base_name(path) for effect in effects for path in (*effect.shown, *effect.changed)}

    @property
    def shows_a_file(self) -> bool:
        return any(action.effect.shown for action in self.step.actions)

    def drop_thinking(self) -> None:
        """It gets no marker, which a model would take for its own thought."""
        for reply in self.step.replies:
            message = self.messages[reply]
            if message.get("thinking") or message.get("content", "").startswith("<think>"):
                message = with_content(message, without_inline_thinking(reply.text))
                message.pop("thinking", None)
                self._send(reply, message)

    def add_to_result(self, result: Entry, text: str) -> None:
        message = self.messages[result]
        self._send(result, with_content(message, f"{message.get('content', '')}\n{text}"))

    def clip_results(self, tokens: int) -> None:
        """Bring the step down to `tokens`, if clipping its results can do that."""
        results = [entry for entry in self.messages if entry.role != "assistant" and not entry.is_request]
        instructions = {entry: self._instructions_in(entry, tokens // 2) for entry in results}
        sizes = [self._clippable(entry) - self.costs.text(instructions[entry]) for entry in results]
        limit = even_limit(sizes, tokens - (self.tokens - sum(sizes)))
        if limit < SHORTEST_CLIP:
            return
        for entry, size in zip(results, sizes, strict=True):
            if size <= limit:
                continue
            message = self.messages[entry]
            output = with_content(message, message.get("content", "").replace(instructions[entry], ""))
            self._send(entry, clipped_result(output, limit, self.costs))
            self.clipped.add(entry)
            for spared in (instructions[entry], entry.words):
                if spared not in self.messages[entry]["content"]:
                    self.add_to_result(entry, spared)

    def _instructions_in(self, entry: Entry, most_tokens: int) -> str:
        """Clients add a folder's instructions to the first read in it."""
        lasting = next(filter(lasting_subject, entry.reminders), "")
        return lasting if self.costs.text(lasting) <= most_tokens else ""

    def _clippable(self, entry: Entry) -> int:
        message = self.messages[entry]
        return self.costs.text(message.get("content", "")) + self.costs.images(message) - self.costs.text(entry.words)

    def _send(self, entry: Entry, message: Message) -> None:
        size = self.costs.message(message)
        self.tokens += size - self.sizes[entry]
        self.messages[entry] = message
        self.sizes[entry] = size
