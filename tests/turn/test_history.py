"""Histories that Ollama would reject or read badly, and what the model gets in their place."""

import pytest

from tests.conversations import SYSTEM, TASK, chat, tool_round
from tests.dialects.requests import request
from tests.fixtures import post, rendered
from tests.lab.models import Recipe
from tests.turn.helpers import reply
from tests.upstreams import piece
from versus_proxy.guard.mending import IN_PLACE

HI = reply(piece("Hi"))
LATE = {"role": "system", "content": "Never push."}
REMINDER = "<system-reminder>\nNever push.\n</system-reminder>"
SAID = {"role": "assistant", "content": "Done."}
STRICT_JINJA = """{% for m in messages %}{% if m.role == 'system' and not loop.first %}
{{ raise_exception('System message must be at the beginning.') }}{% endif %}
{% if (loop.index0 % 2 == 1) != (m.role == 'user') and messages[0].role == 'system' %}
{{ raise_exception('Roles must alternate.') }}{% endif %}<{{ m.role }}>{{ m.content }}{% endfor %}<assistant>"""
STRICT = {"template": STRICT_JINJA}
HOISTING = (
    'TEMPLATE """{{ .System }}{{ range .Messages }}{{ if ne .Role "system" }}{{ .Content }}{{ end }}{{ end }}"""\n'
)
# A renderer for each start of a name that we take to write a system message in place.
RENDERERS = ["qwen3.5", "ornith", "qwen3-vl-instruct", "gemma4", "glm-4.7", "nemotron-3-nano", "cohere", "laguna"]
RENDERERS += ["poolside-v1", "glimmer"]


async def sent(run, messages, facts, **settings):
    return (await run(chat("fake", messages), HI, facts=facts, **settings)).sent[0].messages


@pytest.mark.parametrize("role", ["system", "developer"])
async def test_a_late_instruction_stays_where_it_stands(run, role):
    messages = [SYSTEM, TASK, SAID, LATE | {"role": role}, TASK]
    assert await sent(run, messages, {"renderer": "qwen3.5"}) == [SYSTEM, TASK, SAID, LATE, TASK]
    reminder = {"role": "user", "content": REMINDER}
    assert await sent(run, messages, {"renderer": "qwen3-coder"}) == [SYSTEM, TASK, SAID, reminder, TASK]
    assert await sent(run, messages, {"renderer": "qwen3-coder"}, repair=False) == messages


async def test_on_a_strict_template_roles_still_alternate_and_a_call_keeps_its_result(run):
    asked, result = tool_round(1, "Text.")
    assert await sent(run, [SYSTEM, TASK, LATE, asked, LATE, result, SAID, LATE, TASK], STRICT) == [
        SYSTEM,
        TASK | {"content": f"{TASK['content']}\n\n{REMINDER}"},
        asked,
        result | {"content": f"Text.\n\n{REMINDER}"},
        SAID,
        TASK | {"content": f"{REMINDER}\n\n{TASK['content']}"},
    ]


@pytest.mark.parametrize(
    ("facts", "added"),
    [
        (STRICT, True),
        ({"renderer": "qwen3.8"}, True),
        ({"renderer": "qwen3.5"}, False),
        ({"template": "{{ . }}"}, False),
    ],
)
async def test_a_user_message_is_added_only_for_a_template_that_needs_one(run, facts, added):
    roles = [message["role"] for message in await sent(run, [SYSTEM, SAID], facts)]
    assert roles == (["system", "user", "assistant"] if added else ["system", "assistant"])


async def test_an_image_is_replaced_by_a_marker_only_for_a_model_that_cannot_see(run):
    messages = [TASK | {"images": ["AAAA"]}]
    assert await sent(run, messages, {"capabilities": ["completion", "vision"]}) == messages
    (blind,) = await sent(run, messages, {"capabilities": ["completion"]})
    assert "images" not in blind and blind["content"].startswith(f"{TASK['content']}\n[versus-proxy: an image")


