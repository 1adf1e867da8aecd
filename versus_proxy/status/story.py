"""What a user first asks of a conversation: were my words lost, was anything repaired, should I change a setting?"""

from collections import Counter
from dataclasses import dataclass, field

from versus_proxy.chat import Json
from versus_proxy.diagnose.wording import REPAIR_WORDS
from versus_proxy.exchange import Exchange
from versus_proxy.guard.refusal import window_lever

# These stay in a history, and are made again on each of its turns.
MADE_EVERY_TURN = ("instruction_placed", "image_left_out", "broken_arguments", "user_message_added")


@dataclass(slots=True)
class Story:
    """Lasts as long as its conversation, when the turns that it tells of are long forgotten."""

    # The turns on which some of the user's words were not in the prompt: how many, and the first and the last.
    words_cut: Json | None = None
    repairs: Counter[str] = field(default_factory=Counter)
    advice: str = ""
    window: int = 0

    def add(self, exchange: Exchange, turn: int | None) -> None:
        self.repairs.update(exchange.repair_counts.keys())
        for kind in self.repairs.keys() & MADE_EVERY_TURN:
            self.repairs[kind] = 1
        decision = exchange.decision
        if not decision or turn is None:
            return
        if decision.window.tokens > self.window:
            self.advice = ""
        self.window = decision.window.tokens
        is_longest = self.window == decision.model.trained
        more_room = "Use a model with a longer window" if is_longest else f"Raise {window_lever(decision.window)}"
        if exchange.clipped_from:
            self._note_cut_words(turn, exchange.started, certain=False)
            self.advice = "Let the proxy guard these chats: Ollama clipped one that went past the guard."
        elif exchange.action == "trim" and any(cut.instruction for cut in decision.cuts):
            self._note_cut_words(turn, exchange.started, certain=True)
            self.advice = f"{more_room}, so that your words fit. Until then, say again what still matters."
        elif exchange.ending == "wall" or exchange.action == "refuse":
            self.advice = f"{more_room}: turn {turn} didn't fit the window."

    def described(self) -> Json:
        repairs = [{"kind": kind, "words": REPAIR_WORDS[kind], "turns": turns} for kind, turns in self.repairs.items()]
        return {"words_cut": self.words_cut, "repairs": repairs, "advice": self.advice}

    def _note_cut_words(self, turn: int, time: float, *, certain: bool) -> None:
        known = self.words_cut or {"turns": 0, "first_turn": turn, "first_time": time, "certain": False}
        self.words_cut = known | {
            "turns": known["turns"] + 1,
            "last_turn": turn,
            "certain": certain or known["certain"],
        }
