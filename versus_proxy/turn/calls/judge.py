"""Decides on each call of a reply: pass it, mend it, or find fault with it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from versus_proxy.chat import Call, Json, Tool, call_arguments, to_json, tool_name
from versus_proxy.chat.messages import FREE_TEXT
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.history import mends
from versus_proxy.guard.repeats import worn_out_calls
from versus_proxy.settings import Policy
from versus_proxy.turn.calls.arguments import Misfit, check_arguments
from versus_proxy.turn.calls.names import meant_tool
from versus_proxy.turn.calls.rules import broken_rule
from versus_proxy.turn.faults import Fault

# What a correction may hold: so many characters of the call, so many misfits, and so many tools' names.
QUOTE_LIMIT = 300
MOST_MISFITS = 3
MOST_NAMES = 40


@dataclass(frozen=True, slots=True)
class Accepted:
    call: Call
    repairs: list[Repair]


class CallJudge:
    """Holds calls to the request's tools and demands, and to the user's rules."""

    def __init__(self, fitted: Fitted, policy: Policy, earlier: Iterable[Fault]) -> None:
        self._chat = fitted.asked
        self._policy = policy
        self._tools = {tool_name(tool): tool for tool in self._chat.tools}
        shown_in_full = {fault.tool for fault in earlier if fault.kind in ("missing_argument", "wrong_argument")}
        self._abridged = set(fitted.abridged) - shown_in_full

    def offered_name(self, name: str) -> str:
        """The tool that is meant, or "" if there is none."""
        if name in self._chat.hidden_tools:
            return ""
        return meant_tool(name, self._tools) or ""

    def judge(self, call: Call, *, rescued: bool = False) -> Accepted | Fault:
        """A call that Ollama didn't itself find is `rescued`, and must fit its schema in every point."""
        # Some clients describe their tools in the prompt, and leave it to the model's parser to find the calls.
        knows_tools = self._tools or self._chat.hidden_tools or self._chat.tool_choice == "none"
        verdict = self._mended(call, rescued) if mends(self._policy) and knows_tools else Accepted(call, [])
        if isinstance(verdict, Fault):
            return verdict
        return self._objection(verdict.call) or verdict

    def _mended(self, call: Call, rescued: bool) -> Accepted | Fault:
        if self._chat.tool_choice == "none":
            return Fault("unwanted_call", detail="Answer in words.")
        name = self.offered_name(tool_name(call))
        if not name:
            return Fault("unknown_tool", detail=f"It was {tool_name(call)[:QUOTE_LIMIT]!r}. {self.choices()}")
        if self._chat.chosen_tools and name not in self._chat.chosen_tools:
            return Fault("unwanted_call", name, self.choices())

        tool = self._tools[name]
        schema: object = tool["function"].get("parameters", {})
        if schema == FREE_TEXT and self._chat.translated_from == "openai-responses" and call_arguments(call):
            # The client gets the text alone, whatever the model called it.
            schema = {}
        checked = check_arguments(call_arguments(call), schema)
        misfits = [misfit for misfit in checked.misfits if misfit.grave or rescued or name in self._abridged]
        if name in self._abridged:
            misfits += _invented(checked.arguments, tool)
        if misfits:
            return self._misfit_fault(call, tool, misfits)

        repairs = [Repair("tool_name", name)] if name != tool_name(call) else []
        if checked.converted:
            repairs.append(Repair("argument_type", name))
        if repairs:
            call = {**call, "function": {**call["function"], "name": name, "arguments": checked.arguments}}
        return Accepted(call, repairs)

    def choices(self) -> str:
        names = [name for name in self._tools if name in (self._chat.chosen_tools or self._tools)]
        if not names:
            return "Answer in words."
        return f"The tools are: {', '.join(names)}." if len(names) <= MOST_NAMES else "Use a name from your tools."

    def _misfit_fault(self, call: Call, tool: Tool, misfits: list[Misfit]) -> Fault:
        name = tool_name(tool)
        problems = "; ".join(misfit.description for misfit in misfits[:MOST_MISFITS])
        detail = f"{_quoted(call)} The trouble: {problems}."
        if name in self._abridged:
            detail += f" The tool's full definition: {to_json(tool['function']).decode()}"
        is_missing = any(misfit.missing for misfit in misfits)
        return Fault("missing_argument" if is_missing else "wrong_argument", name, detail)

    def _objection(self, call: Call) -> Fault | None:
        name = tool_name(call)
        known_name = name if name in self._tools else ""
        if rule := broken_rule(self._policy.call_rules, name, call_arguments(call), self._chat.clients_messages):
            return Fault("blocked_call", known_name, f"{_quoted(call)} Find another way.", rule.reason)
        if (name, call_arguments(call)) in self._worn_out:
            return Fault("repeated_call", known_name)
        return None

    @cached_property
    def _worn_out(self) -> list[tuple[str, Json]]:
        stops_repeats = self._policy.stop_loops and mends(self._policy)
        return worn_out_calls(self._chat.clients_messages) if stops_repeats else []


def _invented(arguments: Json, tool: Tool) -> list[Misfit]:
    """A model that wasn't shown the optional arguments guesses their names, and most schemas let any name pass."""
    schema = tool["function"].get("parameters") or {}
    known = schema.get("properties")
    if not known or schema.get("additionalProperties"):
        return []
    unknown = [key for key in arguments if key not in known]
    return [Misfit(f"there is no argument {key[:QUOTE_LIMIT]!r}", missing=False, grave=False) for key in unknown]


def _quoted(call: Call) -> str:
    text = to_json(call_arguments(call)).decode()
    ellipsis = "…" if len(text) > QUOTE_LIMIT else ""
    return f"You passed {text[:QUOTE_LIMIT]}{ellipsis}."
