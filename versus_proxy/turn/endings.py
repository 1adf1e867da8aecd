"""The last events of a turn, so that none ends in silence."""

from versus_proxy.chat import marker
from versus_proxy.chat.events import Event, Finished, Text
from versus_proxy.guard.refusal import window_lever
from versus_proxy.turn.attempt import Attempt
from versus_proxy.turn.usage import Usage

LOOP_NOTICE = "the model kept repeating itself, so it was stopped. Try again, or check it with versus-proxy probe"


def last_events(attempt: Attempt, usage: Usage) -> list[list[Event]]:
    finished = usage.shown(attempt.finished or _our_own_end(attempt))
    if attempt.ending == "done" or not attempt.fitted.chat.takes_notices:
        return [[*attempt.closing, finished]]
    notice = marker(LOOP_NOTICE if attempt.looped else _wall_notice(attempt))
    if attempt.spoke:
        notice = f"\n\n{notice}"
    # Ollama's last chunk may hold text or a call of its own, which must come before the notice.
    in_order: list[list[Event]] = [attempt.closing, [Text(notice)], [finished]]
    return [events for events in in_order if events]


def _our_own_end(attempt: Attempt) -> Finished:
    # With "length", some clients ask a looping model to go on. Without a notice, it is the only sign.
    reason = "stop" if attempt.looped and attempt.fitted.chat.takes_notices else "length"
    return Finished(reason, attempt.fitted.size.tokens, attempt.chunks)


def _wall_notice(attempt: Attempt) -> str:
    fitted = attempt.fitted
    counted = attempt.finished.prompt_tokens if attempt.finished else None
    what = "Ollama could not parse its end" if attempt.cut_call else "It stopped there"
    return (
        f"out of room. The prompt took {counted or fitted.size.tokens:,} of {fitted.window.tokens:,} tokens and the "
        f"reply had {fitted.room:,}. {what}, so a tool call may have been cut off and not run. "
        f"Ask for smaller steps, compact the conversation, or raise --reserve or {window_lever(fitted.window)}"
    )
