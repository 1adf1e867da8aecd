"""Recognises what clients write around the user's words and a tool's output."""

import re
from typing import NamedTuple

from versus_proxy.chat.messages import ERROR_FLAG, MARKER_START, REMINDER_TAG

# What a client says of its surroundings. No call can fetch it again.
CONTEXT_TAGS = (
    *(REMINDER_TAG, "environment_context", "environment_info", "workspace_info", "skill"),
    *("userMemory", "sessionMemory", "repoMemory"),
)
_COMMON_TAGS = (*CONTEXT_TAGS, "environment_details", "turn_aborted")
# People use such tags in their own prompts, so they are VS Code's only beside its <userRequest>.
_VSCODE_TAGS = (*_COMMON_TAGS, "attachments", "context", "editorContext", "reminderInstructions")

_OPENING_TAG = re.compile(r"\s*<(\w[\w-]*)>")

# Agents that write their commands as text send each output as a user message.
_OUTPUT_AS_USER = re.compile(
    r"\s*(?:<tool_response>|<tool_result>|<returncode>|\[\w+(?: for [^\n]{0,500})?\] Result:"
    r"|Recently accessed file \(full current content|Attached (?:image\(s\)|media) from tool result:)"
)
_USER_IN_RESULT = re.compile(
    rf"(?:{re.escape(ERROR_FLAG)}|\[[^\n]{{0,500}}\] Result:\s*)?"
    r"(?:The user doesn't want to proceed with this tool use\.[^\n]{0,300}the user said:"
    r"|The user rejected permission to use this specific tool call with the following feedback:"
    r"|The user (?:denied this operation and )?(?:has )?provided (?:the following )?feedback)"
)
# How each starts, and how the result then ends.
_USER_AFTER_RESULT = {
    "\n[User message received during tool execution]:": "",
    "\nThe user provided the following feedback:\n<feedback>": "</feedback>",
}
_USER_IN_REMINDER = re.compile(r"^The user sent (?:a new|the following) message", re.MULTILINE)
_NOT_CARRIED_OUT = (
    *("<tool_use_error>", "Error", "ERROR", "Failed to", "Could not"),
    *("rm: ", "mv: ", "apply_patch verification failed"),
    *("The user doesn't want to proceed with this tool use", "The user rejected permission to use"),
    *("The user denied this operation", "[Operation Cancelled]", "[Request interrupted by user"),
)
_UNCHANGED = re.compile(
    r"File unchanged since last read\.|Wasted call . file unchanged since"
    r"|\[File [^\n]{1,500} unchanged since last read"
)
_LASTING_MESSAGE = ("Base directory for this skill:", "# AGENTS.md instructions", "<skill_content ")
_LASTING_REMINDER = re.compile(
    r"^(?:# Environment$|Contents of \S[^\n]*:$|Instructions from: [^\n]+|<environment_context>|<skills_instructions>"
    r"|<skill>\s*<name>[^\n]+|The following skills (?:are available|were invoked))",
    re.MULTILINE,
)
_MODE = re.compile(r"\b(?:plan|auto|build|act|operational) mode\b", re.IGNORECASE)
_MODE_WITHIN = 300
_FILES_TO_EDIT = re.compile(r"I have \*added these files to the chat\*|Here is the current content of the file")

# Codex's header has a new id and time for each call, and Qwen Code's footer a new process.
_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Original token count|Total output lines): [^\n]*\n|Output:\n"
    r"|(?:Process exited with code|Exit code:?) (?P<code>-?\d{1,10})(?:\n|$)"
    r"|<returncode>(?P<returned>-?\d{1,10})</returncode>\n?)+"
)
_FOOTER = re.compile(r"\n(?:Command exited with code|Exit Code:) (-?\d{1,10})(?:\nSignal: .*)?\s*\Z", re.DOTALL)
_FOOTER_LENGTH = 200


class Unwrapped(NamedTuple):
    text: str
    # The client's blocks, each with its tags.
    blocks: tuple[str, ...] = ()


def unwrap(text: str, tags: tuple[str, ...] | None = None) -> Unwrapped:
    """Take a client's tagged blocks off both ends of a text. A block in the middle stays part of the text."""
    if not (_OPENING_TAG.match(text) or text.rstrip().endswith(">")):
        return Unwrapped(text)
    tags = tags or (_VSCODE_TAGS if "<userRequest>" in text else _COMMON_TAGS)
    after: list[str] = []
    end = len(text)
    while block := _block_before(text, end, tags):
        after.append(text[block])
        end = block.start
    before: list[str] = []
    start = 0
    while block := _block_after(text, start, end, tags):
        before.append(text[block])
        start = block.stop
    if not before and not after:
        return Unwrapped(text)
    return Unwrapped(text[start:end].strip(), (*before, *reversed(after)))


