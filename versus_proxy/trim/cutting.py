"""One cut: which steps go into the logbook when a prompt is over its limit."""

from versus_proxy.trim.draft import Draft
from versus_proxy.trim.shown import ShownStep

RECENT_STEPS = 3
# Of what the logbook leaves, the share that a cut frees. Each cut makes Ollama read the rest of the prompt again.
FREED_SHARE = 0.75
# A plain chat's recent exchanges keep this share of the room.
RECENT_SHARE_OF_A_PLAIN_CHAT = 0.5
# Results that can't be whole anyway leave the rest of that room to the steps around them.
CLIPPED_SHARE = 0.75


def make_room(draft: Draft, limit: int, stretched: int) -> None:
    """Bring the draft well below `limit`. The newest steps and what was read again may take up to `stretched`."""
    draft.open_logbook(limit)
    if not draft.shown:
        return
    *older, newest = draft.shown
    for shown in older:
        shown.drop_thinking()
    draft.measure()
    if newest.tokens > draft.left_for_steps(stretched):
        newest.drop_thinking()
    if newest.tokens > draft.left_for_steps(stretched):
        newest.clip_results(int(draft.left_for_steps(limit) * CLIPPED_SHARE))
    draft.measure()

    spare, needed = _in_order_of_leaving(draft, older, newest)
    for shown in spare:
        if draft.total <= limit and _has_freed_enough(draft, shown, limit):
            break
        draft.move_to_logbook(shown)
    for shown in needed:
        if draft.total <= stretched:
            break
        draft.move_to_logbook(shown)
    if draft.total > stretched:
        _shrink_newest(draft, newest, stretched)
    draft.measure()


def _in_order_of_leaving(
    draft: Draft, older: list[ShownStep], newest: ShownStep
) -> tuple[list[ShownStep], list[ShownStep]]:
    """The steps that go to free room, and those that go only if the prompt doesn't fit.

    None goes before an earlier one in which the user spoke, or the user's words would be out of order.
    """
    recent = [shown for shown in older if shown.number > newest.number - RECENT_STEPS]
    files_in_use = newest.files.union(*(shown.files for shown in recent))
    stale, on_those_files, latest, read_again = list[ShownStep](), [], [], []
    for shown in older:
        speaks = shown.number == 0 or shown.step.user_speaks
        if shown in draft.rereading.in_use and not speaks:
            read_again.append(shown)
        elif shown in recent:
            latest.append(shown)
        elif shown.files & files_in_use and shown.shows_a_file and not speaks:
            on_those_files.append(shown)
        else:
            stale.append(shown)
    return stale + on_those_files, latest + read_again


def _has_freed_enough(draft: Draft, next_to_go: ShownStep, limit: int) -> bool:
    left = draft.left_for_steps(limit)
    taken = left - (limit - draft.total)
    if draft.is_plain_chat:
        return taken - next_to_go.tokens < (limit - draft.fixed) * RECENT_SHARE_OF_A_PLAIN_CHAT
    return taken <= left * (1 - FREED_SHARE)


def _shrink_newest(draft: Draft, newest: ShownStep, limit: int) -> None:
    """The model's own message is never clipped. If that is what doesn't fit, the step goes whole."""
    newest.drop_thinking()
    if newest.number:
        newest.clip_results(draft.left_for_steps(limit))
    draft.measure()
    is_answered = bool(newest.step.replies) and newest.step.entries[-1].role != "assistant"
    if draft.total > limit and is_answered:
        draft.move_to_logbook(newest)
