"""Decides on each call of a reply: pass it, mend it, or find fault with it."""

import json
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from versus_proxy.chat import Call, Chat, Json, Message, Tool, call_arguments, to_json, tool_name
from versus_proxy.chat.events import ToolCall
from versus_proxy.chat.messages import FREE_TEXT, LOGBOOK_TAG, MARKER_START, TOOL_SEARCH, strings_in
from versus_proxy.chat.repairs import MendKind, Repair
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.mending import REPEAT_NOTE
from versus_proxy.history.files import effect_of
from versus_proxy.history.steps import History
from versus_proxy.settings import Policy
from versus_proxy.settings.schema import CallRule, matches
from versus_proxy.settings.values import is_found
from versus_proxy.turn.faults import NOTHING_MORE, Fault
from versus_proxy.turn.names import meant_tool, tool_and_key
from versus_proxy.turn.notations import WrittenCall
from versus_proxy.turn.overwrites import FilesInView

if TYPE_CHECKING:
    from versus_proxy.turn.arguments import Misfit

ID_BYTES = 4
# What a correction may hold: so many characters of the call, so many misfits, and so many tools' names.
QUOTE_LIMIT = 300
MOST_MISFITS = 3
MOST_NAMES = 40

_OURS = re.compile(rf"{re.escape(MARKER_START)}[^\]\n]{{0,1000}}\]|</?{LOGBOOK_TAG}>")
_NUMBER = re.compile(r"\d[\d,]*")


@dataclass(frozen=True, slots=True)
class Accepted:
    call: Call
    repairs: list[Repair]


class CallJudge:
    """Withholds a call that would do damage or is forbidden. Any other fault is in the end the client's to judge."""

    def __init__(self, fitted: Fitted, policy: Policy, earlier: Iterable[Fault]) -> None:
        self._copies = Copies(fitted)
        self._files = FilesInView(fitted)
        self._fitted = fitted
        self._chat = fitted.request.chat
        self._policy = policy
        self._tools = {tool_name(tool): tool for tool in self._chat.tools}
        shown_in_full = {fault.tool for fault in earlier if fault.kind in ("missing_argument", "wrong_argument")}
        self._abridged = set(fitted.abridged) - shown_in_full

    def offered_name(self, name: str) -> str:
        """Return the offered tool that `name` means, or "" if there is none."""
        if name in self._fitted.request.hidden_tools:
            return ""
        return meant_tool(name, self._tools) or ""

    def is_offered(self, name: str) -> bool:
        return bool(self.offered_name(name) or tool_and_key(name, self._chat.tools))

    def judge(self, call: Call, *, strictly: bool = False) -> Accepted | Fault:
        """Accept a call, mended if need be, or name its fault. With `strictly`, any misfit is a fault."""
        if not self._policy.mends:
            return self._forbidden(call) or Accepted(call, [])
        parted = self._with_first_key_parted(call)
        if unwanted := self._unwanted(tool_name(parted)):
            return unwanted
        mended, fault = self._mended(parted, strictly)
        if parted is not call:
            mended.repairs.append(Repair("tool_name", tool_name(parted)))
        fault = self._forbidden(mended.call) or self._damaging(mended.call) or fault
        if fault and fault.remedy.if_it_stays != "notice":
            return replace(fault, original=ToolCall(call))
        return fault or mended

    def judge_written(self, written: WrittenCall, kind: MendKind) -> Accepted | Fault:
        """Judge a call that we found in text, and the server's parser didn't."""
        if written.ends_oddly and _may_be_cut_short(written):
            return Fault("unreadable_call", self.offered_name(written.name), original=NOTHING_MORE)
        verdict = self.judge(as_call(written), strictly=True)
        if isinstance(verdict, Fault):
            return verdict
        return Accepted(verdict.call, [*verdict.repairs, Repair(kind, tool_name(verdict.call))])

    def _with_first_key_parted(self, call: Call) -> Call:
        """GLM may run a tool's name and its first key together, which leaves that argument's key empty."""
        arguments = call_arguments(call)
        split = tool_and_key(tool_name(call), self._chat.tools) if "" in arguments else None
        if not split or split[1] in arguments:
            return call
        arguments = {key or split[1]: value for key, value in arguments.items()}
        return {**call, "function": {**call["function"], "name": split[0], "arguments": arguments}}

    def _unwanted(self, written_name: str) -> Fault | None:
        if self._chat.tool_choice == "none":
            return Fault("unwanted_call", detail="Answer in words.")
        name = self.offered_name(written_name)
        if not name and meant_tool(written_name, self._fitted.request.hidden_tools):
            return self._unknown(written_name)
        if self._chat.chosen_tools and name not in self._chat.chosen_tools:
            return Fault("unwanted_call", name, tool_choices(self._chat))
        return None

    def _unknown(self, written_name: str) -> Fault:
        detail = f"It was {written_name[:QUOTE_LIMIT]!r}. {tool_choices(self._chat)}"
        if search := self.offered_name(TOOL_SEARCH):
            detail += f" If it is a deferred tool, load it with {search} first."
        return Fault("unknown_tool", detail=detail)

    def _mended(self, call: Call, strictly: bool) -> tuple[Accepted, Fault | None]:
        """Mend the call as far as that is certain, and say what is still wrong with it."""
        # jsonschema is slow to import.
        from versus_proxy.turn.arguments import check_arguments, invented_arguments

        name = self.offered_name(tool_name(call))
        if not name:
            # Some clients describe their tools in the prompt, and leave it to the model's parser to find the calls.
            unknown = self._unknown(tool_name(call)) if self._tools else None
            return Accepted(call, []), unknown
        tool = self._tools[name]
        schema: object = tool["function"].get("parameters", {})
        if schema == FREE_TEXT and str(self._chat.translated_from).startswith("openai") and call_arguments(call):
            # The client gets the text alone, whatever the model called it.
            schema = {}
        checked = check_arguments(call_arguments(call), schema)
        misfits = [misfit for misfit in checked.misfits if misfit.grave or strictly or name in self._abridged]
        if name in self._abridged:
            misfits += invented_arguments(checked.arguments, tool)
        fault = self._misfit_fault(call, tool, misfits) if misfits else None

        repairs = [Repair("tool_name", name)] if name != tool_name(call) else []
        repairs += [Repair(kind, name) for kind in checked.mends]
        if repairs:
            call = {**call, "function": {**call["function"], "name": name, "arguments": checked.arguments}}
        return Accepted(call, repairs), fault

    def _misfit_fault(self, call: Call, tool: Tool, misfits: "list[Misfit]") -> Fault:
        name = tool_name(tool)
        problems = "; ".join(misfit.description for misfit in misfits[:MOST_MISFITS])
        detail = f"{_quoted(call)} The trouble: {problems}."
        if name in self._abridged:
            detail += f" The tool's full definition: {to_json(tool['function']).decode()}"
        is_missing = any(misfit.missing for misfit in misfits)
        return Fault("missing_argument" if is_missing else "wrong_argument", name, detail)

    def _forbidden(self, call: Call) -> Fault | None:
        name = tool_name(call)
        rule = broken_rule(self._policy.call_rules, name, call_arguments(call), self._fitted.request.history)
        if not rule:
            return None
        return Fault("blocked_call", self.offered_name(name), f"{_quoted(call)} Find another way.", rule.reason)

    def _damaging(self, call: Call) -> Fault | None:
        name = self.offered_name(tool_name(call))
        if self._copies.in_arguments(call_arguments(call)):
            return Fault("copied_call", name, "Such notes are never part of a file. Write all of the real text.")
        fault = self._files.blind_change(effect_of(tool_name(call), call_arguments(call)))
        return replace(fault, tool=name) if fault else None


