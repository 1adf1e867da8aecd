import asyncio
import errno
import json
import os
import stat

from tests.cli.helpers import run_command, server_process
from tests.conversations import agent_chat, history, say
from tests.fixtures import post, until
from tests.recording.helpers import exported, records
from tests.upstreams import StandIn, piece, replying, streamed
from versus_proxy.recording import format as file_format


async def test_an_exchange_is_stored_with_both_sides_and_verifies(live_proxy, folder):
    proxy, body = await live_proxy(record=folder), agent_chat("caller", 20, stream=True)
    reply = await proxy.chat(body)
    (record,) = records(folder)
    assert (record.request.body, record.response.text) == (body, reply.text)
    assert record.upstream[0].body == proxy.upstream.generations[0]
    assert json.loads(record.upstream[0].response.text.splitlines()[-1])["prompt_eval_count"] == record.prompt_tokens
    assert (record.decision.action, record.decision.window) == ("trim", 4096)
    assert "1 the same" in (await run_command("recording", "verify", folder)).output


async def test_refusals_errors_and_hang_ups_are_stored(fake_proxy, folder):
    async def never_ending(request, _):
        await streamed(request, piece("first"))
        await asyncio.Event().wait()

    proxy = await fake_proxy(record=folder, on_overflow="refuse")
    await proxy.chat(agent_chat("fake", 20))
    await proxy.chat(b"{not json \xff")
    proxy.upstream.reply = replying(piece("Half"))
    await proxy.chat(say("fake", "\ud83d", stream=True))
    proxy.upstream.reply = never_ending
    (await proxy.client.post("/api/chat", json=say("fake", stream=True))).close()
    await until(lambda: len(records(folder)) == 4)
    endings = [(record.response.status, record.ending) for record in records(folder)]
    assert endings == [(400, "error"), (400, "error"), (200, "error"), (200, "hang-up")]
    assert records(folder)[2].request.body["messages"][0]["content"] == "\ud83d"


async def test_files_are_private_and_hold_no_credentials(aiohttp_server, start_proxy, folder):
    upstream = (await aiohttp_server(StandIn().app)).make_url("").with_user("me").with_password("secret1")
    proxy = await start_proxy(str(upstream), record=folder)
    headers = {"Authorization": "Bearer secret2", "X-Api-Key": "secret3", "Cookie": "a=secret4", "X-Odd": "secret5"}
    assert (await proxy.post("/api/chat?key=secret6", say("fake"), headers=headers)).status == 200
    assert "Hello" in await exported(folder) and "secret" not in await exported(folder)
    assert os.name == "nt" or {stat.S_IMODE(p.stat().st_mode) & 0o77 for p in [folder, *folder.iterdir()]} == {0}


async def test_a_full_disk_fails_no_chat_and_recording_resumes(fake_proxy, folder, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    proxy = await fake_proxy(record=folder)
    await proxy.chat(say("fake", "one"))
    with monkeypatch.context() as patch:
        patch.setattr(file_format.FileWriter, "write", full)
        assert (await proxy.chat(say("fake", "two"))).status == 200
    await proxy.chat(say("fake", "three"))
    assert proxy.logged("not recorded")[0]["error"] == "No space left on device"
    assert [record.request.body["messages"][0]["content"] for record in records(folder)] == ["one", "three"]


async def test_every_finished_exchange_opens_after_a_kill(aiohttp_server, folder):
    upstream = (await aiohttp_server(StandIn().app)).make_url("")
    async with server_process("serve", "--upstream", upstream, "--record", folder) as (process, url):
        for turn in range(5):
            await post(f"{url}/api/chat", say("fake", str(turn), stream=True))
        process.kill()
    assert len(records(folder)) == 5


async def test_storage_grows_with_what_is_new(fake_proxy, folder):
    proxy, messages = await fake_proxy(record=folder, context_length="256k"), history(300, 600)
    for turn in range(100, 300):
        await proxy.chat(say("fake") | {"messages": messages[:2] + messages[2 * turn - 198 : 2 * turn + 2]})
    assert sum(file.stat().st_size for file in folder.iterdir()) < 1_000_000


async def test_a_folder_that_cannot_be_made_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    result = await run_command("serve", "--record", tmp_path / "file" / "inside")
    assert result.exit_code == 1 and "can't record in" in result.output
