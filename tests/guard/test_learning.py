"""What a wrong count teaches stays as narrow as its evidence, and fades."""

import io
import struct
import zlib
from base64 import b64encode
from itertools import pairwise

import pytest

from tests.conversations import SYSTEM, TASK, agent_chat, chat, code, say, tool, tool_round
from tests.scripted import ScriptedUpstream, guard_over, prompt_of, quarters
from versus_proxy.chat import Chat
from versus_proxy.guard.calibration import learned_about
from versus_proxy.guard.decisions import Rejection
from versus_proxy.server.log import make_logger
from versus_proxy.state import StateFolder, StoredCorrections
from versus_proxy.upstream.failures import PromptTooLongError


@pytest.fixture
def start(tmp_path):
    """Each guard is a new process with the same state folder."""
    return lambda settings=None, **facts: guard_over(ScriptedUpstream(**facts), tmp_path, **settings or {})


@pytest.fixture
def store(tmp_path):
    return StateFolder(tmp_path, make_logger("json", io.StringIO())).corrections


def paste(number):
    return say("fake", f"Look at log {number}:" + "=" * 4000)


def going_on(body, text="And now?"):
    return body | {
        "messages": [*body["messages"], {"role": "assistant", "content": "Yes."}, *say("", text)["messages"]]
    }


async def run(guard, body, extra=0):
    """One turn, which Ollama counts `extra` tokens higher than we do."""
    fitted = await guard.fit(Chat(body))
    guard.learn(fitted, quarters(prompt_of(fitted.chat)) + extra)
    return fitted


async def margin_on(guard, body):
    size = (await guard.fit(Chat(body))).size
    return size.tokens - size.without_margin


def close_to_the_budget(number=0):
    return going_on(going_on(say("fake", f"{number}" + "x" * 4 * 2950)))


async def test_one_odd_paste_cuts_nothing_from_another_conversation(start):
    await run(start(), close_to_the_budget(1), extra=900)
    fitted = await start().fit(Chat(close_to_the_budget(2)))
    assert (fitted.action, fitted.size.label) == ("pass", "exact")


async def test_a_second_miss_leads_to_cuts_also_after_a_restart(start):
    for number in (1, 2):
        await run(start(), close_to_the_budget(number), extra=900)
    assert (await start().fit(Chat(close_to_the_budget(3)))).action == "trim"


async def test_a_template_with_a_long_preamble_cuts_nothing_however_often_a_bound_misses(start):
    for number in range(3):
        await run(start(), say("fake", f"Hi {number}"), extra=1300)
    assert (await start().fit(Chat(close_to_the_budget()))).action == "pass"


@pytest.mark.parametrize("extra", [200, 333, 900])
async def test_a_margin_covers_the_miss_and_little_more(start, extra):
    fitted = await run(start(), paste(1), extra)
    actual = quarters(prompt_of(fitted.chat)) + extra
    assert actual <= (await start().fit(Chat(paste(2)))).size.tokens <= actual * 1.01


async def test_good_counts_take_a_margin_away(start, store):
    guard = start()
    for number in (1, 2):
        await run(guard, paste(number), extra=2500)
    assert 0 < await margin_on(guard, say("fake", "Hi")) < 200
    assert "100.0% is added" in learned_about(store, guard.upstream.model, None)[0]
    for number in range(8):
        await run(guard, say("fake", f"Question {number}"))
    assert await margin_on(start(), say("fake", "Hi")) == 0


@pytest.mark.parametrize("policy", ["trim", "refuse"])
async def test_a_ruinous_margin_refuses_nothing_and_heals(start, store, policy):
    store.put("f00d 0.33.0 None", StoredCorrections(5.0, is_confirmed=True))
    guard = start({"on_overflow": policy})
    looking = chat("fake", [{"role": "user", "content": "Look", "images": ["AAAA"]}])
    assert [(await run(guard, body)).action for body in (say("fake", "x" * 4 * 2900), looking)] == ["pass", "pass"]
    for number in range(16):
        await run(guard, say("fake", f"Question {number}"))
    assert store.read("f00d 0.33.0 None") == StoredCorrections()


async def test_a_prompt_that_was_rejected_twice_is_then_trimmed_at_once(start):
    chat = Chat(agent_chat("fake", 4))
    for guard in (start(), start()):
        first = await guard.fit(chat)
        second = await guard.fit(chat, [Rejection(first, PromptTooLongError("no", tokens=4500))])
        guard.learn(second, quarters(prompt_of(second.chat)))
        assert (first.action, second.action) == ("pass", "trim")
    assert (await start().fit(chat)).action == "trim"


async def test_a_margin_does_not_move_the_cuts_from_turn_to_turn(start):
    guard = start(window=16384)
    messages = [SYSTEM, TASK, *tool_round(0, "§" * 2500)]
    prompts = []
    for number in range(1, 36):
        messages = messages + tool_round(number, code(400, number))
        fitted = await guard.fit(Chat(chat("fake", messages)))
        prompt = prompt_of(fitted.chat)
        guard.learn(fitted, quarters(prompt) + prompt.count("§"))
        prompts.append(prompt)
    # The margin halves the room, so it makes three cuts; the trim makes one of its own.
    assert 1 <= sum(not later.startswith(earlier) for earlier, later in pairwise(prompts)) <= 4


