"""A model's margins: what is added to our counts after the server has counted more. Pure."""

from versus_proxy.guard.sizing.size import Margin, Margins, Method

LARGEST = Margin(ratio=1.0, extra=64)
FADED_RATIO = 0.005


def after_miss(margins: Margins, method: Method, needed: Margin) -> Margins:
    """One miss may be odd text, so it only has us count exactly sooner. A second can lead to cuts."""
    earlier = margins.get("parts", Margin())
    changed = margins.copy()
    changed["parts"] = needed.at_most(LARGEST).at_least(earlier)
    affected: dict[Method, list[Method]] = {"parts": [], "trimmed": ["trimmed"], "rendered": ["trimmed", "rendered"]}
    for other in affected[method]:
        changed[other] = needed.at_most(earlier).at_least(margins.get(other, Margin()))
    return {method: margin for method, margin in changed.items() if margin != Margin()}


def after_agreement(margins: Margins) -> Margins:
    halved = {method: Margin(margin.ratio / 2, margin.extra // 2) for method, margin in margins.items()}
    return {method: margin for method, margin in halved.items() if margin.ratio > FADED_RATIO or margin.extra}
