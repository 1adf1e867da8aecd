import copy

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trim.helpers import filler, removed_count, size, trimmed

tokens = st.one_of(st.integers(1, 40), st.integers(40, 400), st.integers(400, 4000))
budgets = st.integers(300, 5000)


@st.composite
def histories(draw):
    messages = []
    for turn in range(draw(st.integers(1, 25))):
        kind = draw(st.sampled_from(["user", "user", "answer", "calls", "calls", "calls", "system"]))
        if kind == "system":
            messages.append({"role": "system", "content": filler(draw(st.integers(2, 150)), f"s{turn}")})
        elif kind == "user":
            images = {"images": ["AAAA"]} if draw(st.integers(0, 5)) == 0 else {}
            messages.append({"role": "user", "content": filler(draw(tokens), f"u{turn}"), **images})
        elif kind == "answer":
            messages.append({"role": "assistant", "content": filler(draw(tokens)), "thinking": filler(draw(tokens))})
        else:
            names = draw(st.lists(st.sampled_from(["read", "todowrite", "record_decision"]), min_size=1, max_size=3))
            calls = [
                {"id": f"{turn}.{i}", "function": {"name": name, "arguments": {"text": filler(draw(tokens))}}}
                for i, name in enumerate(names)
            ]
            messages.append({"role": "assistant", "content": "", "tool_calls": calls})
            messages += [{"role": "tool", "content": filler(draw(tokens)), "tool_call_id": c["id"]} for c in calls]
    return messages


def untouchable(messages):
    latest = next((message for message in reversed(messages) if message["role"] == "user"), None)
    return [message for message in messages if message["role"] == "system" or message is latest]


@settings(max_examples=300)
@given(histories(), budgets)
def test_any_history_fits_keeps_what_is_protected_and_orphans_nothing(messages, budget):
    before = copy.deepcopy(messages)
    result = trimmed(messages, budget)
    protected = untouchable(messages)
    assert messages == before
    assert size(result.messages) <= result.tokens
    assert [message for message in result.messages if message in protected] == protected

    # Markers take room too: one for each gap, and a stub of the newest call and of the first message.
    markers = 25 * (len(protected) + 2)
    if size(protected) + markers + 450 <= budget:
        assert result.tokens <= budget
    if size(protected) + markers <= budget + 700:
        assert result.tokens <= budget + 700

    calls = [call["id"] for message in result.messages for call in message.get("tool_calls", ())]
    assert calls == [message["tool_call_id"] for message in result.messages if message["role"] == "tool"]


@given(histories(), budgets)
def test_every_loss_is_marked(messages, budget):
    result = trimmed(messages, budget).messages
    gaps = removed_count(result)
    assert len(result) - len(gaps) + sum(gaps) == len(messages)
    assert all("[versus-proxy" in str(message) for message in result if message not in messages)


@given(histories(), budgets)
def test_a_turn_that_fits_beside_the_last_result_leaves_the_prefix_alone(messages, budget):
    earlier = trimmed(messages, budget)
    reply = {"role": "assistant", "content": "ok"}
    first_user = next((message for message in messages if message["role"] == "user"), None)
    if earlier.tokens + 10 <= budget and (first_user is None or first_user in earlier.messages):
        assert trimmed([*messages, reply], budget).messages == [*earlier.messages, reply]
