"""Whether a generation that was of no use is worth another."""

from versus_proxy.turn.attempt import QUESTIONS, Attempt
from versus_proxy.turn.faults import Fault
from versus_proxy.turn.watch.shown import Shown
from versus_proxy.upstream.failures import RejectedPromptError

MOST_RETRIES = 2
TRIED_ONLY_ONCE = ("loop", "wall", *QUESTIONS)


def is_worth_another_try(attempt: Attempt, fault: Fault, shown: Shown) -> bool:
    if fault.thought:
        # A server that rejects a closed thought may still answer with thinking off.
        was_rejected = isinstance(attempt.failure, RejectedPromptError)
        return attempt.thought.can_be_stopped and (was_rejected or not attempt.failure)
    if not fault.has_correction or attempt.failure or len(attempt.corrected) >= MOST_RETRIES:
        return False
    # Rules apply with repairs off too.
    if fault.kind == "blocked_call":
        return True
    if not attempt.mends or attempt.broke_off:
        return False
    # A program can't read two starts as one reply.
    if shown.spoke and not attempt.fitted.chat.takes_notices:
        return False
    if fault.kind in TRIED_ONLY_ONCE:
        return not shown.calls and all(earlier.kind != fault.kind for earlier in attempt.earlier)
    return True
