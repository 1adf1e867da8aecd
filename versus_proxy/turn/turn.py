"""The loop that answers one request: fit -> generate and watch -> outcome -> decide -> again, or conclude."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace

from versus_proxy.chat import Chat, ProxyError
from versus_proxy.chat.events import Event, Finished, ToolCall
from versus_proxy.chat.repairs import Repair
from versus_proxy.guard.decisions import Fitted, Refusal, Rejection
from versus_proxy.guard.guard import Guard
from versus_proxy.turn.attempt import Attempt, mends_replies
from versus_proxy.turn.decide import Conclusion, conclude, decide_next
from versus_proxy.turn.faults import Ending
from versus_proxy.turn.finder import with_thought_moved
from versus_proxy.turn.outcome import Outcomes
from versus_proxy.turn.retries import with_correction, with_more_room, with_thought_ended
from versus_proxy.upstream.failures import PromptTooLongError
from versus_proxy.upstream.protocol import Upstream

_RETRIES = {"correction": with_correction, "more room": with_more_room, "end the thought": with_thought_ended}

# The range in which `steady_vscode` keeps the extension's ratio.
FEWEST_CHARACTERS_PER_TOKEN = 3.1
MOST_CHARACTERS_PER_TOKEN = 5.4


class Turn:
    """Answers one request of the client's. That may take several generations, and has one ending."""

    def __init__(self, guard: Guard[Upstream], chat: Chat) -> None:
        self.chat = chat
        self.decisions: list[Fitted | Refusal] = []
        self._guard = guard
        self._attempts: list[Attempt] = []
        self._conclusion: Conclusion | None = None
        self._last_repairs: list[Repair] = []

    @property
    def outcomes(self) -> Outcomes:
        """While the turn runs, the last one is unfinished."""
        return Outcomes(attempt.outcome() for attempt in self._attempts)

    @property
    def ending(self) -> Ending | None:
        return self._conclusion.ending if self._conclusion else None

    @property
    def notices(self) -> list[str]:
        """What the user is told. None of it quotes the prompt or the reply."""
        if self._conclusion:
            return self._conclusion.notices
        return list(self.outcomes[-1].fitted.notices) if self._attempts else []

    @property
    def repairs(self) -> list[Repair]:
        repairs = list(self.decisions[0].request.repairs) if self.decisions else []
        mends = mends_replies(self.chat, self._guard.settings)
        for outcome in self.outcomes:
            repairs += outcome.written.repairs
            repairs += [Repair(one.kind, one.tool) for one in outcome.faults if mends or one.remedy.without_repair]
        return repairs + self._last_repairs

    @property
    def expected_prompt_tokens(self) -> int:
        """Our own count, for a dialect that reports usage before the server has."""
        fitted = self.decisions[-1] if self.decisions else None
        return self._prompt_tokens_for_client(fitted, fitted.size.tokens) if isinstance(fitted, Fitted) else 0

    def was_trimmed(self) -> bool:
        return any(decision.action == "trim" for decision in self.decisions)

    async def run(self) -> AsyncGenerator[list[Event]]:
        """Yield the reply's events, of which the last is the only `Finished`. A refusal or a failure raises."""
        guard = self._guard
        decision: Fitted | Refusal | None = await guard.fit(self.chat)
        while decision:
            self.decisions.append(decision)
            if isinstance(decision, Refusal):
                raise decision.error
            self._attempts.append(Attempt(decision, guard.settings, self.outcomes))
            async with aclosing(self._attempts[-1].run(guard.upstream)) as reply:
                async for events in reply:
                    if events:
                        yield events
            outcomes = self.outcomes
            self._learn(outcomes)
            decision = await self._ask_again(outcomes)
            if decision and outcomes[-1].last_events:
                yield outcomes[-1].last_events

        self._conclusion = conclusion = conclude(outcomes)
        if conclusion.error:
            raise conclusion.error
        end = replace(await self._usage(outcomes), reason=conclusion.finish_reason)
        last_events = outcomes[-1].last_events
        # The server's last chunk may hold text or a call of its own, which must come before what was held back.
        if last_events and conclusion.events:
            yield last_events
        for event in conclusion.events:
            yield [event]
        yield [end] if conclusion.events else [*last_events, end]

    async def whole_reply(self) -> list[Event]:
        """For a client that doesn't stream, so that nothing has been sent before all is known."""
        events = [event async for together in self.run() for event in together]
        if self.chat.route == "chat" and not self.chat.tools:
            # A model's parser finds calls even then, and Ollama leaves them out of a whole reply.
            events = [event for event in events if not isinstance(event, ToolCall)]
        if mends_replies(self.chat, self._guard.settings) and (moved := with_thought_moved(events, self.chat)):
            self._last_repairs.append(Repair("thinking_from_text"))
            return moved
        return events

    def _learn(self, outcomes: Outcomes) -> None:
        *earlier, last = outcomes
        # A prompt with a correction in it will never be seen again.
        if last.finished and last.finished.prompt_tokens and not Outcomes(earlier).faults:
            self._guard.learn(last.fitted, last.finished.prompt_tokens)

    async def _ask_again(self, outcomes: Outcomes) -> Fitted | Refusal | None:
        retry = decide_next(outcomes, self._guard.settings)
        if retry == "refit":
            failed = [(outcome.fitted, outcome.failure) for outcome in outcomes]
            rejections = [Rejection(fitted, error) for fitted, error in failed if isinstance(error, PromptTooLongError)]
            return await self._guard.fit(self.chat, rejections)
        # If the server fails meanwhile, the reply that we have still stands.
        with suppress(ProxyError):
            return await _RETRIES[retry](self._guard, outcomes) if retry else None
        return None

    async def _usage(self, outcomes: Outcomes) -> Finished:
        """Make one end for the turn: the first prompt, and all that was generated. Clients compact on these counts."""
        ran = [outcome for outcome in outcomes if not outcome.was_rejected]
        fitted = ran[0].fitted
        end = ran[0].finished or Finished(None, fitted.size.tokens, ran[0].reply_tokens)
        if end.stop_sequence and end.prompt_tokens is None:
            # We ended it before the server gave its counts.
            with suppress(ProxyError):
                fitted = await fitted.counted_exactly()
            end = replace(end, prompt_tokens=fitted.size.tokens, reply_tokens=ran[0].reply_tokens)
        if len(ran) > 1:
            chunk = ran[-1].finished.chunk if ran[-1].finished else {}
            end = replace(end, reply_tokens=sum(outcome.reply_tokens for outcome in ran), chunk=chunk)
        if end.prompt_tokens is None:
            return end
        is_from_vscode = "_capturingTokenCorrelationId" in self.chat.options
        if self._guard.settings.steady_vscode and is_from_vscode and not fitted.observed:
            # With no count of the reply, the extension calibrates on this figure and doesn't hand it to the host.
            visible = await asyncio.to_thread(_tokens_visible_to_vscode, fitted)
            return replace(end, prompt_tokens=visible, reply_tokens=None, cached_tokens=None)
        return replace(end, prompt_tokens=self._prompt_tokens_for_client(fitted, end.prompt_tokens))

    def _prompt_tokens_for_client(self, fitted: Fitted, counted: int) -> int:
        """After a trim, give the size of the client's own history, up to the window that the client believes in."""
        if fitted.action != "trim":
            return counted
        return max(counted, min(fitted.untrimmed, self._guard.settings.client_window or fitted.window.tokens))


def turns_for(guard: Guard[Upstream], chat: Chat) -> list[Turn]:
    """Make a turn for each choice that the client wants. With a seed, each gets the next, so that they differ."""
    seed = chat.options.get("seed")
    others = range(1, chat.choices)
    seeded = isinstance(seed, int) and seed >= 0
    chats = [chat.with_options(seed=chat.options["seed"] + number) if seeded else chat for number in others]
    return [Turn(guard, one) for one in (chat, *chats)]


def ending_of(turns: list[Turn]) -> Ending:
    """Name the first ending that is not a good one."""
    return next((turn.ending for turn in turns if turn.ending and turn.ending != "done"), "done")


def _tokens_visible_to_vscode(fitted: Fitted) -> int:
    """The extension divides the characters that it can see by the count of a prompt that is mostly tool text."""
    messages = fitted.request.chat.messages
    texts = [message.get("content", "") if message.get("role") != "tool" else "" for message in messages]
    characters = sum(map(len, texts)) + len(texts) - 1
    tokens = sum(map(fitted.sizer.costs.text, texts))
    visible = min(max(tokens, characters / MOST_CHARACTERS_PER_TOKEN), characters / FEWEST_CHARACTERS_PER_TOKEN)
    return max(1, round(visible))
