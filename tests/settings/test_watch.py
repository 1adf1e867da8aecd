"""Edits of the settings file, under a running proxy."""

import asyncio
import io

import pytest

from tests.cli.helpers import server_process
from tests.conversations import agent_chat, say
from tests.fixtures import RunningProxy, post, until
from tests.recording.helpers import records
from tests.upstreams import StandIn, last, piece, streamed
from versus_proxy.server.app import create_app
from versus_proxy.server.log import make_logger
from versus_proxy.settings import watch as watching
from versus_proxy.settings.sources import Sources
from versus_proxy.settings.watch import SettingsWatch

TOO_LONG = agent_chat("fake", 20)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "config.toml"


@pytest.fixture
def start(aiohttp_client, aiohttp_server, file, tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "LOOK_EVERY_SECONDS", 0.01)

    async def start(toml, environ=None, **flags):
        if toml is not None:
            file.write_text(toml)
        upstream = StandIn()
        url = str((await aiohttp_server(upstream.app)).make_url(""))
        flags |= {"upstream": url, "state_dir": tmp_path / "state"}
        watch = SettingsWatch(Sources(flags, environ or {}, file, optional=toml is None))
        output = io.StringIO()
        app = create_app(watch.settings, make_logger("json", output), watch=watch)
        return RunningProxy(await aiohttp_client(app), upstream, output, url)

    return start


async def edit(proxy, file, toml):
    """Returns the lines that the edit logged."""
    known = len(proxy.log)
    if toml is None:
        file.unlink()
    else:
        file.write_text(toml)
    await until(lambda: len(proxy.log) > known)
    return proxy.log[known:]


@pytest.mark.parametrize("at_first", ["", None], ids=["edited", "created"])
async def test_an_edit_takes_effect(start, file, at_first):
    proxy = await start(at_first)
    assert (await proxy.chat(TOO_LONG)).action == "trim"
    (line,) = await edit(proxy, file, 'on_overflow = "refuse"\n[profiles.new]\non_overflow = "trim"')
    assert (line["event"], line["changed"]) == ("settings reloaded", "on_overflow,profiles")
    assert (await proxy.chat(TOO_LONG)).action == "refuse"
    assert (await proxy.post("/p/new/api/chat", TOO_LONG)).action == "trim"


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ("on_overflow = ", "not valid TOML"),
        ('on_overflw = "trim"', "did you mean 'on_overflow'"),
        ("record = '{file}/inside'", "can't record in"),
        (None, "No such file"),
    ],
)
async def test_a_broken_edit_is_logged_once_and_the_old_settings_stay(start, file, broken, cause):
    proxy = await start('on_overflow = "refuse"')
    (line,) = await edit(proxy, file, broken and broken.format(file=file))
    assert line["level"] == "error" and cause in line["error"]
    assert (await proxy.chat(TOO_LONG)).action == "refuse"
    await edit(proxy, file, "")
    assert (await proxy.chat(TOO_LONG)).action == "trim"
    assert len(proxy.logged("old settings stay")) == 1


async def test_a_file_that_is_empty_while_it_is_saved_changes_nothing(start, monkeypatch):
    proxy = await start('api_key = "one"')
    looks = [b"", b'api_key = "two"']
    monkeypatch.setattr(Sources, "read", lambda _: looks.pop(0) if len(looks) > 1 else looks[0])
    await until(lambda: proxy.logged("reloaded"))
    assert (await proxy.chat(say("fake"))).status == 401
    assert (await proxy.chat(say("fake"), headers={"X-Api-Key": "two"})).status == 200
    assert len(proxy.logged("reloaded")) == 1 and "two" not in proxy.output.getvalue()


async def test_what_needs_a_restart_is_named_and_the_rest_applies(start, file):
    proxy = await start("")
    reloaded, waiting = await edit(proxy, file, 'port = 9\nlog_format = "json"\nreserve = 100')
    assert (reloaded["changed"], waiting["keys"]) == ("reserve", "port,log_format")
    assert len(await edit(proxy, file, "reserve = 200")) == 1


async def test_the_key_stays_while_the_port_is_still_open_to_the_network(start, file):
    proxy = await start('host = "0.0.0.0"\napi_key = "sesame"')
    assert (await edit(proxy, file, ""))[1]["keys"] == "host,api_key"
    assert (await proxy.chat(say("fake"))).status == 401


async def test_flags_and_variables_still_beat_the_file(start, file):
    proxy = await start("", {"VERSUS_CONTEXT_LENGTH": "2k"}, on_overflow="refuse")
    lines = await edit(proxy, file, 'on_overflow = "trim"\ncontext_length = "64k"')
    assert lines[1]["given"] == "VERSUS_CONTEXT_LENGTH,--on-overflow"
    reply = await proxy.chat(TOO_LONG)
    assert (reply.action, reply.headers["X-Versus-Window"]) == ("refuse", "2048")


async def test_a_request_in_flight_keeps_its_settings_also_in_its_record(start, file, tmp_path):
    go_on = asyncio.Event()

    async def slow(request, _):
        await go_on.wait()
        return await streamed(request, piece("Hi"), last())

    proxy = await start(f"record = '{tmp_path / 'old'}'\nrecord_masks = 'sk-1'\nreserve = 100")
    proxy.upstream.reply = slow
    flying = asyncio.create_task(proxy.chat(say("fake", "sk-1")))
    await until(lambda: proxy.upstream.generations)
    lines = await edit(proxy, file, f"record = '{tmp_path / 'new'}'\nreserve = 200")
    go_on.set()
    await flying
    await proxy.chat(say("fake", "sk-1"))

    assert lines[1]["record"] == str(tmp_path / "new")
    ((old,), (new,)) = records(tmp_path / "old"), records(tmp_path / "new")
    assert (old.facts.policy["reserve"], old.masked) == (100, True)
    assert (new.facts.policy["reserve"], new.masked) == (200, False)


async def test_serve_follows_its_file(aiohttp_server, file):
    file.write_text("")
    upstream = (await aiohttp_server(StandIn().app)).make_url("")
    async with server_process("serve", "--upstream", upstream, "--config", file) as (process, url):
        file.write_text('on_overflow = "refuse"')
        assert b"settings reloaded" in await asyncio.wait_for(process.stderr.readline(), 20)
        assert (await post(f"{url}/api/chat", TOO_LONG)).action == "refuse"
