from tests.conversations import SYSTEM, TASK, tool_round
from tests.trim.helpers import filler, removed_count, size, trimmed
from versus_proxy.trim import count_by_kind


def rounds(count, tokens=200, start=0, **more):
    return [m for n in range(start, start + count) for m in tool_round(n, filler(tokens, f"result{n}"), **more)]


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def text_of(result):
    return str(result.messages)


def test_a_history_that_fits_is_unchanged():
    messages = [SYSTEM, TASK, *rounds(3)]
    result = trimmed(messages, size(messages))
    assert (result.messages, count_by_kind(result.cuts)) == (messages, {})


def test_old_thinking_and_images_go_before_any_output():
    old = tool_round(0, filler(100, "kept"), thinking=filler(900))
    old[1]["images"] = ["a", "b"]
    result = trimmed([SYSTEM, TASK, *old, *rounds(1, start=1)], 1800)
    assert count_by_kind(result.cuts) == {"thinking": 1, "images": 1}
    assert "images" not in result.messages[3]
    assert result.messages[3]["content"].endswith("[versus-proxy: 2 images removed to save room]")


def test_the_newest_turn_loses_its_thinking_before_any_of_its_result():
    result = trimmed([SYSTEM, TASK, *tool_round(0, filler(900), thinking=filler(900))], 1500)
    assert (count_by_kind(result.cuts), result.messages[-1]["content"]) == ({"thinking": 1}, filler(900))


def test_old_output_goes_before_arguments_and_the_newest_stays():
    write = tool_round(0, "ok", "write_file", {"path": "a.py", "text": filler(150, "body")})
    result = trimmed([SYSTEM, TASK, *write, *rounds(4, 700, start=1)], 3000)
    assert set(count_by_kind(result.cuts)) == {"output"}
    assert "body" in text_of(result)
    assert result.messages[-1]["content"] == filler(700, "result4")


def test_bulky_arguments_go_before_whole_turns_and_keep_their_type():
    arguments = {"path": "a.py", "text": filler(700), "edits": [filler(700)]}
    result = trimmed([SYSTEM, TASK, *tool_round(0, "ok", "write_file", arguments), *rounds(1, start=1)], 1600)
    assert count_by_kind(result.cuts) == {"arguments": 1}
    assert result.messages[2]["tool_calls"][0]["function"]["arguments"] == {
        "path": "a.py",
        "text": "[versus-proxy: 2,800 characters removed]",
        "edits": ["[versus-proxy: 2,804 characters removed]"],
    }


def test_whole_turns_go_last_and_one_marker_counts_them():
    messages = [SYSTEM, TASK, *rounds(200)]
    result = trimmed(messages, 2000)
    assert result.messages[:2] == [SYSTEM, TASK]
    assert removed_count(result.messages) == [len(messages) - len(result.messages) + 1]


def test_a_giant_newest_result_keeps_its_head_and_tail():
    result = trimmed([SYSTEM, TASK, *tool_round(0, "HEAD" + filler(9000) + "TAIL")], 2000)
    content = result.messages[-1]["content"]
    assert content.startswith("HEAD") and content.endswith("TAIL")
    assert "characters cut from the middle]" in content
    assert 1000 < result.tokens < 1500


def test_a_result_that_a_user_message_follows_still_counts_as_newest():
    result = trimmed([SYSTEM, TASK, *tool_round(0, "HEAD" + filler(1800)), user(filler(300))], 2000)
    assert result.messages[3]["content"].startswith("HEAD")


def test_the_first_user_message_goes_last():
    first, latest = user(filler(900, "first")), user(filler(900, "latest"))
    messages = [SYSTEM, first, *rounds(5), assistant("Done."), latest]
    assert first in trimmed(messages, 2000).messages
    tight = trimmed(messages, 1500).messages
    assert latest in tight and first not in tight
    assert tight[1]["content"].startswith("first")


def test_the_first_user_message_comes_back_when_there_is_room_again():
    first = user(filler(500, "first"))
    messages = [SYSTEM, first, assistant("Yes."), user(filler(1800)), assistant("Read."), user("And now?")]
    assert first not in trimmed(messages[:4], 2000).messages
    assert first in trimmed(messages, 2000).messages


def test_an_editors_opening_message_does_not_take_the_tasks_place():
    messages = [
        SYSTEM,
        user("<workspace/>"),
        TASK,
        *rounds(40),
        assistant("Done."),
        user("Go on."),
        *rounds(40, start=40),
    ]
    assert TASK in trimmed(messages, 2000).messages


def test_reminders_and_wrapped_results_are_not_the_latest_user_message():
    request = user("Now fix the docs.")
    reminder = user("<system-reminder>Mind the style.</system-reminder>")
    messages = [SYSTEM, TASK, assistant("Done."), request]
    for number in range(80):
        messages += [*rounds(1, start=number), reminder, user(f"<tool_response>{filler(60)}</tool_response>")]
    assert request in trimmed(messages, 2000).messages


def test_what_cannot_be_touched_may_pass_the_budget_and_the_newest_result_still_shows():
    system = {"role": "system", "content": filler(2100)}
    result = trimmed([system, TASK, *rounds(5, 900)], 2000, ceiling=3000)
    assert result.messages[:2] == [system, TASK]
    assert result.messages[-1]["content"].startswith("result4")
    assert 2000 < result.tokens <= 3000
