"""What is kept when Ollama counts more than we did, and how it fades. Pure: stored corrections in and out.

A miss is kept for the conversation that showed it. Only when a second one misses too does the model get a margin, which
is small, and halves with each count that agrees.
"""

import hashlib
from dataclasses import replace

from versus_proxy.chat import Message, to_json
from versus_proxy.guard.size import METHODS, Corrections, Margin, Method, PromptSize
from versus_proxy.state.format import Miss, StoredCorrections, StoredMargin

KEPT_MISSES = 16
# A wrong rule for splitting words costs a quarter more. What is beyond this is odd text, and not the model.
LARGEST_GENERAL = Margin(ratio=0.5, extra=64)
# A margin this much too high is lowered. A smaller change isn't worth moving a cut for.
LOWERED_FROM = 1.05
FADED_RATIO = 0.005
# So much of a message tells one conversation from another.
MARK_CHARACTERS = 4096


def corrections_for(known: StoredCorrections, messages: list[Message]) -> Corrections:
    own = _miss_of(known, messages)
    general = {method: _live(margin).at_most(LARGEST_GENERAL) for method, margin in known.margins.items()}
    conversation = {method: _live(margin) for method, margin in own.margins.items()} if own else {}
    return Corrections(general, known.rule, conversation)


def after_count(known: StoredCorrections, messages: list[Message], ours: PromptSize, actual: int) -> StoredCorrections:
    """`actual` is Ollama's count of a prompt made from `messages`."""
    agrees = actual <= ours.uncorrected
    needed = Margin() if agrees else Margin().covering(ours.uncorrected, actual)
    if agrees:
        known = _faded(known)
    own = _miss_of(known, messages)
    if own:
        return _with_miss(known, _adjusted(own, ours, needed), in_place_of=own)
    if actual <= ours.tokens:
        return known
    if any(message.get("images") for message in messages):
        # The images may be all of it, and that doesn't grow with the text.
        fixed = dict.fromkeys(METHODS, Margin(extra=actual - ours.uncorrected))
        return _with_miss(known, _new_miss(messages, fixed, with_images=True))
    # The cause is nearly always the text itself, which every method counts alike.
    return _with_miss(_generalised(known, ours.method, needed), _new_miss(messages, dict.fromkeys(METHODS, needed)))


def after_rejection(
    known: StoredCorrections, messages: list[Message], margins: dict[Method, Margin]
) -> StoredCorrections:
    """A rejection gives no count to lower these by, so they stay for the rest of the conversation."""
    rejected = replace(_new_miss(messages, margins), firm=True)
    return _with_miss(known, rejected, in_place_of=_miss_of(known, messages))


def _adjusted(miss: Miss, ours: PromptSize, needed: Margin) -> Miss:
    current = _live(miss.margins.get(ours.method, StoredMargin()))
    allowed = current.add(ours.uncorrected)
    actual = needed.add(ours.uncorrected)
    too_high = allowed > actual * LOWERED_FROM and not miss.firm
    if allowed >= actual and not too_high:
        return miss
    margins = miss.margins | {ours.method: _stored(needed)}
    return replace(miss, margins={method: one for method, one in margins.items() if one != StoredMargin()})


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


def _new_miss(messages: list[Message], margins: dict[Method, Margin], with_images: bool = False) -> Miss:
    stored = {method: _stored(margin) for method, margin in margins.items()}
    return Miss(len(messages), _mark(messages, len(messages)), stored, with_images=with_images)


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
