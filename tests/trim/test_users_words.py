"""What the user said outlives all tool traffic."""

import pytest

from tests.conversations import SYSTEM, TASK, tool_round
from tests.trim.helpers import (
    BUDGET,
    CEILING,
    assistant,
    filler,
    much_later,
    reminder,
    requests,
    rounds,
    size,
    text_of,
    trimmed,
    user,
)
from versus_proxy.guard.mending import STAND_IN_REQUEST

DONE = assistant("Done.")
CORRECTION = "Leave the public names alone."


def lost_instructions(result):
    return [cut.position for cut in result.cuts if cut.instruction]


def test_a_second_task_outlives_continue():
    second = user(filler(300, "second task"))
    messages = [SYSTEM, TASK, DONE, second, *rounds(60, 600), user("continue"), *rounds(60, 600, start=60)]
    result = trimmed(messages, BUDGET, CEILING)
    assert all(message["content"] in text_of(result) for message in (TASK, second, user("continue")))
    assert not lost_instructions(result)


@pytest.mark.parametrize(
    "said",
    [
        [*rounds(1, start=900), user(CORRECTION)],
        [assistant("<read/>"), user(f"<tool_response>{filler(900)}</tool_response>\n{CORRECTION}")],
        [*rounds(1, start=900), user(reminder(f"The user sent a new message: {CORRECTION}"))],
        [*rounds(1, start=900), {"role": "system", "content": f"The user sent a new message: {CORRECTION}"}],
        tool_round(900, f"{filler(900)}\n[User message received during tool execution]: {CORRECTION}"),
        tool_round(900, f'{{"answer": "{CORRECTION}", "more": "{filler(90)}"}}', "mcp_versus-localq_ask_user"),
        tool_round(900, CORRECTION, "AskUserQuestion"),
        [DONE, user(f"<conversation-summary>{filler(400)}{CORRECTION}</conversation-summary>")],
    ],
)
def test_an_instruction_stays_wherever_it_stands(said):
    messages = [SYSTEM, TASK, *rounds(5), *said, *rounds(50, start=5), DONE, user("Go on."), *rounds(50, start=55)]
    result = trimmed(messages, 4000)
    assert CORRECTION in text_of(result) and not lost_instructions(result)


def test_an_answer_stays_beside_many_words_and_large_results():
    asked = tool_round(900, CORRECTION, "ask_user", {"question": filler(900, "Which names?")})
    for request in requests([SYSTEM, user(filler(5500)), *asked, DONE, user("Go on."), *rounds(9, 3000)])[1:]:
        result = trimmed(request, 8000)
        assert CORRECTION in text_of(result) and result.tokens <= 8700


def test_an_answer_keeps_its_question():
    asked = tool_round(900, "The second.", "ask_user", {"question": filler(200, "Which database?")})
    sent = text_of(trimmed([SYSTEM, TASK, *asked, *rounds(100)], 4000))
    assert filler(200, "Which database?") in sent and "The second." in sent


@pytest.mark.parametrize("opening", [[], [user("What did we do so far?")], [user(STAND_IN_REQUEST)]])
def test_a_summary_that_comes_as_the_assistants_first_message_stays(opening):
    summary = assistant(filler(600, "The task is"))
    messages = [SYSTEM, *opening, summary, user("continue"), *rounds(50), DONE, user("Go on."), *rounds(50)]
    assert summary["content"] in text_of(trimmed(messages, 4000))


def test_trailing_user_messages_are_one_turn():
    messages = [SYSTEM, user("hello"), assistant("Hi!"), user(filler(29000)), user("Summarise the above")]
    assert trimmed(messages, BUDGET, CEILING).messages == messages


@pytest.mark.parametrize("greeting", [[], [user("Hello."), assistant("Hi!")]])
def test_the_reserve_gives_way_before_a_pasted_document(greeting):
    document = user(filler(29510, "document"))
    messages = [SYSTEM, *greeting, document, assistant(filler(400)), user("And the second point?")]
    assert trimmed(messages, BUDGET, CEILING).messages == messages
    for number in range(12):
        messages += [assistant(filler(400, number)), user(f"Question {number}?")]
        result = trimmed(messages, BUDGET, CEILING)
        assert document["content"] in text_of(result) and result.messages[-2:] == messages[-2:]
        assert result.tokens < CEILING - 1000 and not lost_instructions(result)


def test_two_documents_stay_whole_too():
    talk = [user(filler(15000, "one")), assistant(filler(1500)), user(filler(15000, "two")), assistant(filler(1500))]
    result = trimmed([SYSTEM, *talk, user("Compare them.")], BUDGET, CEILING)
    assert result.cuts and not lost_instructions(result)


def test_a_document_that_cannot_stay_whole_loses_no_more_than_it_must():
    messages = [SYSTEM, user(filler(32000)), assistant(filler(100)), user(filler(1000))]
    result = trimmed(messages, BUDGET, CEILING)
    assert lost_instructions(result) == [1] and BUDGET * 0.97 < result.tokens <= CEILING - 1000


def test_the_reserve_does_not_give_way_to_tool_output():
    messages = [SYSTEM, user(filler(8000)), DONE, TASK, *rounds(80, 900)]
    assert all(trimmed(request, BUDGET, CEILING).tokens <= BUDGET for request in requests(messages))


def test_opening_reminders_are_kept_like_a_system_prompt():
    opening = [user(reminder(filler(700, "skills"))), user(reminder(filler(700, "rules")) + "\nHello")]
    messages = [SYSTEM, *opening, DONE, TASK, *rounds(60), DONE, user("Go on."), *rounds(60, start=60)]
    sent = trimmed(messages, 3000).messages
    assert sent[:2] == [SYSTEM, opening[0]]
    assert sent[2]["content"].startswith(reminder(filler(700, "rules")) + "\n\n<earlier-conversation>")


