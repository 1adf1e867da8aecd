import json
import re
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.cli.helpers import run_command
from tests.conversations import agent_chat, code, say, tool
from tests.dialects.requests import PATHS, request
from tests.fixtures import post
from tests.recording.helpers import exported, records, replayed
from tests.upstreams import last, piece, replying
from versus_proxy.recording import secrets
from versus_proxy.recording.masking import masked_reply
from versus_proxy.recording.record import MASK, Response
from versus_proxy.recording.secrets import Secrets

CARD = 4111111111111111
# It takes twice as long for every two more letters.
SLOW_PATTERN = "(a|aa)+$"
SLOW_TEXT = "a" * 80 + "!"


def reply_of(*chunks):
    return Response(200, {}, [(0, json.dumps(chunk) + "\n") for chunk in chunks])


@pytest.mark.parametrize(
    ("pattern", "text", "masked"),
    [
        (r"(?<=key=)\w+", "key=abc def", "key=# def"),
        (r"(['\"])pw\1", "'pw' 'pw\"", "# 'pw\""),
        (r"(?i)clé-\w+", "CLÉ-über x", "# x"),
        (r"^sk-\d+$", '{"key": "sk-1"}', '{"key": "#"}'),
        (r'PASS="\w+"', r'{"run": "PASS=\"a\" and then it was cut o', '{"run": "# and then it was cut o'),
        (r'PASS="\w+"', r'Result: {"run": "PASS=\"a\""}', 'Result: {"run": "#"}'),
        (r"\d{16}", f'{{"card": {CARD}, "n": 1}}', '{"card": "#", "n": 1}'),
        (r"\s*", "a  b", "a  b"),
    ],
)
def test_patterns(pattern, text, masked):
    assert Secrets([pattern]).text(text) == masked.replace("#", MASK)


def test_matches_that_overlap_make_one_mask():
    assert Secrets(["abc", "bcd", "c"]).text("-abcd-") == f"-{MASK}-"


@given(st.lists(st.text("sk-12 ", max_size=4), min_size=1, max_size=12))
def test_a_stream_is_masked_like_its_whole_text(pieces):
    masked = Secrets([r"sk-\d+|1 2"]).stream(pieces)
    assert len(masked) == len(pieces)
    assert "".join(masked) == re.sub(r"sk-\d+|1 2", MASK, "".join(pieces))


@pytest.mark.parametrize(
    "text",
    ['{"a": "' + json.dumps([{"key": "value"}] * 20_000).replace('"', '\\"'), "[" + "1" * 400_000, '"\\' * 50_000],
    ids=["json in a string that was cut off", "digits", "quotes"],
)
def test_the_work_grows_with_the_text_and_no_faster(text):
    # Were it quadratic, each of these would take minutes.
    assert Secrets([r"sk-\d+"]).text(text + " sk-1").count(MASK) == 1
    assert MASK in masked_reply(Response(200, {}, [(0, text), (0, " sk-1")]), Secrets([r"sk-\d+"])).text


@pytest.mark.parametrize("dialect", ["native", *PATHS])
async def test_a_mask_covers_a_secret_split_over_chunks_and_replay_still_matches(
    fake_proxy, aiohttp_server, folder, dialect
):
    proxy = await fake_proxy(record=folder, record_masks=[r"sk-\d+"])
    call = {"function": {"name": "login", "arguments": {"key": "sk-7788990"}}}
    spelt = piece("8990 now") | {"logprobs": [{"token": "8990", "logprob": 0, "bytes": [56, 57]}]}
    proxy.upstream.reply = replying(piece("Use s"), piece("k-778"), spelt, piece(tool_calls=[call]), last())
    path, body = ("/api/chat", agent_chat("fake", 0)) if dialect == "native" else request(dialect, "fake")
    body = json.loads(json.dumps(body | {"stream": True}).replace("careful", "sk-7788990"))
    assert "k-778" in (await proxy.post(path, body)).text

    said = [
        text for line in (await exported(folder)).splitlines() for text in ("k-778", '8990\\"', "8990 ") if text in line
    ]
    assert said == []
    assert MASK in (await post(await replayed(aiohttp_server, folder) + path, body)).text


