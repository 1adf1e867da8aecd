"""Applies the user's call rules."""

import json
from collections.abc import Iterator, Sequence

from versus_proxy.chat import Json, Message, tool_name
from versus_proxy.chat.messages import is_continuation
from versus_proxy.settings.call_rules import CallRule, is_found
from versus_proxy.settings.schema import matches


def broken_rule(rules: Sequence[CallRule], name: str, arguments: Json, history: list[Message]) -> CallRule | None:
    rules = [rule for rule in rules if matches(name, rule.tools)]
    if not rules:
        return None
    # As JSON, a pattern can name an argument. On its own, a string has no escapes, and ^ and $ are its ends.
    texts = [json.dumps(arguments, ensure_ascii=False), *_strings(arguments)]
    for rule in rules:
        if any(is_found(rule.pattern, text) for text in texts) and _is_in_force(rule, history):
            return rule
    return None


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for item in value.values():
            yield from _strings(item)
    elif isinstance(value, list):
        # Some shell tools take a command as a list of its words.
        yield " ".join(item for item in value if isinstance(item, str))
        for item in value:
            yield from _strings(item)


def _is_in_force(rule: CallRule, history: list[Message]) -> bool:
    if rule.while_pattern is None:
        return True
    results = [parts for name, parts in _results(history) if matches(name, rule.while_tools)]
    return bool(results) and is_found(rule.while_pattern, "".join(results[-1]))


def _results(history: list[Message]) -> list[tuple[str, list[str]]]:
    """Each result's tool and texts. Clients name the tool, or the call's id, or only keep the calls' order."""
    results: list[tuple[str, list[str]]] = []
    names_by_id: dict[str, str] = {}
    names_in_order: Iterator[str] = iter(())
    for message in history:
        if calls := message.get("tool_calls"):
            names_by_id = {call["id"]: tool_name(call) for call in calls if call.get("id")}
            names_in_order = map(tool_name, calls)
        if message.get("role") != "tool":
            continue
        if not (results and is_continuation(message)):
            next_in_order = next(names_in_order, "")
            name = message.get("tool_name") or names_by_id.get(message.get("tool_call_id", ""), next_in_order)
            results.append((name, []))
        results[-1][1].append(message.get("content", ""))
    return results
