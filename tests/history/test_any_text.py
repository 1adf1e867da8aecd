"""Telling a client's wrappers from what the user typed, on good input and on any."""

import random

import pytest

from tests.trim.helpers import assistant, reminder, size, trimmed, user
from versus_proxy.history.wordings import unwrap

TAGS = ["system-reminder", "tool_response", "tool_result", "context", "userRequest", "environment_details", "think"]
PIECES = [
    *(f"<{slash}{tag}{end}" for tag in TAGS for slash in ("", "/") for end in (">", ">", "")),
    *("typed", " ", "\n", "<", "\ud83d", "\0", "İ", "the user said:", "unchanged", "Ok.", "```", "a/b.py", "x" * 400),
]


def noise(chance):
    return "".join(chance.choices(PIECES, k=chance.randint(0, 12)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{reminder('a')}\n{reminder('b')} Fix it. {reminder('c')}\n", "Fix it."),
        (reminder("a") * 3, ""),
        (f"Why does {reminder('a')} show up?", f"Why does {reminder('a')} show up?"),
        ("<system-reminder>never closed", "<system-reminder>never closed"),
        (reminder("a") + "<system-reminder>never closed", "<system-reminder>never closed"),
    ],
)
def test_only_whole_blocks_at_the_edges_are_wrappers(text, words):
    assert unwrap(text).text == words


def test_unwrapping_any_text_gives_a_part_of_it():
    chance = random.Random(1)
    for _ in range(5000):
        text = noise(chance)
        assert unwrap(text).text in text
        assert "mine" in unwrap(f"mine{text}").text


@pytest.mark.parametrize("block", [reminder("a"), "<system-reminder>", "</system-reminder>", "<tool_response>\n"])
def test_megabytes_of_tags_are_trimmed(block):
    messages = [user("Begin."), assistant("Yes."), user(block * 100_000), assistant("Yes."), user("Go on.")]
    assert trimmed(messages, 2000).tokens <= 2000


def test_any_history_of_any_roles_is_trimmed_to_a_size_that_is_true():
    chance = random.Random(2)
    values = [None, 7, [], {"a": ["x" * 900]}, ["x" * 900]]

    def call():
        arguments = {noise(chance)[:5]: chance.choice([noise(chance), *values]) for _ in range(chance.randint(0, 3))}
        name = chance.choice(["", "look", "ask_user", "todowrite", "advance_phase"])
        return {"id": chance.choice("ab"), "function": chance.choice([{}, {"name": name, "arguments": arguments}])}

    def message():
        role = chance.choice(["user", "assistant", "tool", "user", "assistant", "tool", "system", "developer", "odd"])
        fields = {"role": role, "content": noise(chance), "thinking": noise(chance), "images": ["A"]}
        fields |= {"tool_calls": [call() for _ in range(chance.randint(0, 2))], "tool_call_id": chance.choice("abc")}
        usual = {"role": 0.98, "content": 0.9}
        return {key: value for key, value in fields.items() if chance.random() < usual.get(key, 0.3)}

    for _ in range(600):
        messages = [message() for _ in range(chance.randint(0, 25))]
        result = trimmed(messages, chance.randint(1, 2000))
        assert size(result.messages) <= result.tokens
        assert result.cuts or result.messages == messages