async def test_a_count_without_the_tools_is_no_bound_for_a_prompt_that_may_show_them(start):
    """Llama 3.1's template shows them only when the last message is the user's."""
    guard = start(window=32768)
    body = chat("fake", [TASK, *tool_round(0, "ok")], tools=[tool("read_file", code(1500))])
    guard.learn(await guard.fit(Chat(body)), 60)
    fitted = await guard.fit(Chat(going_on(body)))
    assert fitted.size.tokens >= quarters(prompt_of(fitted.chat)) > 1400


def png(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b64encode(b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header))).decode()


def showing(image):
    return chat("fake", [{"role": "user", "content": "Look", "images": [image]}], options={"num_ctx": 32768})


@pytest.mark.parametrize(
    ("architecture", "image", "tokens"),
    [
        ("gemma3", png(1920, 1080), 256),
        ("gemma4", png(4000, 3000), 1120),
        ("qwen35moe", png(1920, 1080), 2040),
        ("qwen35", png(640, 480), 300),
        ("qwen35", png(9000, 9000), 4096),
        ("qwen35", "not an image", 4096),
        ("other", png(64, 64), 2040),
    ],
)
async def test_an_image_is_priced_by_family_and_pixels_unless_a_price_is_set(start, architecture, image, tokens):
    ours = await start(architecture=architecture).count(Chat(showing(image)))
    theirs = await start({"image_tokens": 100}, architecture=architecture).count(Chat(showing(image)))
    assert (ours.parts().kinds["images"], theirs.parts().kinds["images"]) == (tokens + 8, 100)


async def test_a_costly_image_has_no_later_one_refused(start):
    for size in (5000, 6000):
        await run(start(), showing(png(size, size)), extra=30000)
    assert (await start({"on_overflow": "refuse"}).fit(Chat(showing(png(10, 10))))).action == "pass"


async def test_a_first_turn_with_many_tools_wastes_none_of_the_replys_room(start):
    tools = [tool(f"tool{number}", code(250, number)) for number in range(40)]
    fitted = await start({"shrink_tools": False}, window=32768).fit(Chat(say("fake", tools=tools)))
    assert fitted.room == 32768 - quarters(prompt_of(fitted.chat))


async def test_a_new_chat_is_not_told_to_compact(start):
    tools = [tool(f"{verb}_{number}", code(400, number)) for number in range(3) for verb in ("run", "create")]
    opening = [SYSTEM, *say("", code(1500))["messages"], *say("", "hi")["messages"]]
    error = (await start({"on_overflow": "refuse"}).fit(Chat(chat("fake", opening, tools=tools)))).error
    assert error.code == "fixed_prompt_too_large" and "and the opening messages" in error.message
    assert "MCP" not in error.message and "ompact" not in error.message
    assert "Shorten the message" in (await start().fit(Chat(say("fake", code(9000))))).error.message


async def test_an_mlx_model_runs_in_the_window_that_ps_shows_unless_one_is_set(fake_proxy):
    for settings, window in (({}, "4096"), ({"context_length": 8192}, "8192")):
        proxy = await fake_proxy(**settings)
        proxy.upstream.answers["/api/show"]["details"] = {"format": "safetensors"}
        assert (await proxy.chat(say("fake"))).headers["X-Versus-Window"] == window


@pytest.mark.parametrize("knows_default", [True, False])
@pytest.mark.parametrize(
    ("asked", "settings", "window"), [(8192, {}, 8192), (2048, {}, 4096), (8192, {"context_length": 6000}, 6000)]
)
async def test_a_request_that_states_no_window_runs_in_the_loaded_one_if_that_is_larger(
    own_ollama, start_proxy, knows_default, asked, settings, window
):
    proxy = await start_proxy(own_ollama.url, **settings)
    if knows_default:
        await proxy.chat(say("talker"))
    await proxy.chat(say("talker", options={"num_ctx": asked}))
    assert (await proxy.chat(say("talker", "A title, please."))).headers["X-Versus-Window"] == str(window)
    assert own_ollama.call("/api/ps")["models"][0]["context_length"] == window


async def test_every_side_request_names_the_runner_that_the_chat_does(fake_proxy):
    proxy = await fake_proxy()
    tag = proxy.upstream.answers["/api/tags"]["models"][0]
    rows = [tag | {"details": {"runner": "mlx"}, "digest": "a"}, tag | {"details": {"runner": "ggml"}}]
    proxy.upstream.answers["/api/tags"] = {"models": rows}
    await proxy.chat(agent_chat("fake", 9, runner="ggml"))
    bodies = [body for path, body in proxy.upstream.requests if path in ("/api/chat", "/api/show")]
    assert len(bodies) > 3 and {body.get("runner") for body in bodies} == {"ggml"}


async def test_a_window_that_ollama_lowered_for_one_model_is_kept_for_that_model(fake_proxy):
    async def window(model, loaded=None):
        if loaded:
            answers["/api/ps"] = {"models": [tags[model] | {"context_length": loaded}]}
            await proxy.chat(say(model))
        listed = (await proxy.get("/api/tags")).json["models"]
        return next(tag["context_length"] for tag in listed if tag["name"] == model)

    proxy = await fake_proxy()
    answers = proxy.upstream.answers
    tags = {name: {"name": name, "digest": name, "context_length": 1} for name in ("a", "b", "c")}
    answers["/api/tags"] = {"models": list(tags.values())}
    assert [await window("a", 32768), await window("b", 4096), await window("c")] == [32768, 4096, 32768]
    assert [await window("b", 32768), await window("b", 4096), await window("a")] == [32768, 4096, 32768]
    assert [await window("c", 4096), await window("a")] == [4096, 4096]
