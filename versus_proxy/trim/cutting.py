"""One cut: which results are shortened, and which steps go, when a prompt is over its limit."""

import math
from dataclasses import dataclass

from versus_proxy.trim.archive import Section
from versus_proxy.trim.clipping import lines_cut
from versus_proxy.trim.draft import Draft
from versus_proxy.trim.logbook import MOST_DOCUMENTS
from versus_proxy.trim.sent_steps import SentStep

# If what can't be cut leaves less of the budget than this, the rest may take some of the reply's room.
LEAST_ROOM = 256
# What the model had to read again stays this far below the ceiling, which leaves 1,024 tokens for the reply.
REREADING_MARGIN = 768
# These steps stay whole if they can. A file is in use for twice as many.
RECENT_STEPS = 3

# Shares of the room beside the system prompt and tools.
# A cut goes down to this, because each one has the server read the rest of the prompt again.
GOAL = 0.52
# A cut can end this many tokens below its goal, and must still leave half of the room in use.
UNDERSHOOT = 256
# The user's earlier words all stay while the steps have the first share. Past that, they get the second.
STEPS_AND_WORDS = (0.25, 0.75)
STEPS_AND_WORDS_OF_A_PLAIN_CHAT = (0.65, 0.3)
# In a plain chat, the archive's other sections share only this.
PLAIN_ARCHIVE = 0.15
FOR_NEWEST_RESULTS = 0.2
# No old result stays whole unless the cut frees this much, however large the archive is.
LEAST_FREED = 0.28

# Shares of what the archive leaves to the steps.
LEAST_GOAL = 0.2
FOR_RECENT_STEPS = 0.45
FOR_FILES_IN_USE = 0.7
# The recent steps go only if they take more than this when they are shortened.
MOST_FOR_RECENT_STEPS = 0.85
# Shortened steps start to go at the first share, and go until they are down to the second.
CROWDED, THINNED = 0.25, 0.12