@pytest.mark.parametrize(
    "wrapped",
    [
        "<context>{filler}</context>\n<reminderInstructions>{filler}</reminderInstructions>\n{typed}",
        reminder("{filler}") + "{typed}" + reminder("{filler}"),
        "{typed}\n<environment_details>{filler}{filler}</environment_details>",
    ],
)
def test_the_wrappers_of_old_turns_go_and_what_was_typed_stays(wrapped):
    typed = [f"<userRequest>Fix bug {number}.</userRequest>" for number in range(30)]
    messages = [SYSTEM, TASK]
    for number, words in enumerate(typed):
        messages += [*rounds(1, start=number), DONE, user(wrapped.format(filler=filler(200), typed=words))]
    result = trimmed(messages, 6000)
    assert all(words in text_of(result) for words in typed)
    assert result.messages[-1] == messages[-1] and not lost_instructions(result)
    assert f"User: {typed[0]}\n" in text_of(result)


def test_even_recent_wrappers_go_before_anything_that_was_typed():
    messages = [SYSTEM, TASK]
    for number in range(3):
        messages += [DONE, user(reminder(filler(900)) + filler(150, f"rule{number}"))]
    result = trimmed(messages, 2300)
    assert all(filler(150, f"rule{number}") in text_of(result) for number in range(3)) and not lost_instructions(result)


def test_a_persons_own_context_tags_are_no_wrapper():
    own = user(f"<context>{filler(300)}</context> Use this.")
    assert own["content"] in text_of(much_later([DONE, own]))


def test_reminders_and_wrapped_results_are_not_the_users_words():
    messages = [SYSTEM, TASK]
    for number in range(80):
        output = user(f"<tool_response>{filler(300)}</tool_response>")
        messages += [*rounds(1, start=number), user(reminder("Mind the style.")), assistant("<look/>"), output]
    result = trimmed(messages, 3000)
    assert result.tokens <= 3000 and TASK["content"] in text_of(result) and not lost_instructions(result)


def test_past_their_share_long_old_messages_are_clipped_before_any_short_one_goes():
    messages = [SYSTEM, TASK]
    for number in range(8):
        messages += [DONE, user(filler(1000, f"paste{number}")), DONE, user(f"Rule {number}.")]
    result = trimmed(messages, 6000)
    assert all(f"Rule {number}." in text_of(result) for number in range(8))
    assert all(f"paste{number}" in text_of(result) for number in range(8))
    assert messages[3]["content"] not in text_of(result)
    assert lost_instructions(result)[0] == 3


@pytest.mark.parametrize("form", ["<returncode>0</returncode>\n<output>{}</output>", "{}"])
def test_an_agent_whose_output_comes_as_user_messages_keeps_its_task_and_last_steps(form):
    task = user(filler(900, "task"))
    messages = [SYSTEM, task]
    for number in range(120):
        output = CORRECTION if number == 40 else form.format(filler(100 + number % 7 * 100, f"output{number}"))
        messages += [assistant(f"{filler(80)}\n```bash\nstep {number}\n```"), user(output)]
    for request in requests(messages)[10::7]:
        result = trimmed(request, 8000)
        assert task["content"] in text_of(result) and result.tokens <= 8000
        assert result.messages[-6:] == request[-6:]
    assert CORRECTION in text_of(result)


def test_a_plain_chat_keeps_recent_exchanges_in_half_of_the_room_and_its_first_message():
    messages = [TASK]
    for number in range(200):
        messages += [assistant(filler(200, f"answer{number}")), user(filler(60, f"question{number}"))]
        result = trimmed(messages, 6144)
        recent = result.messages[1:]
        assert TASK["content"] in text_of(result) and recent == messages[-len(recent) :]
        assert not result.cuts or size(recent) >= 6144 / 2


def test_earlier_words_that_a_huge_message_displaced_come_back():
    first = user(filler(500, "first"))
    messages = [SYSTEM, first, DONE, user(filler(2300)), assistant("Read."), user("And now?")]
    assert first["content"] not in text_of(trimmed(messages[:4], 2000))
    assert first["content"] in text_of(trimmed([*messages, *rounds(20)], 2000))


@pytest.mark.parametrize("follow_up", [[], [assistant(filler(300)), user("The linter fails.")]])
@pytest.mark.parametrize("tokens", [20000, 30000, 43000])
def test_files_that_are_to_be_edited_go_whole_or_not_at_all(follow_up, tokens):
    chat = [user("An example."), assistant(filler(5000)), user("An earlier request."), assistant(filler(5000))]
    files = user(f"I have *added these files to the chat*.\n{filler(tokens)}")
    result = trimmed([SYSTEM, *chat, files, assistant("Ok."), TASK, *follow_up], BUDGET, CEILING)
    assert result.cuts and files["content"] in text_of(result)
    assert (result.tokens <= CEILING) == (tokens < CEILING)
    assert TASK["content"] in text_of(result) or tokens > CEILING


def test_the_picture_of_the_latest_request_stays_and_an_earlier_one_is_reported():
    shown = user("Make it look like this.") | {"images": ["AAAA"]}
    assert trimmed([SYSTEM, shown, *rounds(50)], 4000).messages[1]["images"] == ["AAAA"]
    later = much_later([DONE, shown])
    assert "an image that is no longer shown" in text_of(later) and "images" in [cut.kind for cut in later.cuts]
