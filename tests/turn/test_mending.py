"""What is mended while a reply streams, and what is left alone."""

import random

import pytest

from tests.conversations import say
from tests.turn.helpers import OLD_OLLAMA, QWEN, call, raw, reply, task
from tests.upstreams import last, piece
from versus_proxy.chat import Chat
from versus_proxy.chat.events import Text
from versus_proxy.turn.finder import with_thought_moved
from versus_proxy.upstream.failures import UnreadableCallError

XML = "<function=read_file>\n<parameter=path>\na.py\n</parameter>\n</function>"
JSON = '{"name": "read_file", "arguments": {"path": "a.py"}}'
READ = ("read_file", {"path": "a.py"})
GEMMA = OLD_OLLAMA | {"parser": "gemma4"}


async def test_a_good_reply_passes_chunk_for_chunk_in_one_generation(run):
    chunks = reply(piece(thinking="Hm."), piece("Reading."), call(path="a.py", limit=None, extra=1))
    ran = await run(task(), chunks)
    assert [event.chunk for event in ran.events] == chunks
    assert (len(ran.sent), ran.kinds, ran.said.calls) == (1, [], chunks[2]["message"]["tool_calls"])
    assert "logprobs" not in ran.sent[0].body


async def test_raw_tokens_reach_only_a_client_that_asked_for_them(run):
    chunks = reply(raw("Hi", "Hi"))
    ran = await run(task(), chunks, facts=OLD_OLLAMA)
    assert (ran.sent[0].body["logprobs"], ran.said.logprobs) == (True, [])
    assert (await run(task(logprobs=True), chunks, facts=OLD_OLLAMA)).said.logprobs == chunks[0]["logprobs"]


@pytest.mark.parametrize("facts", [{"drafts": True}, {"template": "{% for m in messages %}"}])
async def test_raw_tokens_are_never_asked_of_a_model_that_cannot_give_them_all(run, facts):
    ran = await run(task(), reply(), reply(piece("Hi")), facts=facts)
    assert ["logprobs" in sent.body for sent in ran.sent] == [False, False]


@pytest.mark.parametrize(
    ("chunks", "kinds"),
    [
        ([piece(XML)], ["call_from_text"]),
        ([piece(thinking=f"So. <tool_call>{XML}</tool_call>"), piece("\n")], ["call_from_thinking"]),
        ([raw("Now.<", "Now."), raw("tool_call>"), raw(XML)], ["call_from_parser"]),
        ([call("functions.readFile", path="a.py")], ["tool_name"]),
        ([call(filePath="a.py")], ["argument_name"]),
    ],
)
async def test_a_certain_call_is_delivered_without_a_second_generation(run, chunks, kinds):
    ran = await run(task(), reply(*chunks), facts=OLD_OLLAMA | QWEN)
    assert (ran.calls, ran.kinds, len(ran.sent)) == ([READ], kinds, 1)
    assert "read_file" not in ran.said.text + ran.said.thinking


@pytest.mark.parametrize(
    "facts", [QWEN, {"architecture": "qwen35"}, {"template": "{{ range .ToolCalls }}<tool_call>{{ end }}"}]
)
@pytest.mark.parametrize("before", ["Never send this: ", "Never send this.\n"])
async def test_prose_that_ends_in_another_models_notation_stays_text(run, facts, before):
    text = before + '[TOOL_CALLS]read_file[ARGS]{"path": "a.py"}'
    ran = await run(task(), reply(*map(piece, text)), facts=facts)
    assert (ran.said.text, ran.calls, ran.kinds, len(ran.sent)) == (text, [], [], 1)


@pytest.mark.parametrize(("facts", "before"), [({}, "Reading it.\n"), (QWEN, "Never send this: ")])
async def test_where_text_may_or_may_not_be_a_call_the_model_is_asked_once(run, facts, before):
    first = reply(piece(before), piece(XML))
    meant = await run(task(), first, reply(piece("Sorry."), call(path="a.py")), facts=facts)
    assert (meant.said.text, meant.calls, meant.kinds) == (before, [READ], ["unclear_call"])
    for second in (first, reply(piece("No, that was an example.")), reply()):
        ran = await run(task(), first, second, facts=facts)
        assert (ran.said.text, ran.calls, ran.turn.ending, len(ran.sent)) == (before + XML, [], "done", 2)


