"""The prompt as far as the walk has come: the opening, the logbook, and the steps that are still shown."""

from versus_proxy.chat import Message
from versus_proxy.history.steps import Step
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim import logbook
from versus_proxy.trim.notes import Note, Notebook, Shelf
from versus_proxy.trim.opening import part_opening
from versus_proxy.trim.rereading import Rereading
from versus_proxy.trim.shelves import Shelves
from versus_proxy.trim.shown import ShownStep
from versus_proxy.trim.talk_notes import TalkNotes
from versus_proxy.trim.work_notes import WorkNotes

# Of the room beside the request, the most that the logbook takes.
LOGBOOK_SHARE = 0.8
LOGBOOK_SHARE_OF_A_PLAIN_CHAT = 1 / 3
# New text is a help and no more, so it only fills the logbook up to this share of the room.
SHARE_WITH_NEW_TEXT = 0.36


class Draft:
    def __init__(self, opening: Step, summary_at: int | None, costs: TokenCosts, policy: Policy, frame: int) -> None:
        self.costs = costs
        self.opening = part_opening(opening)
        self.fixed = frame + sum(map(costs.message, self.opening.fixed))
        self.shelves = Shelves(costs)
        self.rereading = Rereading()
        self._notebook = Notebook(costs)
        self._talk = TalkNotes(self._notebook, summary_at)
        self._work = WorkNotes(self._notebook, policy)
        self._logbook_frame = costs.message({"role": "user", "content": logbook.FRAME})
        self._logbook_tokens = 0
        self.is_plain_chat = True

        first = ShownStep(opening, 0, costs, self._talk.on_opening(self.opening.rest))
        first.tokens -= self.fixed - frame
        self.steps = [first]
        self.shown = [first]
        self._shown_tokens = first.tokens

    @property
    def total(self) -> int:
        """An upper bound."""
        return self.fixed + self._logbook_tokens + self._shown_tokens

    @property
    def untouchable(self) -> int:
        return self.fixed + self._talk.request_tokens

    def left_for_steps(self, limit: int) -> int:
        return limit - self.fixed - self._logbook_tokens

    def add(self, step: Step) -> None:
        notes = self._work.on_step(step) + self._talk.on_step(step)
        shown = ShownStep(step, len(self.steps), self.costs, notes)
        self.rereading.see(shown)
        self.is_plain_chat = self.is_plain_chat and not step.actions
        self.steps.append(shown)
        self.shown.append(shown)
        self._shown_tokens += shown.tokens

    def open_logbook(self, limit: int) -> None:
        """The logbook changes only at a cut, so that Ollama's cache holds until the next."""
        while self._notebook.outdated:
            self.shelves.outdate(self._notebook.outdated.pop())
        room = limit - self.untouchable
        share = LOGBOOK_SHARE_OF_A_PLAIN_CHAT if self.is_plain_chat else LOGBOOK_SHARE
        self.shelves.room = min(int(room * share), room - self._logbook_frame)
        in_use = {self.steps[-1], *self.rereading.in_use}
        needed = sum([shown.tokens for shown in self.shown if shown in in_use])
        with_new_text = min(int(room * SHARE_WITH_NEW_TEXT), room - needed - self._logbook_frame)
        self.shelves.spared = max(0, self.shelves.room - with_new_text)
        self.measure()

    def move_to_logbook(self, shown: ShownStep) -> None:
        shown.is_gone = True
        for note in shown.notes:
            self.shelves.add(note)
        self._shown_tokens += self.rereading.restore_from(shown) - shown.tokens
        self._logbook_tokens = self._logbook_frame + self.shelves.size()

    def measure(self) -> None:
        """After steps have gone or were changed."""
        self.shown = [shown for shown in self.shown if not shown.is_gone]
        self._shown_tokens = sum([shown.tokens for shown in self.shown])
        if self.steps[0].is_gone:
            self._logbook_tokens = self._logbook_frame + self.shelves.size()

    def messages(self, chosen: dict[Note, str]) -> list[Message]:
        shown = [message for step in self.shown for message in step.messages.values()]
        if not self.steps[0].is_gone:
            return shown
        written: Message = {"role": "user", "content": logbook.write(self.shelves, chosen)}
        requests = self.shelves.notes[Shelf.REQUEST]
        if images := [image for note in requests for image in note.source.message.get("images", ())]:
            written["images"] = images
        return [*self.opening.with_logbook(written), *shown]