@pytest.mark.parametrize("dialect", ["native", "chat", "responses", "anthropic"])
async def test_an_old_call_with_broken_arguments_is_marked_and_the_chat_goes_on(fake_proxy, dialect):
    path, body = request("chat" if dialect == "native" else dialect, "fake", 1)
    if dialect == "responses":
        body["input"][2]["arguments"] = '{"path": "a'
    elif dialect == "anthropic":
        body["messages"][1]["content"][-1]["input"] = '{"path": "a'
    else:
        body["messages"][2]["tool_calls"][0]["function"]["arguments"] = '{"path": "a'
    proxy = await fake_proxy(profiles={"plain": {"repair": False}})
    path = "/api/chat" if dialect == "native" else path
    assert (await proxy.post(path, body)).status == 200
    (call,) = proxy.upstream.generations[0]["messages"][2]["tool_calls"]
    assert call["function"]["arguments"]["[versus-proxy: these arguments could not be read]"] == '{"path": "a'
    refused = await proxy.post(f"/p/plain{path}", body)
    assert refused.status == 400 and "is not valid JSON" in refused.text


async def test_an_unknown_responses_item_is_marked_whatever_its_fields_hold(fake_proxy):
    proxy = await fake_proxy()
    path, body = request("responses", "fake")
    body["input"].append({"type": "computer_call_output", "call_id": "c", "output": {"type": "computer_screenshot"}})
    assert (await proxy.post(path, body)).status == 200
    assert "computer_call_output item" in proxy.upstream.generations[0]["messages"][-1]["content"]


@pytest.mark.parametrize("dialect", ["anthropic", "chat"])
async def test_a_header_line_that_changes_on_each_request_does_not_reach_the_model(fake_proxy, dialect):
    proxy = await fake_proxy()
    header = "x-anthropic-billing-header: cc_version=2.1; cch=1f3a;"
    path, body = request(dialect, "fake")
    if dialect == "anthropic":
        body["system"] = [{"type": "text", "text": text} for text in (header, SYSTEM["content"])]
    else:
        body["messages"][0]["content"] = f"{header}\n{SYSTEM['content']}"
    await proxy.post(path, body)
    assert proxy.upstream.generations[0]["messages"][0] == SYSTEM


async def test_with_real_templates_a_late_instruction_is_read_after_what_came_before_it(ollama, live_proxy):
    ollama.needs((0, 20), "run these renderers")
    assert all(any(name.startswith(start) for name in RENDERERS) for start in IN_PLACE)
    ollama.add("hoisting", Recipe("own", HOISTING))
    models = ["hoisting"]
    for renderer in [*RENDERERS, "qwen3-coder", "qwen3.8", "deepseek3.1", "olmo3"]:
        ollama.create(f"as-{renderer}", "hoisting", renderer=renderer)
        models.append(f"as-{renderer}")
    proxy = await live_proxy()
    for model in models:
        body = chat(model, [SYSTEM, TASK, SAID, LATE, {"role": "user", "content": "Go on."}], _debug_render_only=True)
        answer = await proxy.chat(body)
        ollama.delete(model)
        if "unknown renderer" not in answer.text:
            assert rendered(answer).find("Done.") < rendered(answer).find("Never push."), model


async def test_a_strict_jinja_template_rejects_the_history_alone_and_runs_it_through_the_proxy(ollama, live_proxy):
    ollama.needs((0, 30), "render with Jinja")
    ollama.add("strict", Recipe("own", "", ("Hi",), jinja=STRICT_JINJA))
    proxy = await live_proxy()
    for messages in ([SYSTEM, TASK, LATE], [SYSTEM, SAID, TASK]):
        assert (await post(f"{ollama.url}/api/chat", chat("strict", messages))).status >= 400
        assert (await proxy.chat(chat("strict", messages))).json["message"]["content"] == "Hi"
