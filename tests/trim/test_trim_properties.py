"""The trim's rules, on seeded histories of every shape."""

import copy
import random
from dataclasses import replace
from itertools import pairwise

import pytest

from tests.trim.helpers import (
    COSTS,
    Quarters,
    assistant,
    filler,
    reminder,
    requests,
    rounds,
    size,
    source,
    system,
    text_of,
    trimmed,
    user,
)
from versus_proxy.chat.messages import as_continuation
from versus_proxy.trim import Limits
from versus_proxy.trim.walk import LEAST_ROOM

CASES = 100
UNCHANGED = "File unchanged since last read."
TOOLS = ["look", "look", "change", "run", "todowrite", "record_decision", "ask_user"]


class Writer:
    """Writes one history. A tidy one has roles that a strict template takes."""

    def __init__(self, seed, *, tidy=False, longest_words=3000, thinks=True, tools=TOOLS):
        self.chance = random.Random(seed)
        self.tidy = tidy
        self.longest_words = longest_words
        self.thinks = thinks
        self.tools = tools
        self.count = 0
        self.budget = self.chance.randint(1500, 8000)
        self.messages = [system(self.text(200))]
        for _ in range(self.chance.randint(1, 10)):
            self.messages += self.exchange()
        if not tools or self.chance.random() < 0.5:
            self.messages += self.turn()
        else:
            self.messages += [*self.turn(), *self.step()]

    def text(self, longest=4000):
        self.count += 1
        largest = min(longest, self.chance.choice([40, 400, 4000]))
        return filler(self.chance.randint(3, largest), f"t{self.count}")

    def sometimes(self):
        return self.chance.random() < 0.2

    def exchange(self):
        messages = self.turn()
        for _ in range(self.chance.randint(0, 6) if self.tools else 0):
            messages += self.step()
        if self.tidy or not self.sometimes():
            messages.append(self.reply())
        return messages

    def turn(self):
        words = self.text(self.longest_words)
        messages = [user(reminder(self.text(60)) + words if self.sometimes() else words)]
        if self.sometimes() and not self.tidy:
            messages.append(user(self.text(self.longest_words)))
        return messages

    def reply(self):
        message = assistant(self.text() + self.chance.choice(["", "```"]))
        if self.thinks and self.sometimes():
            message["thinking"] = self.text()
        elif self.thinks and self.sometimes():
            message["content"] = f"<think>{self.text()}</think>{message['content']}"
        return message

    def step(self):
        calls, results = [], []
        for _ in range(self.chance.choice([1, 1, 1, 2, 5])):
            name, file = self.chance.choice(self.tools), f"f{self.chance.randint(1, 4)}"
            arguments, output = {"text": self.text()}, self.text(40 if name == "ask_user" else 4000)
            if name == "look":
                arguments = {"path": f"{file}.py"}
                output = UNCHANGED if self.sometimes() else source(file, self.chance.randint(5, 200))
            elif name == "change":
                arguments = {"path": f"{file}.py", "old": source(file, 5), "new": self.text(400)}
            calls.append({"id": f"c{self.count}", "function": {"name": name, "arguments": arguments}})
            results.append({"role": "tool", "content": output, "tool_call_id": f"c{self.count}"})
        if self.thinks and self.sometimes():
            results[0]["images"] = ["AAAA"]
        message = self.reply() if self.sometimes() else assistant("")
        if self.sometimes() and not self.tidy:
            note = self.text(200)
            wrapped = as_continuation(user(reminder(note)))
            results.append(self.chance.choice([system(note), wrapped, user(f"<tool_response>{note}</tool_response>")]))
        return [message | {"tool_calls": calls}, *results]


def cases(**shape):
    for seed in range(CASES):
        writer = Writer(seed, **shape)
        yield writer.messages, writer.budget


def is_typed(message):
    return message["role"] == "user" and not message["content"].endswith(">")


def latest_turn(messages):
    end = max(place for place, message in enumerate(messages) if is_typed(message)) + 1
    start = end
    while is_typed(messages[start - 1]):
        start -= 1
    return messages[start:end]


def ids(messages):
    calls = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    return calls, [message["tool_call_id"] for message in messages if message["role"] == "tool"]


def test_any_history_fits_keeps_what_is_protected_and_orphans_nothing():
    for messages, budget in cases():
        before = copy.deepcopy(messages)
        result = trimmed(messages, budget)
        assert messages == before and trimmed(before, budget) == result
        assert size(result.messages) <= result.tokens
        protected = [messages[0], *latest_turn(messages)]
        assert result.messages[0] == messages[0]
        assert all(message["content"].rpartition(">")[2] in text_of(result) for message in latest_turn(messages))

        opening = [message for message in messages[:3] if "<system-reminder>" in message["content"]]
        if size(protected + opening) + LEAST_ROOM <= budget:
            assert result.tokens <= budget

        calls, answered = ids(result.messages)
        assert calls == answered