def tool_choices(chat: Chat) -> str:
    """Tell the model which tools it may call."""
    names = list(dict.fromkeys(map(tool_name, chat.tools)))
    names = [name for name in names if name in chat.chosen_tools] if chat.chosen_tools else names
    if not names:
        return "Answer in words."
    return f"The tools are: {', '.join(names)}." if len(names) <= MOST_NAMES else "Use a name from your tools."


def as_call(written: WrittenCall) -> Call:
    return {
        "id": f"call_{secrets.token_hex(ID_BYTES)}",
        "function": {"index": 0, "name": written.name, "arguments": written.arguments},
    }


def _may_be_cut_short(written: WrittenCall) -> bool:
    """True if the last value may hold closing tags of its own, as a file or a command can."""
    last_value = next(reversed(written.arguments.values()), "")
    return len(last_value.split()) > 1 or bool(effect_of(written.name, written.arguments).edited)


def _quoted(call: Call) -> str:
    text = to_json(call_arguments(call)).decode()
    ellipsis = "…" if len(text) > QUOTE_LIMIT else ""
    return f"You passed {text[:QUOTE_LIMIT]}{ellipsis}."


def broken_rule(rules: Sequence[CallRule], name: str, arguments: Json, history: History) -> CallRule | None:
    rules = [rule for rule in rules if matches(name, rule.tools)]
    if not rules:
        return None
    # As JSON, a pattern can name an argument. On its own, a string has no escapes, and ^ and $ are its ends.
    texts = [json.dumps(arguments, ensure_ascii=False), *strings_in(arguments)]
    for rule in rules:
        if any(is_found(rule.pattern, text) for text in texts) and _is_in_force(rule, history):
            return rule
    return None


def _is_in_force(rule: CallRule, history: History) -> bool:
    if rule.while_pattern is None:
        return True
    actions = [action for step in history.steps for action in step.actions]
    answered = [action for action in actions if action.results and matches(action.tool, rule.while_tools)]
    return bool(answered) and is_found(rule.while_pattern, answered[-1].result.removesuffix(REPEAT_NOTE))


class Copies:
    """Tells a copy of one of our notes from text that the user or a file supplied."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted

    def in_arguments(self, arguments: Json) -> str:
        """Return the first copy of one of our notes in a call's arguments, or ""."""
        found = (match[0] for text in strings_in(arguments) for match in _OURS.finditer(text))
        return next(filter(self._is_copy, found), "")

    def _is_copy(self, found: str) -> bool:
        if self._was_supplied(found):
            return False
        # Work on a program that writes such notes needs new ones, but not those that stand in this prompt.
        return not self._was_supplied(MARKER_START) or _NUMBER.sub("", found) in self._notes_in_prompt

    def _was_supplied(self, text: str) -> bool:
        messages = self._fitted.request.original
        return _holds((message for message in messages if message.get("role") != "assistant"), text)

    @cached_property
    def _notes_in_prompt(self) -> set[str]:
        texts = [message.get("content", "") for message in self._fitted.chat.messages]
        notes = {note for text in texts for note in _OURS.findall(text)}
        return {_NUMBER.sub("", note) for note in notes if not self._was_supplied(note)}


def _holds(messages: Iterable[Message], text: str) -> bool:
    return any(text in message.get("content", "") for message in messages)
