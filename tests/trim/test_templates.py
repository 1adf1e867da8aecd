"""A real Ollama takes every trimmed history that it would have taken whole."""

import pytest

from tests.conversations import SYSTEM, TASK, TOOLS, chat, code, tool_round
from tests.fixtures import post
from tests.lab.models import OLDEST_OLLAMA, Recipe
from tests.trim.helpers import assistant, user

# Like Mistral's: apart from calls and their results, the user and the assistant must take turns.
TAKING_TURNS = """{%- set turn = namespace(of='user') %}
{%- for m in messages %}
  {%- if m.role in ['user', 'assistant'] and not m.tool_calls %}
    {%- if m.role != turn.of %}{{ raise_exception('out of turn') }}{% endif %}
    {%- set turn.of = 'assistant' if m.role == 'user' else 'user' %}
  {%- endif %}
{%- endfor %}
{{- bos_token }}{% if tools %}Tools: {{ tools | tojson }}{% endif %}{% for m in messages %}<{{ m.role }}>
{{ m.content }}{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}<|eot_id|>
{% endfor %}{% if add_generation_prompt %}<assistant>
{% endif %}"""


def exchanges(count, steps, **more):
    messages = [SYSTEM]
    for number in range(count):
        messages.append(user(f"Task {number}."))
        for step in range(number * steps, (number + 1) * steps):
            messages += tool_round(step, code(300, step), **more)
        messages.append(assistant(code(200, number)))
    return messages[:-1]


def pastes(count):
    return [SYSTEM, TASK, *(m for n in range(count) for m in (assistant("Go on."), user(code(150, n))))]


async def test_a_template_that_demands_alternating_roles_takes_a_trimmed_history(ollama, live_proxy):
    if ollama.version < OLDEST_OLLAMA["jinja"]:
        pytest.skip("this Ollama runs no Jinja templates")
    ollama.add("strict", Recipe("llama-bpe", "", jinja=TAKING_TURNS))
    out_of_turn = chat("strict", [TASK, *tool_round(0, "Read."), TASK], options={"num_predict": 1})
    assert "out of turn" in (await post(f"{ollama.url}/api/chat", out_of_turn)).text

    proxy = await live_proxy()
    for messages in (exchanges(1, 40), exchanges(12, 3), exchanges(30, 0), pastes(80)):
        reply = await proxy.chat(chat("strict", messages, tools=TOOLS, options={"num_predict": 1}))
        assert (reply.status, reply.action) == (200, "trim")
        assert "<earlier-conversation>" in str(proxy.upstream.generations[-1]["messages"])


FINDING = "The discount loses a cent, because each line is rounded."


@pytest.mark.both_servers
@pytest.mark.parametrize("later", [[], [assistant("Done."), user("Go on.")]])
@pytest.mark.parametrize("think", [True, False])
async def test_a_finding_is_in_the_real_prompt_whether_or_not_the_template_shows_its_thought(live_proxy, later, think):
    proxy = await live_proxy()
    messages = [SYSTEM, TASK]
    for number in range(16):
        thought = f"{code(60, -number)}\n{FINDING} ({number})"
        messages += tool_round(number, code(400, number), thinking=thought)
    prompt = await proxy.prompt(chat("caller", messages + later, tools=TOOLS, think=think))
    counts = [prompt.count(f"{FINDING} ({number})") for number in range(16)]
    # Without thinking, the newest is quoted only at the next cut.
    assert "</earlier-conversation>" in prompt and max(counts) == 1 and sum(counts[-4:]) >= (3 if think else 2)


async def test_qwen_sees_no_emptied_thought_and_no_further_user_message(live_proxy):
    proxy = await live_proxy()
    prompt = await proxy.prompt(chat("caller", exchanges(2, 30, thinking="I need one more file."), tools=TOOLS))
    steps = prompt.rpartition("</earlier-conversation>")[2]
    assert "Task 1." in prompt and steps.count("I need one more file.") == steps.count("<tool_call>") >= 3
    assert steps.count("<|im_start|>user") == steps.count("<|im_start|>user\n<tool_response>")
