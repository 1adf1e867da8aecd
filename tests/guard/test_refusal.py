import re

import pytest

from tests.conversations import agent_chat, chat, code, say
from tests.trim.helpers import assistant, user
from versus_proxy.chat import Chat
from versus_proxy.guard.decisions import Parts
from versus_proxy.guard.refusal import fixed_too_large
from versus_proxy.upstream.protocol import Window


@pytest.mark.parametrize(
    ("tokens", "shown"), [(1429, "over 1,428"), (2500, "over 2,499"), (504, "over 501"), (5001, "5,001")]
)
def test_no_figure_looks_like_a_status_that_clients_retry(tokens, shown):
    parts = Parts({"system": tokens, "tools": tokens}, {"bash": tokens})
    message = fixed_too_large(Chat(say("m")), tokens, tokens, parts, Window(4096, "assumed")).message
    assert f"needs {shown} tokens" in message and not re.search("429|500|502|503|504|524", message)


@pytest.mark.parametrize(
    ("settings", "options", "lever"),
    [
        ({"context_length": 2048}, {}, "--context-length"),
        ({"models": {"fake": {"context_length": 2048}}}, {}, "this model's window"),
        ({"context_length": 2048}, {"num_ctx": 1024}, "num_ctx in the client"),
    ],
)
async def test_the_way_out_names_what_set_the_window(fake_proxy, settings, options, lever):
    proxy = await fake_proxy(on_overflow="refuse", **settings)
    assert f"raise {lever}" in (await proxy.chat(agent_chat("fake", 9, options=options))).json["error"]


@pytest.mark.parametrize("on_overflow", ["trim", "refuse"])
async def test_a_message_that_is_too_large_by_itself_is_to_be_shortened(fake_proxy, on_overflow):
    proxy = await fake_proxy(on_overflow=on_overflow)
    reply = await proxy.chat(chat("fake", [user("hi"), assistant("Hello."), user(code(9000))]))
    assert "Shorten the message" in reply.json["error"] and "Compact" not in reply.json["error"]


async def test_a_history_that_is_too_large_is_to_be_compacted(fake_proxy):
    proxy = await fake_proxy(on_overflow="refuse")
    assert "Compact the conversation" in (await proxy.chat(agent_chat("fake", 30))).json["error"]
