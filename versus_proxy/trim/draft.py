"""The prompt as far as the walk has come: the opening, the archive of the steps that went, and the steps still sent."""

from dataclasses import replace

from versus_proxy.chat import Message
from versus_proxy.chat.messages import with_content
from versus_proxy.history.steps import Entry, Step
from versus_proxy.history.wordings import CONTEXT_TAGS, unwrap
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim import logbook
from versus_proxy.trim.archive import Archive, Note, Section, Subjects
from versus_proxy.trim.keeping import Keeper
from versus_proxy.trim.rereading import Rereading
from versus_proxy.trim.sent_steps import SentStep, thought_and_text

# Of the room, the most that a finding may take, and the thinking of a step that stays for its result.
LARGEST_KEPT_SHARE = 1 / 8
# A change of the logbook has the server read all kept state again. For thoughts and calls alone, that waits until
# this many times as much is new.
NEW_PER_STATE = 2
_CAN_WAIT = (Section.REASONING, Section.CALLS)


class Opening:
    """Parts the messages before the first reply into what always stays, and what the user asked."""

    def __init__(self, step: Step, costs: TokenCosts) -> None:
        self.entries = step.entries
        # The system prompt, and the context that a client opens with.
        self.fixed: list[Message] = []
        # The requests without that context.
        self.requests: list[Entry] = []
        # The part of `fixed` that stands in the requests until they go.
        self.context_tokens = 0
        self._leaves_a_place = False
        for entry in step.entries:
            if entry.is_request:
                self._part(entry, costs)
            elif not entry.is_result:
                self.fixed.append(entry.message)

    def with_logbook(self, logbook: Message) -> list[Message]:
        """Some templates demand that roles alternate, so the logbook adds no message of the user's to a run of them."""
        if self._leaves_a_place or not self.fixed or self.fixed[-1].get("role") != "user":
            return [*self.fixed, logbook]
        last = self.fixed[-1]
        return [*self.fixed[:-1], last | logbook | {"content": f"{last.get('content', '')}\n\n{logbook['content']}"}]

    def _part(self, request: Entry, costs: TokenCosts) -> None:
        text, blocks = unwrap(request.text, CONTEXT_TAGS)
        self.requests.append(replace(request, text=text, reminders=()))
        if not blocks:
            self._leaves_a_place = True
            return
        context = with_content(request.message, "\n".join(blocks))
        context.pop("images", None)
        self.fixed.append(context)
        self.context_tokens += costs.message(context)


