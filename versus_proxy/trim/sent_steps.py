"""A step as it is sent. Its results can be shortened where they stand; the model's messages stay as it wrote them."""

from collections.abc import Collection
from copy import copy

from versus_proxy.chat import Message, marker
from versus_proxy.chat.messages import with_content
from versus_proxy.history.files import base_name
from versus_proxy.history.steps import Entry, Step
from versus_proxy.history.wordings import lasting_subject, quotes_user
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.clipping import SHORTEST_CLIP, Wording, characters_cut, clipped, even_limit, without_middle

# Shortening a result of fewer characters than this gains little more than its marker costs.
SMALL_RESULT = 600
IMAGES_CUT = marker("images cut")
ALL_CUT = marker("result cut")


class SentResult:
    """A result, or a notice of the client's, as it is sent. Every form of it keeps its role."""

    def __init__(self, entry: Entry, tokens: int, costs: TokenCosts) -> None:
        self.entry = entry
        self._costs = costs
        self.message = entry.message
        self.tokens = tokens
        self.is_cut = False
        # True for what can't be fetched again. It is still clipped if it can't fit.
        self.stays_whole = not entry.is_result
        # The part that may be shortened, and the part that holds instructions or the user's words.
        self.output, self.lasting = _parted(entry)
        self._short: tuple[Message, int] | None = None

    @property
    def tokens_shortened(self) -> int:
        """Its tokens once it is shortened."""
        if self.stays_whole or (len(self.output) <= SMALL_RESULT and not self.entry.message.get("images")):
            return self.tokens
        if self._short is None:
            # A reminder that comes with every result must not take the place of the output's end.
            output = self.entry.output if len(self.entry.output) > SMALL_RESULT else self.output
            message = self._with(without_middle(output), self.lasting, keeps_images=False)
            self._short = message, self._costs.message(message)
        return min(self.tokens, self._short[1])

    def shorten(self) -> None:
        if self.tokens_shortened < self.tokens and self._short:
            self.message, self.tokens = self._short
            self.is_cut = True

    def clip(self, tokens: int, wording: Wording = characters_cut) -> None:
        """Bring it down to `tokens`. Images go whole if they would take most of that."""
        if self.tokens <= tokens:
            return
        costs = self._costs
        keeps_images = costs.images(self.message) <= tokens - SHORTEST_CLIP
        left = tokens - costs.message(self._with("", "", keeps_images)) - 1
        if left < SHORTEST_CLIP // 2:
            message = self.emptied
        else:
            lasting = clipped(self.lasting, left - min(costs.text(self.output), SHORTEST_CLIP, left // 2), costs)
            output = clipped(self.output, left - costs.text(lasting), costs, wording)
            message = self._with(output, lasting, keeps_images)
        if (size := costs.message(message)) < self.tokens:
            self.message, self.tokens, self.is_cut = message, size, True

    @property
    def emptied(self) -> Message:
        return self._with(ALL_CUT, "", keeps_images=False)

    def empty(self) -> None:
        self.message, self.stays_whole, self.is_cut = self.emptied, False, True
        self.tokens = self._costs.message(self.message)

    def add(self, *, output: str = "", lasting: str = "") -> None:
        self.output = "\n".join(filter(None, [self.output, output]))
        self.lasting = "\n".join(filter(None, [self.lasting, lasting]))
        self.message = self._with(self.output, self.lasting, keeps_images=True)
        self.tokens = self._costs.message(self.message)
        self._short = None

    def _with(self, output: str, lasting: str, keeps_images: bool) -> Message:
        if not lasting and "images" not in self.entry.message:
            return with_content(self.message, output)
        drops_images = bool(self.message.get("images")) and not keeps_images
        has_lost_images = drops_images or self.message.get("images") != self.entry.message.get("images")
        parts = [output, IMAGES_CUT if has_lost_images else "", lasting]
        message = with_content(self.message, "\n".join(filter(None, parts)))
        if drops_images:
            del message["images"]
        return message


def _parted(entry: Entry) -> tuple[str, str]:
    if not entry.is_result or not (entry.words or entry.reminders):
        return entry.text, ""
    output, lasting = [entry.output], [entry.words]
    for reminder in entry.reminders:
        if not quotes_user(reminder):
            (lasting if lasting_subject(reminder) else output).append(reminder)
    return "\n".join(filter(None, output)), "\n".join(filter(None, lasting))


class SentStep:
    def __init__(self, step: Step, number: int, costs: TokenCosts) -> None:
        self.step = step
        self.number = number
        self.costs = costs
        # Each message's size as it came.
        self.sizes = {entry: costs.message(entry.message) for entry in step.entries}
        self.results: dict[Entry, SentResult] = {}
        # The model's replies and the user's requests.
        self.said: dict[Entry, Message] = {}
        # The tokens of those, and of the replies' thinking among them.
        self._said_tokens = self.thinking = 0
        for entry, size in self.sizes.items():
            if entry.role == "assistant" or entry.is_request:
                self.said[entry] = entry.message
                self._said_tokens += size
                self.thinking += costs.thought(entry.message)
            else:
                self.results[entry] = SentResult(entry, size, costs)
        # The names of the files that it shows or edits.
        self.files = {base_name(path) for action in step.actions for path in action.effect.shown + action.effect.edited}
        self.shows_thinking = True
        # A result of it was too large even as the newest, or has come again since.
        self.goes_first = False
        self.was_too_large = False
        self.is_gone = False

    @property
    def own_tokens(self) -> int:
        """The size of all but its results."""
        return self._said_tokens if self.shows_thinking else self._said_tokens - self.thinking

    @property
    def tokens(self) -> int:
        tokens = self.own_tokens
        for result in self.results.values():
            tokens += result.tokens
        return tokens

    @property
    def tokens_shortened(self) -> int:
        """Its tokens once its results are shortened."""
        tokens = self.own_tokens
        for result in self.results.values():
            tokens += result.tokens_shortened
        return tokens

    @property
    def tokens_emptied(self) -> int:
        """Its tokens with only the start of one result in view."""
        return min(self.tokens, self.own_tokens + self._emptied_result * len(self.results) + SHORTEST_CLIP)

    @property
    def _emptied_result(self) -> int:
        return self.costs.allowance.message + self.costs.text(ALL_CUT)

    def message_for(self, entry: Entry) -> Message:
        return self.results[entry].message if entry in self.results else self.said.get(entry, entry.message)

    def messages(self) -> list[Message]:
        return [self.message_for(entry) for entry in self.step.entries]

    def size_if_kept_for(self, results: Collection[Entry]) -> int:
        tokens = self._said_tokens - (self.thinking if self.costs.allowance.thinking == "none" else 0)
        for entry, size in self.sizes.items():
            if entry.is_request:
                tokens -= size
            elif entry.is_result:
                tokens += (
                    self.results[entry].tokens_shortened
                    if entry in results
                    else self.costs.message(self.results[entry].emptied)
                )
        return tokens

    def kept_for(self, results: Collection[Entry]) -> "SentStep":
        """Copy the replies with these results, shortened, and a marker for each other. The logbook has the rest."""
        work = copy(self)
        work.said = {reply: self.said[reply] for reply in self.step.replies}
        work.results = {entry: copy(result) for entry, result in self.results.items() if entry.is_result}
        work.step = Step([*work.said, *work.results], self.step.replies)
        work.shows_thinking = self.costs.allowance.thinking != "none"
        work._said_tokens -= sum([self.sizes[request] for request in self.step.requests])
        for entry, result in work.results.items():
            if entry in results:
                result.shorten()
            else:
                result.empty()
        return work

    def shorten(self, spare: int = 0) -> None:
        """Shorten the results. The last ones may keep `spare` tokens more."""
        for result in reversed(self.results.values()):
            least = result.tokens_shortened
            if spare >= SHORTEST_CLIP and not result.stays_whole:
                result.clip(least + spare)
            else:
                result.shorten()
            spare -= result.tokens - least

    def clip(self, tokens: int, wording: Wording = characters_cut) -> None:
        """Share `tokens` evenly among the results. If that leaves each too little, the first get it all."""
        results = list(self.results.values())
        left = tokens - self.own_tokens
        limit = even_limit([result.tokens for result in results], left)
        if limit >= SHORTEST_CLIP:
            for result in results:
                result.clip(limit, wording)
            return
        emptied = self._emptied_result
        left -= emptied * len(results)
        for number, result in enumerate(results):
            result.clip(max(emptied + min(left, 4 * SHORTEST_CLIP), 0 if number else SHORTEST_CLIP), wording)
            left -= result.tokens - emptied

    def drop_thinking(self) -> None:
        """No marker takes its place, since a model would take that for its own thought."""
        for reply in self.step.replies:
            thought, said = thought_and_text(reply)
            if thought and self.said[reply] is reply.message:
                self.said[reply] = message = with_content(reply.message, said)
                message.pop("thinking", None)
                self._said_tokens += self.costs.message(message) - self.sizes[reply]
        self.thinking = 0


def thought_and_text(reply: Entry) -> tuple[str, str]:
    """Some clients leave the thought at the start of the text."""
    thought, said = reply.message.get("thinking", ""), reply.text
    if said.startswith("<think>"):
        inline, end, rest = said.removeprefix("<think>").partition("</think>")
        if end:
            return thought + inline, rest.lstrip()
    return thought, said
