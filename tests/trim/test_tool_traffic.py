"""The order in which calls and results are given up, and what each cut leaves behind."""

import pytest

from tests.conversations import SYSTEM, TASK, tool_round
from tests.trim.helpers import (
    BUDGET,
    assistant,
    filler,
    kinds,
    reminder,
    removed_count,
    requests,
    rounds,
    size,
    source,
    system,
    text_of,
    trimmed,
    unread,
    user,
)

UNCHANGED = "[File same.py is unchanged; see the earlier result.]"


def read(number, path, text):
    return tool_round(number, text, "look", {"where": path})


def test_a_history_that_fits_is_unchanged():
    messages = [SYSTEM, TASK, *rounds(3)]
    result = trimmed(messages, size(messages))
    assert (result.messages, result.cuts, result.settled) == (messages, [], 0)


def test_old_thinking_and_images_go_before_any_output():
    old = tool_round(0, filler(100, "kept"), thinking=filler(500))
    old[1]["images"] = ["a"]
    result = trimmed([SYSTEM, TASK, *old, *rounds(3, start=1)], 1600)
    assert kinds(result) == {"thinking": 1, "images": 1}
    assert "thinking" not in result.messages[2] and "images" not in result.messages[3]
    assert result.messages[3]["content"] == filler(100, "kept") + "\n[versus-proxy: 1 image removed to save room]"


def test_the_newest_step_loses_its_thinking_before_any_of_its_result():
    result = trimmed([SYSTEM, TASK, *tool_round(0, filler(900), thinking=filler(900))], 1500)
    assert (kinds(result), result.messages[-1]["content"]) == ({"thinking": 1}, filler(900))


def test_a_cut_says_where_it_was_made_and_how_much_it_took():
    messages = [SYSTEM, TASK, *tool_round(99, filler(600), "run", {"line": "make"}), *rounds(8, 600)]
    result = trimmed(messages, 5500)
    first = result.cuts[0]
    assert (first.kind, first.position, first.role, first.tool) == ("output", 3, "tool", "run")
    assert result.messages[3]["content"] == "[versus-proxy: output removed; call the tool again if you need it]"
    assert sum(cut.tokens for cut in result.cuts) == result.untrimmed - result.tokens


def test_outputs_of_one_step_that_are_cut_at_different_times_are_all_reported():
    reads = [read(900 + number, f"{name}.py", source(name, 60)) for number, name in enumerate("abc")]
    step = assistant("") | {"tool_calls": [call["tool_calls"][0] for call, _ in reads]}
    state = tool_round(999, "Saved.", "todowrite")
    step["tool_calls"] += state[0]["tool_calls"]
    messages = [SYSTEM, TASK, step, *(result for _, result in reads), state[1]]
    counts = set()
    for number, in_use in enumerate(["b.py c.py"] * 20 + ["c.py"] * 25 + ["d.py"] * 30):
        messages += tool_round(number, filler(300), "run", {"line": f"make {number}"})
        messages += tool_round(100 + number, "Fine.", "run", {"line": f"check {in_use}"})
        counts.add(sum(cut.position in (3, 4, 5) for cut in trimmed(messages, 4000).cuts))
    assert counts == {0, 1, 2, 3}


def test_bulky_arguments_keep_their_type():
    arguments = {"path": "a.py", "text": filler(700), "edits": [filler(700)]}
    result = trimmed([SYSTEM, TASK, *tool_round(0, "ok", "write_file", arguments), *rounds(3, 650, start=1)], 3400)
    assert result.messages[2]["tool_calls"][0]["function"]["arguments"] == {
        "path": "a.py",
        "text": "[versus-proxy: 2,800 characters removed]",
        "edits": ["[versus-proxy: 2,804 characters removed]"],
    }


def test_one_marker_counts_the_steps_that_went_and_names_their_last_files():
    messages = [SYSTEM, TASK, *rounds(200)]
    result = trimmed(messages, 4000)
    (gone,) = removed_count(result)
    assert result.messages[:2] == [SYSTEM, TASK]
    assert gone == len(messages) - len(result.messages)
    last = max(cut.position for cut in result.cuts if cut.kind == "messages") // 2 - 1
    assert f"with work on m{last - 2}.py, m{last - 1}.py, m{last}.py]" in text_of(result)


