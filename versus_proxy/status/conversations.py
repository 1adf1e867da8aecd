"""Sorts requests into conversations, and keeps a few figures and hashes of each.

A history is recognised from the hashes of a few of its messages, so the work is the same at any length. System prompts
don't count, since some clients keep changing theirs.
"""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

from versus_proxy.chat import Chat, Message, tool_name
from versus_proxy.chat.messages import leading_system
from versus_proxy.chat.wire import LONGEST_NAME
from versus_proxy.history.callers import Caller, Origin, Purpose
from versus_proxy.history.keys import message_key
from versus_proxy.status.habits import Flag, Signs
from versus_proxy.status.stories import Story
from versus_proxy.status.waste import Waste
from versus_proxy.upstream.catalog import full_name

FIRST_MESSAGES = 8
LAST_MESSAGES = 3
SEARCHED_MESSAGES = 48


KEPT_CONVERSATIONS = 32
# A history that is left with less than this share of its messages has been compacted.
COMPACTED_SHARE = 0.75


class Link(IntEnum):
    """How a history follows an earlier one. A greater value is surer."""

    NONE = 0
    # It holds the earlier history's last messages, and what came before them has changed.
    OVERLAPS = 1
    # It begins with all of the earlier history, but for the user's last words.
    REVISES = 2
    EXTENDS = 3


class HashedMessages:
    """The messages of one request after its system prompt, each hashed when it is first asked for."""

    def __init__(self, messages: list[Message]) -> None:
        self._messages = messages
        self._start = leading_system(messages)
        self._keys: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._messages) - self._start

    def role(self, at: int) -> str:
        return self._messages[self._start + at].get("role", "")

    def key(self, at: int) -> int:
        if at not in self._keys:
            self._keys[at] = message_key(self._messages[self._start + at])
        return self._keys[at]

    @cached_property
    def recent_keys(self) -> set[int]:
        return set(map(self.key, range(len(self))[-SEARCHED_MESSAGES:]))

    def outline(self) -> "Outline":
        length = len(self)
        last = range(max(0, length - LAST_MESSAGES), length)
        places = sorted({*range(min(FIRST_MESSAGES, length)), *last})
        first_reply = next((at for at in places if self.role(at) == "assistant"), None)
        return Outline(length, {at: self.key(at) for at in places}, first_reply)


@dataclass(frozen=True, slots=True)
class Outline:
    """A history's length, and the hashes of its first and last messages."""

    length: int
    # The hashes of its first and last messages, by position.
    keys: dict[int, int]
    # The first of those that the model wrote. What comes before it, two conversations may well share.
    first_reply: int | None

    def link_to(self, later: HashedMessages) -> Link:
        if self.length and len(later) >= self.length:
            changed = next((at for at, key in self.keys.items() if later.key(at) != key), None)
            if changed is None:
                return Link.EXTENDS
            after_a_reply = self.first_reply is not None and self.first_reply < changed
            if after_a_reply and changed >= self.length - LAST_MESSAGES and later.role(changed) == "user":
                return Link.REVISES
        return Link.OVERLAPS if self._ends_within(later) else Link.NONE

    def opens_like(self, other: HashedMessages) -> bool:
        opening = range(min(self.first_reply or self.length, FIRST_MESSAGES, len(other)))
        return all(self.keys[at] == other.key(at) for at in opening)

    def is_left_by(self, other: HashedMessages) -> bool:
        """True if `other` has this history's opening and first reply, and has gone another way for no longer."""
        if self.first_reply is None or not self.first_reply < len(other) <= self.length:
            return False
        return self.opens_like(other) and self.keys[self.first_reply] == other.key(self.first_reply)

    def _ends_within(self, later: HashedMessages) -> bool:
        if self.first_reply is None or self.length < LAST_MESSAGES:
            return False
        start = self.length - LAST_MESSAGES
        ending = [self.keys[at] for at in range(start, self.length)]
        if ending[-1] not in later.recent_keys:
            return False
        for place in range(max(0, len(later) - SEARCHED_MESSAGES), len(later) - LAST_MESSAGES + 1):
            # The same steps, in the same place of a history as long, after another start: that is another task.
            is_twin = place == start and len(later) == self.length
            if not is_twin and all(later.key(place + offset) == key for offset, key in enumerate(ending)):
                return True
        return False


