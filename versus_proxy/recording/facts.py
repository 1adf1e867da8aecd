"""Converts between the guard's own types and the stored ones."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields, replace

from versus_proxy.chat import to_json
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.decisions import Decision, Refusal
from versus_proxy.guard.sizing import CountedPrefix, Margin, PromptSizer, Recalled
from versus_proxy.recording import record as stored
from versus_proxy.settings import Policy, Settings
from versus_proxy.tokens.guess import Guess
from versus_proxy.trim import Cut, count_by_kind
from versus_proxy.upstream.model import Model, features_of
from versus_proxy.upstream.protocol import render_key

DIGEST_LENGTH = 16


def outcome_of(decision: Decision) -> stored.Outcome:
    prompt = to_json([decision.chat.messages, decision.chat.tools])
    return stored.Outcome(
        action=decision.action,
        tokens=decision.size.tokens,
        count=decision.size.label,
        window=decision.window.tokens,
        budget=decision.budget.prompt,
        cuts=count_by_kind(decision.cuts),
        refusal=decision.error.code if isinstance(decision, Refusal) else None,
        would=decision.would,
        prompt_digest=hashlib.sha256(prompt).hexdigest()[:DIGEST_LENGTH],
        each_cut=[_stored_cut(cut) for cut in decision.cuts],
        abridged=list(decision.abridged),
        mended=stored_repairs(decision.request.repairs),
    )


def stored_repairs(repairs: Iterable[Repair]) -> list[stored.Repair]:
    return [stored.Repair(repair.kind, repair.tool) for repair in repairs]


def facts_of(decisions: Sequence[Decision], settings: Settings, vocabulary: str | None) -> stored.Facts:
    """Collect what was known at a turn's first decision, and all that the server rendered for the turn."""
    first = decisions[0]
    sizer = first.sizer
    renderings = {render_key(chat): found for one in decisions for chat, found in one.sizer.renderings}
    images = {key: tokens for one in decisions for key, tokens in (one.sizer.counted_images or {}).items()}
    prefix = sizer.recalled.prefix
    return stored.Facts(
        model=_stored_model(sizer.model),
        window=stored.Window(first.window.tokens, first.window.source),
        policy=settings.model_dump(mode="json", include=set(Policy.model_fields)),
        model_settings=settings.for_model(sizer.model.name).model_dump(exclude_unset=True),
        corrections=_stored_corrections(sizer),
        anchor=stored.Anchor(prefix.messages, prefix.tokens) if prefix else None,
        can_render=sizer.renders,
        renderings={key: found.text if found else None for key, found in renderings.items()},
        counts={key: found.tokens for key, found in renderings.items() if found and found.tokens} | images,
        tokenizer=sizer.counter.name,
        vocabulary=vocabulary,
        first_decision=outcome_of(first),
    )


def live_model(model: stored.Model) -> Model:
    return Model(**asdict(model), features=features_of(model.ollama_version))


def recalled_from(facts: stored.Facts) -> Recalled:
    margins = facts.corrections.margins | facts.corrections.conversation
    found = margins.get("trimmed") or margins.get("parts") or stored.Margin()
    prefix = CountedPrefix(facts.anchor.messages, facts.anchor.tokens) if facts.anchor else None
    margin = Margin(found.ratio, is_confirmed="trimmed" in margins)
    return Recalled(margin, prefix, split_rule=facts.corrections.rule, guess=Guess.of(facts.corrections.guess))


def _stored_corrections(sizer: PromptSizer) -> stored.Corrections:
    """Store the margin under each way of counting to which it was added, as the format has it."""
    margin = stored.Margin(sizer.recalled.margin.ratio)
    guess = sizer.recalled.guess.figures if sizer.guess else None
    corrections = stored.Corrections({"parts": margin} if margin.ratio else {}, rule=sizer.counter.rule, guess=guess)
    if sizer.recalled.margin.is_confirmed:
        corrections.margins.update({"trimmed": margin, "rendered": margin})
    return corrections


def _stored_model(model: Model) -> stored.Model:
    facts = {field.name: getattr(model, field.name) for field in fields(stored.Model)}
    # The path of the weights names the user.
    return replace(stored.Model(**facts), weights=model.digest)


def _stored_cut(cut: Cut) -> stored.Cut:
    return stored.Cut(cut.kind, cut.position, cut.role, cut.tool, cut.tokens, cut.instruction)
