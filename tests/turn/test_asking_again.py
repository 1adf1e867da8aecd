"""A reply of no use gets a correction and another generation, and the client still sees one reply."""

from dataclasses import replace

import pytest

from tests.conversations import TASK, agent_chat, code, say, tool, tool_round
from tests.turn.helpers import call, raw, reply, task
from tests.upstreams import last, piece
from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.messages import as_continuation, as_reminder
from versus_proxy.guard.guard import Guard
from versus_proxy.guard.upstream import UnreadableCallError, UpstreamError

GOOD = reply(call(path="a.py"))
READ = ("read_file", {"path": "a.py"})
FAULTS = {
    "empty_reply": reply(piece(thinking="Hm."), piece("\n")),
    "unknown_tool": reply(call("open_document", path="a.py")),
    "missing_argument": reply(call(limit=5)),
    "wrong_argument": reply(call(path="a.py", limit="five")),
    "unreadable_call": [UnreadableCallError("XML syntax error on line 7: unexpected EOF", unfinished=True)],
    "loop": [piece(thinking="Wait, ")] * 999,
}


@pytest.mark.parametrize("kind", FAULTS)
async def test_a_fault_is_corrected_at_the_end_of_the_same_prompt(run, kind):
    ran = await run(task(), FAULTS[kind], GOOD)
    first, second = ran.sent
    assert (ran.calls, ran.said.text.strip(), ran.kinds, ran.turn.ending) == ([READ], "", [kind], "done")
    assert (second.messages[:-2], second.tools) == (first.messages, first.tools)
    assert [message["role"] for message in second.messages[-2:]] == ["assistant", "user"]
    assert second.body["logprobs"]


@pytest.mark.parametrize("kind", FAULTS)
async def test_a_fault_that_stays_ends_in_plain_words(run, kind):
    ran = await run(task(), *[FAULTS[kind]] * 3)
    assert len(ran.sent) == (2 if kind == "loop" else 3)
    assert ran.said.text.strip() == f"[versus-proxy: {ran.turn.notices[0]}]" and "out of room" not in ran.said.text
    assert (ran.calls, ran.said.finished.reason) == ([], "stop")
    assert "open_document" not in repr([ran.turn.notices, ran.turn.repairs])


async def test_after_a_tool_result_the_correction_is_no_user_message_and_moves_no_cut(run):
    ran = await run(agent_chat("fake", 12), reply(), GOOD)
    first, second = ran.sent
    assert ran.turn.decisions[0].cuts and second.messages[:-1] == first.messages
    assert (second.messages[-1]["role"], second.messages[-1]["tool_call_id"]) == ("tool", "call_11")


@pytest.mark.parametrize(
    ("again", "text"),
    [
        (["I will ", "read it."], "I will read it."),
        (["I will read it.", " Sorry."], "I will read it. Sorry."),
        (["I will ", "try again."], "I will read it.\n\nI will try again."),
    ],
)
async def test_the_client_gets_no_text_twice_and_one_usage(run, again, text):
    first = [piece(thinking="Hm."), piece("I will read it."), call(), last(50, reply_tokens=7)]
    second = [piece(thinking="Oh."), *map(piece, again), call(path="a.py"), last(90, reply_tokens=9)]
    said = (await run(task(), first, second)).said
    assert (said.text, said.thinking) == (text, "Hm.")
    assert (said.finished.prompt_tokens, said.finished.reply_tokens) == (50, 16)


async def test_a_promise_that_is_only_repeated_does_not_end_the_turn_in_silence(run):
    promise = piece("I will read it.")
    ran = await run(task(), reply(promise, call()), reply(promise), reply(promise))
    assert ran.said.text.startswith("I will read it.\n\n[versus-proxy: the model's call to read_file lacked")


async def test_calls_before_a_bad_one_stand_and_are_not_delivered_again(run):
    first = reply(call(path="a.py"), call(), call(path="c.py"))
    ran = await run(task(), first, reply(call(path="a.py"), call(path="b.py")))
    assert [arguments["path"] for _, arguments in ran.calls] == ["a.py", "b.py"]
    assert "don't make them again" in ran.correction


async def test_a_correction_that_ollama_rejects_leaves_the_first_fault(run):
    ran = await run(task(), reply(), [UpstreamError("roles must alternate", 500)])
    assert "gave no answer" in ran.said.text and len(ran.sent) == 2


async def test_a_program_gets_an_error_in_place_of_an_empty_reply(run):
    with pytest.raises(ProxyError, match="gave no answer"):
        await run(say("fake", format="json"), reply(), reply(), reply())


@pytest.mark.parametrize(
    ("request_", "end", "settings"),
    [
        (say("fake", options={"num_predict": 1}), last(reason="length"), {}),
        (task({"role": "assistant", "content": "Done."}), last(), {}),
        (Chat({"model": "fake", "prompt": "def f(", "suffix": ")"}, "generate"), last(), {}),
        (task(), last(), {"repair": False}),
    ],
)
async def test_an_empty_reply_may_be_what_was_asked_for(run, request_, end, settings):
    ran = await run(request_, [end], **settings)
    assert (ran.said.text, ran.turn.ending, len(ran.sent)) == ("", "done", 1)


