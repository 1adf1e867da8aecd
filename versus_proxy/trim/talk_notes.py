"""Notes on what was said in a step: the user's words, the reply that they answer, and the client's instructions."""

from collections.abc import Iterator

from versus_proxy.chat.messages import is_continuation
from versus_proxy.history import sentences
from versus_proxy.history.steps import SYSTEM_ROLES, Entry, Step
from versus_proxy.trim import lines
from versus_proxy.trim.clipping import without_middle
from versus_proxy.trim.notes import Note, Notebook, Shelf

USER = "\nUser: "
ANSWERED = "You answered: "
# Stands for an ending that finds no room.
WAS_ANSWERED = "(answered)"
INTERRUPTED = "(The user spoke again before you had finished.)"
# The characters of a long message that stay the longest. The first message is most often the task.
SHORT_FORM = 1000
SHORT_FORM_OF_TASK = 4000


class TalkNotes:
    def __init__(self, notebook: Notebook, summary_at: int | None) -> None:
        self._notebook = notebook
        self._summary_at = summary_at
        self._has_task = False
        self._has_acted = False
        self._changed_since_request = False
        self._changed_since_plan = False

    @property
    def request_tokens(self) -> int:
        current = self._notebook.current
        return sum([note.tokens for subject in ("request", "files to edit") for note in current.get(subject, ())])

    def on_opening(self, entries: list[Entry]) -> list[Note]:
        return list(self._on_words(entries))

    def on_step(self, step: Step) -> list[Note]:
        self._has_acted = self._has_acted or bool(step.actions)
        if any(action.effect.changed for action in step.actions):
            self._changed_since_request = self._changed_since_plan = True
        notes = [note for reply in step.replies for note in self._on_reply(reply, step)]
        for entry in step.entries:
            if entry.reminders:
                notes += self._on_reminders(entry)
        if step.user_speaks:
            notes += self._on_words(step.entries)
        if step.requests:
            self._changed_since_request = False
        return notes

    def _on_words(self, entries: list[Entry]) -> Iterator[Note]:
        costs = self._notebook.costs
        requests = []
        for entry in entries:
            if not entry.is_request:
                if entry.words:
                    yield from self._in_two_forms(USER, entry.words, entry)
                continue
            request = self._notebook.note(Shelf.REQUEST, (entry.position, 0), USER + entry.text, entry)
            # The logbook ends on its first words again.
            request.tokens += costs.images(entry.message) + costs.text(lines.start_of(entry.words))
            images = " (with an image that is no longer shown)" if entry.message.get("images") else ""
            request.successors = self._in_two_forms(USER, entry.words + images, entry)
            if sentences.holds_files_to_edit(entry.words):
                # A model would write a clipped file back short.
                self._notebook.replace("files to edit", request)
            else:
                requests.append(request)
            yield request
        if requests:
            self._notebook.replace("request", *requests)

    def _in_two_forms(self, label: str, words: str, entry: Entry) -> tuple[Note, ...]:
        place = (entry.position, 0)
        is_task = not self._has_task or entry.position == self._summary_at
        self._has_task = True
        longest = SHORT_FORM_OF_TASK if is_task else SHORT_FORM
        short = self._notebook.note(Shelf.WORDS, place, label + without_middle(words, longest), entry)
        short.ages = not is_task
        short.tokens += self._notebook.costs.text(WAS_ANSWERED) + 1
        if len(words) <= longest:
            return (short,)
        whole = self._notebook.note(Shelf.LONG_WORDS, place, label + words, entry)
        whole.base, whole.ages = short, short.ages
        whole.tokens = max(1, whole.tokens - self._notebook.costs.text(short.text))
        return short, whole

    def _on_reply(self, reply: Entry, step: Step) -> Iterator[Note]:
        if step.actions and not step.user_speaks:
            return
        said = without_inline_thinking(reply.text).strip()
        if reply.position == self._summary_at:
            yield from self._in_two_forms("\nYour summary of what came before: ", said, reply)
            return
        notebook = self._notebook
        if step.actions and step.requests:
            yield notebook.note(Shelf.ENDINGS, (step.requests[0].position, -1), INTERRUPTED, reply)
        if not said:
            return
        label = "You said: " if step.actions else ANSWERED
        place = (reply.position, 0)
        start = lines.start_of(said)
        yield notebook.note(Shelf.LINES if step.actions else Shelf.ENDINGS, place, label + start, reply)
        if start != said:
            whole = notebook.note(Shelf.PLANS, place, label + said, reply)
            self._file_as_plan(whole)
            yield whole

    def _file_as_plan(self, reply: Note) -> None:
        """A reply that changed no file may be a plan. It stays until work was done and another one comes."""
        if self._changed_since_request:
            self._notebook.replace("report", reply)
        elif self._changed_since_plan or not self._has_acted:
            self._notebook.replace("report")
            self._notebook.replace("plan", reply)
            self._changed_since_plan = False
        else:
            self._notebook.add("plan", reply)

    def _on_reminders(self, entry: Entry) -> Iterator[Note]:
        for number, reminder in enumerate(entry.reminders, 1):
            subject = reminder.partition("\n")[0] if sentences.is_instructions(reminder) else None
            subject = subject or sentences.lasting_subject(reminder)
            if not subject and (entry.words or not is_system_message(entry)):
                continue
            note = self._notebook.note(Shelf.STATE, (entry.position, number), reminder, entry)
            note.ages = False
            if not subject:
                note.successors = (Note(Shelf.FINDINGS, note.place, reminder, note.tokens, entry),)
                self._notebook.replace(("said", reminder), *note.successors)
            self._notebook.replace(("reminder", subject), note)
            yield note


def is_system_message(entry: Entry) -> bool:
    """One that the template can't take in its place has become a reminder."""
    return entry.role in SYSTEM_ROLES or is_continuation(entry.message)


def without_inline_thinking(reply: str) -> str:
    if not reply.startswith("<think>"):
        return reply
    _, end, said = reply.partition("</think>")
    return said.lstrip() if end else reply
