"""The logger, which writes text or JSON."""

import logging
import sys
from typing import TextIO

import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor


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


def _as_line(_logger: object, _method: str, event: EventDict) -> str:
    head = f"{event.pop('timestamp')} {event.pop('level'):<7} {event.pop('event')}"
    if "tokens" in event and "window" in event:
        event["tokens"] = f"{event['tokens']}/{event.pop('window')}"
    return " ".join([head, *(f"{key}={_as_text(str(value))}" for key, value in event.items())])


def _as_text(value: str) -> str:
    """Quote a value, so that a name that a client chose can't forge a line or drive a terminal."""
    return value if value.isprintable() and " " not in value else ascii(value)
