"""What `explain` lists beside the bars."""

import json

import pytest

from tests.cli.helpers import run_command
from tests.conversations import code, say, tool
from tests.dialects.requests import request
from tests.status.helpers import agent, rounds, status_of, user
from tests.upstreams import last, piece, replying


@pytest.fixture
def explain(tmp_path):
    async def run(proxy, body, *arguments):
        (path := tmp_path / "request.json").write_text(json.dumps(body))
        return (await run_command("explain", path, "--upstream", proxy.upstream_url, *arguments)).stdout

    return run


async def test_it_lists_the_cuts_that_the_page_does(fake_proxy, explain):
    proxy = await fake_proxy()
    body = agent(user(code(5000)), *rounds(range(5), tokens=400), user("Go on"))
    await proxy.chat(body)
    shown = (await status_of(proxy))["conversations"][0]["latest"]["cut_list"]
    listed = json.loads(await explain(proxy, body, "--json"))["cut_list"]
    assert len(listed) == len(shown) > 1 and all(any(cut.items() <= one.items() for one in shown) for cut in listed)
    lines = [" ".join(line.split()) for line in (await explain(proxy, body)).splitlines()]
    assert (
        f"1 {listed[0]['tokens']:,} A user's message: shortened, and lost its middle, with the user's own words"
        in lines
    )


async def test_it_names_abridged_tools(fake_proxy, explain):
    wordy = [tool(f"find{number}", "Finds a page. " + "It knows much. " * 80) for number in range(12)]
    text = await explain(await fake_proxy(), say("fake", tools=wordy))
    assert "tools shown in a shorter form: find" in text and "Nothing would be cut" not in text


async def test_a_recorded_turn_has_the_repairs_of_its_history_and_its_reply(fake_proxy, tmp_path):
    proxy = await fake_proxy(record=tmp_path / "recorded")
    proxy.upstream.reply = replying(
        piece(tool_calls=[{"function": {"name": "Read_File", "arguments": {"path": "a"}}}]), last()
    )
    await proxy.chat(agent(user("Look") | {"images": ["aGk="]}))
    found = json.loads((await run_command("explain", tmp_path / "recorded", "--json")).stdout)
    assert [(repair["kind"], repair["count"]) for repair in found["repairs"]] == [
        ("image_left_out", 1),
        ("tool_name", 1),
    ]
    assert "A misspelt tool name was corrected" in (await run_command("explain", tmp_path / "recorded")).stdout


@pytest.mark.parametrize(("length", "action"), [(1, "unguarded"), (20, "trim")])
async def test_a_request_that_offers_web_search_is_decided_as_in_serve(fake_proxy, explain, length, action):
    proxy = await fake_proxy(context_length="4k")
    path, body = request("anthropic", "fake", length, tools=[{"type": "web_search_20250305", "name": "web_search"}])
    assert (await proxy.post(path, body)).action == action
    text = await explain(proxy, body, "--context-length", "4k")
    assert ("would go unguarded" in text, "A trim would leave" in text) == (action == "unguarded", action == "trim")
