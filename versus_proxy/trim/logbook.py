"""The logbook: what the user, the model and the client said in the steps that went. It holds no tool's output."""

import re
from collections.abc import Iterator
from dataclasses import replace

from versus_proxy.chat import to_json
from versus_proxy.chat.messages import (
    LOGBOOK_TAG,
    NOTHING_SAID,
    REMINDER_TAG,
    SYSTEM_ROLES,
    escape_closing_tag,
    is_continuation,
)
from versus_proxy.history import wordings
from versus_proxy.history.steps import Action, Entry, Step
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim.archive import Archive, Note, Rank, Section, Subjects
from versus_proxy.trim.clipping import clipped
from versus_proxy.trim.sent_steps import thought_and_text

HEAD = f"<{LOGBOOK_TAG}>\nA record of what came before, oldest first. It has no results, and may skip old steps."
END = f"</{LOGBOOK_TAG}>"
USER = "\nUser: "
# Stands for an answer that finds no room, so that its request doesn't look open.
ANSWERED = "You answered."
EDITED = "Files that you edited or tried to: "
LEFT_OUT = "No room for {} of the user's messages."
# All that a logbook may hold beside its notes.
FRAME = "\n".join((HEAD, "", LEFT_OUT.format(9999), EDITED + " and 9999 more", END, ""))

MOST_DOCUMENTS = 4

# All in characters.
LONGEST_CALL = 160
START_OF_AN_ANSWER = 200
LONG_THOUGHT = 400
END_OF_A_THOUGHT = 500
# Notices that start alike for this long are on one subject.
START_OF_A_NOTICE = 80

_CALL = re.compile(r"You called \S+ (on|with) ")
_OUR_LABEL = re.compile(r"^(?=User:|Notice:)", re.MULTILINE)


