"""The history as far as the walk has come, with the part that each group plays in it."""

from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import TokenCosts
from versus_proxy.trim import wording
from versus_proxy.trim.draft import Draft
from versus_proxy.trim.groups import Kind, MessageGroup, Round
from versus_proxy.trim.relevance import Relevance
from versus_proxy.trim.repeats import Repeats
from versus_proxy.trim.state import State

RECENT_ROUNDS = 3
# A message that was only acknowledged is the material of the next one, if it is this many times as large.
MATERIAL_RATIO = 4
# The latest turn crowds out earlier ones when it takes more than this share of the room,
CROWDING_SHARE = 0.5
# or when it and the first turn together take more than this.
CROWDING_SHARE_WITH_FIRST = 0.7
# In an agent that writes its commands as text, at least this share of the turns follows one.
COMMAND_TURNS_SHARE = 0.75


class History:
    """Knows what can't be cut, what the model is about to answer, and what is still in the draft."""

    def __init__(self, costs: TokenCosts, policy: Policy, frame: int, ceiling: int) -> None:
        self.draft = Draft(costs, frame)
        self.relevance = Relevance()
        self.repeats = Repeats(self.draft, longest_output=ceiling)
        self.state = State(policy)
        # The tools, the system prompt and the opening reminders.
        self.fixed = frame
        self.round = 0
        # The groups that aren't dropped, oldest first.
        self.live: list[MessageGroup] = []
        self.first_turn: MessageGroup | None = None
        self.latest_turn: MessageGroup | None = None
        # The step whose results the model is about to read.
        self.newest_step: MessageGroup | None = None
        # Files that the model is to edit, sent as a turn of their own. It would write a clipped one back short.
        self._files: MessageGroup | None = None
        self._material: MessageGroup | None = None
        self._request_tokens = 0
        self._calls_tools = False
        self._turns = 0
        self._turns_after_commands = 0

    def add(self, added: Round) -> None:
        step, turn = added.step, added.turn
        for group in (step, turn):
            if group:
                self.round = group.round
                self.live.append(group)
                self.draft.add(group)
                self.state.note(group)
        self.relevance.note(added)
        self.newest_step = None
        if step:
            self.repeats.note(step)
            self._calls_tools = self._calls_tools or bool(step.calls)
            if not turn or step.entries[-1].role != "assistant":
                self.newest_step = step
        if turn:
            self._note_turn(turn, step)

    @property
    def request(self) -> set[MessageGroup]:
        """The turns that go whole or not at all: the latest, and the files that it is about."""
        return {turn for turn in (self.latest_turn, self._files, self._material) if turn}

    @property
    def current(self) -> set[MessageGroup]:
        """What the model is about to answer."""
        return self.request | {self.newest_step} if self.newest_step else self.request

    @property
    def runs_on_commands(self) -> bool:
        return not self._calls_tools and self._turns_after_commands >= self._turns * COMMAND_TURNS_SHARE

    @property
    def only_explores(self) -> bool:
        """Whether the agent goes from file to file, and comes back to none."""
        return self._calls_tools and not self.relevance.has_files_in_use

    def is_recent(self, group: MessageGroup) -> bool:
        return self.round - group.round < RECENT_ROUNDS

    def untouchable(self) -> int:
        return self.fixed + self._request_tokens

    def is_crowded(self, limit: int) -> bool:
        room = limit - self.fixed
        if self._request_tokens > room * CROWDING_SHARE:
            return True
        if not self.first_turn or self.first_turn in self.request:
            return False
        first = self.first_turn.cuttable_tokens
        return first <= room * CROWDING_SHARE_WITH_FIRST < first + self._request_tokens

    def forget_dropped(self) -> None:
        self.live = [group for group in self.live if not group.dropped]

    def _note_turn(self, turn: MessageGroup, step: MessageGroup | None) -> None:
        earlier = self.latest_turn
        self.first_turn = self.first_turn or turn
        self.latest_turn = turn
        self._turns += 1
        if self._calls_tools:
            # Its output comes as results, so this is the user's own.
            turn.follows_command = False
        if turn.follows_command:
            self._turns_after_commands += 1
        self.fixed += sum(entry.tokens for entry in turn.of_kind(Kind.FIXED))
        if any(wording.holds_files_to_edit(entry.text) for entry in turn.entries):
            self._files = turn
        self._material = None
        if earlier and earlier is not self.first_turn and _is_material(earlier, step, turn):
            self._material = earlier
        self._request_tokens = sum(each.cuttable_tokens for each in self.request)


def _is_material(earlier: MessageGroup, step: MessageGroup | None, turn: MessageGroup) -> bool:
    """Whether the client made up an "Ok." to part a request from the large message that it is about."""
    if not step or step.calls or earlier.round != turn.round - 1:
        return False
    return wording.only_acknowledges(step.entries[0].text) and earlier.tokens >= MATERIAL_RATIO * turn.tokens