@dataclass(slots=True)
class Tally:
    """Counts of turns, for one conversation or for all."""

    turns: int = 0
    trimmed: int = 0
    mended: int = 0


@dataclass(eq=False, slots=True, weakref_slot=True)
class Conversation:
    number: int
    caller: Caller
    model: str
    started: float
    updated: float
    # Such as "subagent of #3". Empty for a conversation of its own.
    kinship: str = ""
    # The outline of its last ordinary turn. None while it has had only side requests.
    outline: Outline | None = None
    # A hash of the names of its tools. None if it has none.
    tools: int | None = None
    awaits_summary: bool = False
    compactions: int = 0
    # Without side requests and summaries.
    own_turns: int = 0
    # The tokens of the user's own words that its last turn lost.
    instructions_cut: int = 0
    # The kind and the tool of each loss that the log has warned of.
    warned_of: set[tuple[str, str | None]] = field(default_factory=set)
    tally: Tally = field(default_factory=Tally)
    story: Story = field(default_factory=Story)
    signs: Signs = field(default_factory=Signs)
    waste: Waste = field(default_factory=Waste)

    def flags(self) -> list[Flag]:
        return self.signs.flags() + self.waste.flags()


@dataclass(frozen=True, slots=True)
class Placed:
    """The conversation to which one request belongs, and its part in it."""

    conversation: Conversation
    purpose: Purpose
    # The client has shortened the history since the turn before.
    compacted: bool = False
    # It holds no reply of the model's, so it may well be the only request of its kind.
    opening: bool = False


