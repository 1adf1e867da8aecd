import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cli.helpers import run_command
from tests.recording.helpers import records
from versus_proxy.recording.format import FRAME, Recording

# Written by the first release. It is never recorded again.
VERSION_1 = Path(__file__).with_name("version-1") / "fitting.versus"
DATA = VERSION_1.read_bytes()


def frame_ends():
    ends = [DATA.index(b"\n") + 1]
    while ends[-1] < len(DATA):
        ends.append(ends[-1] + FRAME.size + FRAME.unpack_from(DATA, ends[-1])[0])
    return ends


def test_a_file_of_version_1_opens_whole():
    first, *_, third = opened = records(VERSION_1)
    assert [record.decision.action for record in opened] == ["pass"] * 3
    assert first.request.body["messages"] == [{"role": "user", "content": "Read the README."}]
    assert "I will read it now." in third.response.text and third.facts.window.tokens == 4096
    assert Recording(VERSION_1).vocabulary(first.facts.vocabulary)["tokenizer.ggml.pre"] == "qwen2"


@settings(max_examples=150)
@given(at=st.integers(frame_ends()[0], len(DATA) - 1), flip=st.integers(0, 255))
def test_damage_gives_up_only_the_end(tmp_path_factory, at, flip):
    path = tmp_path_factory.getbasetemp() / "damaged.versus"
    path.write_bytes(DATA[:at] + (bytes([DATA[at] ^ flip]) + DATA[at + 1 :] if flip else b""))
    recording = Recording(path)
    assert list(recording) == records(VERSION_1)[: sum(end <= at for end in frame_ends()[1:])]
    assert bool(recording.damage) == (bool(flip) or at not in frame_ends())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DATA.replace(b'"version":1', b'"version":2'), "upgrade versus-proxy"),
        (b'{"model": "a"}', "is not a versus-proxy recording"),
        (b"\xff\x00binary", "is not a versus-proxy recording"),
    ],
    ids=["newer", "json", "binary"],
)
@pytest.mark.parametrize(
    "command", [["recording", "list"], ["recording", "export"], ["recording", "verify"], ["replay"]]
)
async def test_a_file_that_cannot_be_read_says_why(tmp_path, command, content, message):
    (tmp_path / "a.versus").write_bytes(content)
    result = await run_command(*command, tmp_path)
    assert result.exit_code == 1 and message in result.output


async def test_export_prints_what_is_whole_and_warns_of_the_rest(tmp_path):
    (tmp_path / "cut.versus").write_bytes(DATA[:-5])
    result = await run_command("recording", "export", tmp_path)
    assert [json.loads(line)["dialect"] for line in result.stdout.splitlines()] == ["ollama"] * 2
    assert "after 2 exchanges" in result.stderr


async def test_a_missing_vocabulary_is_named(tmp_path):
    (tmp_path / "alone.versus").write_bytes(DATA)
    result = await run_command("recording", "verify", tmp_path)
    assert result.exit_code == 1 and "json.zst is missing" in result.output