def test_a_giant_newest_result_keeps_its_head_and_tail_and_says_where_to_go_on():
    result = trimmed([SYSTEM, TASK, *tool_round(0, source("big", 900))], 2000)
    head, _, tail = result.messages[-1]["content"].partition("\n[versus-proxy: ")
    assert head.startswith("big_0 ") and "big_899 " in tail
    assert f"characters cut from the middle, from line {len(head.splitlines())} on; ask for a smaller part]" in tail
    assert 1000 < result.tokens < 1500


def test_a_result_that_a_user_message_follows_still_counts_as_newest():
    result = trimmed([SYSTEM, TASK, *tool_round(0, "HEAD" + filler(1800)), user(filler(300))], 2000)
    assert result.messages[3]["content"].startswith("HEAD")


def test_what_cannot_be_touched_may_pass_the_budget_and_the_newest_result_still_shows():
    prompt = system(filler(2100))
    result = trimmed([prompt, TASK, *rounds(5, 900)], 2000, ceiling=3000)
    assert result.messages[:2] == [prompt, TASK]
    assert "result4" in result.messages[-1]["content"]
    assert 2000 < result.tokens <= 3000


def test_sixty_parallel_results_are_each_clipped_or_else_too_large():
    calls = rounds(60, 900)
    step = assistant("") | {"tool_calls": [message["tool_calls"][0] for message in calls[::2]]}
    messages = [SYSTEM, TASK, step, *calls[1::2]]
    result = trimmed(messages, 12000)
    assert result.tokens <= 12000 and result.messages[2] == step
    assert [message["content"].split()[0] for message in result.messages[3:]] == [f"result{n}" for n in range(60)]
    tight = trimmed(messages, 1500)
    assert len(tight.messages) == len(messages) and tight.tokens > 2200


@pytest.mark.parametrize("before", [[], rounds(3), [assistant("Let me look.")]])
def test_a_newest_result_without_its_call_is_clipped(before):
    orphan = {"role": "tool", "content": f"HEAD{filler(9000)}TAIL", "tool_call_id": "unknown"}
    result = trimmed([SYSTEM, TASK, *before, orphan], 3000)
    assert result.tokens <= 3000
    assert "HEAD" in result.messages[-1]["content"] and result.messages[-1]["content"].endswith("TAIL")


def test_old_system_messages_go_like_other_history():
    messages = [SYSTEM, TASK]
    for number in range(120):
        messages += [*rounds(1, 300, start=number), system(filler(150, f"note{number}"))]
    result = trimmed(messages, 6000)
    assert result.tokens <= 6000 and len(removed_count(result)) == 1
    assert result.messages[0] == SYSTEM and result.messages[-9:] == messages[-9:]


def test_the_newest_later_system_message_stays():
    rule = system("From here on, the sandbox is read-only.")
    assert rule in trimmed([SYSTEM, TASK, *rounds(2), rule, *rounds(100, start=2)], 3000).messages


@pytest.mark.parametrize("again", [{"where": "same.py"}, {"where": "same.py", "to": 999}])
def test_a_read_that_a_later_one_replaced_goes_before_an_older_one(again):
    other = read(0, "other.py", source("other", 20))
    later = tool_round(2, source("same", 230), "look", again)
    result = trimmed([SYSTEM, TASK, *other, *read(1, "same.py", source("same", 200)), *later], 4600)
    assert other[1] in result.messages and later[1] in result.messages
    assert result.messages[5]["content"] == "[versus-proxy: output removed; a later call replaced it]"


def test_a_failed_second_read_does_not_replace_the_first():
    first = read(1, "same.py", source("same", 100))
    messages = [SYSTEM, TASK, *rounds(6, 500, start=9), *first, *read(2, "same.py", "Error: busy"), *rounds(1, 500, 3)]
    assert source("same", 100) in text_of(trimmed(messages, 4500))


@pytest.mark.parametrize("between", [0, 2, 9, 60])
@pytest.mark.parametrize("after", [0, 1, 2])
def test_a_result_that_only_says_unchanged_comes_with_the_real_output(between, after):
    real = source("same", 100)
    messages = [SYSTEM, TASK, *rounds(4, 500, start=500), *read(900, "same.py", real), *rounds(between, 500)]
    messages += [*read(901, "same.py", UNCHANGED), *read(902, "same.py", UNCHANGED), *rounds(after, 500, start=100)]
    assert text_of(trimmed(messages, 4000)).count(real) == 1


