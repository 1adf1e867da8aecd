"""Which files a call is about, going by the look of its arguments and never by a tool's or an argument's name."""

import re

from versus_proxy.chat import Call, call_arguments

# A path is no longer than this, and a command or a patch names its files within as many characters.
SEARCHED = 300

_FILE_NAME = re.compile(r"[\w.-]{0,60}\w\.[A-Za-z]\w{0,5}")
_WORD_BREAK = re.compile(r"""[\s"'`;,|<>()=]+""")


def files_of(call: Call) -> list[str]:
    """The names of the files that an argument gives as its whole value."""
    return _file_names([text for text in text_arguments(call).values() if len(text) <= SEARCHED and " " not in text])


def files_in_command(call: Call) -> list[str]:
    """Each word near the start of an argument that looks like a file."""
    return _file_names([word for text in text_arguments(call).values() for word in _WORD_BREAK.split(text[:SEARCHED])])


def text_arguments(call: Call) -> dict[str, str]:
    return {name: value for name, value in call_arguments(call).items() if isinstance(value, str)}


def _file_names(paths: list[str]) -> list[str]:
    """Without their folders, since one file is written relative to many."""
    names = [path.replace("\\", "/").rpartition("/")[2] for path in paths if "." in path]
    return [name for name in names if _FILE_NAME.fullmatch(name)]
