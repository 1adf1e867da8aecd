"""Recovers what a model wrote and Ollama's parser kept to itself.

The tokens of `logprobs` join to the raw output. They cost Ollama time for each token, so they are not always asked for.
"""

import re
from collections.abc import Callable
from datetime import datetime

from versus_proxy.chat.events import Event, Finished, Said
from versus_proxy.turn.finder import Prose
from versus_proxy.turn.lenient_json import GEMMA_QUOTE
from versus_proxy.turn.notations import read_calls
from versus_proxy.upstream.model import Model, uses_jinja

# The shortest call has more tokens than this, and the tags around thinking have fewer.
FEWEST_CALL_TOKENS = 12
NANOSECONDS = 1e9

# Where one of Ollama's parsers starts to keep text back.
_CALL_START = re.compile(
    r"<tool_call>|<\|tool_call|\[TOOL_CALLS\]|<｜tool▁call|<\|START_ACTION|<(?:atem:)?function_calls>|<start_function_call>"
    r"|(?:<\|channel\|>\w+\s*|(?<=assistant )|^\s*)to=[\w.]"
)
# A tag, and then the first word after it, which opens no bracket.
_TAG_THEN_WORDS = re.compile(r"\s*+[<\[][^\s>\]]++[>\]](?!\s*+\Z)[^\w<{\[]++([\w.-]*+)(?![(\[{<])")
_CLOSED_GEMMA_CALL = re.compile(r"\}\s*<tool_call\|>")


def wants_raw_tokens(model: Model, *, asking_again: bool) -> bool:
    # With Jinja, llama-server refuses logprobs beside tools. It gives none for drafted tokens, which would leave holes.
    if uses_jinja(model) or model.drafts:
        return False
    # On these runners, logprobs would slow every good reply markedly.
    is_costly = model.features.llama_server or model.mlx
    return asking_again or not is_costly


def is_a_mention(raw: str, before: Prose, is_offered: Callable[[str], bool]) -> bool:
    """True if what a parser swallowed was prose about calls, or an example of one."""
    if before.blank:
        return False
    if before.is_quoting():
        return True
    reading = read_calls(raw)
    if reading.broken is not None:
        return False
    if reading.calls:
        names_no_tool = not any(is_offered(call.name) for call in reading.calls)
        return names_no_tool or bool(reading.rest)
    words = _TAG_THEN_WORDS.match(raw)
    return words is not None and before.is_mid_sentence() and not is_offered(words[1])


class Swallowed:
    """The raw text since Ollama last passed anything on."""

    def __init__(self) -> None:
        self.tokens = 0
        self._pieces: list[str] = []
        self._has_holes = False
        self._seen_chunks = 0
        self._last_seen_at: object = None
        # The raw text of the calls in the latest chunk.
        self._of_calls = ""

    @property
    def known(self) -> bool:
        return bool(self.tokens) and not self._has_holes

    def note(self, events: list[Event], said: Said) -> None:
        raw = "".join(token["token"] for token in said.logprobs)
        self.tokens += len(said.logprobs)
        visible = said.text or said.thinking
        if said.calls:
            self._of_calls = "".join(self._pieces) + raw
            self._pieces.clear()
        elif visible and not said.finished:
            self._has_holes = self._has_holes or not raw
            # The rest of the same token may open a call.
            self._pieces = [raw.partition(visible.strip() or visible)[2]]
        elif visible:
            self._pieces.clear()
        else:
            self._pieces.append(raw)
        if visible or said.calls:
            self._seen_chunks += 1
            self._last_seen_at = events[0].chunk.get("created_at")

    def call_text(self) -> str:
        """Return the raw text from the first sign of a call on, with the space before it. Empty if there is none."""
        return self._from_call_start("".join(self._pieces))

    def closed_a_string(self) -> bool:
        """True if Gemma 4's parser made the latest call by closing a string that broke off."""
        is_open = self.known and self._of_calls.count(GEMMA_QUOTE) % 2 == 1
        return is_open and not _CLOSED_GEMMA_CALL.search(self._of_calls)

    def shows_a_whole_call(self) -> bool:
        reading = read_calls(self._from_call_start(self._of_calls))
        return bool(reading.calls) and not reading.rest

    def ends_in_silence(self, finished: Finished) -> bool:
        """True if nothing came at the end for as long as a call takes to write."""
        seconds: float = finished.chunk.get("eval_duration", 0) / NANOSECONDS
        try:
            silence = _time(finished.chunk.get("created_at")) - _time(self._last_seen_at)
        except ValueError:
            return False
        return seconds > 0 and silence / seconds * (finished.reply_tokens or 0) >= FEWEST_CALL_TOKENS

    def hides_tokens(self, finished: Finished, seen_tokens: int) -> bool:
        """True if Ollama counted a call's worth of tokens more than it passed on."""
        return (finished.reply_tokens or 0) - max(self._seen_chunks, seen_tokens) >= FEWEST_CALL_TOKENS

    def _from_call_start(self, text: str) -> str:
        start = _CALL_START.search(text) if self.known else None
        if not start:
            return ""
        before = text[: start.start()].rstrip()
        return text[len(before) :]


def _time(stamp: object) -> float:
    return datetime.fromisoformat(str(stamp)).timestamp()
