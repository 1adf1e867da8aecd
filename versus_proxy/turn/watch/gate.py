"""Decides which of one generation's calls go out at once, and which wait for the end of the turn."""

from versus_proxy.chat import Call
from versus_proxy.chat.repairs import Repair
from versus_proxy.turn.faults import Fault
from versus_proxy.turn.judge import Accepted
from versus_proxy.turn.watch.shown import Shown


class CallGate:
    """From the first fault on, good calls wait too: the call that comes in place of a bad one should run first."""

    def __init__(self, shown: Shown, *, one_call: bool, is_retry: bool) -> None:
        self.repairs: list[Repair] = []
        self.good_calls: list[Call] = []
        # For each call that the model wrote: whether it was of use just as it was.
        self.were_sound: list[bool] = []
        # In the order in which the model wrote them.
        self.held: list[Call | Fault] = []
        self._shown = shown
        self._one_call = one_call
        self._is_retry = is_retry

    @property
    def faults(self) -> list[Fault]:
        return [one for one in self.held if isinstance(one, Fault)]

    def admit(self, verdict: Accepted | Fault) -> list[Call]:
        if self._has_its_one_call():
            self.repairs.append(Repair("extra_call"))
            return []
        if isinstance(verdict, Fault):
            self.fail(verdict)
            return []
        self.good_calls.append(verdict.call)
        self.were_sound.append(not verdict.repairs)
        self.repairs += verdict.repairs
        if self.held or self._is_retry:
            self.held.append(verdict.call)
            return []
        return [self._shown.add_call(verdict.call)]

    def fail(self, fault: Fault) -> None:
        if not self._has_its_one_call():
            self.held.append(fault)
            self.were_sound.append(False)

    def _has_its_one_call(self) -> bool:
        return self._one_call and bool(self._shown.calls)
