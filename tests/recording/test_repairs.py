"""Repairs are recorded, listed, replayed and verified."""

import json
from dataclasses import replace

import pytest

from tests.cli.helpers import run_command
from tests.conversations import TOOLS, agent_chat, say
from tests.fixtures import post
from tests.recording.helpers import records, replayed, rewritten
from tests.upstreams import last, piece, replying, streamed
from versus_proxy.recording.record import Cut, Repair

ASKING = say("fake", "Read the README.", tools=TOOLS)
CALL = {"name": "read_file", "arguments": {"path": "README.md"}}
CALL_AS_TEXT = piece(f"<tool_call>{json.dumps(CALL)}</tool_call>")
UNKNOWN_CALL = piece(tool_calls=[{"function": {"name": "launch", "arguments": {}}}])
GOOD_CALL = piece(tool_calls=[{"function": CALL}])
SWALLOWED_CALL = piece() | {"logprobs": [{"token": CALL_AS_TEXT["message"]["content"], "logprob": 0}]}

# What each generation says, the repairs, and the ending.
TURNS = {
    "good": ([GOOD_CALL], [], "done"),
    "from text": ([CALL_AS_TEXT], ["call_from_text"], "done"),
    "from the tokens": ([SWALLOWED_CALL], ["call_from_parser"], "done"),
    "asked again": ([piece(), GOOD_CALL], ["empty_reply"], "done"),
    "given up": ([UNKNOWN_CALL] * 3, ["unknown_tool"] * 3, "botched"),
}


@pytest.fixture
def record_turn(fake_proxy, folder):
    async def record_turn(generations, body=ASKING, **settings):
        proxy = await fake_proxy(record=folder, **settings)
        said = iter(generations)
        proxy.upstream.reply = lambda request, _: streamed(request, next(said), last())
        return await proxy.chat(body)

    return record_turn


async def verified(path, *flags):
    return json.loads((await run_command("recording", "verify", path, "--json", *flags)).stdout)["turns"]


def calls_of(reply):
    return [call["function"]["name"] for call in reply.json["message"].get("tool_calls", ())]


@pytest.mark.parametrize(("generations", "repairs", "ending"), TURNS.values(), ids=TURNS)
async def test_a_turn_is_stored_verified_and_replayed(
    record_turn, folder, aiohttp_server, start_proxy, generations, repairs, ending
):
    reply = await record_turn(generations)
    (record,) = records(folder)
    assert [repair.kind for repair in record.repairs] == repairs
    assert (record.ending, len(record.upstream)) == (ending, len(generations))

    (check,) = await verified(folder)
    assert check["ran_again"] and check["changes"] == {}

    url = await replayed(aiohttp_server, folder)
    assert (await post(f"{url}/api/chat", ASKING)).text == reply.text
    again = await (await start_proxy(url)).chat(ASKING)
    assert (again.json["message"]["content"], calls_of(again)) == (reply.json["message"]["content"], calls_of(reply))


async def test_a_mended_history_is_stored_and_listed(record_turn, folder):
    body = agent_chat("fake", 1)
    body["messages"][1] = body["messages"][1] | {"images": ["aGk="]}
    await record_turn([CALL_AS_TEXT], body)
    (record,) = records(folder)
    assert record.decision.mended == [Repair("image_left_out")]
    assert record.repairs == [Repair("image_left_out"), Repair("call_from_text", "read_file")]
    assert "image_left_out 1, call_from_text 1" in (await run_command("recording", "list", folder)).output
    assert (await verified(folder))[0]["changes"] == {}


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        (CALL_AS_TEXT, ["repairs: none -> call_from_text (read_file)"]),
        (piece(), ["repairs: none -> empty_reply", "generations: 1 -> 2", "ending: done -> unknown"]),
    ],
)
async def test_verify_shows_what_repairs_would_have_done(record_turn, folder, tmp_path, said, shown):
    await record_turn([said], repair=False)
    assert (await run_command("recording", "verify", folder)).exit_code == 0
    (tmp_path / "repair.toml").write_text("repair = true")
    result = await run_command("recording", "verify", folder, "--config", tmp_path / "repair.toml")
    assert result.exit_code == 1 and [line.strip() for line in result.output.splitlines()[1:-1]] == shown


async def test_verify_runs_the_recorded_rules(record_turn, folder):
    await record_turn([GOOD_CALL] * 3, call_rules=[{"pattern": "README", "reason": "It is private."}])
    assert records(folder)[0].ending == "blocked"
    (check,) = await verified(folder)
    assert check["ran_again"] and check["changes"] == {}


async def test_verify_names_a_cut_that_has_moved(record_turn, folder, tmp_path):
    def moved(record):
        then = record.facts.first_decision
        outcome = replace(then, each_cut=[Cut("output", 99, "tool", None, 1200), *then.each_cut[1:]])
        return replace(record, facts=replace(record.facts, first_decision=outcome))

    await record_turn([GOOD_CALL], agent_chat("fake", 20))
    result = await run_command("recording", "verify", rewritten(*folder.glob("*.versus"), moved, tmp_path))
    assert "the first cut that differs: output, 1,200 tokens of message 99 -> " in result.output


async def test_abridged_tools_are_stored(record_turn, folder):
    wordy = {"description": "It does a thing. " * 120, "parameters": {"type": "object"}}
    tools = [{"type": "function", "function": {"name": f"tool{number}"} | wordy} for number in range(12)]
    await record_turn([piece("Hi")], say("fake", tools=tools))
    assert "tool0" in records(folder)[0].decision.abridged
    assert (await verified(folder))[0]["changes"] == {}


async def test_a_masked_reply_is_not_run_again(record_turn, folder):
    await record_turn([CALL_AS_TEXT], record_masks=r"README\.md")
    (check,) = await verified(folder)
    assert (check["ran_again"], check["skipped"], check["changes"]) == (False, None, {})


async def test_an_error_of_ollamas_is_run_again_and_a_lost_connection_is_not(fake_proxy, folder):
    async def dying(request, _):
        response = await streamed(request, piece("Half"))
        request.transport.close()
        return response

    proxy = await fake_proxy(record=folder)
    for proxy.upstream.reply in (replying({"error": "out of memory"}), dying):
        await proxy.chat(ASKING)
    assert [(check["ran_again"], check["changes"]) for check in await verified(folder)] == [(True, {}), (False, {})]