class Draft:
    """Takes one step after another. Between `begin_cut` and `end_cut`, steps can move to the archive."""

    def __init__(
        self, opening: Step, summary_at: int | None, costs: TokenCosts, policy: Policy, frame: int, budget: int
    ) -> None:
        self.costs = costs
        self.opening = Opening(opening, costs)
        self.fixed = frame + sum(map(costs.message, self.opening.fixed))
        self.logbook_frame = costs.message({"role": "user", "content": logbook.FRAME})
        self.archive = Archive(holds_all_reasoning=costs.allowance.thinking == "none")
        self.rereading = Rereading()
        self._subjects = Subjects()
        self.scribe = logbook.Scribe(costs, self._subjects, summary_at)
        self._largest_kept = int((budget - self.fixed) * LARGEST_KEPT_SHARE)
        self._keeper = Keeper(self._subjects, policy, self._largest_kept)

        first = SentStep(Step([entry for entry in opening.entries if entry.is_request or entry.is_result]), 0, costs)
        self.steps = [first]
        self.sent = [first]
        # The steps that went and are kept for their results, by number. `choose` fills this.
        self.kept: dict[int, SentStep] = {}
        self.sent_tokens = first.tokens
        # The size of all steps as they came, without the user's requests.
        self.work = 0
        # The size of the steps in whose results the user answered.
        self.answers = 0
        # The size of the history as the server would render it.
        self.untrimmed = costs.history([entry.message for entry in opening.entries])
        self.is_plain_chat = True
        self._notes = {first: self.scribe.notes_on(Step(requests=self.opening.requests))}
        self._unquoted: set[SentStep] = set()
        # The steps whose thinking the template shows so far, with its size.
        self._with_thinking: dict[SentStep, int] = {}
        self._waiting: list[Note] = []
        self._work_at_last_filing = 0
        self._is_waiting = False
        self._task_at = self._filed_task_at = 0

    @property
    def overhead(self) -> int:
        """The size of all but the steps that are still sent."""
        if self.steps[0].is_gone:
            return self.fixed + self.logbook_frame + self.archive.size
        return self.fixed - self.opening.context_tokens

    @property
    def total(self) -> int:
        """An upper bound."""
        return self.overhead + self.sent_tokens

    def add(self, step: Step) -> None:
        sent = SentStep(step, len(self.steps), self.costs)
        kept = self._keeper.notes_on(sent)
        self._notes[sent] = self.scribe.notes_on(step) + kept
        self.answers += sum([sent.size_if_kept_for(note.results) for note in kept if note.section is Section.ANSWERS])
        self.rereading.see(sent)
        self.steps.append(sent)
        self.sent.append(sent)
        if any(thought_and_text(reply)[0] for reply in step.replies):
            self._unquoted.add(sent)
        self._with_thinking[sent] = sent.thinking
        self.sent_tokens += sent.tokens
        self.untrimmed += sum(sent.sizes.values())
        if hides_thinking(step, self.costs):
            self._hide_thinking()
        self.work += sent.tokens - sum([sent.sizes[request] for request in step.requests])
        self.is_plain_chat = self.is_plain_chat and not step.actions
        if step.requests:
            self._task_at = step.requests[0].position

    def begin_cut(self) -> None:
        """The archive changes only at a cut, so that the server's cache holds until the next."""
        while self._subjects.outdated:
            note = self._subjects.outdated.pop()
            self.archive.outdate(note)
            if note.step:
                for entry in note.results:
                    note.step.results[entry].stays_whole = False
        self._filed_task_at = self._task_at
        self._is_waiting = (
            self.work - self._work_at_last_filing < NEW_PER_STATE * self.archive.allowances[Section.STATE]
        )
        self.rereading.fill_pointers()

    def quote_thinking(self, sent: SentStep) -> None:
        if sent in self._unquoted:
            self._unquoted.remove(sent)
            # The quote needs a logbook, which takes the opening's place.
            self.move_to_archive(self.steps[0])
            self._file(self.scribe.thoughts_in(sent.step))

    def quote_hidden_thinking(self) -> None:
        # A template that drops earlier thinking also drops it from the start of a reply's text.
        drops_inline = self.costs.allowance.thinking == "latest"
        for sent in self.sent:
            if not sent.shows_thinking and sent in self._unquoted and (sent.thinking or drops_inline):
                self.quote_thinking(sent)
                if not sent.thinking:
                    sent.drop_thinking()

    def move_to_archive(self, sent: SentStep) -> None:
        if sent.is_gone:
            return
        sent.is_gone = True
        notes = self._notes.pop(sent)
        for note in notes:
            if note.step:
                if sent.thinking > self._largest_kept and not note.is_outdated:
                    self.quote_thinking(sent)
                    sent.drop_thinking()
                note.tokens = sent.size_if_kept_for(note.results)
        self._file(notes)
        self.quote_thinking(sent)

    def end_cut(self) -> None:
        is_uncovered = False
        for sent in reversed(self.sent) if self.costs.allowance.thinking == "latest" else ():
            if sent.is_gone:
                is_uncovered = is_uncovered or (not sent.shows_thinking and hides_thinking(sent.step, self.costs))
            elif is_uncovered:
                # The message that hid its thinking has gone, and the logbook quotes that thinking already.
                sent.drop_thinking()
        self.sent = [sent for sent in self.sent if not sent.is_gone]
        self.sent_tokens = sum([sent.tokens for sent in self.sent])

    def choose(self) -> dict[Note, int]:
        """Settle what the archive shows."""
        chosen = self.archive.choose(self._filed_task_at)
        self.kept = {}
        shown: set[Entry] = set()
        for note, tokens in chosen.items():
            if note.step:
                step = note.step.kept_for(note.results)
                if tokens < note.tokens:
                    step.clip(tokens)
                # An earlier section may keep the same step for other results.
                kept = self.kept.setdefault(step.number, step).results
                for entry in note.results:
                    if entry not in shown:
                        kept[entry] = step.results[entry]
                shown.update(note.results)
        return chosen

    def messages(self, chosen: dict[Note, int]) -> list[Message]:
        first = self.steps[0]
        steps = [*self.kept.values(), *(step for step in self.sent if step is not first)]
        sent = [message for step in sorted(steps, key=lambda step: step.number) for message in step.messages()]
        if not first.is_gone:
            return [*map(first.message_for, self.opening.entries), *sent]
        written: Message = {"role": "user", "content": logbook.write(self.archive, chosen, self.costs)}
        requests = self.archive.notes[Section.REQUEST]
        if images := [image for note in requests for image in note.source.message.get("images", ())]:
            written["images"] = images
        return [*self.opening.with_logbook(written), *sent]

    def _file(self, notes: list[Note]) -> None:
        if self._is_waiting:
            self._waiting += [note for note in notes if note.section in _CAN_WAIT]
            self.archive.add([note for note in notes if note.section not in _CAN_WAIT])
        elif notes:
            self.archive.add([*self._waiting, *notes])
            self._waiting.clear()
            self._work_at_last_filing = self.work

    def _hide_thinking(self) -> None:
        for sent, thinking in self._with_thinking.items():
            self.untrimmed -= thinking
            sent.shows_thinking = False
            self.sent_tokens -= 0 if sent.is_gone else sent.thinking
        self._with_thinking.clear()


def hides_thinking(step: Step, costs: TokenCosts) -> bool:
    """True if the template shows no thinking of this step or an earlier one."""
    return any(costs.hides_thinking(entry.message) for entry in step.entries)