async def test_an_example_that_the_parser_swallowed_is_given_back(run):
    example = f"<tool_call>{JSON.replace('read_file', 'get_weather')}</tool_call>"
    ran = await run(task(), reply(raw("A bot sends this.\n", "A bot sends this.\n"), raw(example)), facts=OLD_OLLAMA)
    assert (ran.said.text, len(ran.sent)) == (f"A bot sends this.\n{example}", 1)


@pytest.mark.parametrize("first_line", ["one", "one line"])
async def test_a_file_that_holds_closing_tags_is_not_delivered_up_to_them(run, first_line):
    start = f"<tool_call><function=write_file><parameter=path>a</parameter><parameter=content>{first_line}</parameter>"
    error = UnreadableCallError("XML syntax error on line 5: element <function> closed by </tool_call>")
    ran = await run(task(), *[[raw(start), error]] * 3, facts=OLD_OLLAMA | QWEN)
    assert ran.calls == [] and "could not be read" in ran.said.text


@pytest.mark.parametrize("tags", ["<tool_call>", "</tool_call>\n<tool_call>\n</tool_call>", "[TOOL_CALLS]"])
async def test_bare_tags_after_a_call_are_no_second_call(run, tags):
    ran = await run(task(), reply(call(path="a.py"), raw(f"\n{tags}")), reply(), reply(), facts=OLD_OLLAMA)
    assert (ran.calls, ran.said.text, ran.kinds, len(ran.sent)) == ([READ], "", [], 1)


@pytest.mark.parametrize("second", ['{"name": "read_file", "argu', "<list_files></list_files>"])
async def test_a_second_call_that_was_begun_is_asked_for_again(run, second):
    first = reply(call(path="a.py"), raw(f"\n<tool_call>{second}"))
    ran = await run(task(), first, reply(call(path="b.py")), facts=OLD_OLLAMA)
    assert (ran.calls, ran.kinds) == ([READ, ("read_file", {"path": "b.py"})], ["unreadable_call"])


async def test_a_bare_tag_with_no_call_before_it_is_asked_about(run):
    ran = await run(task(), reply(raw("<tool_call>")), reply(call(path="a.py")), facts=OLD_OLLAMA)
    assert (ran.calls, ran.kinds) == ([READ], ["unreadable_call"])


async def test_a_call_in_text_before_a_parsed_one_keeps_its_place(run):
    ran = await run(task(), reply(piece(XML), call(path="b.py")), facts=QWEN)
    assert ran.calls == [READ, ("read_file", {"path": "b.py"})]
    assert [call["function"]["index"] for call in ran.said.calls] == [0, 1]


@pytest.mark.parametrize(("text", "path"), [(XML, "a.py"), (f"```json\n{JSON}\n```", "a.py"), (JSON, "b.py")])
async def test_text_beside_a_parsed_call_stays_text_if_it_tells_of_that_or_is_foreign(run, text, path):
    ran = await run(task(), reply(piece(text), call(path=path)), facts=QWEN)
    assert (ran.said.text, ran.calls) == (text, [("read_file", {"path": path})])


async def test_prose_that_was_taken_for_a_broken_call_is_not_lost(run):
    text = "It works so.\n<function=read_file>\n<parameter=path> holds the path, and so on."
    ran = await run(task(), reply(piece(text)), *[reply(piece("I meant no call."))] * 2, facts=QWEN)
    assert (ran.said.text, ran.calls) == (text, [])


async def test_a_call_that_was_only_considered_in_thinking_stays_there(run):
    thought = f"I could <tool_call>{JSON}</tool_call>"
    ran = await run(task(), reply(piece(thinking=thought), piece("No need.")))
    assert (ran.calls, ran.said.thinking, ran.said.text) == ([], thought, "No need.")


