"""Which files a call is about, going by the look of its arguments and never by a tool's or an argument's name."""

import re

from versus_proxy.chat import Call, call_arguments

# A command or a patch names its files within this many characters.
SEARCHED = 300

_FILE_NAME = r"[\w.-]{0,60}\w\.[A-Za-z]\w{0,5}"
_PATH = re.compile(rf"(?:\S*[/\\])?({_FILE_NAME})")
_WORD_BREAK = re.compile(r"""[\s"'`;,|<>()=]+""")


def files_of(call: Call) -> list[str]:
    """The names of the files that an argument gives as its whole value."""
    values = (value for value in text_arguments(call).values() if len(value) <= SEARCHED)
    return [path[1] for path in map(_PATH.fullmatch, values) if path]


def files_mentioned(call: Call) -> list[str]:
    """Its files; or, for a command, each word in it that looks like one."""
    return files_of(call) or [file for value in text_arguments(call).values() for file in files_in(value)]


def files_in(text: str) -> list[str]:
    words = (word for word in _WORD_BREAK.split(text[:SEARCHED]) if "." in word)
    return [path[1] for path in map(_PATH.fullmatch, words) if path]


def text_arguments(call: Call) -> dict[str, str]:
    return {name: value for name, value in call_arguments(call).items() if isinstance(value, str)}
