"""What clients write into a history, told apart from what the user typed. Each scan is linear in its text."""

import re
from dataclasses import dataclass

from versus_proxy.chat import marker

# A client's cue stands within this many characters of a message's start or end.
EDGE = 2000
# A reminder that quotes the user starts within this many characters of a result's end.
LONGEST_QUOTE = 100_000
# A result that only points at an earlier one is no longer than this.
LONGEST_POINTER = 800
LONGEST_ACKNOWLEDGEMENT = 80

REMINDER = "system-reminder"
OUTPUT_TAGS = ("tool_response", "tool_result")
_COMMON_TAGS = (REMINDER, "environment_details", *OUTPUT_TAGS)
# People use such tags in their own prompts, so they are VS Code's only beside its <userRequest>.
_VSCODE_TAGS = ("context", "editorContext", "reminderInstructions")
_WRAPPER = re.compile(f"<({'|'.join(_COMMON_TAGS)})>")
_VSCODE_WRAPPER = re.compile(f"<({'|'.join(_COMMON_TAGS + _VSCODE_TAGS)})>")

_REQUEST_TAG = "<userRequest>"
_USER_SPEAKS = (
    *("user sent a new message", "user sent the following", "the user said:", "<feedback>", "<user_message>"),
    *("user provided the following", "with the following feedback:"),
)
_QUOTE = re.compile("|".join(_USER_SPEAKS), re.IGNORECASE)
_FILES_TO_EDIT = ("added these files to the chat", "here is the current content of the file")
_MARKER_START = marker("").removesuffix("]")
_RESTORED_FILE = "Recently accessed file ("
_ASKS_FOR_OWN_SUMMARY = "What did we do so far?"
_SUMMARY_REQUEST = re.compile(
    # A word after "session" makes it a part of the user's program, such as the session middleware.
    r"summar(?:y of|ize) (?:the|this|our) (?:\w+ )?(?:conversation|session(?:\W\W|\W?$| so far| for cont))"
    r"|here is the conversation so far|must be compacted|the <state_snapshot>|context checkpoint"
    r"|continuing our conversation"
)
_POINTER = re.compile(r"unchanged|(?:not|n't) (?:been )?(?:changed|modified)|(?:see|same as) above|already read", re.I)
# Formatters and installers end with such a line.
_COUNT_OF_UNCHANGED = re.compile(r"\d (?:\w+ ){0,2}unchanged")
_END_OF_THINKING = re.compile(r"</think>(?<![`'\"]</think>)")
_ACKNOWLEDGEMENT = re.compile(r"Ok[.,]")


@dataclass(slots=True)
class Unwrapped:
    """A user-role message without the blocks that a client put before and after it."""

    words: str
    tags: frozenset[str]


def unwrap(text: str) -> Unwrapped:
    """A block in the midst of the user's words is part of them, and so is one that quotes the user."""
    if "<" not in text:
        return Unwrapped(text, frozenset())
    opening_tag = _VSCODE_WRAPPER if _REQUEST_TAG in text else _WRAPPER
    tags = set()
    # Where each stretch of the user's words starts and ends.
    typed: list[tuple[int, int]] = []
    scanned = 0
    while opening := opening_tag.search(text, scanned):
        closing_tag = f"</{opening[1]}>"
        closing = text.find(closing_tag, opening.end())
        if closing < 0:
            break
        block_end = closing + len(closing_tag)
        # An earlier opening tag is one that the user only mentions.
        block_start = text.rfind(opening[0], opening.start(), closing)
        inside = text[block_start + len(opening[0]) : closing]
        if _is_in_a_sentence(text, block_start, opening[0]) or quotes_user(inside):
            typed.append((scanned, block_end))
        else:
            tags.add(opening[1])
            if text[scanned:block_start].strip():
                typed.append((scanned, block_start))
        scanned = block_end
    if not tags:
        return Unwrapped(text, frozenset())
    if text[scanned:].strip():
        typed.append((scanned, len(text)))
    words = text[typed[0][0] : typed[-1][1]] if typed else ""
    return Unwrapped(words.strip(), frozenset(tags))


def quotes_user(text: str) -> bool:
    """Whether a result or a reminder carries something that the user typed while the agent worked."""
    searched = _edges(text)
    reminder_start = text.find(f"<{REMINDER}>", -LONGEST_QUOTE)
    if reminder_start >= 0:
        searched += text[reminder_start:].lower()
    # Each cue has one of these, and most output has neither.
    if "user" not in searched and "feedback" not in searched:
        return False
    return any(cue in searched for cue in _USER_SPEAKS)


def before_quote(result: str) -> str:
    """The output that comes before the user's words in a result that quotes them."""
    cue = _QUOTE.search(result, 0, EDGE) or _QUOTE.search(result, max(0, len(result) - LONGEST_QUOTE))
    return result[: cue.start()] if cue else ""


def before_request(text: str) -> str:
    """What VS Code put before the user's request, such as attached files."""
    before, tag, _ = text.partition(_REQUEST_TAG)
    return before if tag else ""


def after_thinking(reply: str) -> str | None:
    """The rest of a reply that has its thinking in its text. A tag in quotes is only spoken of."""
    end = _END_OF_THINKING.search(reply)
    return reply[end.end() :].lstrip() if end else None


def holds_files_to_edit(text: str) -> bool:
    """Whether this is Aider's message of files."""
    opening_line = text[:EDGE].lstrip().partition("\n")[0].lower()
    return any(cue in opening_line for cue in _FILES_TO_EDIT)


def asks_for_summary(text: str) -> bool:
    """Whether a client asks for the summary that will replace its history."""
    return bool(_SUMMARY_REQUEST.search(_edges(unwrap(text).words)))


def introduces_summary(text: str) -> bool:
    """Whether this only stands in for the user before a summary: OpenCode's question, or a marker of ours."""
    return text == _ASKS_FOR_OWN_SUMMARY or text.startswith(_MARKER_START)


def restores_file(text: str) -> bool:
    """Whether this is a file that Qwen Code sends again after a summary."""
    return text.startswith(_RESTORED_FILE)


def points_to_earlier_output(result: str) -> bool:
    return len(result) <= LONGEST_POINTER and bool(_POINTER.search(result)) and not _COUNT_OF_UNCHANGED.search(result)


def only_acknowledges(reply: str) -> bool:
    return len(reply) <= LONGEST_ACKNOWLEDGEMENT and bool(_ACKNOWLEDGEMENT.match(reply))


def ends_in_command(reply: str) -> bool:
    """Whether a reply ends in a code block, a tag or JSON: how agents without tool calls write their commands."""
    return reply[-EDGE:].rstrip().endswith(("```", ">", "}"))


def _is_in_a_sentence(text: str, start: int, tag: str) -> bool:
    """A client puts no space before its block, or else it breaks the line after the tag."""
    return text.endswith(" ", 0, start) and not text.startswith(f"{tag}\n", start)


def _edges(text: str) -> str:
    if len(text) > 2 * EDGE:
        text = f"{text[:EDGE]}\n{text[-EDGE:]}"
    return text.lower()
