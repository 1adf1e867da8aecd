"""The chats that are under way, and what each waits for."""

from versus_proxy.chat import Json
from versus_proxy.chat.limits import LONGEST_NAME
from versus_proxy.clients.identify import caller_of
from versus_proxy.exchange import Exchange
from versus_proxy.status.conversations import Conversations


def describe_running(running: Exchange, conversations: Conversations) -> Json:
    caller = caller_of(running.request_headers, running.chat)
    conversation = conversations.find(caller, running.chat) if running.chat else None
    return {
        "time": running.started,
        "seconds": round(running.elapsed, 1),
        "client": caller.name,
        "conversation": conversation.number if conversation else None,
        "model": running.model[:LONGEST_NAME],
        "tokens": running.tokens,
        "count": running.count,
        "waits_for": _awaited(running),
    }


def _awaited(running: Exchange) -> str:
    turn = running.turn
    if not running.model:
        return "the client to send its request"
    if running.unguarded:
        return "Ollama's reply, which nothing guards"
    if turn is None:
        return "Ollama to describe or load the model"
    if not turn.attempts:
        return "the model to load and the prompt to be counted"
    again = f" of attempt {len(turn.attempts)}" if len(turn.attempts) > 1 else ""
    if not turn.attempts[-1].chunks:
        return f"the first token{again}, while Ollama loads the model, serves others or reads the prompt"
    return f"the rest of the reply{again}, after {turn.attempts[-1].chunks:,} pieces"
