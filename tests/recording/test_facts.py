"""All that a decision or a repair depends on is stored, and comes back."""

from dataclasses import fields

import pytest

from tests.conversations import agent_chat, say
from tests.recording.helpers import records, replayed
from versus_proxy.chat.repairs import Repair
from versus_proxy.recording import record as stored
from versus_proxy.recording.facts import live_model
from versus_proxy.recording.format import record_json
from versus_proxy.trim import Cut
from versus_proxy.upstream.model import Model

SHOWN = {
    "modelfile": "FROM /home/someone/blob\nDRAFT /home/someone/draft\nRENDERER qwen3.5\nPARSER qwen3-coder",
    "template": "{{ .Prompt }}",
    "details": {"format": "safetensors"},
    "model_info": {"general.architecture": "fake", "fake.context_length": 4096, "fake.ssm.state_size": 128},
}


@pytest.fixture
async def recorded(fake_proxy, tmp_path):
    proxy = await fake_proxy(record=tmp_path / "first")
    proxy.upstream.answers["/api/show"] |= SHOWN
    await proxy.chat(say("fake"))
    return tmp_path / "first"


@pytest.mark.parametrize(("live", "derived"), [(Model, {"features", "runner"}), (Cut, {"fate"}), (Repair, set())])
def test_the_format_has_a_place_for_every_field(live, derived):
    places = {one.name for one in fields(getattr(stored, live.__name__))}
    assert {one.name for one in fields(live)} - places == derived


def test_a_models_facts_are_stored_without_its_paths(recorded):
    (record,) = records(recorded)
    model = live_model(record.facts.model)
    assert (model.architecture, model.hybrid, model.mlx, model.drafts) == ("fake", True, True, True)
    assert (model.template, model.renderer, model.parser) == ("{{ .Prompt }}", "qwen3.5", "qwen3-coder")
    assert b"someone" not in record_json(record)


async def test_a_proxy_in_front_of_a_replay_learns_the_same_facts(recorded, start_proxy, aiohttp_server, tmp_path):
    proxy = await start_proxy(await replayed(aiohttp_server, recorded), record=tmp_path / "second")
    assert (await proxy.chat(say("fake"))).status == 200
    assert records(tmp_path / "second")[0].facts.model == records(recorded)[0].facts.model


async def test_each_cut_is_stored(fake_proxy, tmp_path):
    proxy = await fake_proxy(record=tmp_path / "r")
    body = agent_chat("fake", 20)
    await proxy.chat(body)
    decision = records(tmp_path / "r")[0].decision
    assert len(decision.each_cut) == sum(decision.cuts.values()) > 0
    assert all(body["messages"][cut.position]["role"] == cut.role for cut in decision.each_cut)
    assert "read_file" in {cut.tool for cut in decision.each_cut}
