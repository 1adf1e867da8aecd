"""Which files a call is about, going by the look of its arguments and never by a tool's or an argument's name."""

import re

from versus_proxy.chat import Call, call_arguments

# A path is no longer than this, and a command or a patch names its files within as many characters.
SEARCHED = 300

_ABSOLUTE = re.compile(r"[/~]|[A-Za-z]:")
_NAME = re.compile(r"[\w.-]{1,60}")
_FILE_NAME = re.compile(r"[\w.-]{0,60}\w\.[A-Za-z]\w{0,5}")
_WORD_BREAK = re.compile(r"""[\s"'`;,|<>()=]+""")


def files_of(call: Call) -> list[str]:
    """The names of the files that an argument gives as its whole value. In a path, a name needs no ending."""
    names = []
    for value in call_arguments(call).values():
        if not isinstance(value, str) or len(value) > SEARCHED:
            continue
        if " " in value and not _ABSOLUTE.match(value):
            continue
        name = _last_part(value)
        if _FILE_NAME.fullmatch(name) or (name != value and _NAME.fullmatch(name)):
            names.append(name)
    return names


def files_in_command(call: Call) -> list[str]:
    """Each word near the start of an argument that looks like a file."""
    words = [word for text in text_arguments(call).values() for word in _WORD_BREAK.split(text[:SEARCHED])]
    names = [_last_part(word) for word in words if "." in word]
    return [name for name in names if _FILE_NAME.fullmatch(name)]


def text_arguments(call: Call) -> dict[str, str]:
    return {name: value for name, value in call_arguments(call).items() if isinstance(value, str)}


def _last_part(path: str) -> str:
    """Folders are left out, since one file is written relative to many."""
    return path.replace("\\", "/").rpartition("/")[2]