@pytest.mark.parametrize("dialect", PATHS)
async def test_a_mask_reaches_into_arguments_repeated_text_and_what_a_trim_halves(fake_proxy, folder, dialect):
    proxy = await fake_proxy(record=folder, record_masks=[r'PASS="[^"]+"', r"\bsk-\w{7}\b", r"BEGIN[\s\S]+?END"])
    call = {"function": {"name": "run", "arguments": {"command": 'PASS="hunter1"\nsk-hunter2'}}}
    proxy.upstream.reply = replying(piece("It is sk-hunter3"), piece(tool_calls=[call]), last())
    path, body = request(dialect, "fake", 1, 1, stream=True)
    long_secret = json.dumps("BEGIN " + "hunter4 " * 9000 + "END")[1:-1]
    reply = await proxy.post(path, json.loads(json.dumps(body).replace(".get(", long_secret)))
    assert "middle=1" in reply.headers["X-Versus-Cuts"] and "hunter" not in await exported(folder)


@pytest.mark.parametrize("dialect", ["native", *PATHS])
async def test_a_number_is_masked_and_replay_still_matches(fake_proxy, aiohttp_server, folder, dialect):
    proxy = await fake_proxy(record=folder, record_masks=[r"\d{16}"])
    call = {"function": {"name": "read_file", "arguments": {"path": "a", "card": CARD}}}
    proxy.upstream.reply = replying(piece(tool_calls=[call]), last() | {"total_duration": 10**15})
    path, body = ("/api/chat", agent_chat("fake", 1)) if dialect == "native" else request(dialect, "fake", 1)
    text, found = re.subn(r'\{(\\?")path(\\?"): ?\\?"', rf"{{\1card\2: {CARD}, \1path\2: \1", json.dumps(body))
    assert found and str(CARD) in (await proxy.post(path, text.encode())).text

    assert str(CARD) not in await exported(folder)
    assert str(10**15) in records(folder)[0].upstream[0].response.text
    assert MASK in (await post(await replayed(aiohttp_server, folder) + path, text.encode())).text


@pytest.mark.parametrize("dialect", ["native", *PATHS])
@pytest.mark.parametrize("pattern", [r'(?<="password": ")[^"]+', r'"password":\s*"[^"]+"'])
async def test_a_pattern_may_span_an_arguments_name_and_value(fake_proxy, aiohttp_server, folder, dialect, pattern):
    proxy = await fake_proxy(record=folder, record_masks=[pattern, r'(?<="password":")[^"]+'])
    call = {"function": {"name": "read_file", "arguments": {"path": "a", "password": "hunter1"}}}
    proxy.upstream.reply = replying(piece(tool_calls=[call]), last())
    path, body = ("/api/chat", agent_chat("fake", 1)) if dialect == "native" else request(dialect, "fake", 1)
    text, found = re.subn(r'\{(\\?")path\\?": ?(?=\\?")', r"{\1password\1: \1hunter2\1, \1path\1: ", json.dumps(body))
    assert found and "hunter1" in (await proxy.post(path, text.encode())).text

    assert "hunter" not in await exported(folder)
    assert MASK in (await post(await replayed(aiohttp_server, folder) + path, text.encode())).text


async def test_a_secret_is_masked_in_text_that_was_joined_or_shortened_with_no_marker(fake_proxy, folder):
    proxy = await fake_proxy(record=folder, record_masks=[r"^sk-\w+$", r"BEGIN[\s\S]+?END"], description_limit=20)
    parts = [{"type": "text", "text": text} for text in ("The key:", "sk-hunter1")]
    await proxy.post("/v1/messages", say("fake", parts, max_tokens=9))
    await proxy.chat(say("fake", tools=[tool("login", f"BEGIN hunter2 {code(30)} END")]))
    assert str(proxy.upstream.generations).count("hunter") == 2
    assert len(records(folder)) == 2 and "hunter" not in await exported(folder)


async def test_the_token_ids_of_a_generate_request_are_left_out(live_proxy, aiohttp_server, folder):
    async def two_turns(url):
        body = {"model": "talker", "prompt": "sk-1", "stream": False}
        first = (await post(f"{url}/api/generate", body)).json
        second = await post(f"{url}/api/generate", body | {"prompt": "Again", "context": first["context"]})
        return first["context"], second.json["response"]

    context, said = await two_turns((await live_proxy(record=folder, record_masks=[r"sk-\d"])).url)
    assert context and ",".join(map(str, context)) not in await exported(folder)
    assert await two_turns(await replayed(aiohttp_server, folder)) == ([], said)


