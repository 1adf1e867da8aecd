"""A history as steps. A step is what one request added: a reply, its results, and what the user said next."""

import re
from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import cached_property

from versus_proxy.chat import Json, Message, call_arguments, tool_name
from versus_proxy.chat.messages import SYSTEM_ROLES, is_continuation
from versus_proxy.history import wordings
from versus_proxy.history.files import Effect, effect_of
from versus_proxy.history.summaries import asks_for_summary
from versus_proxy.history.wordings import Outcome, outcome_of, unwrap

_FENCE = re.compile(r"^```[\w-]*[ \t]*$", re.MULTILINE)


@dataclass(eq=False, slots=True)
class Entry:
    """One message, with its text split by who wrote it."""

    position: int
    message: Message
    role: str
    text: str
    # What the user typed. In a result or a reminder this is a guess, so the text must stay under that role.
    words: str = ""
    # What a tool gave.
    output: str = ""
    # What the client itself says.
    reminders: tuple[str, ...] = ()
    # A message that the user sent, as against one that only has the user's role.
    is_request: bool = False
    is_result: bool = False


@dataclass(eq=False)
class Action:
    """A call, or a command written as text, with the messages that answer it."""

    tool: str
    arguments: Json
    results: list[Entry] = field(default_factory=list)

    @property
    def result(self) -> str:
        return "\n".join([entry.output or entry.words for entry in self.results])

    @cached_property
    def outcome(self) -> Outcome:
        return outcome_of(self.result)

    @cached_property
    def effect(self) -> Effect:
        return effect_of(self.tool, self.arguments)


@dataclass(eq=False, slots=True)
class Step:
    entries: list[Entry] = field(default_factory=list)
    replies: list[Entry] = field(default_factory=list)
    actions: list[Action] = field(default_factory=list)
    requests: list[Entry] = field(default_factory=list)
    user_speaks: bool = False


class History:
    """A conversation's messages, and their one reading as steps. It travels with its request."""

    def __init__(self, messages: list[Message]) -> None:
        self.messages = messages
        self.asks_for_summary = asks_for_summary(messages)

    @cached_property
    def steps(self) -> list[Step]:
        """Read on first use, which most chats that fit never come to. Slow on a large history."""
        return _read_steps(self.messages)


def _read_steps(messages: list[Message]) -> list[Step]:
    """Group messages into steps. The first step is the opening: all before the first reply, if anything."""
    steps = [Step()]
    for position, message in enumerate(messages):
        step = steps[-1]
        entry = Entry(position, message, message.get("role", ""), message.get("content", ""))
        if entry.role != "assistant":
            _read_text(entry, after_result=bool(step.entries) and step.entries[-1].is_result)
        else:
            if not step.replies or step.entries[-1].role != "assistant":
                step = Step()
                steps.append(step)
            step.replies.append(entry)
        step.entries.append(entry)
        if entry.is_request:
            step.requests.append(entry)
        if entry.is_request or entry.words:
            step.user_speaks = True
    for step in steps:
        step.actions = _actions_of(step)
    return steps


def _read_text(entry: Entry, *, after_result: bool) -> None:
    if entry.role in SYSTEM_ROLES:
        text, entry.reminders = "", (entry.text,)
    else:
        unwrapped = unwrap(entry.text)
        text, entry.reminders = unwrapped.text, unwrapped.blocks
    has_images = bool(entry.message.get("images"))
    is_screenshot = has_images and after_result and not text
    if entry.role == "tool" or is_screenshot or wordings.is_output(text):
        entry.is_result = True
        start = wordings.start_of_users_words(text)
        entry.output = text[:start]
        entry.words = "" if start is None else text[start:].strip()
    elif wordings.is_instructions(text):
        entry.reminders += (text,)
    elif entry.role not in SYSTEM_ROLES and not wordings.is_ours(text):
        entry.words = text if text.strip() else ""
        entry.is_request = bool(entry.words) or has_images
    if entry.reminders:
        entry.words = "\n".join(filter(None, [entry.words, *filter(wordings.quotes_user, entry.reminders)]))


def _actions_of(step: Step) -> list[Action]:
    """Give each result its call: by id, else by the tool's name, else in order."""
    calls = [call for reply in step.replies for call in reply.message.get("tool_calls", ())]
    results = [entry for entry in step.entries if entry.is_result]
    if not calls:
        return [_written_command(step.replies[-1].text, results)] if step.replies and results else []
    actions = [Action(tool_name(call), call_arguments(call)) for call in calls]
    if len(actions) == 1:
        actions[0].results = results
        return actions
    by_id = {call["id"]: action for call, action in zip(calls, actions, strict=True) if call.get("id")}
    by_name: defaultdict[str, deque[Action]] = defaultdict(deque)
    for action in actions:
        by_name[action.tool].append(action)
    in_order = iter(actions)
    answered = actions[0]
    for entry in results:
        if not is_continuation(entry.message):
            next_in_order = next(in_order, answered)
            named = by_name[entry.message.get("tool_name", "")]
            next_named = named.popleft() if named else next_in_order
            answered = by_id.get(entry.message.get("tool_call_id", ""), next_named)
        answered.results.append(entry)
    return actions


def _written_command(reply: str, results: list[Entry]) -> Action:
    """Take the reply's code block as the command, for an agent that makes no tool calls."""
    fences = list(_FENCE.finditer(reply))
    if len(fences) < 2:
        return Action(results[0].message.get("tool_name", "a tool"), {}, results)
    return Action("command", {"command": reply[fences[0].end() : fences[-1].start()].strip()}, results)
