"""Tools that are never called, and thinking that takes most of the time."""

import re
import tomllib

import pytest

from tests.cli.helpers import run_command
from tests.conversations import TOOLS, code, tool, tool_round
from tests.status.helpers import agent, rounds, status_of, user
from tests.upstreams import last, piece, replying

LARGE = ["Workflow", "Bash", "mcp__web__open", "mcp__web__click", "mcp__db__query", "mcp__db__drop", 'odd["name"]']
OFFERED = [*TOOLS, *(tool(name, code(500, number)) for number, name in enumerate(LARGE))]
WORK = [user("Go"), *tool_round(0, "ok", "mcp__db__query"), *rounds(range(1, 6))]
large_prompt = replying(piece("Hi"), last(2500))


async def flags(proxy):
    return {flag["kind"]: flag for flag in (await status_of(proxy))["conversations"][0]["flags"]}


async def test_the_line_to_paste_hides_the_unused_tools_and_no_others(fake_proxy, tmp_path):
    proxy = await fake_proxy(context_length=4096 * 8, deny_tools=["old_*"])
    proxy.upstream.answers["/api/show"]["model_info"]["fake.context_length"] = 32768
    proxy.upstream.reply = large_prompt
    await proxy.chat(agent(*WORK, tools=OFFERED))
    line = re.search(r"`(.*)`", (await flags(proxy))["unused_tools"]["fix"])[1]
    assert '"old_*"' in line and '"mcp__web__*"' in line
    (config := tmp_path / "config.toml").write_text(f"port = {proxy.client.port}\nupstream = '{proxy.upstream_url}'")
    doctor = await run_command("doctor", "--config", config)
    assert line in doctor.stdout

    pasted = await fake_proxy(**tomllib.loads(line))
    pasted.upstream.reply = large_prompt
    await pasted.chat(agent(*WORK, tools=OFFERED))
    sent = [one["function"]["name"] for one in pasted.upstream.generations[-1]["tools"]]
    assert sent == ["read_file", "Bash", "mcp__db__query"] and not await flags(pasted)


async def test_no_tool_is_named_too_early_or_when_another_conversation_calls_it(fake_proxy):
    proxy = await fake_proxy(shrink_tools=False)
    proxy.upstream.reply = large_prompt
    tools = [*TOOLS, tool("Workflow", code(900))]
    await proxy.chat(agent(user("Go"), *rounds([1]), tools=tools))
    assert not await flags(proxy)
    await proxy.chat(agent(user("Go"), *rounds(range(1, 7)), tools=tools))
    assert "Workflow" in (await flags(proxy))["unused_tools"]["message"]
    await proxy.chat(agent(user("Another"), *tool_round(0, "ok", "Workflow"), tools=tools))
    await proxy.chat(agent(user("Go"), *rounds(range(1, 8)), tools=tools))
    assert not await flags(proxy)


@pytest.mark.parametrize(
    ("thought", "said", "reading", "is_flagged"), [(600, 20, 1, True), (600, 20, 40, False), (400, 600, 1, False)]
)
async def test_thinking_is_flagged_when_it_takes_most_of_the_time(fake_proxy, thought, said, reading, is_flagged):
    proxy = await fake_proxy()
    times = {"prompt_eval_duration": reading * 10**9, "eval_duration": 30 * 10**9}
    end = last(reply_tokens=thought + said) | times
    proxy.upstream.reply = replying(piece(thinking=code(thought)), piece(code(said)), end)
    for length in range(4):
        await proxy.chat(agent(user("Go"), *rounds(range(length))))
    found = await flags(proxy)
    assert list(found) == ["long_thinking"] * is_flagged
    if is_flagged:
        assert "thinking_budget = 300" in found["long_thinking"]["fix"]
