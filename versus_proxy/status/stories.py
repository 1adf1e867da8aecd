"""The answers on a conversation's card: what was lost, what was repaired, and which setting to change."""

from dataclasses import asdict, dataclass, field
from typing import Literal

from versus_proxy.chat import Json
from versus_proxy.diagnose.wording import REPAIR_WORDS
from versus_proxy.exchange import Exchange
from versus_proxy.guard.refusal import window_lever
from versus_proxy.trim.losses import FOR_GOOD
from versus_proxy.turn.faults import REMEDIES

# The causes of these repairs stay in a history, so they are made again on each turn.
MADE_EVERY_TURN = ("instruction_placed", "image_left_out", "broken_arguments", "user_message_added", "reply_added")
_FAULTS_REMEDIES = {str(kind): remedy for kind, remedy in REMEDIES.items()}

# What came of asking the model again. Empty for a repair that needs no second try.
RepairResult = Literal["", "mended", "not mended"]


@dataclass(slots=True)
class Turns:
    """The turns on which something happened: how many, and the first and the last."""

    first_turn: int
    first_time: float
    last_turn: int = 0
    turns: int = 0

    def add(self, turn: int) -> None:
        self.turns += 1
        self.last_turn = turn


@dataclass(slots=True)
class Story:
    """Gathers a card's answers from one turn after another."""

    # The model has had a prompt of this conversation whose size we knew.
    was_checked: bool = False
    words_cut: Turns | None = None
    # False if only Ollama can have cut them.
    words_surely_cut: bool = False
    # By the kind of cut, what no call can fetch again.
    losses: dict[str, Turns] = field(default_factory=dict)
    repairs: dict[tuple[str, RepairResult], Turns] = field(default_factory=dict)
    advice: str = ""
    window: int = 0

    def add(self, exchange: Exchange, turn: int, *, is_side_request: bool) -> None:
        for kind in exchange.repair_counts:
            key = kind, repair_result(kind, exchange)
            if key not in self.repairs or kind not in MADE_EVERY_TURN:
                self.repairs.setdefault(key, Turns(turn, exchange.started)).add(turn)
        if not is_side_request:
            self._add_losses(exchange, turn)

    def described(self) -> Json:
        repairs = [
            {"kind": kind, "words": REPAIR_WORDS[kind], "result": result} | asdict(turns)
            for (kind, result), turns in self.repairs.items()
        ]
        return {
            "was_checked": self.was_checked,
            "words_cut": self.words_cut and asdict(self.words_cut) | {"certain": self.words_surely_cut},
            "losses": [{"kind": kind} | asdict(turns) for kind, turns in self.losses.items()],
            "repairs": repairs,
            "advice": self.advice,
        }

    def _add_losses(self, exchange: Exchange, turn: int) -> None:
        decision = exchange.decision
        if not decision:
            return
        self.was_checked = self.was_checked or exchange.unguarded or any(one.chunks for one in exchange.outcomes)
        if decision.window.tokens > self.window:
            self.advice = ""
        self.window = decision.window.tokens
        is_longest = self.window == decision.model.trained
        more_room = "Use a model with a longer window" if is_longest else f"Raise {window_lever(decision.window)}"

        cuts = decision.cuts if exchange.action == "trim" else ()
        lost = {cut.kind for cut in cuts if cut.kind in FOR_GOOD}
        for kind in sorted(lost):
            self.losses.setdefault(kind, Turns(turn, exchange.started)).add(turn)
        we_cut_words = any(cut.instruction for cut in cuts)
        if we_cut_words or exchange.clipped_from:
            self.words_cut = self.words_cut or Turns(turn, exchange.started)
            self.words_cut.add(turn)
            self.words_surely_cut = self.words_surely_cut or we_cut_words

        if exchange.clipped_from:
            self.advice = "Let the proxy guard these chats: Ollama clipped one that went past the guard."
        elif we_cut_words:
            self.advice = f"{more_room}, so that your words fit. Until then, say again what still matters."
        elif exchange.ending == "wall" or exchange.action == "refuse":
            self.advice = f"{more_room}: turn {turn} didn't fit the window."
        elif lost:
            self.advice = f"{more_room}, so that it all fits. Or start a new chat for each task."


def repair_result(kind: str, exchange: Exchange) -> RepairResult:
    remedy = _FAULTS_REMEDIES.get(kind)
    if remedy is None:
        return ""
    # Such a reply ends well whether or not the model then makes the call.
    lacks_its_call = remedy.if_it_stays == "first reply" and not exchange.outcomes[-1].written.good_calls
    return "mended" if exchange.ending == "done" and not lacks_its_call else "not mended"