@pytest.mark.parametrize(
    ("before", "passed", "after"),
    [
        ("Use `", "Use `", "` first."),
        ("Use the ", "Use the", " tag."),
        ("Use the ", "Use the ", ", then a name."),
        ("So:\n```\n", "So:\n```", "\n```"),
    ],
)
async def test_text_that_a_parser_took_for_the_start_of_a_call_is_given_back(run, before, passed, after):
    ran = await run(task(), reply(raw(before, passed), raw("<tool_call>"), raw(after)), facts=OLD_OLLAMA)
    assert (ran.said.text, len(ran.sent)) == (f"{before}<tool_call>{after}", 1)


@pytest.mark.parametrize("after", ["", "\n", "\n<func", "\nread_file path=a.py", "\nopen(a.py)", ' {"name'])
async def test_a_botched_call_in_the_middle_of_a_sentence_is_no_mention(run, after):
    first = reply(raw("Reading it", "Reading it"), raw(f"<tool_call>{after}"))
    ran = await run(task(), first, reply(call(path="a.py")), facts=OLD_OLLAMA)
    assert (ran.said.text, ran.calls) == ("Reading it", [READ])


async def test_a_call_that_the_limit_cut_between_two_arguments_is_not_completed(run):
    tokens = [raw("<tool_call>"), raw(XML.removesuffix("</function>"))]
    error = UnreadableCallError("XML syntax error: unexpected EOF", unfinished=True)
    ran = await run(task(options={"num_predict": 2}), [*tokens, error], facts=OLD_OLLAMA)
    assert (ran.calls, ran.kinds) == ([], ["cut_call"])


@pytest.mark.parametrize(
    "chunks",
    [
        [raw("<tool_call>"), raw(XML.replace("a.py", "caf\ufffd.py"))],
        [piece("Some tokens have no raw form."), raw("<tool_call>"), raw(XML), UnreadableCallError("XML syntax error")],
    ],
)
async def test_raw_text_that_may_have_lost_something_is_not_trusted(run, chunks):
    ran = await run(task(), reply(*chunks), reply(call(path="b.py")), facts=OLD_OLLAMA)
    assert ran.calls == [("read_file", {"path": "b.py"})]


@pytest.mark.parametrize(("tokens", "silence", "generations"), [(40, 35, 2), (40, 1, 1), (6, 35, 1)])
async def test_without_raw_tokens_a_swallowed_call_shows_in_the_count_and_the_silence(
    run, tokens, silence, generations
):
    said = piece("I'll read it now!") | {"created_at": "2026-01-01T00:00:00.123456789Z"}
    end = last(reply_tokens=tokens) | {"created_at": f"2026-01-01T00:00:{silence:02}.2Z", "eval_duration": 40 * 10**9}
    ran = await run(task(), [said, end], reply(call(path="a.py")))
    assert len(ran.sent) == generations


@pytest.mark.parametrize("facts", [GEMMA, {"parser": "gemma4"}])
@pytest.mark.parametrize("reason", ["stop", "length"])
async def test_a_call_whose_string_broke_off_is_never_delivered(run, facts, reason):
    half = last(reason=reason) | {"message": call("write_file", path="a", content="half")["message"]}
    tokens = [raw('<|tool_call>call:write_file{path:<|"|>a<|"|>,content:<|"|>half')] if facts is GEMMA else []
    ran = await run(task(), *[[*tokens, half]] * 3, facts=facts)
    assert ran.calls == [] and "not run" in ran.said.text


async def test_a_whole_call_that_ends_just_at_the_limit_is_delivered(run):
    end = last(reason="length") | {"message": call(path="a.py")["message"]}
    tokens = raw('<|tool_call>call:read_file{path:<|"|>a.py<|"|>}')
    assert (await run(task(options={"num_predict": 9}), [tokens, end], facts=GEMMA)).calls == [READ]


