"""The last events of a turn, so that none ends in silence."""

from dataclasses import replace
from http import HTTPStatus

from versus_proxy.chat import ProxyError, marker
from versus_proxy.chat.events import Event, Finished, Text
from versus_proxy.guard.refusal import window_lever
from versus_proxy.turn.attempt import Attempt
from versus_proxy.turn.watch.shown import Shown


def notices_after(last: Attempt) -> list[str]:
    notices = list(last.fitted.notices)
    if last.fault:
        notice = _wall_notice(last) if last.fault.kind == "wall" else last.fault.notice
        tries = len(last.earlier) + 1
        notices.append(f"{notice} ({tries} tries)" if tries > 1 else notice)
    return notices


def last_events(last: Attempt, shown: Shown, notices: list[str], end: Finished) -> list[list[Event]]:
    end = replace(end, reason=_reason(last))
    chat = last.fitted.chat
    if not chat.takes_notices and last.ending in ("botched", "blocked") and end.reason != "length":
        # No text of ours may go where a program expects its own format.
        raise ProxyError(notices[-1], HTTPStatus.BAD_GATEWAY.value, "unusable_reply")
    if not notices or not chat.takes_notices or chat.renders_only:
        return [[*last.closing, end]]
    text = "\n\n".join(map(marker, notices))
    if shown.spoke:
        text = f"\n\n{text}"
    # Ollama's last chunk may hold text or a call of its own, which must come before the notice.
    in_order: list[list[Event]] = [last.closing, [Text(text)], [end]]
    return [events for events in in_order if events]


def _reason(last: Attempt) -> str | None:
    if last.finished:
        return last.finished.reason
    if last.fault and last.fault.kind in ("wall", "cut_call"):
        return "length"
    # With "length", some clients ask a looping model to go on. Without a notice, it is the only sign.
    return "length" if last.ending == "loop" and not last.fitted.chat.takes_notices else "stop"


def _wall_notice(attempt: Attempt) -> str:
    fitted = attempt.fitted
    counted = attempt.finished.prompt_tokens if attempt.finished else None
    prompt = counted or fitted.size.tokens
    took = "took" if counted or fitted.size.label == "exact" else "took about"
    figures = f"The prompt {took} {prompt:,} of {fitted.window.tokens:,} tokens and the reply had {fitted.room:,}"
    unused = fitted.window.tokens - prompt - fitted.room
    if unused > 0:
        figures += f"; {unused:,} were kept as a margin on the prompt's size"
    what = "Ollama could not parse its end" if attempt.parser_error else "It stopped there"
    return (
        f"out of room. {figures}. {what}, so a tool call may have been cut off and not run. "
        f"Ask for smaller steps, compact the conversation, or raise --reserve or {window_lever(fitted.window)}"
    )