def test_a_secret_that_only_the_tokens_spell_is_taken_out():
    chunks = [piece() | {"logprobs": [{"token": token, "bytes": list(token.encode())}]} for token in ("sk-", "77")]
    masked = masked_reply(reply_of(*chunks), Secrets([r"sk-\d+"]))
    assert [json.loads(text)["logprobs"] for _, text in masked.chunks] == [[{"token": "", "bytes": []}]] * 2


def test_a_secret_in_a_call_that_was_streamed_as_text_is_taken_out():
    reply = reply_of(piece('<tool_call>{"run": "PASS=\\"hun'), piece('ter\\""}'))
    said = [json.loads(text)["message"]["content"] for _, text in masked_reply(reply, Secrets(['PASS="\\w+"'])).chunks]
    assert "".join(said) == f'<tool_call>{{"run": "{MASK}"}}'


def test_a_reply_that_is_not_json_is_masked():
    assert (
        masked_reply(Response(401, {}, [(0, "bad key s"), (1, "k-1")]), Secrets([r"sk-\d"])).text == f"bad key {MASK}"
    )


async def test_a_proxy_finds_ollamas_side_of_a_masked_and_trimmed_turn(fake_proxy, aiohttp_server, folder):
    body = agent_chat("fake", 1, 9000)
    proxy = await fake_proxy(record=folder, record_masks=["careful"])
    recorded = await proxy.chat(body)
    assert "middle" in recorded.headers["X-Versus-Cuts"] and records(folder)[0].masked
    again = await fake_proxy(await replayed(aiohttp_server, folder))
    assert (await again.chat(body)).text == recorded.text


async def test_a_template_and_a_rule_are_masked(fake_proxy, folder):
    rules = [{"pattern": "sk-1", "reason": "our key"}, {"pattern": "rm -rf", "reason": "no"}]
    proxy = await fake_proxy(record=folder, record_masks=[r"sk-\d"], call_rules=rules)
    proxy.upstream.answers["/api/show"]["template"] = "The key is sk-2. {{ .Prompt }}"
    await proxy.chat(say("fake"))
    assert "sk-" not in await exported(folder) and "rm -rf" in await exported(folder)
    assert (await run_command("explain", folder)).exit_code == 0


def test_a_long_search_lets_other_threads_run(monkeypatch):
    monkeypatch.setattr(secrets, "SEARCH_GRACE_SECONDS", 0)
    # Python then takes the interpreter from no thread, so this one runs only if the search lets go of it.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        searching = threading.Thread(target=Secrets([r"[\w.]+@\w+\.com"]).text, args=["a" * 200_000 + " @ .com"])
        searching.start()
        assert searching.is_alive()
    finally:
        sys.setswitchinterval(usual)
    searching.join()


async def test_text_that_a_pattern_cannot_search_in_time_is_masked_whole(fake_proxy, folder, monkeypatch):
    monkeypatch.setattr(secrets, "SEARCH_GRACE_SECONDS", 0.2)
    proxy = await fake_proxy(record=folder, record_masks=["sk-1", SLOW_PATTERN])
    assert (await proxy.chat(say("fake", SLOW_TEXT))).status == 200
    assert records(folder)[0].request.body["messages"] == [{"role": "user", "content": MASK}]
    assert [line["pattern"] for line in proxy.logged("too slow")] == [2]


async def test_an_exchange_that_cannot_be_masked_in_time_is_left_out(fake_proxy, folder, monkeypatch):
    monkeypatch.setattr(secrets, "EXCHANGE_GRACE_SECONDS", 0.2)
    proxy = await fake_proxy(record=folder, record_masks=[SLOW_PATTERN])
    messages = [{"role": "user", "content": f"{SLOW_TEXT}{number}"} for number in range(20)]
    assert (await proxy.chat(say("fake") | {"messages": messages})).status == 200
    await proxy.chat(say("fake", "next"))
    assert [record.request.body["messages"][0]["content"] for record in records(folder)] == ["next"]
    assert proxy.logged("not recorded")[0]["error"] == "record_masks took too long"
