"""Notices when the model reads again what a cut took from it."""

from dataclasses import dataclass

from versus_proxy.chat import marker
from versus_proxy.history import wordings
from versus_proxy.history.steps import Action
from versus_proxy.trim.sent_steps import SMALL_RESULT, SentResult, SentStep

# What was read again is in use until this many steps have passed with no further such read.
STEPS_IN_USE = 8
EARLIER_OUTPUT = marker("the earlier result is no longer shown, so here it is")
GOING_ROUND = marker(
    "you keep reading the same things again, and they get cut to fit the window. "
    "Take one part at a time, and write down what you need from it before you go on"
)


@dataclass(slots=True)
class _Output:
    text: str
    step: SentStep
    result: SentResult

    @property
    def is_lost(self) -> bool:
        return self.step.is_gone or self.result.is_cut


class Rereading:
    def __init__(self) -> None:
        self.in_use: set[SentStep] = set()
        self._last_reread = 0
        # The copies of each output since the user last spoke, and the latest of any time.
        self._copies: dict[str, list[_Output]] = {}
        self._latest: dict[str, _Output] = {}
        self._by_call: dict[str, str] = {}
        # Results that only say "unchanged", with the output that they point at.
        self._pointers: list[_Output] = []

    def see(self, sent: SentStep) -> None:
        if sent.step.requests or sent.number - self._last_reread > STEPS_IN_USE:
            self.in_use.clear()
            self._copies.clear()
        for action in sent.step.actions:
            if action.effect.edited:
                self._copies.clear()
            elif action.results:
                self._see_result(sent, action)

    def fill_pointers(self) -> None:
        """A cut may take the output that a pointer needs, so the pointer gets it, and the earlier one goes first."""
        for pointer in self._pointers:
            self._fill(pointer)
        self._pointers.clear()

    def _see_result(self, sent: SentStep, action: Action) -> None:
        here = _Output(action.outcome.output, sent, sent.results[action.results[-1]])
        call = action.effect.command or repr((action.tool, sorted(action.arguments.items())))
        is_pointer = wordings.says_unchanged(here.text)
        if is_pointer and call not in self._by_call:
            return
        here.text = self._by_call[call] = self._by_call[call] if is_pointer else here.text
        earlier = self._latest.get(here.text)
        if not is_pointer:
            self._supersede(here)
        elif earlier and earlier.is_lost:
            self._fill(here)
        else:
            self._pointers.append(here)
        if earlier and len(here.text) > SMALL_RESULT and not sent.step.requests:
            self._see_again(here, earlier)

    def _see_again(self, here: _Output, earlier: _Output) -> None:
        copies = self._copies.setdefault(here.text, [])
        if copies and (copies[0].is_lost or copies[-1].is_lost):
            here.result.add(lasting=GOING_ROUND)
        copies.append(earlier)
        if earlier.is_lost or earlier.step in self.in_use:
            self.in_use.discard(earlier.step)
            self.in_use.add(here.step)
        self._last_reread = here.step.number

    def _fill(self, pointer: _Output) -> None:
        pointer.result.add(output=f"{EARLIER_OUTPUT}\n{pointer.text}")
        self._supersede(pointer)

    def _supersede(self, output: _Output) -> None:
        if (earlier := self._latest.get(output.text)) and len(output.text) > SMALL_RESULT:
            earlier.step.goes_first = True
        self._latest[output.text] = output
