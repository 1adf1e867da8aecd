"""A reply of no use gets a correction and another generation, and the client still sees one reply."""

from dataclasses import replace

import pytest

from tests.conversations import agent_chat, code, say, tool, tool_round
from tests.turn.helpers import call, raw, reply, task
from tests.upstreams import last, piece
from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.messages import as_reminder
from versus_proxy.guard.guard import Guard
from versus_proxy.upstream.failures import RejectedPromptError, UnreachableError, UnreadableCallError, UpstreamError
from versus_proxy.upstream.model import features_of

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
    assert ("logprobs" in second.body) == (kind != "loop")


@pytest.mark.parametrize("kind", ["unknown_tool", "missing_argument", "wrong_argument"])
@pytest.mark.parametrize("later", [None, reply(), reply(piece("Sorry.")), [UpstreamError("no memory", 500)], [piece()]])
async def test_a_bad_call_that_nothing_replaces_is_the_clients_to_judge(run, kind, later):
    first = FAULTS[kind]
    ran = await run(task(), first, *[later or first] * 2)
    assert (ran.said.calls, ran.said.finished.reason) == (first[0]["message"]["tool_calls"], "stop")
    assert "versus-proxy" not in ran.said.text and ran.turn.ending == "botched"
    assert "as Ollama alone" in ran.turn.notices[0]
    assert "open_document" not in repr([ran.turn.notices, ran.turn.repairs])


async def test_text_that_no_call_can_be_made_of_is_delivered_as_text(run):
    text = '<tool_call>{"name": "read_file", "arguments": {"limit": 5}}</tool_call>'
    ran = await run(task(), *[reply(piece(text))] * 3)
    assert (ran.said.text, ran.calls) == (text, [])


@pytest.mark.parametrize("name", ["write_file", "writeFile"])
async def test_a_call_to_a_tool_that_the_user_hid_is_never_delivered(run, name):
    ran = await run(task(), *[reply(call(name, path="a", content="b"))] * 3, deny_tools=["write_file"])
    assert ran.calls == [] and "not on offer, so it was not run" in ran.said.text


@pytest.mark.parametrize("kind", ["unreadable_call", "loop"])
async def test_a_fault_that_leaves_nothing_to_deliver_ends_in_plain_words(run, kind):
    ran = await run(task(), *[FAULTS[kind]] * 3)
    assert len(ran.sent) == 3
    assert ran.said.text.strip() == f"[versus-proxy: {ran.turn.notices[0]}]" and "out of room" not in ran.said.text
    assert (ran.calls, ran.said.finished.reason) == ([], "stop")
    assert ("stop_loops" in ran.said.text) == (kind == "loop")


async def test_a_model_that_thinks_and_then_says_nothing_is_asked_once_more_and_then_believed(run):
    ran = await run(
        task({"role": "user", "content": "If nothing is due, write nothing."}), *[FAULTS["empty_reply"]] * 3
    )
    assert (len(ran.sent), ran.said.text.strip(), ran.said.thinking, ran.said.finished.reason) == (2, "", "Hm.", "stop")


async def test_after_a_tool_result_the_correction_is_no_user_message_and_moves_no_cut(run):
    ran = await run(agent_chat("fake", 12), FAULTS["empty_reply"], GOOD)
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


@pytest.mark.parametrize(
    ("again", "paths"),
    [
        ([call(path="b.py")], ["a.py", "b.py", "c.py"]),
        ([call(path="a.py"), call(path="b.py"), call(path="c.py")], ["a.py", "b.py", "c.py"]),
        ([call(path="a.py"), call(), call(path="c.py")], ["a.py", None, "c.py"]),
        ([], ["a.py", None, "c.py"]),
    ],
)
async def test_no_good_call_is_lost_or_doubled_beside_a_bad_one(run, again, paths):
    ran = await run(task(), reply(call(path="a.py"), call(), call(path="c.py")), *[reply(*again)] * 2)
    assert [arguments.get("path") for _, arguments in ran.calls] == paths
    assert [made["function"]["index"] for made in ran.said.calls] == [0, 1, 2]
    assert "don't make them again" in ran.correction


def write(path, **more):
    return call("write_file", path=path, **more)


TEST = call("set_todos", todos=["test"])


