"""The marker for a run of dropped messages, placed so that any template that took the history still takes it."""

from collections.abc import Iterable
from dataclasses import dataclass

from versus_proxy.chat import Message, marker
from versus_proxy.trim.edits import with_note_after, with_note_before
from versus_proxy.trim.groups import SYSTEM_ROLES

NAMED_FILES = 3


@dataclass(slots=True)
class Gap:
    """Dropped groups in a row, from index `first` to `last`."""

    first: int
    last: int
    messages: int
    # The last few files that their calls named.
    files: tuple[str, ...]
    # What its marker takes in the draft.
    tokens: int = 0

    @property
    def note(self) -> str:
        noun = "messages" if self.messages > 1 else "message"
        about = f", with work on {', '.join(self.files)}" if self.files else ""
        return marker(f"{self.messages} earlier {noun} removed{about}")

    def followed_by(self, later: "Gap") -> "Gap":
        return Gap(self.first, later.last, self.messages + later.messages, last_files(self.files + later.files))


def last_files(files: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(files))[-NAMED_FILES:]


def with_gaps_marked(parts: list[Message | Gap]) -> list[Message]:
    """A marker stands for the missing reply between two of the user's messages, and else joins a neighbour.

    It is never a user's message or a part of one, which a template would take for the last query. It doesn't join a
    call if a result can take it, since many templates show only the text or the calls of a message.
    """
    sent: list[Message] = []
    notes: list[str] = []
    # Strict templates want these to alternate: the user's messages, and replies that call no tool.
    user_spoke_last = False
    for part in parts:
        if isinstance(part, Gap):
            notes.append(part.note)
            continue
        message = part
        role = message.get("role")
        is_reply = role == "assistant" and not message.get("tool_calls")
        if notes and (role == "tool" or is_reply):
            message = with_note_before(message, "\n".join(notes))
            notes = []
        elif notes and role == "user":
            _mark_end(sent, "\n".join(notes), as_reply=user_spoke_last)
            notes = []
        elif notes and sent and sent[-1].get("role") == "tool":
            sent[-1] = with_note_after(sent[-1], "\n".join(notes))
            notes = []
        sent.append(message)
        if role == "user" or is_reply:
            user_spoke_last = role == "user"
    if notes:
        _mark_end(sent, "\n".join(notes), as_reply=False)
    return sent


def _mark_end(sent: list[Message], note: str, *, as_reply: bool) -> None:
    last = len(sent) - 1
    while last >= 0 and sent[last].get("role") in SYSTEM_ROLES:
        last -= 1
    if as_reply or last < 0:
        sent.append({"role": "assistant", "content": note})
    else:
        sent[last] = with_note_after(sent[last], note)
