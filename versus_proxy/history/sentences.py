"""Clients' own sentences. Any web page can imitate them, so they only decide how long a text stays in the prompt."""

import re

from versus_proxy.chat.messages import ERROR_FLAG, MARKER_START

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
    *(
        "<tool_use_error>",
        "Error",
        "ERROR",
        "Failed to",
        "Could not",
        "rm: ",
        "mv: ",
        "apply_patch verification failed",
    ),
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
        if (start := result.rfind(sentence)) >= 0 and result.rstrip().endswith(ending):
            return start
    return None


def quotes_user(reminder: str) -> bool:
    return bool(_USER_IN_REMINDER.search(reminder))


def sounds_like_a_failure(result: str) -> bool:
    """A guess, since a log may start the same way. It may make us more careful, and is never told to the model."""
    return result.startswith(_NOT_CARRIED_OUT)


def says_unchanged(result: str) -> bool:
    """Whether the client answered a repeated read by pointing at the earlier one."""
    return bool(_UNCHANGED.match(result))


def is_instructions(text: str) -> bool:
    """Whether a whole message or result is a skill, or a project's instructions."""
    return text.startswith(_LASTING_MESSAGE)


def lasting_subject(reminder: str) -> str | None:
    """Name what a notice of the environment, a mode, a skill or instructions shares with one that replaces it."""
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
