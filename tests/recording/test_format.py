import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.cli.helpers import run_command
from tests.conversations import say
from tests.recording.helpers import records, rewritten
from versus_proxy.recording.converters import upgraded
from versus_proxy.recording.format import FRAME, Recording
from versus_proxy.recording.record import MASK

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


def test_version_1_is_read_as_made_by_a_proxy_that_mended_nothing():
    record = records(VERSION_1)[0]
    assert (record.version, record.repairs, record.interrupted) == (1, [], False)
    assert (record.facts.policy["repair"], record.facts.policy["shrink_tools"]) == (False, False)
    assert record.facts.policy["on_overflow"] == "trim"


@pytest.mark.parametrize(
    ("ending", "status", "said", "interrupted", "masked"),
    [
        ("done", 200, MASK, False, True),
        ("error", 400, "", False, False),
        ("error", 200, "", True, False),
        ("hang-up", 200, "", True, False),
    ],
)
def test_version_1_says_which_replies_are_not_whole(ending, status, said, interrupted, masked):
    sent = {"response": {"chunks": [[0, said]]}}
    record = upgraded({"ending": ending, "response": {"status": status}, "upstream": [sent], "facts": None}, 1)
    assert (record["interrupted"], record["upstream"][0]["masked"]) == (interrupted, masked)


def test_a_record_of_version_1_is_the_same_after_it_was_stored_again(tmp_path):
    copy = rewritten(VERSION_1, lambda record: record, tmp_path)
    assert copy.read_bytes().startswith(b'{"format":"versus-proxy-recording","version":2}\n')
    assert records(copy) == records(VERSION_1)


@settings(max_examples=150)
@given(at=st.integers(frame_ends()[0], len(DATA) - 1), flip=st.integers(0, 255))
def test_damage_gives_up_only_the_end(tmp_path_factory, at, flip):
    path = tmp_path_factory.getbasetemp() / "damaged.versus"
    path.write_bytes(DATA[:at] + (bytes([DATA[at] ^ flip]) + DATA[at + 1 :] if flip else b""))
    recording = Recording(path)
    assert list(recording) == records(VERSION_1)[: sum(end <= at for end in frame_ends()[1:])]
    assert bool(recording.damage) == (bool(flip) or at not in frame_ends())
    assert bool(recording.unfinished) == (not flip and at not in frame_ends())


@pytest.mark.parametrize("offset", [0, 2, 5, 20], ids=["length", "length by little", "checksum", "data"])
async def test_verify_fails_on_damage_in_the_middle(tmp_path, offset):
    shutil.copytree(VERSION_1.parent, tmp_path / "r")
    damaged = bytearray(DATA)
    damaged[frame_ends()[1] + offset] ^= 1
    (tmp_path / "r" / VERSION_1.name).write_bytes(damaged)
    result = await run_command("recording", "verify", tmp_path / "r", "--json")
    assert result.exit_code == 1 and "is damaged after 1 exchanges" in result.stderr
    assert json.loads(result.stdout)["damaged"] == [str(tmp_path / "r" / VERSION_1.name)]


async def test_verify_only_warns_of_an_end_that_a_crash_cut_off(fake_proxy, tmp_path):
    proxy = await fake_proxy(record=tmp_path / "r")
    for text in "ab":
        await proxy.chat(say("fake", text))
    (file,) = (tmp_path / "r").glob("*.versus")
    file.write_bytes(file.read_bytes()[:-5])
    result = await run_command("recording", "verify", file)
    assert result.exit_code == 0 and "is unfinished after 1 exchanges" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (DATA.replace(b'"version":1', b'"version":3'), "upgrade versus-proxy"),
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