async def test_a_loop_in_the_answer_is_not_tried_again(run):
    ran = await run(task(), [piece("So it goes on. ")] * 999)
    assert (ran.turn.ending, len(ran.sent)) == ("loop", 1)


async def test_ollamas_own_abort_on_a_repeated_token_gets_one_more_try(run):
    ran = await run(task(), [piece(thinking=" the")] * 31, GOOD)
    assert (ran.calls, ran.kinds) == ([READ], ["loop"])


async def test_at_the_wall_the_turn_runs_again_with_more_room(run):
    promise = piece("I'll create the files now!")
    ran = await run(agent_chat("fake", 3), [promise, last(reason="length")], [promise, *GOOD])
    first, second = (sent.options["num_predict"] for sent in ran.sent)
    assert second > 1.3 * first
    assert (ran.said.text, ran.calls, ran.said.finished.reason) == ("I'll create the files now!", [READ], "stop")


async def test_at_the_wall_again_the_notice_has_figures_that_add_up(run):
    ran = await run(agent_chat("fake", 3), *[[last(200, "length")]] * 2)
    room = ran.sent[1].options["num_predict"]
    assert f"took 200 of 4,096 tokens and the reply had {room:,}; {4096 - 200 - room:,} were" in ran.said.text
    assert (ran.turn.ending, ran.kinds) == ("wall", ["wall", "wall"])


async def test_a_call_to_an_abridged_tool_that_does_not_fit_brings_its_full_definition(run):
    tools = [tool(f"mcp__big__tool{n}", f"Does a thing. {code(150, n)}") for n in range(30)]
    tools[0]["function"]["parameters"]["properties"]["depth"] = {"type": "integer", "description": "How far down."}
    name = "mcp__big__tool0"
    ran = await run(say("fake", tools=tools), reply(call(name, path="a", deep=1)), reply(call(name, path="a", depth=1)))
    assert "How far down." not in repr(ran.sent[0].body) and "How far down." in ran.correction
    assert (ran.sent[1].tools, ran.calls) == (ran.sent[0].tools, [(name, {"path": "a", "depth": 1})])


async def test_a_call_that_keeps_getting_the_same_result_is_pointed_out_and_then_stopped(run):
    def rounds(count):
        return [message for n in range(count) for message in tool_round(n, "same", arguments={"path": "a.py"})]

    two, three, six = [await run(task(*rounds(count)), GOOD) for count in (2, 3, 6)]
    assert (two.correction, two.kinds) == ("same", [])
    assert "same call several times" in three.correction and three.calls == [READ]
    assert six.sent[0].messages[:8] == three.sent[0].messages
    assert (six.calls, six.turn.ending) == ([], "loop") and "keeps making the same call" in six.said.text
    assert (await run(task(*rounds(6)), reply(call(path="b.py")))).calls
    assert (await run(task(*rounds(6), TASK), GOOD)).calls == [READ]


@pytest.mark.parametrize(
    ("parts", "passes"), [(["@", "Go on."], True), (["@Go on.@"], True), (["@\n@"], False), (["@", "@"], False)]
)
async def test_the_users_words_beside_a_clients_reminders_start_the_count_afresh(run, parts, passes):
    rounds = [message for n in range(6) for message in tool_round(n, "same", arguments={"path": "a.py"})]
    first, *rest = ({"role": "user", "content": part.replace("@", as_reminder("Mind."))} for part in parts)
    assert bool((await run(task(*rounds, first, *map(as_continuation, rest)), GOOD)).calls) == passes


async def test_a_repeated_text_leaves_no_spaces_behind(run):
    promise = [piece("I will read it."), piece("\n\n")]
    ran = await run(task(), reply(*promise, call()), reply(*promise, call(path="a.py")))
    assert ran.said.text == "I will read it.\n\n"


async def test_repetition_that_the_user_asked_for_may_stand_in_a_call(run):
    request = task({"role": "user", "content": "Write a file of 5000 rows of zeros."})
    ran = await run(request, reply(*[raw("0,0,0\n")] * 5000, call(path="a.py")))
    assert (ran.calls, ran.kinds) == ([READ], [])


async def test_a_managed_client_sees_its_historys_size_up_to_the_window_that_it_was_told(run):
    sizes = [
        (await run(agent_chat("fake", rounds), GOOD, client_window=20_000)).said.finished.prompt_tokens
        for rounds in (12, 60)
    ]
    assert 4096 < sizes[0] < sizes[1] == 20_000


async def test_the_guards_notices_are_added_to_the_reply(run, monkeypatch):
    async def fit_with_notice(guard, chat):
        return replace(await fit(guard, chat), notices=("a file was cut",))

    fit = Guard.fit
    monkeypatch.setattr(Guard, "fit", fit_with_notice)
    assert (await run(task(), reply(piece("Hi")))).said.text == "Hi\n\n[versus-proxy: a file was cut]"
