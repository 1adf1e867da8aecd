"""What is kept when Ollama counts more than we did, and how it fades. Pure: stored corrections in and out.

A miss is kept for the conversation that showed it. Only when a second one misses too does the model get a margin, which
is small, and halves with each count that agrees.
"""

import hashlib
from dataclasses import dataclass, replace

from versus_proxy.chat import Message, to_json
from versus_proxy.guard.sizing.size import METHODS, Corrections, Margin, Method, PromptSize
from versus_proxy.state.format import Miss, StoredCorrections, StoredMargin

KEPT_MISSES = 16
# A wrong rule for splitting words costs a quarter more. What is beyond this is odd text, and not the model.
LARGEST_GENERAL = Margin(ratio=0.5, extra=64)
# A margin this much too high is lowered. A smaller change isn't worth moving a cut for.
LOWERED_FROM = 1.05
# In a history that is being cut, a margin that has changed is not lowered for this many messages.
HELD_MESSAGES = 100
FADED_RATIO = 0.005
# So much of a message tells one conversation from another.
MARK_CHARACTERS = 4096


@dataclass(frozen=True, slots=True)
class Comparison:
    """Our count and Ollama's of one prompt, which was made from `messages`."""

    messages: list[Message]
    ours: PromptSize
    actual: int
    # Whether the trim had cut it.
    cut: bool


def corrections_for(known: StoredCorrections, messages: list[Message]) -> Corrections:
    general = {method: _live(margin).at_most(LARGEST_GENERAL) for method, margin in known.margins.items()}
    own = _miss_of(known, messages)
    if own is None:
        return Corrections(general, known.rule)
    conversation = {method: _live(margin) for method, margin in own.margins.items()}
    return Corrections(general, known.rule, conversation, own.with_images)


def after_count(known: StoredCorrections, seen: Comparison) -> StoredCorrections:
    if seen.actual <= seen.ours.uncorrected:
        known = _faded(known)
    if own := _miss_of(known, seen.messages):
        return _with_miss(known, _adjusted(own, seen), in_place_of=own)
    if seen.actual <= seen.ours.tokens:
        return known
    with_images = any(message.get("images") for message in seen.messages)
    needed = _needed(seen, with_images)
    if not with_images:
        known = _generalised(known, seen.ours.method, needed)
    # The cause is nearly always the content itself, which every method counts alike.
    return _with_miss(known, _new_miss(seen.messages, dict.fromkeys(METHODS, needed), with_images))


def after_rejection(
    known: StoredCorrections, messages: list[Message], margins: dict[Method, Margin], *, with_images: bool
) -> StoredCorrections:
    """A rejection gives no count to lower these by, so they stay for the rest of the conversation."""
    rejected = replace(_new_miss(messages, margins, with_images), firm=True)
    return _with_miss(known, rejected, in_place_of=_miss_of(known, messages))


def _needed(seen: Comparison, with_images: bool) -> Margin:
    """The margin with which our count would have been Ollama's."""
    missed = seen.actual - seen.ours.uncorrected
    if missed <= 0:
        return Margin()
    if with_images:
        # The images may be all of it, and that doesn't grow with the text.
        return Margin(extra=missed)
    return Margin().covering(seen.ours.uncorrected, seen.actual)


def _adjusted(miss: Miss, seen: Comparison) -> Miss:
    method = seen.ours.method
    allowed = _live(miss.margins.get(method, StoredMargin())).add(seen.ours.uncorrected)
    if allowed >= seen.actual and not _may_lower(miss, seen, allowed):
        return miss
    # An exact count also says what the trim has to allow for, before that makes its first cut.
    methods: list[Method] = [method, "trimmed"] if method == "rendered" else [method]
    margins = miss.margins | dict.fromkeys(methods, _stored(_needed(seen, miss.with_images)))
    kept = {method: margin for method, margin in margins.items() if margin != StoredMargin()}
    return replace(miss, margins=kept, held_until=_end_of_hold(seen.messages))


def _may_lower(miss: Miss, seen: Comparison, allowed: int) -> bool:
    # The cut may be why the counts agree. A lower margin would undo it, the next miss redo it, and so on.
    is_held = seen.cut and len(seen.messages) < miss.held_until
    if miss.firm or is_held:
        return False
    return allowed > max(seen.actual, seen.ours.uncorrected) * LOWERED_FROM


def _end_of_hold(messages: list[Message]) -> int:
    return len(messages) + HELD_MESSAGES


def _generalised(known: StoredCorrections, method: Method, needed: Margin) -> StoredCorrections:
    """The model gets what this miss has in common with the latest one elsewhere."""
    others = [miss for miss in known.misses if method in miss.margins and not miss.with_images]
    if not others:
        return known
    common = needed.at_most(_live(others[-1].margins[method])).at_most(LARGEST_GENERAL)
    general = common.at_least(_live(known.margins.get(method, StoredMargin())))
    return replace(known, margins=known.margins | {method: _stored(general)})


def _faded(known: StoredCorrections) -> StoredCorrections:
    margins = {}
    for method, stored in known.margins.items():
        margin = _live(stored).at_most(LARGEST_GENERAL)
        if margin.ratio > FADED_RATIO or margin.extra > 1:
            margins[method] = StoredMargin(margin.ratio / 2, margin.extra // 2)
    return replace(known, margins=margins, image_tokens=0)


def _with_miss(known: StoredCorrections, miss: Miss, in_place_of: Miss | None = None) -> StoredCorrections:
    if miss == in_place_of:
        return known
    misses = [one for one in known.misses if one != in_place_of]
    if miss.margins:
        misses.append(miss)
    return replace(known, misses=misses[-KEPT_MISSES:])


def _new_miss(messages: list[Message], margins: dict[Method, Margin], with_images: bool) -> Miss:
    stored = {method: _stored(margin) for method, margin in margins.items()}
    mark = _mark(messages, len(messages))
    return Miss(len(messages), mark, stored, with_images=with_images, held_until=_end_of_hold(messages))


def _miss_of(known: StoredCorrections, messages: list[Message]) -> Miss | None:
    """The miss that was seen on this history, or on a beginning of it."""
    for miss in reversed(known.misses):
        if miss.messages <= len(messages) and miss.mark == _mark(messages, miss.messages):
            return miss
    return None


def _mark(messages: list[Message], length: int) -> str:
    """A digest of the first two and the last two of the first `length` messages, so that its cost doesn't grow."""
    digest = hashlib.sha256()
    for message in [*messages[: min(2, length)], *messages[max(0, length - 2) : length]]:
        content = message.get("content", "")
        images = [len(str(image)) for image in message.get("images", ())]
        digest.update(to_json([len(content), content[:MARK_CHARACTERS], content[-MARK_CHARACTERS:], images]))
    return digest.hexdigest()


def _live(margin: StoredMargin) -> Margin:
    return Margin(margin.ratio, margin.extra)


def _stored(margin: Margin) -> StoredMargin:
    return StoredMargin(margin.ratio, margin.extra)
