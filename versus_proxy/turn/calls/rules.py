"""Applies the user's call rules."""

import json
from collections.abc import Sequence

from versus_proxy.chat import Json, Message
from versus_proxy.chat.messages import strings_in
from versus_proxy.history.steps import read_steps
from versus_proxy.settings.call_rules import CallRule, is_found
from versus_proxy.settings.schema import matches


def broken_rule(rules: Sequence[CallRule], name: str, arguments: Json, history: list[Message]) -> CallRule | None:
    rules = [rule for rule in rules if matches(name, rule.tools)]
    if not rules:
        return None
    # As JSON, a pattern can name an argument. On its own, a string has no escapes, and ^ and $ are its ends.
    texts = [json.dumps(arguments, ensure_ascii=False), *strings_in(arguments)]
    for rule in rules:
        if any(is_found(rule.pattern, text) for text in texts) and _is_in_force(rule, history):
            return rule
    return None


def _is_in_force(rule: CallRule, history: list[Message]) -> bool:
    if rule.while_pattern is None:
        return True
    actions = [action for step in read_steps(history) for action in step.actions]
    answered = [action for action in actions if action.results and matches(action.tool, rule.while_tools)]
    return bool(answered) and is_found(rule.while_pattern, answered[-1].result)
