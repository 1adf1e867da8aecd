"""A history as rounds, and each round as the groups of messages that stay or go together."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter

from versus_proxy.chat import Call, Message, tool_name
from versus_proxy.chat.messages import is_continuation
from versus_proxy.settings import Policy
from versus_proxy.settings.schema import matches
from versus_proxy.trim import wording
from versus_proxy.trim.cuts import CutKind
from versus_proxy.trim.files import files_of

SYSTEM_ROLES = ("system", "developer")
_TOKENS = attrgetter("tokens")


class Kind(Enum):
    """What a message is to the trim, whatever its role."""

    # The system prompt, and the reminders that a client opens with.
    FIXED = auto()
    # The user's own words, also in a tool's result, and a client's summary of them.
    WORDS = auto()
    REPLY = auto()
    OUTPUT = auto()
    # A later system message, or a client's reminder.
    REMINDER = auto()


_OF_A_TURN = (Kind.WORDS, Kind.FIXED)
_OF_A_STEP = (Kind.REPLY, Kind.OUTPUT)


@dataclass(eq=False, slots=True)
class Entry:
    """One message of the history, and what has been cut from it so far."""

    position: int
    kind: Kind
    original: Message
    role: str
    text: str
    # What is sent. It is `unclipped` with no piece over `cap` tokens.
    message: Message
    unclipped: Message
    cap: int | None = None
    tokens: int = 0
    # The call that it answers.
    call: Call | None = None
    # Whether it is a tool's output into which the client put words of the user's.
    quotes_user: bool = False
    # The tokens that each kind of cut took.
    losses: dict[CutKind, int] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class MessageGroup:
    """A step (the assistant's message with its results) or a turn (the user's messages in a row)."""

    round: int
    is_turn: bool
    entries: list[Entry]
    # Its place among all groups.
    index: int = 0
    dropped: bool = False
    # Whether all that goes stale with age has been cut from it.
    tidied: bool = False
    # A turn that follows a command written as text is most likely that command's output.
    follows_command: bool = False
    calls: list[Call] = field(init=False)
    # For each call, the files that it names.
    files: list[list[str]] = field(init=False)
    # All entries but the fixed ones.
    cuttable: list[Entry] = field(init=False)
    # The entries that hold the user's words.
    words: list[Entry] = field(init=False)

    def __post_init__(self) -> None:
        self.calls = _calls_in(self.entries)
        self.files = list(map(files_of, self.calls))
        self.cuttable = [entry for entry in self.entries if entry.kind is not Kind.FIXED]
        self.words = self.of_kind(Kind.WORDS)

    @property
    def tokens(self) -> int:
        return sum(map(_TOKENS, self.entries))

    @property
    def cuttable_tokens(self) -> int:
        return sum(map(_TOKENS, self.cuttable))

    def of_kind(self, kind: Kind) -> list[Entry]:
        return [entry for entry in self.entries if entry.kind is kind]


@dataclass(slots=True)
class Round:
    """What one request added to the history: the assistant's last step, the user's turn, or both."""

    step: MessageGroup | None
    turn: MessageGroup | None
    # The length of that request's history.
    end: int


def split_rounds(messages: list[Message], policy: Policy) -> Iterator[Round]:
    entries: list[Entry] = []
    number = 0
    opening = True
    summary_at = _place_of_summary(messages)
    for position, message in enumerate(messages):
        role = message.get("role", "")
        if role == "assistant" and entries and entries[-1].kind is not Kind.REPLY:
            yield _round(number, entries, policy, summary_at)
            entries = []
            number += 1
        opening = opening and role not in ("assistant", "tool")
        text = message.get("content", "")
        kind = _kind(role, text, opening)
        entries.append(Entry(position, kind, message, role, text, message=message, unclipped=message))
    if entries:
        yield _round(number, entries, policy, summary_at)


def _place_of_summary(messages: list[Message]) -> int | None:
    """Some clients send their summary as the assistant's first message, and then the task is nowhere else."""
    for position, message in enumerate(messages):
        if message.get("role") == "assistant":
            return None if message.get("tool_calls") else position
        if message.get("role") not in SYSTEM_ROLES and not wording.introduces_summary(message.get("content", "")):
            break
    return None


def _kind(role: str, text: str, opening: bool) -> Kind:
    if role == "assistant":
        return Kind.REPLY
    if role == "tool":
        return Kind.OUTPUT
    if role in SYSTEM_ROLES:
        return Kind.FIXED if opening else Kind.REMINDER
    if not opening and wording.restores_file(text):
        return Kind.OUTPUT
    unwrapped = wording.unwrap(text)
    if opening and wording.REMINDER in unwrapped.tags:
        return Kind.FIXED
    if unwrapped.words or not unwrapped.tags:
        return Kind.WORDS
    return Kind.REMINDER if unwrapped.tags.isdisjoint(wording.OUTPUT_TAGS) else Kind.OUTPUT


def _round(number: int, entries: list[Entry], policy: Policy, summary_at: int | None) -> Round:
    """Reminders go with the user's turn if there is one, and else with the step."""
    in_step = entries
    in_turn: list[Entry] = []
    if any(entry.kind in _OF_A_TURN for entry in entries):
        in_step = [entry for entry in entries if entry.kind in _OF_A_STEP]
        in_turn = [entry for entry in entries if entry.kind not in _OF_A_STEP]
    follows_command = bool(in_turn and in_step) and _is_command(in_step[-1])
    _pair_results(in_step)
    for entry in entries:
        if entry.position == summary_at or _is_answer(entry, policy):
            entry.kind = Kind.WORDS
        elif entry.kind in (Kind.OUTPUT, Kind.REMINDER) and wording.quotes_user(entry.text):
            entry.quotes_user = entry.kind is Kind.OUTPUT
            entry.kind = Kind.WORDS
    step = turn = None
    if in_step:
        step = MessageGroup(number, is_turn=False, entries=in_step)
    if in_turn:
        turn = MessageGroup(number, is_turn=True, entries=in_turn, follows_command=follows_command)
    return Round(step, turn, end=entries[-1].position + 1)


def _is_command(entry: Entry) -> bool:
    return entry.kind is Kind.REPLY and wording.ends_in_command(entry.text)


def _calls_in(entries: list[Entry]) -> list[Call]:
    return [call for entry in entries for call in entry.original.get("tool_calls", ())]


def _pair_results(step: list[Entry]) -> None:
    """Give each result its call: by id, else by the tool's name, else in order."""
    calls = _calls_in(step)
    if not calls:
        return
    by_id = {call["id"]: call for call in calls if call.get("id")}
    by_name: defaultdict[str, deque[Call]] = defaultdict(deque)
    for call in calls:
        by_name[tool_name(call)].append(call)
    in_order = iter(calls)
    answered = None
    for entry in step:
        if entry.role != "tool":
            continue
        if not is_continuation(entry.original):
            next_call = next(in_order, None)
            named = by_name[entry.original.get("tool_name", "")]
            next_named = named.popleft() if named else None
            answered = by_id.get(entry.original.get("tool_call_id", "")) or next_named or next_call
        entry.call = answered


def _is_answer(entry: Entry, policy: Policy) -> bool:
    return entry.call is not None and matches(tool_name(entry.call), policy.keep_answers)
