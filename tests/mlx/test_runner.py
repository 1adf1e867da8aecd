"""MLX has no window and no stop sequences of its own."""

import json

import pytest
from aiohttp import web

from tests.conversations import agent_chat, say
from tests.dialects.requests import events, request
from tests.fixtures import post
from tests.mlx.stand_in import MlxOllama
from tests.upstreams import piece
from versus_proxy.recording.format import Recording
from versus_proxy.recording.verify import Verifier
from versus_proxy.settings import Settings


@pytest.fixture
def mac(store, smollm_json):
    return MlxOllama(smollm_json, store.blob(store.manifest(smollm_json)))


async def told(proxy, model):
    """The window in show, and the one that a chat is held to."""
    held = int((await proxy.chat(say(model))).headers["X-Versus-Window"])
    return (await proxy.post("/api/show", {"model": model})).json["model_info"]["mac.context_length"], held


@pytest.mark.parametrize("through_us", [True, False])
async def test_one_chats_window_is_not_taken_for_anyones_default(start_proxy, mac, tmp_path, through_us):
    mac.tags.append(mac.tags[0] | {"name": "other:latest", "digest": "3" * 64})
    proxy = await start_proxy(mac)
    await post(
        f"{proxy.url if through_us else proxy.upstream_url}/api/chat".replace("//api", "/api"),
        say("mac", options={"num_ctx": 2048}),
    )
    assert mac.loaded == {"mac:latest": 2048}
    assert await told(proxy, "mac") == await told(proxy, "other") == (32768, 32768)
    assert [entry["context_length"] for entry in (await proxy.get("/api/ps")).json["models"]] == [32768, 32768]
    assert not any("2048" in file.read_text() for file in (tmp_path / "state/windows").iterdir())


@pytest.mark.parametrize(("settings", "window"), [({}, 8192), ({"context_length": 4096}, 4096)])
async def test_the_prompt_and_the_reply_are_held_to_the_window_that_is_told(start_proxy, mac, settings, window):
    mac.default = 8192
    proxy = await start_proxy(mac, **settings)
    assert await told(proxy, "mac") == (window, window)
    for rounds, limit in ((1, -1), (5, 0), (30, 100_000)):
        await proxy.chat(agent_chat("mac", rounds, options={"num_predict": limit}))
        assert 0 < mac.generations[-1]["options"]["num_predict"] <= window - mac.count(mac.prompts[-1])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("pieces", [["One E", "N", "D two"], ["One END two"], ["One ", "END"]], ids=str)
async def test_a_reply_ends_at_a_stop_sequence_on_every_api(start_proxy, mac, tmp_path, stream, pieces):
    mac.pieces = [piece(text) for text in pieces]
    proxy = await start_proxy(mac, record=tmp_path / "kept")
    native = (await proxy.chat(say("mac", stream=stream, options={"stop": ["x", "END"]}))).lines
    assert "".join(line["message"]["content"] for line in native) == "One "
    assert (native[-1]["done"], native[-1]["done_reason"]) == (True, "stop")
    assert native[-1]["prompt_eval_count"] == mac.count(mac.prompts[-1])
    for dialect, stop, ending in (
        ("chat", {"stop": "END"}, '"finish_reason":"stop"'),
        ("responses", {"stop": ["END"]}, '"status":"completed"'),
        ("anthropic", {"stop_sequences": ["END"]}, '"stop_reason":"stop_sequence","stop_sequence":"END"'),
    ):
        reply = await proxy.post(*request(dialect, "mac", tools=[], stream=stream, **stop))
        said = json.dumps(events(reply.text) if stream else reply.json)
        assert '"One "' in said and "two" not in said and ending in reply.text
    await proxy.client.close()
    assert [check.changes async for check in Verifier(Recording(tmp_path / "kept"), Settings()).checks()] == [{}] * 4


@pytest.mark.parametrize(("options", "said"), [({}, "One EN"), ({"stop": ["END"]}, 'One EN\n"two" E')])
async def test_the_modelfiles_stops_hold_unless_the_request_has_its_own_and_a_near_miss_is_whole(
    start_proxy, mac, options, said
):
    mac.show["parameters"] = 'stop                           "\\n\\"two"'
    mac.pieces = [piece(text) for text in ("One E", "N\n", '"two" E')]
    assert (await (await start_proxy(mac)).chat(say("mac", options=options))).json["message"]["content"] == said


async def test_running_out_of_memory_is_named_with_its_remedy(start_proxy, mac):
    async def fail(*_):
        error = "mlx runner failed: panic: mlx: [METAL] Command buffer execution failed: Insufficient Memory (0008)"
        return web.json_response({"error": error}, status=500)

    mac.reply = fail
    proxy = await start_proxy(mac)
    assert (await proxy.chat(say("mac"))).status == 500
    assert "Lower --context-length" in (await proxy.get("/versus/status")).json["requests"][-1]["fix"]