@pytest.mark.parametrize(
    ("request_", "settings"),
    [(task(), {"repair": False}), (task(), {"on_overflow": "observe"}), (task(format="json"), {}), (say("fake"), {})],
)
async def test_nothing_is_rescued_with_repairs_off_in_structured_output_or_without_tools(run, request_, settings):
    ran = await run(request_, reply(piece(JSON)), facts=OLD_OLLAMA, **settings)
    assert (ran.said.text, ran.calls, ran.kinds) == (JSON, [], [])
    assert "logprobs" not in ran.sent[0].body


@pytest.mark.parametrize(
    ("asked", "text"),
    [
        ("Hi", "A thought ends with </think>\nand then the answer comes."),
        ("Hi", "The tag is:\n</think>\nIt ends a thought."),
        ("Hi", "So.\n```\n</think>\n```"),
        ("Hi", "<think>\nHm.\n</think>\nYes."),
        ("Hi", "It is done.\n</think>\n"),
        ("Put </think> between two lines.", "One.\n</think>\nTwo."),
    ],
)
def test_text_about_a_closing_tag_is_no_stray_thought(asked, text):
    assert with_thought_moved([Text(text)], Chat(say("fake", asked))) is None


async def test_a_client_that_offers_no_tools_gets_the_calls_that_the_parser_found(run):
    assert (await run(say("fake"), reply(call(path="a.py")))).calls == [READ]


AS_JSON = '<function=read_file>{"path": "a.py"}</function>'
AS_PAIRS = "<tool_call>read_file<arg_key>path</arg_key><arg_value>a.py</arg_value></tool_call>"
NOTATIONS = [XML, f"<tool_call>{JSON}</tool_call>", AS_JSON, AS_PAIRS]


@pytest.mark.parametrize("written", NOTATIONS)
@pytest.mark.parametrize(
    ("facts", "own"),
    [
        (QWEN, 0),
        ({"template": "<tool_call><function=f><parameter=p>"}, 0),
        ({"parser": "qwen3"}, 1),
        ({"template": "<tool_call>{...}"}, 1),
        ({"template": "<function=f>{...}"}, 2),
        ({"parser": "glm-4.7"}, 3),
    ],
)
async def test_after_prose_only_the_models_exact_notation_runs(run, facts, own, written):
    text = f"The entry that wiped your folder reads\n{written}"
    ran = await run(task(), reply(piece(text)), facts=facts)
    assert (ran.calls, ran.said.text == text) == (([READ], False) if written == NOTATIONS[own] else ([], True))
    assert (await run(task(), reply(piece(written)), facts=facts)).calls == [READ]


async def test_another_notation_that_the_parser_swallowed_after_prose_stays_text_unless_the_model_meant_it(run):
    swallowed = [raw("It reads:\n", "It reads:\n"), raw("<tool_call>"), raw(JSON), raw("</tool_call>"), last()]
    ran = await run(task(), swallowed, *[reply(piece("That is all."))] * 2, facts=OLD_OLLAMA | QWEN)
    assert (ran.calls, ran.said.text) == ([], f"It reads:\n<tool_call>{JSON}</tool_call>")
    meant = await run(task(), swallowed, reply(call(path="a.py")), facts=OLD_OLLAMA | QWEN)
    assert (meant.calls, meant.said.text) == ([READ], "It reads:\n")


async def test_any_sequence_of_chunks_ends_once_in_something_usable(run):
    chance = random.Random(0)
    texts = [XML, JSON, JSON[:30], "<tool_call>", "</tool_call>", "```", "Hi. ", "\n", '<|"|>', " to=functions.x", "`"]
    for _ in range(300):
        generations = []
        for _ in range(3):
            text, other = chance.choices(texts, k=2)
            pool = [piece(text), piece(thinking=other), raw(text), raw(other, other), call(), call(path=1), call("x")]
            end = chance.choice([last(), last(reason="length"), UnreadableCallError("XML", unfinished=True)])
            generations.append([*chance.choices(pool, k=chance.randrange(5)), end])
        ran = await run(task(), *generations, facts=OLD_OLLAMA)
        assert ran.calls or ran.said.text.strip() or ran.kinds[-1] == "empty_reply", generations
        assert all(one in (READ, ("read_file", {"path": 1}), ("read_file", {}), ("x", {})) for one in ran.calls)
