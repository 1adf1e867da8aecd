"""What users stored with a release opens whole. The files beside this one are never written again."""

import gzip
import json
import shutil
from dataclasses import astuple
from pathlib import Path

import pytest

from tests.cli.helpers import run_command
from tests.conversations import code, say
from tests.fixtures import post
from tests.recording.helpers import records, replayed
from versus_proxy.recording.format import Recording, record_json
from versus_proxy.server.log import make_logger
from versus_proxy.settings import load_settings
from versus_proxy.state import StateFolder
from versus_proxy.testing import recorded_ollama

RELEASES = ["3fdc259", "9035328"]
RECORDED_BY = [*RELEASES, "cf9b580"]
RELEASE = Path(__file__).with_name(RELEASES[0])
STATE_KEYS = {
    "windows": "http://127.0.0.1:11434",
    "corrections": "f00d 0.24.0 None",
    "verdicts": "f00d",
    "checkpoints": "http://127.0.0.1:11434 f00d",
    "commands": "uses",
}


def lost(then, now, where="it"):
    """The places where `now` lacks or changes something of `then`. It may hold more keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [place for key in then for place in lost(then[key], now.get(key, KeyError), f"{where}.{key}")]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [place for i, pair in enumerate(zip(then, now, strict=True)) for place in lost(*pair, f"{where}[{i}]")]
    return [] if then == now else [where]


def test_the_comparison_notices_a_loss():
    assert lost({"a": [{"b": 1, "c": None}]}, {"a": [{"b": 2}], "d": 3}) == ["it.a[0].b", "it.a[0].c"]


@pytest.mark.parametrize("release", RECORDED_BY)
def test_a_recording_holds_all_that_its_release_exported(release):
    exported = gzip.decompress((RELEASE.with_name(release) / "recording.jsonl.gz").read_bytes()).splitlines()
    recording = Recording(RELEASE.with_name(release) / "recording")
    today = [json.loads(record_json(record)) for record in recording]
    assert len(today) > 10 and recording.damage == {}
    assert lost([json.loads(line) for line in exported], today) == []


async def test_a_recording_can_be_decided_again():
    result = await run_command("recording", "verify", RELEASE / "recording", "--json")
    turns = json.loads(result.stdout)["turns"]
    assert len(turns) == 24 and sum(bool(turn["skipped"]) for turn in turns) == 1
    assert [turn["changes"] for turn in turns if {"error", "action", "window", "budget"} & turn["changes"].keys()] == []


@pytest.mark.parametrize("release", RECORDED_BY)
@pytest.mark.parametrize("name", ["trimmed", "anthropic"])
async def test_todays_proxy_finds_ollamas_side_of_every_turn(aiohttp_server, start_proxy, tmp_path, release, name):
    path = RELEASE.with_name(release) / f"recording/{name}.versus"
    proxy = await start_proxy(await replayed(aiohttp_server, path), record=tmp_path / "again")
    for record in records(path):
        assert (await proxy.post(record.request.path, record.request.body)).status == 200
    then, now = ([record.upstream[-1].response.text for record in records(one)] for one in (path, tmp_path / "again"))
    assert now == then


@pytest.mark.parametrize("release", RECORDED_BY)
async def test_the_fixture_serves_a_client_and_a_proxy_that_trims_deeper(start_proxy, release):
    path = RELEASE.with_name(release) / "recording/trimmed.versus"
    last = records(path)[-1]
    with recorded_ollama(path) as url:
        assert (await post(f"{url}/api/chat", last.request.body)).text == last.response.text
        reply = await (await start_proxy(url, reserve=2000)).chat(last.request.body)
    assert (reply.status, reply.action) == (200, "trim")


@pytest.mark.parametrize("place", [1, -2, -1], ids=["task", "call", "result"])
async def test_a_trimmed_turn_with_another_history_is_a_miss(aiohttp_server, start_proxy, place):
    path = RELEASE / "recording/trimmed.versus"
    proxy = await start_proxy(await replayed(aiohttp_server, path))
    body = records(path)[-1].request.body
    body["messages"][place]["content"] = "Something else."
    reply = await proxy.chat(body)
    assert reply.status == 400 and "no recording matches" in reply.text


@pytest.mark.parametrize("release", RELEASES)
def test_a_settings_file_with_every_key_means_the_same(release):
    today = load_settings({}, None, RELEASE.with_name(release) / "settings.toml").model_dump(mode="json")
    assert lost(json.loads((RELEASE.with_name(release) / "settings.json").read_text()), today) == []


@pytest.mark.parametrize("release", RELEASES)
def test_each_fact_in_the_state_folder_is_read_and_written_again_unchanged(release, tmp_path):
    folder = RELEASE.with_name(release) / "state"
    then, now = (StateFolder(place, make_logger("text")) for place in (folder, tmp_path))
    for kind, key in STATE_KEYS.items():
        if value := getattr(then, kind).read(key):
            getattr(now, kind).put(key, value)
    for file in set(folder.rglob("*.json")) - set(folder.glob("corrections/*")):
        assert lost(json.loads(file.read_text()), json.loads((tmp_path / file.relative_to(folder)).read_text())) == []


@pytest.mark.parametrize(
    ("stored", "today"),
    [
        (None, (0.425, False, None)),
        ({"margins": {"parts": {"ratio": 0.5}, "trimmed": {"ratio": 0.2}}, "misses": []}, (0.2, True, None)),
        ({"margins": {}, "rule": "qwen2", "image_tokens": 0}, (0, False, "qwen2")),
    ],
)
def test_stored_margins_become_one_ratio_and_a_split_rule_stays(tmp_path, stored, today):
    folder = shutil.copytree(RELEASE / "state", tmp_path / "released")
    if stored:
        next(folder.glob("corrections/*")).write_text(json.dumps({"format": 1, "value": stored}))
    assert astuple(StateFolder(folder, make_logger("text")).corrections.read(STATE_KEYS["corrections"]))[:3] == today


def test_a_state_folder_opens_whole():
    state = StateFolder(RELEASE / "state", make_logger("text"))
    assert state.windows.read("http://127.0.0.1:11434").tokens == 4096
    verdict = state.verdicts.read("f00d")
    assert (verdict.verdict, [one.task for one in verdict.evidence]) == (
        "unreliable",
        ["read", "search", "run", "edit"],
    )


async def test_a_proxy_acts_on_what_its_release_learned(fake_proxy, tmp_path):
    proxy = await fake_proxy(state_dir=shutil.copytree(RELEASE / "state", tmp_path / "released"))
    reply = await proxy.chat(say("fake", code(300, 1)))
    assert int(reply.headers["X-Versus-Prompt-Tokens"]) >= 880
    assert proxy.logged("did badly") and not proxy.logged("can't be read")