@pytest.mark.parametrize(
    ("first", "again", "delivered"),
    [
        ([TEST, write("a"), TEST], [write("a", content="1")], [TEST, write("a", content="1"), TEST]),
        (
            [write("a"), TEST, write("b")],
            [write("a", content="1"), write("b", content="2")],
            [write("a", content="1"), TEST, write("b", content="2")],
        ),
        ([write("a"), write("b")], [write("b", content="2")], [write("a"), write("b", content="2")]),
        (
            [write("a", content="[versus-proxy: cut]"), call()],
            [write("a", content="1")],
            [write("a", content="1"), call()],
        ),
        ([call(), TEST], [call(), call("set_todos", todos=["test"], limit=2)], [call(), TEST]),
    ],
    ids=["equal calls", "order", "one of two", "a withheld one", "reworded"],
)
async def test_a_mended_call_takes_the_place_of_its_own_fault(run, first, again, delivered):
    ran = await run(task(), reply(*first), *[reply(*again)] * 2)
    functions = [chunk["message"]["tool_calls"][0]["function"] for chunk in delivered]
    assert ran.calls == [(function["name"], function["arguments"]) for function in functions]


async def test_after_ollamas_own_abort_in_an_answer_no_second_start_is_spliced_on(run):
    ran = await run(say("fake"), [piece("x = ["), *[piece("0")] * 31])
    assert (ran.turn.ending, len(ran.sent)) == ("loop", 1)


async def test_a_correction_that_ollama_rejects_leaves_the_first_fault(run):
    ran = await run(task(), FAULTS["unreadable_call"], [RejectedPromptError("roles must alternate", 500)])
    assert "could not be read" in ran.said.text and len(ran.sent) == 2


async def test_a_failure_of_a_second_try_is_the_clients_error_if_the_first_gave_nothing(run):
    with pytest.raises(UpstreamError, match="CUDA out of memory"):
        await run(task(), FAULTS["unreadable_call"], [UpstreamError("CUDA out of memory", 500)])


async def test_a_program_gets_an_error_in_place_of_a_notice(run):
    with pytest.raises(ProxyError, match="could not be read"):
        await run(task(format="json"), *[FAULTS["unreadable_call"]] * 3)


@pytest.mark.parametrize("lost", [reply(piece(thinking="Hm.")), [last(reply_tokens=30)]])
async def test_a_silence_after_a_result_is_asked_about_if_a_reply_seems_lost(run, lost):
    assert (await run(task(*tool_round(0, "sent")), lost, GOOD)).calls == [READ]


