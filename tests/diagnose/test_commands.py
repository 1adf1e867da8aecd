"""explain and pin."""

import json

import pytest

from tests.cli.helpers import run_command
from tests.conversations import TOOLS, agent_chat, code, say, tool
from tests.dialects.requests import PATHS, request
from tests.fixtures import post
from tests.recording.helpers import SHIPPED, records
from versus_proxy.cli import demo

SERVED = [*TOOLS, tool("mcp__docs__find", code(200)), tool("mcp__docs__open")]


@pytest.mark.parametrize("dialect", ["native", *PATHS])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_explain_reads_a_request_in_any_dialect(ollama, tmp_path, dialect, encoding):
    body = (
        agent_chat("caller", 9) | {"tools": SERVED}
        if dialect == "native"
        else request(dialect, "caller", 9, tools=SERVED)[1]
    )
    (path := tmp_path / "request.json").write_text(json.dumps(body), encoding)
    found = json.loads((await run_command("explain", path, "--upstream", ollama.url, "--json")).stdout)
    assert (found["action"], found["count"], sum(found["parts"].values())) == ("trim", "exact", found["prompt_tokens"])
    assert found["servers"]["mcp__docs__*"] > 200 and found["parts"]["results"] > 5000 > found["parts_after"]["results"]


async def test_explain_a_recorded_turn():
    text = (await run_command("explain", SHIPPED / "trimmed.versus")).output
    assert "results" in text and "█" in text and "A result of read_file: gone" in text
    first = (await run_command("explain", SHIPPED / "trimmed.versus", "--turn", "1")).output
    assert (
        f"{records(SHIPPED / 'trimmed.versus')[0].prompt_tokens:,} tokens (exact)" in first and "Nothing would" in first
    )
    assert "would be refused" in (await run_command("explain", SHIPPED / "refused.versus")).output
    assert json.loads((await run_command("explain", demo.FOLDER, "--json")).stdout)["action"] == "trim"
    assert "the recording has 1" in (await run_command("explain", SHIPPED / "wall.versus", "--turn", "5")).output


@pytest.mark.parametrize(
    ("text", "cause"), [("", "Expecting value"), ("{}\n{}", "Extra data"), ("[]", "must be an object")]
)
async def test_explain_names_what_is_wrong_with_a_file(tmp_path, text, cause):
    (path := tmp_path / "request.json").write_text(text)
    result = await run_command("explain", path)
    assert result.exit_code == 1 and cause in result.output


async def test_pin_bakes_the_window_and_samplers_in_and_leaves_the_original(ollama, tmp_path):
    (config := tmp_path / "versus.toml").write_text("[models.talker]\nrepeat_penalty = 1.25")
    before = ollama.call("/api/show", {"model": "talker"})["parameters"]
    command = ["pin", "talker", "--upstream", ollama.url, "--config", config]
    assert "--context-length" in (await run_command(*command)).output
    assert "Created talker-cx8k" in (await run_command(*command, "--context-length", "8k")).output

    baked = ollama.call("/api/show", {"model": "talker-cx8k"})["parameters"].split()
    assert "1.25" in baked and "8192" in baked
    assert sorted(ollama.call("/api/show", {"model": "talker"})["parameters"].split()) == sorted(before.split())
    direct = await post(f"{ollama.url}/v1/chat/completions", say("talker-cx8k", code(5000)))
    assert direct.json["usage"]["prompt_tokens"] > 4096

    ollama.create("talker-cx8k", "spm")
    assert "has other weights" in (await run_command(*command, "--context-length", "8k")).output
    ollama.delete("talker-cx8k")
