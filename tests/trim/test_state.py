"""The calls and results that the settings name outlive other history."""

import json
import tomllib

import pytest
from pydantic import ValidationError

from tests.conversations import SYSTEM, TASK, tool_round
from tests.trim.helpers import (
    filler,
    kinds,
    much_later,
    reminder,
    requests,
    rounds,
    said_by,
    size,
    step,
    system,
    text_of,
    trimmed,
    unread,
    warns,
)
from versus_proxy.settings import Policy


def versus(name, result, **arguments):
    call = {"function": {"name": f"mcp_versus-localq_{name}", "arguments": arguments}}
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": json.dumps(result)}]


def phase(number):
    """A phase's 75 calls, and the texts that have to stay in view from each one on."""
    needed = versus("get_phase_state", {"currentPhase": number, "state": filler(300, f"state{number}")})
    for part in range(1, 7):
        needed += versus("get_phase_guidance", {"text": filler(1000, f"guide{number}.{part}")}, phase=number, part=part)
    needed += versus("get_decisions", {"text": filler(200, f"decisions{number}")}, phase=number)
    needed += versus("ask_user", {"answer": filler(60, f"answer{number}")}, question="Which one?")
    for tool in ("record_decision", "update_project_spec", "record_activated_lenses"):
        needed += versus(tool, {"success": True}, content=filler(150, f"{tool}{number}"))
    return [*needed, *rounds(63, 900, start=number * 100)]


def labels(number):
    lasting = [f"{name}{number} " for name in ("decisions", "answer", "record_decision", "update_project_spec")]
    passing = [f"state{number} ", *(f"guide{number}.{part} " for part in range(1, 7))]
    return [*lasting, f"record_activated_lenses{number} "], passing


@pytest.mark.parametrize(("budget", "fixed"), [(28672, 14000), (61440, 17000)])
def test_the_versus_method_stays_in_view_over_two_phases_and_the_cache_holds(budget, fixed):
    advance = versus("advance_phase", {"success": True, "currentPhase": 2, "note": "advanced"})
    first = [system(filler(fixed)), TASK, *phase(1)]
    messages = [*first, *advance, *phase(2)]
    before, read = [], 0
    for request in requests(messages):
        result = trimmed(request, budget)
        read += unread(result.messages, before)
        before = result.messages
        needed = [*labels(1)[0], *labels(1)[1]]
        if len(request) > len(first):
            needed = [*labels(1)[0], "advanced", *labels(2)[0], *labels(2)[1]]
        asked, sent = str(request), text_of(result)
        assert [label for label in needed if label in asked and label not in sent] == []
        assert result.tokens <= budget
    assert [label for label in labels(1)[1] if label in sent] == []
    assert read <= 2.5 * size(messages)


@pytest.mark.parametrize(
    "result",
    [
        {"success": False, "currentPhase": 1},
        {"error": "A gate is open."},
        {"error": "A gate is open.", "currentPhase": 1},
        {"text": json.dumps({"success": False, "currentPhase": 1})},
    ],
)
def test_an_advance_that_failed_lets_nothing_go(result):
    messages = [SYSTEM, TASK, *phase(1), *versus("advance_phase", result), *rounds(60, 900, start=500)]
    assert all(label in text_of(trimmed(messages, 20000)) for label in labels(1)[1])


def test_only_the_newest_result_for_the_same_arguments_stays():
    old = versus("get_decisions", filler(300, "older"), phase=1)
    new = versus("get_decisions", filler(300, "newer"), phase="1")
    messages = [SYSTEM, TASK, *old, *rounds(3), *new, *rounds(200, start=3)]
    text = text_of(trimmed(messages, 1500))
    assert filler(300, "newer") in text and "older" not in text
    assert filler(300, "newer") not in text_of(trimmed(messages, 1500, keep_results=()))


def test_only_the_newest_to_do_list_stays():
    lists = [tool_round(900 + n, "Saved.", "TodoWrite", {"todos": [filler(100, f"list{n}")]}) for n in (1, 2)]
    text = text_of(trimmed([SYSTEM, TASK, *lists[0], *lists[1], *rounds(200)], 4000))
    assert "list2" in text and "list1" not in text


