"""The follow-up for a reply that ran out of room: cut more from the prompt, and run the turn again."""

from dataclasses import replace

from versus_proxy.guard.decisions import Fitted
from versus_proxy.guard.guard import Guard
from versus_proxy.turn.attempt import Attempt
from versus_proxy.turn.follow_ups.closing import closed_thought
from versus_proxy.turn.follow_ups.correction import correction
from versus_proxy.turn.watch.shown import Shown
from versus_proxy.upstream.protocol import Upstream

# The second try asks for this many times the room, and for at least this share of the window.
ROOM_GROWTH = 2
WINDOW_SHARE = 0.5
# With less gain than this, the same reply would most likely be cut off again.
LEAST_GAIN = 1.1


async def with_more_room(guard: Guard[Upstream], attempt: Attempt, shown: Shown) -> Fitted | None:
    """None if no more room can be had."""
    fitted = attempt.fitted
    wanted = max(ROOM_GROWTH * fitted.room, int(WINDOW_SHARE * fitted.budget.window))
    wanted = min(wanted, fitted.budget.reply_limit or wanted)
    # What the model has thought need not be thought again.
    closing = [] if shown.spoke else closed_thought(fitted, shown.thought)
    needed = sum(map(fitted.sizer.costs.message, closing))
    roomier = await guard.with_more_room(fitted, wanted + needed)
    if roomier.room < LEAST_GAIN * fitted.room:
        return None
    if shown.spoke:
        # The client has that text, so only a call may follow it.
        continued = guard.with_appended(roomier, correction(attempt, shown))
        if not continued:
            return None
        roomier = continued
    elif closing and roomier.room - needed >= LEAST_GAIN * (fitted.room - attempt.thought.tokens):
        roomier = guard.with_appended(roomier, closing) or roomier
    # The reply is capped by this figure, and a mere bound would leave some of the room unused.
    if roomier.size.label != "exact":
        roomier = replace(roomier, size=await roomier.sizer.exact(roomier.chat))
    return roomier