def test_each_message_of_the_models_is_sent_as_it_wrote_it_or_not_at_all():
    def without_thinking(message):
        return message | {"thinking": "", "content": message["content"].rpartition("</think>")[2]}

    for tools in (TOOLS, []):
        for messages, budget in cases(tools=tools):
            written = [message for message in messages if message["role"] == "assistant"]
            sent = [message for message in trimmed(messages, budget).messages if message["role"] == "assistant"]
            in_order = map(without_thinking, written)
            assert all(without_thinking(message) in in_order for message in sent)
            assert not any("versus-proxy" in str(message) for message in sent)


def test_every_changed_file_is_named():
    for messages, budget in cases(longest_words=100):
        calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
        sent = text_of(trimmed(messages, budget))
        assert all(call["arguments"]["path"] in sent for call in calls if call["name"] == "change")


def test_the_users_words_stay_whole_while_they_are_within_their_share():
    checked = 0
    for messages, budget in cases(longest_words=300, tools=[tool for tool in TOOLS if tool != "ask_user"]):
        typed = [message for message in messages if is_typed(message)]
        if size(typed) + 25 * len(typed) < (budget - size(messages[:2])) / 3:
            result = trimmed(messages, budget)
            checked += bool(result.cuts)
            assert not any(cut.instruction for cut in result.cuts)
            sent = text_of(result)
            assert all(message["content"].rpartition(">")[2] in sent for message in typed)
    assert checked > CASES / 3


def test_every_lost_instruction_is_reported():
    for messages, budget in cases():
        result = trimmed(messages, budget)
        sent = text_of(result)
        reported = {cut.position for cut in result.cuts if cut.instruction}
        for position, message in enumerate(messages):
            if is_typed(message):
                assert (message["content"].rpartition(">")[2] not in sent) == (position in reported)


@pytest.mark.parametrize("tools", [TOOLS, []])
def test_roles_that_alternate_still_do(tools):
    for messages, budget in cases(tidy=True, tools=tools):
        sent = trimmed(messages, budget).messages
        speakers = [m["role"] for m in sent[1:] if m["role"] != "tool" and "tool_calls" not in m]
        assert set(speakers[::2]) == {"user"} and set(speakers[1::2]) <= {"assistant"}
        neighbours = set(pairwise(message["role"] for message in sent))
        assert not neighbours & {("tool", "user"), ("assistant", "assistant"), ("user", "tool")}


def test_the_users_words_keep_their_order():
    for messages, budget in cases(longest_words=100):
        sent = text_of(trimmed(messages, budget))
        places = [sent.find(message["content"].rpartition(">")[2]) for message in messages if is_typed(message)]
        assert [place for place in places if place >= 0] == sorted(place for place in places if place >= 0)


def test_the_prompt_only_grows_until_the_next_cut():
    for seed in range(CASES // 5):
        writer = Writer(seed, longest_words=300)
        earlier, length = trimmed(writer.messages[:1], writer.budget), 1
        for request in requests(writer.messages):
            result = trimmed(request, writer.budget)
            if result.settled != len(request):
                assert result.settled == earlier.settled
                assert result.messages[: len(earlier.messages)] == earlier.messages
                assert len(result.messages) - len(earlier.messages) == len(request) - length
            earlier, length = result, len(request)


def test_tighter_limits_only_add_cuts():
    for messages, budget in cases(longest_words=300):
        usual = trimmed(messages, budget)
        tighter = Limits(budget * 7 // 10, budget * 7 // 10 + 700)
        result = trimmed(messages, budget, tighter=tighter)
        assert {cut.position for cut in usual.cuts} <= {cut.position for cut in result.cuts}
        assert result == usual or usual.tokens > tighter.budget
        assert result.tokens <= max(tighter.budget, 2000)


class Tally(Quarters):
    """Counts the work that the trim asks of a tokenizer."""

    def __init__(self):
        self.texts = 0

    def count(self, text):
        self.texts += 1
        return super().count(text)


@pytest.mark.parametrize(
    "piece",
    [
        lambda n: rounds(1, start=n),
        lambda n: [assistant("Done."), user(f"Rule {n}.")],
        lambda n: [assistant("```ls```"), user(filler(200))],
        lambda n: [*rounds(1, 5, start=n, name="get_decisions"), system("Mind the time.")],
        lambda n: rounds(1, 5, start=n, name="ask_user"),
    ],
)
def test_the_work_grows_no_faster_than_the_history(piece):
    def work(count):
        tally = Tally()
        messages = [user("Begin."), *(message for n in range(count) for message in piece(n))]
        assert trimmed(messages, 2000, costs=replace(COSTS, counter=tally)).tokens <= 2000
        return tally.texts

    assert work(1200) - work(900) < 1.25 * (work(600) - work(300))
