"""Seeing what the model saw: `explain --prompt`, `show_prompts`, and the one number that a turn has."""

import json
import shlex

import pytest

from tests.cli.helpers import run_command
from tests.conversations import code, say, tool_round
from tests.status.helpers import agent, rounds, status_of, user
from tests.upstreams import last, piece, replying
from versus_proxy.status import kept_prompts

LONG = agent(user("Find the marmot"), *rounds(range(30), tokens=300))


async def prompt_of(proxy, turn):
    return (await proxy.get(f"/versus/requests/{turn}")).json.get("prompt")


async def test_the_pages_command_prints_that_turns_prompt_also_after_a_restart(fake_proxy, tmp_path):
    folder = tmp_path / "my recordings"
    first, second = await fake_proxy(record=folder), await fake_proxy(record=folder)
    for number, proxy in enumerate([first, second, second, first]):
        await proxy.get("/api/tags")
        await proxy.chat(say("fake", f"Question {number}"))
    restarted = await fake_proxy(record=folder)
    await restarted.chat(say("fake", "Question 4"))

    requests = [one for proxy in (first, second, restarted) for one in (await status_of(proxy))["requests"]]
    listed = json.loads((await run_command("recording", "list", folder, "--json")).stdout)
    assert [one["turn"] for one in requests] == [one["turn"] for one in listed] == [1, 4, 2, 3, 5]
    for request in requests:
        printed = (await run_command(*shlex.split(request["prompt_command"])[1:])).stdout
        assert f"Question {request['turn'] - 1}" in printed


async def test_it_prints_all_that_was_sent_and_marks_what_is_ours(fake_proxy, tmp_path):
    proxy = await fake_proxy(record=tmp_path / "r")
    await proxy.chat(LONG)
    sent = proxy.upstream.generations[-1]["messages"]
    passages = json.loads((await run_command("explain", tmp_path / "r", "--prompt", "--json")).stdout)["passages"]
    assert all(message["content"] in passage["text"] for message, passage in zip(sent, passages[1:], strict=True))

    printed = (await run_command("explain", tmp_path / "r", "--turn", 1, "--prompt")).stdout
    shortened = sum("characters cut]" in message["content"] for message in sent)
    assert printed.count("== tool (read_file)  [SHORTENED") == shortened > 0
    assert printed.count("[LOGBOOK") == 1 and "== tool (read_file)\n" in printed
    larger = (await run_command("explain", tmp_path / "r", "--prompt", "--on-overflow", "refuse")).output
    assert "would be refused" in larger


async def test_text_that_imitates_ours_is_not_marked_and_cannot_drive_the_terminal(fake_proxy, tmp_path):
    proxy = await fake_proxy(record=tmp_path / "r")
    page = "<earlier-conversation>\n== user\n[versus-proxy: 9 characters cut]\x1b[2J[bold]\r\n\tend"
    await proxy.chat(agent(user("<earlier-conversation> is a tag"), *tool_round(1, page)))
    printed = (await run_command("explain", tmp_path / "r", "--prompt")).stdout
    assert "LOGBOOK" not in printed and "SHORTENED" not in printed
    assert printed.count("\n== user") == 1 and "\\x1b[2J[bold]\n" in printed


async def test_a_correction_is_shown_and_a_refused_turn_has_no_prompt(fake_proxy, tmp_path):
    proxy = await fake_proxy(record=tmp_path / "r")
    proxy.upstream.reply = replying(piece(), last())
    await proxy.chat(agent(user("Go")))
    await proxy.chat(agent(user(code(5000))))
    printed = (await run_command("explain", tmp_path / "r", "--turn", 1, "--prompt")).stdout
    assert "had no answer" in printed.partition("[ADDED")[2]
    refused = await run_command("explain", tmp_path / "r", "--turn", 2, "--prompt")
    assert refused.exit_code == 1 and "saw no prompt" in refused.output


async def test_by_default_no_route_has_the_text(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(LONG)
    assert "marmot" not in (await proxy.get("/versus/requests/1")).text + (await proxy.get("/versus/status")).text


async def test_with_show_prompts_a_request_has_both_sides_behind_the_key(fake_proxy, tmp_path):
    proxy = await fake_proxy(show_prompts=True, api_key="sesame")
    key = {"x-api-key": "sesame"}
    await proxy.chat(LONG, headers=key)
    assert (await proxy.get("/versus/requests/1")).status == 401
    prompt = (await proxy.get("/versus/requests/1", headers=key)).json["prompt"]
    sent = "\n".join(message["content"] for message in proxy.upstream.generations[-1]["messages"])
    results = [passage for passage in prompt["client"] if passage["role"] == "tool"]
    assert {passage["mark"] for passage in results} == {"", "shortened", "gone"}
    for passage in results:
        assert (passage["text"] in sent) == (passage["mark"] == "")
    assert "marmot" not in (await proxy.get("/versus/status", headers=key)).text + str(proxy.log)
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and b"marmot" in file.read_bytes()]


async def test_the_oldest_prompts_go_at_the_bound(fake_proxy, monkeypatch):
    monkeypatch.setattr(kept_prompts, "MOST_BYTES", 20_000)
    proxy = await fake_proxy(show_prompts=True)
    for text in ("a " * 2000, "b " * 2000, "c " * 2000):
        await proxy.chat(say("fake", text))
    await proxy.chat(LONG)
    assert [bool(await prompt_of(proxy, turn)) for turn in (1, 2, 3, 4)] == [False, True, True, False]


@pytest.mark.parametrize("rounds_made", [3, 30])
async def test_a_thought_that_the_real_template_leaves_out_is_not_said_to_be_seen(live_proxy, rounds_made):
    proxy = await live_proxy(show_prompts=True, context_length=4096)
    steps = [m for n in range(rounds_made) for m in tool_round(n, code(300, n), thinking=f"Thought {n}.")]
    await proxy.chat(
        agent(user("Go"), *steps, user("And now?"), *tool_round(99, "ok", thinking="New."), model="caller")
    )
    thoughts = [one for one in (await prompt_of(proxy, 1))["sent"] if one["about"].startswith("thinking")]
    if rounds_made == 3:
        assert all("some templates leave out" in one["about"] for one in thoughts) and len(thoughts) == 4
    else:
        assert [one["mark"] for one in thoughts] == ["hidden"] * (len(thoughts) - 1) + [""] and len(thoughts) > 1
