"""Replay with a folder mapped to another."""

import asyncio
import json
from contextlib import ExitStack
from dataclasses import replace

import pytest

from tests.cli.helpers import run_command, server_process
from tests.conversations import TOOLS, say
from tests.dialects.requests import BODIES, events, request
from tests.fixtures import post
from tests.recording.helpers import SHIPPED, replayed, rewritten
from tests.upstreams import last, piece, replying
from versus_proxy.recording.format import Recording
from versus_proxy.recording.record import MASK
from versus_proxy.settings import Settings
from versus_proxy.testing import recorded_ollama

OLD = "/home/ana/app"
NEW_FOLDERS = ["/tmp/run 2", 'C:\\Users\\new\\"ü"']


@pytest.fixture
def record(fake_proxy, folder):
    async def run(path, body, *pieces):
        proxy = await fake_proxy(record=folder)
        proxy.upstream.reply = replying(*pieces, last())
        await proxy.post(path, body)

    return run


def in_folder(body, place):
    return json.loads(json.dumps(body).replace("src/", json.dumps(place)[1:-1] + "/"))


def text_and_arguments(dialect, stream):
    found = [event for event in events(stream) if event != "[DONE]"]
    if dialect == "chat":
        deltas = [choice["delta"] for event in found for choice in event["choices"]]
        texts = [delta.get("content") or "" for delta in deltas]
        arguments = [call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls", ())]
    elif dialect == "anthropic":
        texts = [event.get("delta", {}).get("text", "") for event in found]
        arguments = [event.get("delta", {}).get("partial_json", "") for event in found]
    else:
        texts = [event["delta"] for event in found if event["type"] == "response.output_text.delta"]
        arguments = [event["delta"] for event in found if event["type"] == "response.function_call_arguments.delta"]
        message, call = found[-1]["response"]["output"]
        assert (message["content"][0]["text"], call["arguments"]) == ("".join(texts), "".join(arguments))
    return "".join(texts), json.loads("".join(arguments))


@pytest.mark.parametrize("new", NEW_FOLDERS)
@pytest.mark.parametrize("dialect", BODIES)
async def test_a_folder_is_mapped_across_chunks_and_inside_json(record, aiohttp_server, folder, dialect, new):
    path, body = request(dialect, "fake", 1, 20, stream=True)
    call = piece(tool_calls=[{"function": {"name": "read_file", "arguments": {"path": f"{OLD}/b.py"}}}])
    await record(path, in_folder(body, OLD), piece("See /home/a"), piece("na/"), piece("app/b.py."), call)

    # The recorded request has the folder inside JSON where a dialect sends arguments as text.
    for message in body.get("messages") or body["input"]:
        for function in [message, *(one["function"] for one in message.get("tool_calls", ()))]:
            if "arguments" in function:
                function["arguments"] = json.dumps(in_folder(json.loads(function["arguments"]), new))
    url = await replayed(aiohttp_server, folder, replacements={OLD: new})
    reply = await post(url + path, in_folder(body, new))
    assert text_and_arguments(dialect, reply.text) == (f"See {new}/b.py.", {"path": f"{new}/b.py"})


async def test_folders_that_only_look_alike_stay(record, aiohttp_server, folder):
    others = "/apple /usr/app /app-2 /app.py ./app"
    await record("/api/chat", say("fake"), piece(f"{others}\n/app (/app) /app/x /app."))
    url = await replayed(aiohttp_server, folder, replacements={"/app": "/new"})
    reply = await post(f"{url}/api/chat", say("fake"))
    assert reply.json["message"]["content"] == f"{others}\n/new (/new) /new/x /new."


@pytest.mark.parametrize(
    ("old", "new", "said", "expected"),
    [
        (OLD, "/n", f"-I{OLD}/inc a{OLD}/x 在{OLD} \x1b[31m{OLD}", "-I/n/inc a/n/x 在/n \x1b[31m/n"),
        ("data/", "fix", "metadata/ and data in data/a.csv", "metadata/ and data in fix/a.csv"),
    ],
)
async def test_a_folder_is_known_by_what_stands_around_it(record, aiohttp_server, folder, old, new, said, expected):
    await record("/api/chat", say("fake"), piece(said))
    url = await replayed(aiohttp_server, folder, replacements={old: new})
    assert (await post(f"{url}/api/chat", say("fake"))).json["message"]["content"] == expected


async def test_a_name_is_no_text_to_replace(record, aiohttp_server, folder, tmp_path):
    await record("/api/chat", say("fake", f"Read the data in {OLD}"), piece("The data."))
    named = rewritten(next(folder.glob("*.versus")), lambda one: replace(one, replaced={"data": OLD}), tmp_path)
    url = await replayed(aiohttp_server, named, replacements={"data": "/new"})
    assert "The data." in (await post(f"{url}/api/chat", say("fake", "Read the data in /new"))).text


async def chat_in(path, mode, settings, name, place):
    with ExitStack() as stack:
        recording = recorded_ollama(path, mode, settings, replace={name: place})
        url = await asyncio.to_thread(stack.enter_context, recording)
        return (await post(f"{url}/api/chat", say("fake", f"Work in {place}"))).json["message"]["content"]


@pytest.mark.parametrize("name", ["<tmp_path>", OLD])
@pytest.mark.parametrize(("mask", "folder_said"), [(r"\bana\b", "/new"), (OLD, MASK)])
async def test_masks_reach_the_folders_that_a_test_maps(fake_proxy, tmp_path, name, mask, folder_said):
    proxy, path = await fake_proxy(), tmp_path / "a.versus"
    proxy.upstream.reply = replying(piece(f"See {OLD}/a.py, with sk-1."), last())
    await chat_in(path, "all", Settings(upstream=proxy.upstream_url, record_masks=[mask, "sk-1"]), name, OLD)
    assert "/ana/" not in str(list(Recording(path)))
    assert await chat_in(path, "none", None, name, "/new") == f"See {folder_said}/a.py, with {MASK}."


async def test_a_text_and_the_arguments_after_it_are_read_apart(record, aiohttp_server, folder):
    body, arguments = say("fake", stream=True), {"content": "/app/src", "files": {"/app/a": "x"}}
    call = piece(tool_calls=[{"function": {"name": "write", "arguments": arguments}}])
    await record("/api/chat", body, piece(thinking="I think."), piece("/app is it."), call)
    url = await replayed(aiohttp_server, folder, replacements={"/app": "/new"})
    assert (await post(f"{url}/api/chat", body)).text.count("/new") == 3


async def test_a_call_that_is_read_from_its_tokens_gets_the_new_folder(fake_proxy, start_proxy, aiohttp_server, folder):
    tokens = ["<tool_call>", "\n<function=read_file>\n<parameter=path>\n", "/home", "/ana", "/app", "/a.py"]
    tokens.append("\n</parameter>\n</function>")
    proxy, body = await fake_proxy(record=folder), say("fake", tools=TOOLS)
    proxy.upstream.answers["/api/show"]["modelfile"] = "RENDERER qwen3-coder\nPARSER qwen3-coder\n"
    proxy.upstream.reply = replying(*(piece() | {"logprobs": [{"token": one}]} for one in tokens), last())
    await proxy.chat(body)
    in_front = await start_proxy(await replayed(aiohttp_server, folder, replacements={OLD: "/new"}))
    (call,) = (await in_front.chat(body)).json["message"]["tool_calls"]
    assert call["function"]["arguments"] == {"path": "/new/a.py"}


async def test_a_proxy_in_front_of_the_replay_gets_the_new_folder(record, aiohttp_server, start_proxy, folder):
    await record("/api/chat", say("fake", f"Work in {OLD}", tools=TOOLS), piece("In /home/"), piece("ana/app, done."))
    proxy = await start_proxy(await replayed(aiohttp_server, folder, replacements={OLD: "/new"}))
    reply = await proxy.chat(say("fake", "Work in /new", tools=TOOLS))
    assert reply.json["message"]["content"] == "In /new, done."


async def test_the_replay_command_takes_both_options(record, folder):
    def chat(place, day):
        body = say("fake", f"Work in {place}")
        return body | {"messages": [{"role": "system", "content": day}, *body["messages"]]}

    await record("/api/chat", chat(OLD, "Monday"), piece(f"{OLD}/a.py"))
    async with server_process("replay", folder, "--match", "turns", "--replace", f"{OLD}/=/a=b") as (_, url):
        assert (await post(f"{url}/api/chat", chat("/a=b", "Tuesday"))).json["message"]["content"] == "/a=b/a.py"


@pytest.mark.parametrize("pair", [OLD, "=/new"])
async def test_a_pair_without_its_old_half_is_refused(pair):
    result = await run_command("replay", SHIPPED, "--replace", pair)
    assert result.exit_code == 2 and "write it as OLD=NEW" in result.output
