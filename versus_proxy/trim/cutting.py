"""One cut: how the room is shared out, and the order in which things are given up."""

from versus_proxy.trim import edits
from versus_proxy.trim.groups import Kind, MessageGroup
from versus_proxy.trim.history import History
from versus_proxy.trim.scissors import Scissors
from versus_proxy.trim.steps import StepCutter
from versus_proxy.trim.words import Words

# Of the room, the share still in use after a cut. The rest is for the requests that follow.
KEPT_SHARE = 0.58
# The same while the agent only explores; and of the limit, the share that is then filled at least.
KEPT_WHILE_EXPLORING = 0.15
FILLED_WHILE_EXPLORING = 0.56
# A step of this size that shows no file may stay among the first reads.
SMALL_STEP = 150
# Of the room, the most for the user's earlier words; and of that, the share they are cut to once they pass it.
WORDS_SHARE = 0.75
WORDS_KEPT = 0.8
# Beside a large latest turn, the most that they may take of what it leaves.
WORDS_SHARE_OF_REST = 0.9
# Of the room, the most for user messages that seem to be the output of commands.
OUTPUT_SHARE = 0.35
# Of what the user's words leave, the most for the agent's state.
STATE_SHARE = 0.8


def make_room(history: History, limit: int, *, for_summary: bool) -> None:
    """Cut the draft to well below `limit`; or, for a summary, by the least that fits."""
    _Cutting(history, limit, for_summary).run()
    history.forget_dropped()


class _Cutting:
    def __init__(self, history: History, limit: int, for_summary: bool) -> None:
        self.history = history
        self.draft = history.draft
        self.limit = limit
        self.for_summary = for_summary
        self.kept_share = 1.0 if for_summary else KEPT_SHARE
        self.steps = [group for group in history.live if not group.is_turn and group is not history.newest_step]
        # What is stale or over its share is cut no further than this.
        self.deepest = self._scissors(held=history.fixed)
        # This stops as soon as the draft fits.
        self.shallowest = self._scissors(held=limit)

    def run(self) -> None:
        history = self.history
        history.repeats.move_outputs_to_pointers()
        StepCutter(history, self.deepest).cut_stale()
        words = Words(history)
        # In order of rank, each part is cut to its share of what those before it leave.
        held = history.untouchable()
        held += self._fit_words(words, self.limit - held)
        held += self._fit_state(self.limit - held)
        held += self._fit_newest(self.limit - held)
        self._fit_steps(held, words)
        if self.draft.total > self.limit:
            self._cut_what_was_held(words)

    def _fit_steps(self, held: int, words: Words) -> None:
        """Old steps go until there is room for the next requests; recent ones only if the draft doesn't fit."""
        history = self.history
        scissors = self._scissors(held)
        old = [step for step in self._live_steps() if not history.is_recent(step)]
        if history.only_explores and not self.for_summary:
            scissors, old = self._for_exploring(held, old)
        steps = StepCutter(history, scissors)
        steps.cut_idle(old)
        if self.draft.total > self.limit and history.runs_on_commands:
            words.cut(self._old_outputs(words), 0, self.shallowest)
        if self.draft.total > self.limit:
            steps.cut_idle(self._live_steps())

    def _scissors(self, held: int) -> Scissors:
        """They aim at `held` tokens and the kept share of the rest."""
        held = min(held, self.limit)
        return Scissors(self.draft, held + int((self.limit - held) * self.kept_share), self.limit)

    def _for_exploring(self, held: int, old: list[MessageGroup]) -> tuple[Scissors, list[MessageGroup]]:
        """Nothing says which old step matters, so keep little that Ollama would have to read again.

        What it then takes to fill half of the budget is left at the start, where Ollama's cache holds it.
        """
        with_newest = held + int(max(0, self.limit - held) * KEPT_WHILE_EXPLORING)
        target = min(self.limit, max(with_newest, int(self.limit * FILLED_WHILE_EXPLORING)))
        spare = target - with_newest
        opening = 0
        for step in old:
            spare -= step.tokens - self.history.state.tokens_in(step)
            if spare < 0 or not self._may_stay_first(step):
                break
            opening += 1
        return Scissors(self.draft, target, self.limit), old[opening:]

    def _may_stay_first(self, step: MessageGroup) -> bool:
        if any(map(self.history.state.is_outdated, step.calls)):
            return False
        return step.tokens <= SMALL_STEP or self.history.relevance.shows_only_files(step)

    def _live_steps(self) -> list[MessageGroup]:
        return [step for step in self.steps if not step.dropped]

    def _old_outputs(self, words: Words) -> list[MessageGroup]:
        return [group for group in words.groups if group.follows_command and not self.history.is_recent(group)]

    def _fit_words(self, words: Words, left: int) -> int:
        room = self.limit - self.history.fixed
        outputs = [group for group in words.groups if group.follows_command]
        # In a chat, a message that follows a code block may well be the user's own, so there it is only clipped.
        drops = self.history.runs_on_commands
        if words.tokens(outputs) > room * OUTPUT_SHARE:
            words.cut(self._old_outputs(words), int(room * OUTPUT_SHARE * WORDS_KEPT), self.deepest, drops=drops)
        most = int(min(room * WORDS_SHARE, left * WORDS_SHARE_OF_REST))
        if words.tokens(words.groups) > most:
            others = words.tokens(words.groups) - words.tokens(outputs)
            words.cut(outputs, most - others, self.deepest, drops=drops)
        if words.tokens(words.groups) > most:
            words.cut(words.groups, int(most * WORDS_KEPT), self.deepest)
        return words.tokens(words.groups)

    def _fit_state(self, left: int) -> int:
        """Old records go before the results that say where the agent stands."""
        state = self.history.state
        holders = [step for step in self._live_steps() if state.tokens_in(step) and not step.words]
        tokens = sum(map(self._state_tokens, holders))
        for step in sorted(holders, key=lambda step: not state.only_records(step)):
            excess = tokens - int(left * STATE_SHARE)
            if excess <= 0:
                break
            before = self._state_tokens(step)
            self.deepest.drop(step)
            tokens -= before - self._state_tokens(step)
        return tokens

    def _state_tokens(self, step: MessageGroup) -> int:
        return 0 if step.dropped else self.history.state.tokens_in(step) + self.draft.usual_gap

    def _fit_newest(self, left: int) -> int:
        """It is never dropped. If it can't stay whole, it leaves some room for what came before."""
        newest = self.history.newest_step
        if not newest:
            return 0
        left -= self.draft.usual_gap
        if newest.tokens > left:
            for reply in newest.of_kind(Kind.REPLY):
                self.draft.edit(reply, "thinking", edits.without_thinking)
        if newest.tokens > left:
            # Output goes before the words that the user wrote into it.
            for result in newest.words:
                self.deepest.clip_lead_in(result, newest.tokens - int(left * self.kept_share))
        if newest.tokens > left:
            self.deepest.clip(newest.entries, least=int(left * self.kept_share))
        return newest.tokens

    def _cut_what_was_held(self, words: Words) -> None:
        """The shares leave out markers and the outline of calls, so in a tight room they may not be enough."""
        scissors = self.shallowest
        if self.history.newest_step:
            scissors.clip(self.history.newest_step.entries)
        for step in self._live_steps():
            if not step.words:
                scissors.drop(step)
        words.cut(words.groups, 0, scissors)
        if self.for_summary and self.history.latest_turn:
            # Some clients put the whole conversation into this one message, and can't go on without an answer.
            scissors.clip(self.history.latest_turn.cuttable)
