"""The log: one line per chat, never any text of a prompt or a reply."""

import logging
import sys
from http import HTTPStatus
from typing import TextIO

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from versus_proxy.chat import Json
from versus_proxy.exchange import Exchange
from versus_proxy.guard.upstream import UnreachableError

LONGEST_NAME = 200


def make_logger(log_format: str, file: TextIO | None = None) -> FilteringBoundLogger:
    as_json = log_format == "json"
    stamp = structlog.processors.TimeStamper("iso" if as_json else "%H:%M:%S", utc=as_json)
    render: Processor = structlog.processors.JSONRenderer() if as_json else _as_line
    log: FilteringBoundLogger = structlog.wrap_logger(
        structlog.WriteLogger(file or sys.stderr),
        processors=[structlog.processors.add_log_level, stamp, render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
    ).bind()
    return log


def log_exchange(log: FilteringBoundLogger, exchange: Exchange) -> None:
    line: Json = {"model": exchange.model[:LONGEST_NAME], "tokens": exchange.tokens}
    if decision := exchange.decision:
        line |= {"window": decision.window.tokens, "action": exchange.action, "would": decision.would}
        line["count"] = "exact" if exchange.prompt_tokens else decision.size.label
        if decision.cuts:
            line["untrimmed"] = decision.untrimmed
            line["cut"] = ",".join(f"{kind}:{count}" for kind, count in exchange.cut_counts.items())
    line |= {"action": exchange.action, "dialect": exchange.dialect, "seconds": round(exchange.seconds, 2)}
    line |= {"profile": exchange.profile, "hidden_tools": len(exchange.hidden_tools) or None}
    line["left_out"] = exchange.left_out_kinds or None
    if exchange.ending != "done":
        line["ending"] = exchange.ending
    if exchange.status >= HTTPStatus.BAD_REQUEST:
        line["status"] = exchange.status
    if error := exchange.error:
        # Other messages may quote the request or the reply.
        line |= {"status": error.status, "error": error.message if isinstance(error, UnreachableError) else error.code}
    clipped = exchange.unguarded and decision and decision.size.tokens > decision.budget.prompt
    quiet = exchange.ending in ("done", "hang-up") and not clipped
    (log.info if quiet else log.warning)("chat", **{key: value for key, value in line.items() if value is not None})


def _as_line(_logger: object, _method: str, event: EventDict) -> str:
    head = f"{event.pop('timestamp')} {event.pop('level'):<7} {event.pop('event')}"
    if "tokens" in event and "window" in event:
        event["tokens"] = f"{event['tokens']}/{event.pop('window')}"
    return " ".join([head, *(f"{key}={_as_text(str(value))}" for key, value in event.items())])


def _as_text(value: str) -> str:
    """Clients choose model names, so one must not be able to forge a line or drive a terminal."""
    return value if value.isprintable() and " " not in value else ascii(value)