def test_listed_calls_keep_their_arguments():
    decision = tool_round(900, "Recorded.", "note", {"text": filler(600, "use SQLite")})
    messages = [SYSTEM, TASK, *decision, *rounds(200)]
    assert filler(600, "use SQLite") in text_of(trimmed(messages, 4000, keep_arguments=["note"]))
    assert filler(600, "use SQLite") not in text_of(trimmed(messages, 4000))


def test_a_kept_call_does_not_shelter_the_others_of_its_step():
    kept, other = versus("get_phase_state", filler(200, "state")), rounds(1, 900, start=900)
    step = kept[0] | {"tool_calls": kept[0]["tool_calls"] + other[0]["tool_calls"]}
    text = text_of(trimmed([SYSTEM, TASK, step, kept[1], other[1], *rounds(100)], 4000))
    assert filler(200, "state") in text and other[1]["content"] not in text


def test_when_the_state_outgrows_its_share_the_oldest_records_go_first_and_that_is_reported():
    messages = [SYSTEM, TASK, *versus("get_phase_guidance", filler(900, "guide"), part=1)]
    for number in range(60):
        messages += versus("record_decision", "ok", content=filler(150, f"decision{number}"))
    result = trimmed(messages, 4000)
    text = text_of(result)
    assert "record_decision" in next(cut.tool for cut in result.cuts if cut.kind == "state")
    assert filler(900, "guide") in text and "decision55 " in text and "decision0 " not in text


@pytest.mark.parametrize("key", ["pattern", "unless"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [('"("', "not a regular expression"), ('"(?!no)"', "look-around"), (r'"\bok\b"', "single quotes")],
)
def test_a_bad_reset_is_an_error_that_names_the_cause(key, line, cause):
    with pytest.raises(ValidationError, match=cause):
        Policy(**tomllib.loads(f'[[keep_resets]]\ntools = "next"\nreleases = "state"\n{key} = {line}'))


def test_a_reset_that_would_backtrack_for_ever_is_simply_not_found():
    reset = {"tools": "*next", "releases": "*get_phase_guidance", "pattern": "(a+)+$"}
    messages = [SYSTEM, TASK, *phase(1), *versus("next", "a" * 200), *rounds(60, 900, start=500)]
    assert "guide1.1 " in text_of(trimmed(messages, 20000, keep_resets=[reset]))


@pytest.mark.parametrize("fixed", [500, 12000])
def test_beside_four_large_skills_a_cut_holds_for_many_turns(fixed):
    skills = [message for number in range(4) for message in step("skill", filler(5000, f"skill{number}"), name=number)]
    results = [
        trimmed(request, 28672) for request in requests([system(filler(fixed)), TASK, *skills, *rounds(60, 600)])
    ]
    assert len({result.settled for result in results[5:]}) <= 12
    assert filler(5000, "skill3") in said_by(results[-1], "tool") and "state" in kinds(results[-1])


def test_a_later_list_of_skills_adds_to_the_first():
    heading = "The following skills are available for use with the Skill tool:"
    lists = [*rounds(1), system(f"{heading}\n- deploy"), *rounds(1), system(f"{heading}\n- lint")]
    sent = text_of(much_later(lists))
    assert "- deploy" in sent and "- lint" in sent


def test_a_folders_instructions_are_not_clipped_with_the_read_that_brought_them():
    rules = reminder(f"Contents of /p/sub/CLAUDE.md:\n\n{filler(1000, 'rules')}")
    result = trimmed([SYSTEM, TASK, *tool_round(1, f"{filler(20000)}\n{rules}")], 4000)
    assert result.messages[-1]["content"].endswith(rules) and result.tokens <= 4000


def test_a_file_that_quotes_a_clients_sentence_is_not_the_users_words():
    quoted = f"x\nThe user provided the following feedback:\n<feedback>\nf\n</feedback>\n{filler(20000)}"
    result = trimmed([SYSTEM, TASK, *tool_round(1, quoted)], 4000)
    assert result.tokens <= 4000 and not warns(result)