@dataclass(frozen=True, slots=True)
class Limits:
    budget: int
    # The most that a prompt may take when what can't be cut is over the budget.
    ceiling: int
    # The reply is known to need the reserve, so that doesn't give way to earlier words or to what was read again.
    is_firm: bool = False

    def limit_for(self, protected_tokens: int) -> int:
        """The budget; or, if the protected part leaves none of it, half of what remains to the ceiling."""
        if protected_tokens + LEAST_ROOM <= self.budget:
            return min(self.budget, self.ceiling)
        return min(max(self.budget, (protected_tokens + self.ceiling) // 2), self.ceiling)


@dataclass(frozen=True, slots=True)
class Room:
    """How large one draft may be, in tokens."""

    # A draft above this is cut. It is the budget, or more if what can't be cut needs that.
    limit: int
    # The limit for a prompt that holds what the model had to read again.
    stretched: int
    # The limit for a prompt that holds only what can't be cut, and the user's words. Normally the ceiling.
    utmost: int
    # What the system prompt, the tools and the latest request leave of the budget.
    free: int
    # For the user's earlier messages.
    words: int
    # For the steps in whose results the user answered.
    answers: int = 0


def room_for(draft: Draft, limits: Limits) -> Room:
    """The reserve gives way if that keeps all of the user's words."""
    scribe = draft.scribe
    protected = draft.fixed + draft.logbook_frame + scribe.request
    limit = limits.limit_for(protected)
    utmost = limit if limits.is_firm else limits.ceiling
    free = max(0, limit - protected)

    for_steps, for_words = STEPS_AND_WORDS_OF_A_PLAIN_CHAT if draft.is_plain_chat else STEPS_AND_WORDS
    # In a plain chat, the long messages are the documents that the talk is about.
    documents = sum([tokens for tokens in scribe.longest_words if tokens * MOST_DOCUMENTS >= free])
    documents = min(free, documents) if draft.is_plain_chat else 0
    steps = min(draft.work, int((free - documents) * for_steps))
    words = scribe.words
    if protected + words + steps > utmost:
        words, steps = min(words, documents + int((free - documents) * for_words)), 0
    if limits.is_firm:
        return Room(limit, limit, utmost, free, words)

    answers = min(draft.answers, int(free * for_steps))
    answers = answers if words == scribe.words and protected + words + answers + steps <= utmost else 0
    newest = draft.steps[-1]
    if newest.step.actions and not newest.step.requests:
        steps = max(steps, newest.tokens_emptied - (newest.thinking if newest.shows_thinking else 0))
    limit = max(limit, limits.limit_for(protected + words + answers + steps))
    read_again = sum([sent.tokens for sent in draft.rereading.in_use if not sent.is_gone])
    stretches = 2 * read_again > limit - draft.overhead
    stretched = max(limit, limits.ceiling - REREADING_MARGIN) if stretches else limit
    return Room(limit, stretched, utmost, free, words, answers)


def cut(draft: Draft, room: Room, *, fills: bool = False) -> None:
    """Bring the draft well below its limit; or, with `fills`, only just below."""
    draft.begin_cut()
    if draft.sent:
        _Cut(draft, room, fills).make()
    draft.end_cut()


class _Cut:
    """Makes the newest step fit, moves the oldest to the archive, and then shortens results among the rest."""

    def __init__(self, draft: Draft, room: Room, fills: bool) -> None:
        self._draft = draft
        self._room = room
        self._fills = fills
        *older, self._newest = draft.sent
        self._older = older
        self._recent = [sent for sent in older[-RECENT_STEPS:] if sent.number > self._newest.number - RECENT_STEPS]
        lately = [sent for sent in draft.sent[-2 * RECENT_STEPS :] if not sent.goes_first]
        files = self._newest.files.union(*[sent.files for sent in lately])
        self._on_files = [sent for sent in older if not sent.goes_first and not files.isdisjoint(sent.files)]
        self._read_again = [sent for sent in older if sent in draft.rereading.in_use]
        # The newest step's size: with all of its results, with their fair share, and with the start of one.
        self._newest_whole = self._newest_fair = self._newest_bare = 0
        # What the archive's last sections must leave to the recent steps.
        self._for_recent = 0

    def make(self) -> None:
        self._make_newest_fit()
        self._draft.quote_hidden_thinking()
        if not self._newest.is_gone:
            self._newest_whole, self._newest_bare = self._newest.tokens, self._newest.tokens_emptied
            self._newest_fair = min(self._newest_whole, self._newest_bare + int(self._room.free * FOR_NEWEST_RESULTS))
        # A model goes on in the form that it sees, so the recent steps come before the end of the archive.
        recent = sum([sent.tokens_shortened for sent in self._recent if not sent.is_gone]) + self._newest_fair
        for_recent = math.ceil(recent / MOST_FOR_RECENT_STEPS) + 1
        self._for_recent = for_recent if for_recent <= self._room.free else 0
        self._divide_archive()
        if not self._newest.is_gone:
            self._thin_out()
            self._shorten_results()

    def _for_all_steps(self, share: float = 1) -> int:
        """Give a share of what the archive leaves to the steps. A cut that fills the prompt gets all, for any share."""
        return int((self._room.limit - self._draft.overhead) * (1 if self._fills else share))

    def _for_old_results(self, share: float) -> int:
        least_freed = 0 if self._fills else int((self._room.limit - self._draft.fixed) * LEAST_FREED)
        return min(self._for_all_steps(share), self._for_all_steps() - least_freed)

    @property
    def _for_all_steps_stretched(self) -> int:
        return self._room.stretched - self._draft.overhead

    @property
    def _goal(self) -> int:
        """The size of the steps after the cut. A plain chat keeps half of its room for recent exchanges."""
        room = self._room.limit - self._draft.fixed
        if self._draft.is_plain_chat:
            return max(int(room * GOAL), self._for_all_steps(0))
        # Calls that share a line take much less than they are charged.
        slack = self._draft.archive.allowances[Section.CALLS] // 2
        freed = min(int(room * (1 - GOAL)), room // 2 - UNDERSHOOT)
        return max(self._for_all_steps() - freed + slack, self._for_all_steps(LEAST_GOAL))

    def _make_newest_fit(self) -> None:
        """Its thinking goes if it must. The step itself goes only if the user has spoken since."""
        draft, newest = self._draft, self._newest
        requests = draft.scribe.request - sum([draft.costs.text(entry.text) for entry in newest.step.requests])
        left = self._room.limit - draft.fixed - draft.logbook_frame - self._room.words - requests
        is_mostly_thinking = newest.tokens > left and 2 * newest.thinking > left and newest.shows_thinking
        if newest.tokens_emptied > left or is_mostly_thinking:
            draft.quote_thinking(newest)
            newest.drop_thinking()
        if newest.tokens_emptied > left and newest.step.requests and newest.step.replies:
            for sent in draft.sent:
                draft.move_to_archive(sent)

    def _divide_archive(self) -> None:
        draft, room = self._draft, self._room
        filed = draft.archive.tokens
        taken = draft.fixed + draft.logbook_frame
        words = min(room.words, filed[Section.WORDS], room.utmost - taken - filed[Section.REQUEST] - self._newest_bare)
        for_others = (room.free - words) * (PLAIN_ARCHIVE if draft.is_plain_chat and not self._newest.is_gone else 1)
        draft.archive.divide(
            words,
            room.answers,
            int(for_others),
            most=room.limit - taken - self._newest_fair,
            most_for_rest=room.limit - taken - self._for_recent,
        )

    def _thin_out(self) -> None:
        """Move old steps to the archive, if shortening their results isn't enough.

        A step must go if the prompt can't fit otherwise. Once the shortened steps are `CROWDED`, more should go until
        they are `THINNED`, but never so many that the prompt falls below its goal.
        """
        least = {sent: sent.tokens_shortened for sent in self._older if not sent.is_gone}
        shortened = sum(least.values())
        recent = sum([least.get(sent, 0) for sent in self._recent])
        as_they_are = sum([sent.tokens for sent in least]) + self._newest_whole
        read_again = {sent: sent.tokens - least[sent] for sent in self._read_again}
        is_crowded = shortened - recent > (self._for_all_steps() // 2 if self._fills else self._for_all_steps(CROWDED))
        for sent in self._in_order_of_leaving(list(least)):
            left = self._for_all_steps_stretched
            newest = self._newest_whole if self._newest_whole + recent <= left else self._newest_fair
            needed = shortened + newest
            is_crowded = is_crowded or needed > self._for_old_results(FOR_RECENT_STEPS)
            if sent in read_again:
                must_go, should_go = needed > left, False
            else:
                must_go = needed + sum(read_again.values()) > left
                is_thinned = shortened - recent <= (
                    self._for_all_steps() // 2 if self._fills else self._for_all_steps(THINNED)
                )
                is_enough = needed <= self._for_all_steps(MOST_FOR_RECENT_STEPS) if sent in self._recent else is_thinned
                should_go = is_crowded and not is_enough and as_they_are - sent.tokens >= self._goal
            if not must_go and not should_go:
                break
            self._draft.move_to_archive(sent)
            self._divide_archive()
            shortened -= least[sent]
            recent -= least[sent] if sent in self._recent else 0
            as_they_are -= sent.tokens
            read_again.pop(sent, None)

    def _in_order_of_leaving(self, older: list[SentStep]) -> list[SentStep]:
        """None goes before an earlier one in which the user spoke, or the user's words would be out of order."""
        on_files, read_again = set(self._on_files), set(self._read_again)

        def worth(sent: SentStep) -> tuple[bool, bool, bool]:
            may_wait = not sent.step.user_speaks
            is_recent = sent in self._recent
            return may_wait and sent in read_again, is_recent, may_wait and not is_recent and sent in on_files

        return sorted(older, key=worth)

    def _shorten_results(self) -> None:
        """Leave as many results whole as there is room for, the most useful first, and shorten the rest."""
        older = [sent for sent in self._older if not sent.is_gone]
        used = sum([sent.tokens_shortened for sent in older])
        is_too_large = used + self._newest_whole > self._for_all_steps_stretched
        used += self._newest_fair if is_too_large else self._newest_whole

        # Each step stays whole if the steps together then take no more than its limit.
        limits: dict[SentStep, int] = {}
        for steps, limit in (
            (self._read_again, self._for_all_steps_stretched),
            (self._on_files, self._for_old_results(FOR_FILES_IN_USE)),
            ([sent for sent in self._recent if not sent.goes_first], self._for_old_results(FOR_RECENT_STEPS)),
            ([sent for sent in older if not sent.goes_first], self._goal),
            (older, self._for_all_steps(0)),
        ):
            limits |= {sent: limit for sent in reversed(steps) if sent not in limits and not sent.is_gone}
        to_shorten = []
        for sent, limit in limits.items():
            more = sent.tokens - sent.tokens_shortened
            if used + more <= limit:
                used += more
            elif more:
                to_shorten.append(sent)

        for sent in to_shorten:
            # Shortening a large result in full could leave most of the room empty.
            spare = 0 if is_too_large else min(self._goal, self._for_all_steps()) - used
            used -= sent.tokens_shortened
            sent.shorten(spare)
            used += sent.tokens
        if is_too_large:
            others = used - self._newest_fair
            share = max(self._newest_fair, self._for_all_steps(FOR_FILES_IN_USE) - others)
            self._newest.clip(max(self._newest_bare, min(share, self._for_all_steps_stretched - others)), lines_cut)
            self._newest.goes_first = self._newest.was_too_large = True
