"""The trim as the guard runs it: with learned margins, and with a notice for the user."""

import re

import pytest

from tests.conversations import SYSTEM, TASK, TOOLS, agent_chat, chat, code, tool_round
from tests.scripted import ScriptedUpstream, guard_over
from tests.trim.helpers import assistant, filler, user
from versus_proxy.chat import Chat, marker
from versus_proxy.guard.fitting import Fitting
from versus_proxy.guard.sizing import Margin


@pytest.fixture
def guard(tmp_path):
    return guard_over(ScriptedUpstream(window=16384), tmp_path)


async def with_and_without(margin, guard, rounds):
    plain = await guard.fit(Chat(agent_chat("fake", rounds)))
    sizer = plain.sizer.with_margin(margin)
    return await Fitting(plain.request, sizer, plain.window, plain.budget, guard.settings).decide(), plain


async def test_a_small_miss_that_only_one_proxy_saw_changes_no_prompt(guard):
    for rounds in range(15, 55):
        wary, plain = await with_and_without(Margin(0.04, is_confirmed=True), guard, rounds)
        assert wary.chat.messages == plain.chat.messages
    assert plain.cuts and wary.size.tokens > plain.size.tokens


async def test_a_large_miss_only_adds_cuts_and_the_prompts_meet_again(guard):
    same = []
    for rounds in range(25, 55):
        wary, plain = await with_and_without(Margin(0.4, is_confirmed=True), guard, rounds)
        assert {cut.position for cut in plain.cuts} <= {cut.position for cut in wary.cuts}
        assert wary.room >= wary.budget.reserve / 2
        same.append(wary.chat.messages == plain.chat.messages)
    assert True in same[same.index(False) :]


async def test_the_user_is_told_once_that_an_instruction_was_cut(guard):
    messages = [SYSTEM, TASK, *(m for n in range(9) for m in (assistant("Go on."), user(filler(2000))))]
    first = await guard.fit(Chat(chat("fake", messages)))
    (notice,) = first.notices
    assert "your earlier messages were shortened" in notice and "16,384" in notice

    messages += [assistant(f"Done.\n\n{marker(notice)}"), user(filler(2000))]
    second = await guard.fit(Chat(chat("fake", messages)))
    assert any(cut.instruction for cut in second.cuts) and not second.notices


@pytest.mark.both_servers
async def test_a_system_prompt_that_does_not_fit_is_refused_with_its_true_size(live_proxy):
    proxy = await live_proxy()
    body = chat("talker", [{"role": "system", "content": " word" * 4650}, TASK])
    reply = await proxy.chat(body)
    size = int(re.search(r"system prompt needs ([\d,]+) tokens", reply.text)[1].replace(",", ""))
    assert reply.status == 400 and 4650 <= size < 4700


@pytest.mark.both_servers
async def test_a_document_that_the_server_alone_would_read_goes_whole(live_proxy):
    proxy = await live_proxy()
    messages = [user(" word" * 3650), assistant("It is a list."), user("How long is it?")]
    reply = await proxy.chat(chat("talker", messages))
    assert (reply.status, reply.action) == (200, "pass")


async def test_cutting_tool_traffic_needs_no_notice(guard):
    fitted = await guard.fit(Chat(agent_chat("fake", 40)))
    assert fitted.cuts and not fitted.notices


@pytest.mark.both_servers
async def test_the_notice_reaches_the_user_through_a_real_ollama(live_proxy):
    proxy = await live_proxy()
    messages = [SYSTEM, TASK, *(m for n in range(9) for m in (assistant("Go on."), user(code(500, n))))]
    told = (await proxy.chat(chat("talker", messages, tools=TOOLS))).json["message"]
    assert told["content"].startswith("Hello there.\n\n[versus-proxy: some of your earlier messages were shortened")
    again = await proxy.chat(chat("talker", [*messages, told, user(code(500))], tools=TOOLS))
    assert (again.action, again.json["message"]["content"]) == ("trim", "Hello there.")
    without_tools = await proxy.chat(chat("talker", messages))
    assert without_tools.json["message"]["content"] == "Hello there."
    assert without_tools.headers["X-Versus-Notice"].startswith("some of your earlier messages were shortened")


async def test_the_log_says_once_that_kept_state_found_no_room(fake_proxy):
    proxy = await fake_proxy()
    records = [m for n in range(40) for m in tool_round(n, "ok", "record_decision", {"text": code(200, n)})]
    for length in (-2, None):
        reply = await proxy.chat(chat("fake", [SYSTEM, TASK, *records[:length]]))
        assert "state=" in reply.headers["X-Versus-Cuts"]
    (line,) = proxy.logged("may not be able to fetch again")
    assert line["lost"] == "state:record_decision"
