"""How the logbook words a call and its result: as sentences, since a small model copies what looks like a call."""

import re

from versus_proxy.chat import to_json
from versus_proxy.history.steps import Action

# All in characters.
LONGEST_LINE = 160
LONGEST_ENDING = 200
FAILURES_END = 700

# Some clients give no exit code, and a pipe hides it. A wrong guess only quotes a few lines more.
_SIGN_OF_FAILURE = re.compile(r"FAIL|Error\b|ERROR|error[: \[]|\b[1-9]\d* fail|panic:")
_OUR_CLOSING_TAG = re.compile(r"</(?=quote>|earlier-conversation>)")


def line_for(action: Action) -> str:
    effect = action.effect
    if effect.command:
        done = f"ran `{_one_line(effect.command, LONGEST_LINE)}`"
    elif effect.changed:
        done = "tried to change " if action.outcome.failed else "changed "
        done += _one_line(", ".join(effect.changed), LONGEST_LINE)
    elif effect.shown and len(action.arguments) == 1 and "read" in action.tool.lower():
        done = f"read {_one_line(effect.shown[0], LONGEST_LINE)}"
    else:
        done = _one_line(_called(action, ", ", LONGEST_LINE), LONGEST_LINE)
    return f"You {done}, which failed." if action.outcome.failed else f"You {done}."


def whole_call(action: Action) -> str:
    return "You " + _escaped(_called(action, "\n")) + "."


def quoting(line: str, introduction: str, text: str) -> str:
    """The tags keep a tool's output from passing for the user's words."""
    return f"{line} {introduction}\n<quote>\n{_escaped(text.rstrip())}\n</quote>"


def end_of(output: str) -> str:
    if len(output) <= FAILURES_END:
        return output
    end = output[-FAILURES_END:].rstrip()
    return "...\n" + (end.partition("\n")[2] or end)


def looks_failed(output: str) -> bool:
    return bool(_SIGN_OF_FAILURE.search(output, max(0, len(output) - FAILURES_END)))


def start_of(reply: str) -> str:
    return reply if len(reply) <= LONGEST_ENDING else _one_line(reply, LONGEST_ENDING // 2)


def _called(action: Action, separator: str, longest: int | None = None) -> str:
    listed = []
    for name, value in action.arguments.items():
        text = value if isinstance(value, str) else to_json(value).decode()
        listed.append(f"{name} {text[:longest]}")
    return f"used {action.tool} with {separator.join(listed)}" if listed else f"used {action.tool}"


def _one_line(text: str, longest: int) -> str:
    line = _escaped(" ".join(text[:longest].split()))
    return line if len(text) <= longest else f"{line.rpartition(' ')[0] or line} ..."


def _escaped(text: str) -> str:
    return _OUR_CLOSING_TAG.sub(r"<\\/", text) if "</" in text else text
