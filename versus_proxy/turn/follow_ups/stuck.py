"""Before Ollama 0.32.15, a parser's error can leave the model stuck, so that asking again would wait for ever."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from http import HTTPStatus

from versus_proxy.chat.events import Event
from versus_proxy.turn.attempt import Attempt
from versus_proxy.upstream.errors import UpstreamError

PATIENCE_SECONDS = 40.0


class StuckError(UpstreamError):
    """A second generation didn't start."""


def may_be_stuck(attempts: Sequence[Attempt]) -> bool:
    has_failed = any(attempt.parser_error for attempt in attempts)
    return has_failed and not attempts[-1].fitted.model.features.survives_parser_errors


async def unless_stuck(generation: AsyncGenerator[list[Event]]) -> AsyncGenerator[list[Event]]:
    """Gives up if no chunk comes. The model is left loaded, since it may only be serving another client."""
    async with aclosing(generation):
        try:
            first = await asyncio.wait_for(anext(generation, []), PATIENCE_SECONDS)
        except TimeoutError:
            raise StuckError("the model did not start again", HTTPStatus.GATEWAY_TIMEOUT.value) from None
        if first:
            yield first
        async for events in generation:
            yield events