def test_a_reminder_beside_it_does_not_hide_such_a_result():
    again = read(901, "same.py", f"{UNCHANGED}\n{reminder(filler(300))}")
    messages = [SYSTEM, TASK, *rounds(9, 500), *read(900, "same.py", source("same", 30)), *rounds(30, 500, 9), *again]
    assert source("same", 30) in trimmed(messages, 4000).messages[-1]["content"]


def test_giving_back_an_output_leaves_the_prompt_before_it_alone():
    messages = [SYSTEM, TASK, *rounds(9, 500), *read(900, "same.py", source("same", 30)), *rounds(18, 500, start=9)]
    messages = messages[: trimmed(messages, 6000).settled]
    before = trimmed(messages, 6000)
    after = trimmed([*messages, *read(901, "same.py", UNCHANGED)], 6000)
    assert "same_0" not in text_of(before) and after.messages[:-2] == before.messages
    assert after.messages[-1]["content"] == (
        f"{UNCHANGED}\n[versus-proxy: the earlier output follows]\n{source('same', 30)}"
    )


@pytest.mark.parametrize("names", [("path", "old_string", "new_string"), ("c", "b", "a")])
def test_an_edit_loses_its_old_text_whatever_its_arguments_are_called(names):
    old, new = source("app", 60), source("better", 20)
    numbered = "\n".join(f"{n:>6}\t{line}" for n, line in enumerate(source("app", 70).splitlines(), 1))
    arguments = dict(sorted(zip(names, ["src/app.py", old, new], strict=True)))
    edit = tool_round(1, "Done.", "change", arguments)
    result = trimmed([SYSTEM, TASK, *read(0, "src/app.py", numbered), *edit, *rounds(9, 120, start=2)], 2900)
    sent = next(m["tool_calls"][0] for m in result.messages if "change" in str(m.get("tool_calls")))
    assert sent["function"]["arguments"] == arguments | {names[1]: "[versus-proxy: old text removed]"}


@pytest.mark.parametrize("path", ["app.py", "docker/Makefile", r"C:\Users\Ann Lee\app.py"])
def test_the_file_being_worked_on_outlives_newer_output(path):
    messages = [SYSTEM, TASK, *read(0, path, source("app", 100))]
    for number in range(1, 21):
        messages += tool_round(number, "Done.", "change", {"where": path, "text": f"line {number}"})
        messages += tool_round(100 + number, filler(400, f"log{number}"), "run", {"line": f"make test{number}"})
    text = text_of(trimmed(messages, 6000))
    assert source("app", 100) in text and "log1 " not in text


def test_the_plan_that_the_user_agreed_to_outlives_the_steps_after_it():
    plan = assistant(filler(300, "plan"))
    assert plan in trimmed([SYSTEM, TASK, plan, user("Yes, do that."), *rounds(15, 500)], 6000).messages


def test_one_large_old_result_is_clipped_rather_than_leave_the_budget_empty():
    result = trimmed([SYSTEM, TASK, *rounds(1, 9000), *rounds(6, 200, start=1)], 10000)
    assert kinds(result) == {"middle": 1} and result.tokens > 5000


@pytest.mark.parametrize("fixed", [1500, 8000, 12000, 17000])
def test_an_agent_that_only_reads_new_files_makes_ollama_read_little_more_than_those(fixed):
    messages = [system(filler(fixed)), TASK, *rounds(60, 1250)]
    before, reread = messages[:2], 0
    for request in requests(messages):
        result = trimmed(request, BUDGET)
        reread += unread(result.messages, before)
        before = result.messages
        assert not result.cuts or result.tokens > BUDGET / 2
        assert all(message["content"] in text_of(result) for message in request[-6:])
    assert reread < 1.6 * size(messages[2:])


@pytest.mark.parametrize(("budget", "times"), [(6144, 3), (61440, 12)])
def test_far_less_is_read_again_than_with_a_sliding_cut(budget, times):
    before, trims, reread = [], 0, 0
    for request in requests([SYSTEM, TASK, *rounds(150, 600)]):
        result = trimmed(request, budget)
        if result.cuts:
            reread += unread(result.messages, before)
            trims += 1
        before = result.messages
    # A cut that moves every turn reads the whole budget, or more, every turn.
    assert budget * trims / reread >= times
