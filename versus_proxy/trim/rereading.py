"""Notices when the model reads again what a cut took from it."""

from dataclasses import dataclass

from versus_proxy.chat import marker
from versus_proxy.history import sentences
from versus_proxy.history.steps import Action, Entry
from versus_proxy.trim.shown import ShownStep
from versus_proxy.trim.work_notes import SMALL_RESULT

# What was read again is in use until this many steps have passed with no further such read.
STEPS_IN_USE = 8
EARLIER_OUTPUT = marker("the earlier result is no longer shown, so here it is")
GOING_ROUND = marker(
    "you keep reading the same things again, because they don't fit in the window together. "
    "Take one part at a time, and write down what you need from it before you go on"
)


@dataclass(slots=True)
class _Output:
    text: str
    # Where the model last saw it.
    step: ShownStep
    entry: Entry

    @property
    def is_lost(self) -> bool:
        return self.step.is_gone or self.entry in self.step.clipped


class Rereading:
    def __init__(self) -> None:
        self.in_use: set[ShownStep] = set()
        self._last_reread = 0
        self._by_text: dict[str, _Output] = {}
        self._by_call: dict[str, _Output] = {}
        # For a step, the later results that only say "unchanged" and so need its outputs.
        self._pointers: dict[ShownStep, dict[str, _Output]] = {}

    def see(self, shown: ShownStep) -> None:
        if shown.step.requests or shown.number - self._last_reread > STEPS_IN_USE:
            self.in_use.clear()
        for action in shown.step.actions:
            if action.results and not action.effect.changed:
                self._see_result(shown, action)

    def restore_from(self, gone: ShownStep) -> int:
        """Move its outputs to the results that point at them, and give the tokens that this adds."""
        added = 0
        for pointer in self._pointers.pop(gone, {}).values():
            if not pointer.step.is_gone:
                added -= pointer.step.tokens
                self._restore(pointer)
                added += pointer.step.tokens
        return added

    def _see_result(self, shown: ShownStep, action: Action) -> None:
        here = _Output(action.outcome.output, shown, action.results[-1])
        if sentences.says_unchanged(here.text):
            named = self._by_call.get(_signature(action))
            if named is None:
                return
            earlier = self._by_text.get(named.text, named)
            here.text = earlier.text
            if not earlier.is_lost:
                self._pointers.setdefault(earlier.step, {})[here.text] = here
                return
            self._restore(here)
        else:
            self._by_call[_signature(action)] = here
            earlier = self._by_text.get(here.text, here)
            self._by_text[here.text] = here
        if earlier.is_lost and len(here.text) > SMALL_RESULT and not shown.step.requests:
            if earlier.step in self.in_use:
                shown.add_to_result(here.entry, GOING_ROUND)
            self.in_use.add(shown)
            self._last_reread = shown.number

    def _restore(self, pointer: _Output) -> None:
        pointer.step.add_to_result(pointer.entry, f"{EARLIER_OUTPUT}\n{pointer.text}")
        self._by_text[pointer.text] = pointer


def _signature(action: Action) -> str:
    return repr((action.tool, sorted(action.arguments.items())))