def _block_after(text: str, start: int, end: int, tags: tuple[str, ...]) -> slice | None:
    opening = _OPENING_TAG.match(text, start, end)
    if not opening or opening[1] not in tags:
        return None
    closing_tag = f"</{opening[1]}>"
    closing = text.find(closing_tag, opening.end(), end)
    return slice(opening.start(1) - 1, closing + len(closing_tag)) if closing >= 0 else None


def _block_before(text: str, end: int, tags: tuple[str, ...]) -> slice | None:
    while end and text[end - 1].isspace():
        end -= 1
    tag = next((tag for tag in tags if text.endswith(f"</{tag}>", 0, end)), None)
    if tag is None:
        return None
    opening_tag = f"<{tag}>"
    closing = end - len(f"</{tag}>")
    earliest = max(0, text.rfind(f"</{tag}>", 0, closing))
    start = closing
    while (start := text.rfind(opening_tag, earliest, start)) >= 0:
        if not _is_in_a_sentence(text, start, opening_tag):
            return slice(start, end)
    return None


def _is_in_a_sentence(text: str, start: int, tag: str) -> bool:
    """True if a tag is only mentioned. A client puts no space or quote before one, or ends the line after it."""
    return text.endswith((" ", "`", '"', "'"), 0, start) and not text.startswith(f"{tag}\n", start)


def is_output(user_message: str) -> bool:
    return bool(_OUTPUT_AS_USER.match(user_message))


def start_of_users_words(result: str) -> int | None:
    """Find where a result seems to go on with what the user typed: a reason to decline the call, or a new message."""
    if _USER_IN_RESULT.match(result):
        return 0
    for tag in ("tool_response", "tool_result"):
        if result.startswith(f"<{tag}>") and (closing := result.rfind(f"</{tag}>")) >= 0:
            return closing + len(f"</{tag}>")
    for sentence, ending in _USER_AFTER_RESULT.items():
        if result.rstrip().endswith(ending) and (start := result.rfind(sentence)) >= 0:
            return start
    return None


def quotes_user(reminder: str) -> bool:
    return bool(_USER_IN_REMINDER.search(reminder))


def sounds_like_a_failure(result: str) -> bool:
    """Guess whether a call failed. A log may start the same way, so the model is never told this."""
    return result.startswith(_NOT_CARRIED_OUT)


def says_unchanged(result: str) -> bool:
    """True if the client answered a repeated read by pointing at the earlier one."""
    return bool(_UNCHANGED.match(result))


def is_instructions(text: str) -> bool:
    """True if a whole message or result is a skill, or a project's instructions."""
    return text.startswith(_LASTING_MESSAGE)


def lasting_subject(reminder: str) -> str | None:
    """Name the subject of a notice that stays in force. A later notice on that subject replaces it."""
    if is_instructions(reminder):
        return reminder.partition("\n")[0]
    headings = "\n".join(_LASTING_REMINDER.findall(reminder))
    if not headings:
        return mode_in(reminder)
    # A later list of skills may hold only the new ones.
    return reminder if "The following skills" in headings else headings


def mode_in(reminder: str) -> str | None:
    """Name the client's mode that a notice turns on or off."""
    mode = _MODE.search(reminder, 0, _MODE_WITHIN)
    return mode[0].lower() if mode else None


def holds_files_to_edit(user_message: str) -> bool:
    return bool(_FILES_TO_EDIT.match(user_message))


def is_ours(user_message: str) -> bool:
    return user_message.startswith(MARKER_START) and user_message.endswith("]")


class Outcome(NamedTuple):
    # Without what differs from one run to the next.
    output: str
    exit_code: int | None = None
    # The client set the result's error flag.
    flagged: bool = False

    @property
    def failed(self) -> bool:
        return self.flagged or bool(self.exit_code)


def outcome_of(result: str) -> Outcome:
    flagged = result.startswith(ERROR_FLAG)
    result = result.removeprefix(ERROR_FLAG)
    code = None
    if header := _HEADER.match(result):
        code = header["code"] or header["returned"]
        result = result[header.end() :]
    elif footer := _FOOTER.search(result, max(0, len(result) - _FOOTER_LENGTH)):
        code = footer[1]
        result = result[: footer.start()]
    return Outcome(result, None if code is None else int(code), flagged)