@pytest.mark.parametrize(
    ("request_", "end", "settings"),
    [
        (say("fake", options={"num_predict": 1}), last(reason="length"), {}),
        (task({"role": "assistant", "content": "Done."}), last(), {}),
        (Chat({"model": "fake", "prompt": "def f(", "suffix": ")"}, "generate"), last(), {}),
        (task(), last(), {"repair": False}),
        (say("fake"), last(), {}),
        (say("fake", format="json"), last(), {}),
        (task(*tool_round(0, "sent")), last(), {}),
        (task(*tool_round(0, "sent"), {"role": "user", "content": as_reminder("Mind.")}), last(), {}),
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


@pytest.mark.parametrize(("tools", "text"), [(True, "total = sum(item.pri"), (False, "That is one."), (True, "One.")])
async def test_text_that_met_the_wall_is_never_spliced_with_a_second_start(run, tools, text):
    request = agent_chat("fake", 3) | ({} if tools else {"tools": []})
    ran = await run(request, [piece(text), last(reason="length")], reply(piece("ce for item")))
    assert ran.said.text.startswith(f"{text}\n\n[versus-proxy: out of room") and "ce for item" not in ran.said.text
    assert (ran.said.finished.reason, len(ran.sent)) == ("length", 2 if text == "One." else 1)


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


async def test_a_step_that_is_only_announced_is_asked_for_once(run):
    announced = reply(piece("Now I will read the file:\n"))
    acted = await run(task(), announced, reply(piece("Sorry."), call(path="a.py")))
    assert (acted.said.text, acted.calls, acted.kinds) == ("Now I will read the file:\n", [READ], ["announced_call"])
    failures = [[UpstreamError("out of memory", 500)], FAULTS["unreadable_call"], [piece("So"), last(reason="length")]]
    for second in (announced, reply(piece("No need.")), reply(piece("No: <function=read_file></function>")), *failures):
        ran = await run(task(), announced, second)
        assert (ran.said.text, ran.turn.ending, len(ran.sent)) == ("Now I will read the file:\n", "done", 2)


@pytest.mark.parametrize(("request_", "text"), [(say("fake"), "Dear Sir:"), (task(), "It starts:\n```\ndef f():")])
async def test_another_reply_may_end_on_a_colon(run, request_, text):
    assert (await run(request_, reply(piece(text)))).kinds == []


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


async def test_the_guards_notices_are_added_only_to_an_agents_reply(run, monkeypatch):
    async def fit_with_notice(guard, chat):
        return replace(await fit(guard, chat), notices=("a file was cut",))

    fit = Guard.fit
    monkeypatch.setattr(Guard, "fit", fit_with_notice)
    assert (await run(task(), reply(piece("Hi")))).said.text == "Hi\n\n[versus-proxy: a file was cut]"
    for request in (say("fake"), task({"role": "user", "content": "CRITICAL: Respond with TEXT ONLY."})):
        ran = await run(request, reply(piece("Hi")))
        assert (ran.said.text, ran.turn.notices) == ("Hi", ["a file was cut"])


async def test_a_demanded_call_is_forced_with_the_tools_full_schema(run):
    tools = [tool(f"mcp__big__tool{n}", f"Does a thing. {code(150, n)}") for n in range(30)]
    tools[0]["function"]["parameters"]["properties"]["how_far"] = {"type": "integer"}
    request = Chat(say("fake", tools=tools), tool_choice="required", chosen_tools=frozenset(["mcp__big__tool0"]))
    ran = await run(request, *[reply(piece("No."))] * 3)
    assert "mcp__big__tool0" in ran.turn.decisions[0].abridged and "how_far" in repr(ran.sent[1].body["format"])
    assert (ran.said.text, ran.turn.ending) == ("No.", "botched")


@pytest.mark.parametrize(("version", "think"), [("0.31.1", None), ("0.31.2", False)])
async def test_thinking_stays_on_where_ollama_would_drop_the_format_without_it(run, version, think):
    request = Chat(task(), tool_choice="required")
    ran = await run(request, reply(piece("No.")), GOOD, facts={"features": features_of(version)})
    assert ran.sent[1].body.get("think") is think


DROPPED = UnreachableError("Ollama went away", 502)
RULE = {"call_rules": [{"pattern": "secret", "reason": "Not that one."}]}


async def test_half_of_a_second_try_is_never_passed_off_as_a_whole_reply(run):
    with pytest.raises(UnreachableError):
        await run(task(), FAULTS["empty_reply"], [piece("I will now"), DROPPED])


@pytest.mark.parametrize(
    ("first", "words"),
    [([piece(thinking="Hm."), last(reason="length")], "out of room"), (reply(call(path="secret")), "Not that one")],
)
async def test_a_first_reply_keeps_its_notice_when_the_second_try_is_lost(run, first, words):
    ran = await run(agent_chat("fake", 3), first, [DROPPED], **RULE)
    assert words in ran.said.text and len(ran.sent) == 2


@pytest.mark.parametrize("settings", [{"repair": False}, {"on_overflow": "observe"}])
async def test_a_good_call_beside_a_blocked_one_outlives_a_parsers_error_with_repairs_off(run, settings):
    first = reply(call(path="secret"), call(path="a.py"))
    assert (await run(task(), first, FAULTS["unreadable_call"], **RULE, **settings)).calls == [READ]


@pytest.mark.parametrize(
    "earlier",
    [
        [[piece("<function=read_file>\n<parameter=path>\na."), last(reason="length")]],
        [reply(piece(thinking="Hm.")), FAULTS["unknown_tool"]],
    ],
    ids=["half a call at the wall", "an empty reply"],
)
async def test_a_later_answer_is_shown_if_no_earlier_generation_spoke(run, earlier):
    ran = await run(agent_chat("fake", 3), *earlier, [piece("Here it is."), *GOOD])
    assert (ran.said.text, ran.calls) == ("Here it is.", [READ])


async def test_a_long_thought_that_looks_like_a_call_is_closed_whole(run):
    lines = [piece(thinking=f"line {number}\n") for number in range(900)]
    thought = [piece(thinking="<tool_call>\n<function=write_file>\n<parameter=content>\n"), *lines]
    ran = await run(task(), thought, GOOD, facts={"parser": "qwen3.5"}, thinking_budget=500)
    assert ran.calls == [READ] and "line 100\n" in ran.sent[1].messages[-1]["thinking"]