class Conversations:
    """Finds the conversation of each request: by its history, else by the client's id or its summary."""

    def __init__(self) -> None:
        self.seen = 0
        # The latest comes last.
        self.kept: list[Conversation] = []

    def find(self, origin: Origin, chat: Chat) -> Conversation | None:
        """Find a request's conversation and change nothing, as for a request that is still running."""
        conversation, _ = self._find(origin, chat, HashedMessages(chat.messages))
        return conversation

    def place(self, origin: Origin, chat: Chat, now: float) -> Placed:
        history = HashedMessages(chat.messages)
        caller, purpose = origin.caller, origin.purpose
        conversation, link = self._find(origin, chat, history)
        if conversation is None:
            conversation = self._start(caller, _model_of(chat), now, self._kinship(caller, history))
        self.kept.remove(conversation)
        self.kept.append(conversation)
        conversation.updated = now

        outline = history.outline()
        if (
            purpose == "turn"
            and link is Link.NONE
            and _is_side_request(conversation, chat)
            and not origin.opens_with_summary
        ):
            purpose = "side"
        if purpose == "summary":
            conversation.awaits_summary = True
        if purpose != "turn":
            return Placed(conversation, purpose)

        compacted = _was_compacted(conversation, origin, history, link)
        if compacted:
            conversation.compactions += 1
        # With an id, a summary that comes into use later still finds its conversation.
        if compacted or caller.conversation_id is not None:
            conversation.awaits_summary = False
        conversation.own_turns += 1
        conversation.outline = outline
        conversation.model = _model_of(chat)
        conversation.tools = _tools_key(chat)
        return Placed(conversation, purpose, compacted, opening=outline.first_reply is None)

    def _find(self, origin: Origin, chat: Chat, history: HashedMessages) -> tuple[Conversation | None, Link]:
        caller, purpose = origin.caller, origin.purpose
        candidates = [known for known in reversed(self.kept) if known.caller == caller]
        if caller.conversation_id is None:
            model = _model_of(chat)
            candidates = [known for known in candidates if known.model == model]
        closest, link = _closest(candidates, history)
        # Only agents fork. Aider, which has no tools, rewrites the end of its history on every turn.
        may_fork = bool(chat.tools) and purpose == "turn" and link in (Link.NONE, Link.REVISES)
        if may_fork and _left_behind([closest] if closest and link else candidates, history):
            return None, Link.NONE
        if link:
            return closest, link

        summarised = purpose == "turn" and origin.opens_with_summary
        if summarised:
            candidates.sort(key=lambda known: not known.awaits_summary)
        for known in candidates:
            if purpose != "turn" or (summarised and known.awaits_summary):
                return known, Link.NONE
            if caller.conversation_id is not None and (summarised or not _is_subagent(known, chat, history)):
                return known, Link.NONE
        return None, Link.NONE

    def _kinship(self, caller: Caller, history: HashedMessages) -> str:
        main = replace(caller, agent_id=None)
        family = [known for known in self.kept if known.caller == main]
        if not caller.agent_id and (left := _left_behind(family, history)):
            return f"branch of #{left.number}"
        if caller.conversation_id is None or not family:
            return ""
        return f"{'subagent of' if caller.agent_id else 'beside'} #{min(known.number for known in family)}"

    def _start(self, caller: Caller, model: str, now: float, kinship: str) -> Conversation:
        if len(self.kept) >= KEPT_CONVERSATIONS:
            # A run of single requests must not push out the conversations that go on.
            single = [known for known in self.kept if known.tally.turns <= 1]
            self.kept.remove(single[0] if len(single) > KEPT_CONVERSATIONS // 2 else self.kept[0])
        self.seen += 1
        self.kept.append(Conversation(self.seen, caller, model, now, now, kinship))
        return self.kept[-1]


def _closest(candidates: list[Conversation], history: HashedMessages) -> tuple[Conversation | None, Link]:
    """Pick the conversation that this history follows most surely, and of those the longest."""
    closest = None
    best = (Link.NONE, 0)
    for known in candidates:
        if known.outline is None:
            continue
        rank = (known.outline.link_to(history), known.outline.length)
        if rank > best:
            closest = known
            best = rank
    return closest, best[0]


def _left_behind(candidates: list[Conversation], history: HashedMessages) -> Conversation | None:
    """Find the oldest conversation from which this history branches, by a fork or an edited message."""
    left = [
        known
        for known in candidates
        if known.outline and not known.awaits_summary and known.outline.is_left_by(history)
    ]
    return min(left, key=lambda known: known.number, default=None)


def _model_of(chat: Chat) -> str:
    return full_name(chat.model[:LONGEST_NAME])


def _is_side_request(conversation: Conversation, chat: Chat) -> bool:
    """True for a side request: one that has an agent's id, but not its tools."""
    return conversation.tools is not None and not chat.tools


def _is_subagent(conversation: Conversation, chat: Chat, history: HashedMessages) -> bool:
    """True for a subagent, which has its parent's id, and other tools or a task of its own."""
    if conversation.tools is None or not chat.tools:
        return False
    before = conversation.outline
    has_other_task = before is not None and not before.opens_like(history) and not conversation.awaits_summary
    return has_other_task or _tools_key(chat) != conversation.tools


def _tools_key(chat: Chat) -> int | None:
    return hash(tuple(map(tool_name, chat.tools))) if chat.tools else None


def _was_compacted(conversation: Conversation, origin: Origin, history: HashedMessages, link: Link) -> bool:
    before = conversation.outline
    if before is None or link >= Link.REVISES:
        return False
    # A history is also shorter after an edited message, but then it has lost its end.
    if len(history) < before.length * COMPACTED_SHARE and (link is Link.OVERLAPS or conversation.awaits_summary):
        return True
    return (conversation.awaits_summary or link is Link.NONE) and origin.opens_with_summary
