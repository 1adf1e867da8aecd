"""More tools than the window can hold."""

from itertools import pairwise

import pytest

from tests.conversations import SYSTEM, TASK, TOOLS, chat, code, say, tool, tool_round
from tests.scripted import ScriptedUpstream, guard_over, prompt_of, quarters
from versus_proxy.chat import Chat, tool_name
from versus_proxy.guard.abridging import NOTE, ToolForm, in_form

BUDGET = 28672


def described(name):
    about = {"type": "string", "description": "What this argument means, at some length. " * 3}
    made = tool(name, f"Does {name}, e.g. twice. " + "More is said of it here. " * 12, owner=about)
    made["function"]["parameters"]["properties"] |= {"page": about, "sort": about | {"enum": ["up", "down"]}}
    return made


def server(name, count):
    return [described(f"mcp__{name}__do{number}") for number in range(count)]


MANY = [*TOOLS, *server("small", 4), *server("large", 110), *server("middle", 40)]


def rounds(count, name=lambda number: "read_file"):
    return [SYSTEM, TASK, *(m for n in range(count) for m in tool_round(n, code(600, n), name(n)))]


@pytest.fixture
def guard(tmp_path):
    return guard_over(ScriptedUpstream(window=32768), tmp_path)


def test_each_form_keeps_less():
    brief, required, none, bare = (in_form(described("x"), form)["function"] for form in list(ToolForm)[1:])
    text = {"type": "string"}
    assert brief["description"] == "Does x, e.g. twice."
    assert brief["parameters"]["properties"] == {"owner": text, "page": text, "sort": text | {"enum": ["up", "down"]}}
    assert required["parameters"] == {"type": "object", "required": ["owner"], "properties": {"owner": text}}
    assert (none["description"], none["parameters"]["properties"]) == (brief["description"], {})
    assert (bare["name"], bare["description"]) == ("x", "")


async def test_tools_shrink_to_half_of_the_budget_the_largest_server_first(guard):
    fitted = await guard.fit(Chat(chat("fake", rounds(0), tools=MANY)))
    assert (fitted.action, fitted.cuts, fitted.request.chat.tools) == ("trim", (), MANY)
    assert BUDGET / 3 < quarters(prompt_of(fitted.chat)) <= 0.5 * BUDGET + 30 < BUDGET < fitted.untrimmed
    assert list(map(tool_name, fitted.chat.tools)) == list(map(tool_name, MANY))
    assert fitted.chat.tools[0] == MANY[0] and sum("large" in name for name in fitted.abridged) == 110
    assert str(fitted.chat.tools).count(NOTE) == 1


@pytest.mark.parametrize(("count", "window", "is_early"), [(48, 32768, True), (30, 32768, False), (48, 65536, False)])
async def test_in_a_small_window_rare_tools_are_brief_from_the_first_turn(tmp_path, count, window, is_early):
    own = [described(name) for name in ("Read", "Bash", "Skill", "ScheduleWakeup", "mcp__versus__get_phase_state")]
    tools = [*own, *server("large", count)]
    guard = guard_over(ScriptedUpstream(window=window), tmp_path)
    fitted = await guard.fit(Chat(chat("fake", rounds(0), tools=tools)))
    assert (fitted.action, bool(fitted.abridged)) == ("trim" if is_early else "pass", is_early)
    assert [one in fitted.chat.tools for one in (*own[:3], own[4])] == [True] * 4
    if is_early:
        assert 0.3 * BUDGET < quarters(prompt_of(fitted.chat)) < 0.35 * BUDGET < fitted.untrimmed < 0.5 * BUDGET
        assert all(len(one["function"]["parameters"]["properties"]) == 3 for one in fitted.chat.tools)
        assert (await guard.with_settings(on_overflow="observe").fit(fitted.request.chat)).would is None


async def test_few_tools_stay_whole_in_a_long_history(guard):
    fitted = await guard.fit(Chat(chat("fake", rounds(60), tools=MANY[:30])))
    assert fitted.cuts and (fitted.abridged, fitted.chat.tools) == ((), MANY[:30])


@pytest.mark.parametrize("settings", [{"shrink_tools": False}, {"on_overflow": "refuse"}])
async def test_it_can_be_turned_off(guard, settings):
    refusal = await guard.with_settings(**settings).fit(Chat(chat("fake", rounds(0), tools=MANY)))
    assert refusal.error.code == "fixed_prompt_too_large"


@pytest.mark.parametrize("tools", [MANY, MANY[:60], MANY[:100]], ids=len)
async def test_the_tools_never_change_in_a_conversation(guard, tools):
    history = rounds(70, lambda number: f"mcp__large__do{number // 10}")
    turns = [await guard.fit(Chat(chat("fake", history[:end], tools=tools))) for end in range(2, len(history), 4)]
    assert turns[0].abridged and turns[-1].cuts
    assert all(one.chat.tools == after.chat.tools for one, after in pairwise(turns))
    assert all(quarters(prompt_of(one.chat)) <= min(one.size.tokens, BUDGET) for one in turns)


async def test_the_room_that_brief_tools_give_is_used(guard):
    history = rounds(90)
    turns = [await guard.fit(Chat(chat("fake", history[:end], tools=MANY))) for end in range(2, len(history), 2)]
    before_cuts = [one for one, after in pairwise(turns) if one.cuts != after.cuts]
    assert len(before_cuts) > 2 and all(one.size.tokens > BUDGET - 1000 for one in before_cuts)


async def test_a_real_ollama_runs_three_windows_of_tools(live_proxy):
    proxy = await live_proxy(context_length="8k")
    body = say("caller", tools=[*TOOLS, *server("large", 60), *server("middle", 40)])
    assert (await proxy.post("/versus/count", body)).json["prompt_tokens"] > 2 * 8192
    reply = await proxy.chat(body)
    assert (reply.action, tool_name(reply.json["message"]["tool_calls"][0])) == ("trim", "read_file")
    prompt = await proxy.prompt(body)
    assert all(f'"{tool_name(one)}"' in prompt for one in body["tools"])
    assert proxy.logged("chat")[0]["tokens"] <= int(reply.headers["X-Versus-Prompt-Tokens"]) <= 6144