class Scribe:
    """Makes the logbook's notes on each step, and counts the user's words among them."""

    def __init__(self, costs: TokenCosts, subjects: Subjects, summary_at: int | None) -> None:
        self._costs = costs
        self._subjects = subjects
        self._summary_at = summary_at
        self._edited: set[str] = set()
        self._has_task = self._edited_since_request = self._edited_since_plan = False
        # In tokens: the latest request, the user's other messages, and the longest few of those.
        self.request = self.words = 0
        self.longest_words: list[int] = []

    def notes_on(self, step: Step) -> list[Note]:
        """All but those on its thinking, which may be needed before the step goes."""
        notes: list[Note] = []
        for number, action in enumerate(step.actions, 1):
            notes += self._on_call(action, step.replies[-1], number)
        for entry in step.entries:
            if entry.role == "assistant":
                notes += self._on_reply(entry, step)
            elif not entry.is_request and not entry.is_result:
                notes += self._on_notices(entry)
                if entry.words:
                    notes.append(self._counted(self._on_words(entry, f"\nNotice: {_quoted(entry.words)}")))
        return notes + self._on_requests(step.requests) if step.requests else notes

    def thoughts_in(self, step: Step) -> list[Note]:
        thoughts = [(reply, thought_and_text(reply)[0].strip()) for reply in step.replies]
        return [self._on_reasoning(reply, -2, "You thought: ", thought) for reply, thought in thoughts if thought]

    def _note(self, section: Section, rank: Rank, source: Entry, order: int, text: str) -> Note:
        # One more for the line break.
        return Note(section, rank, source, order, text, self._costs.text(text) + 1)

    def _on_call(self, action: Action, reply: Entry, number: int) -> Iterator[Note]:
        yield self._note(Section.CALLS, Rank.OTHER, reply, number, _line_for(action))
        for path in action.effect.edited:
            self._edited_since_request = self._edited_since_plan = True
            if path not in self._edited:
                self._edited.add(path)
                yield self._note(Section.FILES, Rank.OTHER, reply, len(self._edited), _one_line(path, len(path)))

    def _on_reasoning(self, reply: Entry, order: int, label: str, text: str) -> Note:
        """A model writes what it has found at the end."""
        rank = Rank.LONG_THOUGHT if len(text) >= LONG_THOUGHT else Rank.OTHER
        if len(text) > END_OF_A_THOUGHT:
            end = text[-END_OF_A_THOUGHT:]
            text = "... " + end[end.find(" ", 0, END_OF_A_THOUGHT // 2) + 1 :]
        return self._note(Section.REASONING, rank, reply, order, label + _quoted(text))

    def _on_reply(self, reply: Entry, step: Step) -> Iterator[Note]:
        said = thought_and_text(reply)[1].strip()
        if said == NOTHING_SAID:
            return
        if reply.position == self._summary_at:
            yield self._counted(self._on_words(reply, f"\nYour summary of what came before: {_quoted(said)}"))
        elif said and step.actions and not step.user_speaks:
            if reply.message.get("tool_calls"):
                yield self._on_reasoning(reply, -1, "You said: ", said)
            elif prose := said.partition("```")[0].strip():
                # The command that follows has its own line.
                yield self._on_reasoning(reply, -1, "You said: ", prose)
        elif said:
            label = "You said: " if step.actions else "You answered: "
            whole = self._note(Section.STATE, Rank.PLAN, reply, -1, label + _quoted(said))
            start = self._note(Section.REASONING, Rank.ENDING, reply, -1, label + _one_line(said, START_OF_AN_ANSWER))
            whole.is_ending = start.is_ending = not step.actions
            whole.successors = (start,)
            self._file_as_plan(whole, is_short=len(said) <= START_OF_AN_ANSWER)
            yield whole

    def _file_as_plan(self, reply: Note, *, is_short: bool) -> None:
        """A reply that follows no edit may be a plan. It stays whole until work was done and another one comes."""
        if self._edited_since_request:
            reply.rank = Rank.OTHER
            self._subjects.replace("report", reply)
        elif is_short:
            reply.rank = Rank.OTHER
            self._subjects.add("plan", reply)
        elif self._edited_since_plan:
            self._subjects.release("report")
            self._subjects.replace("plan", reply)
            self._edited_since_plan = False
        else:
            self._subjects.add("plan", reply)

    def _on_requests(self, entries: list[Entry]) -> list[Note]:
        self._edited_since_request = False
        # A model would write one of Aider's files back short if it were clipped, so they stay until new ones come.
        subjects = ["files" if wordings.holds_files_to_edit(entry.words) else "request" for entry in entries]
        for subject in set(subjects):
            for earlier in self._subjects.release(subject):
                self.request -= earlier.tokens
                self._counted(earlier.successors[0])
        requests = []
        for entry, subject in zip(entries, subjects, strict=True):
            request = self._note(Section.REQUEST, Rank.OTHER, entry, 0, USER + _in_logbook(entry.text))
            request.tokens += self._costs.images(entry.message) + self._costs.text(ANSWERED) + 1
            images = " (with an image that is no longer shown)" if entry.message.get("images") else ""
            words = self._on_words(entry, USER + _in_logbook(entry.words) + images)
            request.successors = (words, *self._on_notices(entry))
            self._subjects.add(subject, request)
            self.request += request.tokens
            requests.append(request)
        return requests

    def _on_words(self, entry: Entry, text: str) -> Note:
        is_task = not self._has_task or entry.position == self._summary_at
        self._has_task = True
        note = self._note(Section.WORDS, Rank.TASK if is_task else Rank.OTHER, entry, 0, text)
        note.tokens += self._costs.text(ANSWERED) + 1
        return note

    def _counted(self, words: Note) -> Note:
        self.words += words.tokens
        self.longest_words = sorted([*self.longest_words, words.tokens])[-MOST_DOCUMENTS:]
        return words

    def _on_notices(self, entry: Entry) -> Iterator[Note]:
        for number, notice in enumerate(dict.fromkeys(entry.reminders), 1):
            subject = wordings.lasting_subject(notice)
            is_said_once = entry.role in SYSTEM_ROLES or notice.startswith(f"<{REMINDER_TAG}>")
            if wordings.quotes_user(notice) or not (subject or is_said_once):
                continue
            rank = Rank.MODE if subject == wordings.mode_in(notice) else Rank.INSTRUCTIONS
            section = Section.STATE if subject else Section.FINDINGS
            note = self._note(section, rank, entry, number, f"Notice: {_quoted(notice)}")
            self._subjects.replace(("notice", subject or notice[:START_OF_A_NOTICE]), note)
            if not subject and (entry.role in SYSTEM_ROLES or is_continuation(entry.message)):
                # The newest system message counts as instructions.
                note = replace(note, section=Section.STATE, subjects=set(), successors=(note,))
                self._subjects.replace("system message", note)
            yield note


def write(archive: Archive, chosen: dict[Note, int], costs: TokenCosts) -> str:
    endings = [note for section in (Section.STATE, Section.REASONING) for note in archive.notes[section]]
    passages = {note for note in chosen if note.text and note.section is not Section.FILES}
    record = sorted(passages.union(note for note in endings if note.is_ending), key=lambda note: note.place)
    # A request that nothing in the record follows stands after it, as the message that the model answers next.
    requests: list[str] = []
    while record and record[-1].section is Section.REQUEST:
        requests.insert(0, record.pop().source.text)
    lines = [HEAD]
    is_open = False
    for note in record:
        if note in chosen and (is_open or not note.is_ending or note.section is Section.STATE):
            is_whole = chosen[note] == note.tokens
            _add_line(lines, note.text if is_whole else clipped(note.text, _room_for(note, chosen, costs), costs))
        elif is_open:
            lines.append(ANSWERED)
        # The ending of a request that isn't shown would pass for that of the one before.
        is_open = note.section in (Section.REQUEST, Section.WORDS) or (is_open and not note.is_ending)
    return "\n\n".join(["\n".join([*lines, *_totals(archive, chosen), END]), *requests])


def _room_for(note: Note, chosen: dict[Note, int], costs: TokenCosts) -> int:
    return chosen[note] - (note.tokens - costs.text(note.text))


def _add_line(lines: list[str], line: str) -> None:
    """Calls of one tool share a line. After many lines that are alike, a small model writes one in place of a call."""
    call, earlier = _CALL.match(line), _CALL.match(lines[-1])
    if call and earlier and call[0] == earlier[0]:
        lines[-1] = f"{lines[-1].removesuffix('.')}{',' if call[1] == 'on' else ';'} {line[call.end() :]}"
    else:
        lines.append(line)


def _totals(archive: Archive, chosen: dict[Note, int]) -> list[str]:
    totals = []
    if messages := sum(note not in chosen for note in archive.notes[Section.WORDS]):
        totals.append(LEFT_OUT.format(messages))
    files = [note.text for note in archive.notes[Section.FILES] if note in chosen]
    if files:
        more = len(archive.notes[Section.FILES]) - len(files)
        totals.append(EDITED + ", ".join(files) + (f" and {more} more" if more else ""))
    return ["", *totals] if totals else []


def _line_for(action: Action) -> str:
    """A sentence, since a small model copies what looks like a call. It says nothing of how the call went."""
    effect, tool = action.effect, _one_line(action.tool, LONGEST_CALL)
    if effect.command:
        return f"You called {tool} with `{_one_line(effect.command, LONGEST_CALL)}`."
    values = list(action.arguments.values())
    if effect.edited or (len(values) == 1 and isinstance(values[0], str)):
        return f"You called {tool} on {_one_line(', '.join(effect.edited or values), LONGEST_CALL)}."
    listed = []
    for name, value in action.arguments.items():
        listed.append(f"{name} {(value if isinstance(value, str) else to_json(value).decode())[:LONGEST_CALL]}")
    return f"You called {tool} with {_one_line(', '.join(listed), LONGEST_CALL)}." if listed else f"You called {tool}."


def _one_line(text: str, longest: int) -> str:
    line = _in_logbook(" ".join(text[:longest].split()))
    return line if len(text) <= longest else f"{line.rpartition(' ')[0] or line} ..."


def _quoted(text: str) -> str:
    """No line of what someone else wrote may pass for the user's."""
    return _in_logbook(_OUR_LABEL.sub("> ", text) if "User:" in text or "Notice:" in text else text)


def _in_logbook(text: str) -> str:
    return escape_closing_tag(text, LOGBOOK_TAG)
