"""The agent's state, which outlives other history: the results and calls that the settings name."""

import json

from versus_proxy.chat import Call, call_arguments, tool_name
from versus_proxy.chat.messages import is_continuation
from versus_proxy.settings import Policy
from versus_proxy.settings.schema import matches
from versus_proxy.trim.groups import SYSTEM_ROLES, Entry, Kind, MessageGroup

# An argument that picks what to fetch is no longer than this. A longer one is content.
LONGEST_SELECTOR = 80


class State:
    """Knows which calls and messages hold the current state, and which held an earlier one."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        # For each kept tool, the newest call with each set of arguments.
        self._newest: dict[str, dict[str, Call]] = {}
        # By the identity of each call, since a dict can't be a key.
        self._kept: set[int] = set()
        self._outdated: set[int] = set()
        self._newest_system: Entry | None = None
        # The user's words that stand in a step, such as an answer to a question.
        self._words: set[Entry] = set()
        # The groups of which anything was ever kept. They are few, which spares a look at the others.
        self._holders: set[MessageGroup] = set()

    def note(self, group: MessageGroup) -> None:
        for entry in group.entries:
            if entry.kind is Kind.REMINDER and (entry.role in SYSTEM_ROLES or is_continuation(entry.original)):
                self._newest_system = entry
            if entry.kind is Kind.WORDS and not group.is_turn:
                self._words.add(entry)
            if entry.call:
                self._note_result(entry, entry.call)
            if self.keeps(entry):
                self._holders.add(group)

    def keeps_call(self, call: Call) -> bool:
        return id(call) in self._kept

    def keeps(self, entry: Entry) -> bool:
        """Whether this is a kept call's result, the user's words in a step, or the newest later system message."""
        return entry is self._newest_system or entry in self._words or id(entry.call) in self._kept

    def tokens_in(self, step: MessageGroup) -> int:
        """What this step's kept messages take; 0 if it has none."""
        if step not in self._holders:
            return 0
        kept = [entry for entry in step.entries if self.keeps(entry)]
        if any(id(entry.call) in self._kept for entry in kept):
            kept += step.of_kind(Kind.REPLY)
        return sum(entry.tokens for entry in kept)

    def only_records(self, step: MessageGroup) -> bool:
        """Whether all that is kept of it is the arguments of its calls."""
        kept = (entry for entry in step.entries if self.keeps(entry))
        return all(entry.call and matches(tool_name(entry.call), self._policy.keep_arguments) for entry in kept)

    def is_outdated(self, call: Call | None) -> bool:
        return id(call) in self._outdated

    def _note_result(self, result: Entry, call: Call) -> None:
        name = tool_name(call)
        is_answer = result.kind is Kind.WORDS and not result.quotes_user
        if is_answer or matches(name, self._policy.keep_arguments):
            self._kept.add(id(call))
        elif matches(name, self._policy.keep_results):
            self._keep_newest(call, _selector(call))
        for reset in self._policy.keep_resets:
            if matches(name, reset.tools) and reset.succeeded(result.text):
                self._release(reset.releases)
                self._keep_newest(call, "")

    def _keep_newest(self, call: Call, selector: str) -> None:
        newest = self._newest.setdefault(tool_name(call), {})
        if selector in newest and newest[selector] is not call:
            self._outdate(newest[selector])
        newest[selector] = call
        self._kept.add(id(call))

    def _release(self, globs: tuple[str, ...]) -> None:
        for name in [name for name in self._newest if matches(name, globs)]:
            for call in self._newest.pop(name).values():
                self._outdate(call)

    def _outdate(self, call: Call) -> None:
        self._kept.discard(id(call))
        self._outdated.add(id(call))


def _selector(call: Call) -> str:
    """What a call asks for. Calls that carry content, such as a to-do list, all write the same thing."""
    arguments = {name: value for name, value in call_arguments(call).items() if value is not None}
    if any(isinstance(value, list | dict) or len(str(value)) > LONGEST_SELECTOR for value in arguments.values()):
        return ""
    # Models write 2 and "2" alike.
    return json.dumps({name: str(value) for name, value in arguments.items()}, sort_keys=True)
