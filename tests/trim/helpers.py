from dataclasses import replace
from itertools import takewhile

from tests.conversations import SYSTEM, TASK, tool_round
from versus_proxy.history.steps import History
from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import Allowance, TokenCosts
from versus_proxy.trim import Frames, Limits, count_by_kind, trim


class Quarters:
    """Four characters a token, so that sizes in these tests can be worked out by hand."""

    name, exact, rule = "quarters", True, None

    def count(self, text):
        return -(-len(text) // 4)

    count_prompt = count


COSTS = TokenCosts(Quarters(), image=300, allowance=Allowance(message=5, call=10, argument=4, escapes_arguments=False))
FRAME = 20
# The limits of a 32k window.
BUDGET, CEILING = 28672, 32512


def filler(tokens, label="x"):
    return f"{label} ".ljust(tokens * 4, ".")


def source(name, lines, start=0):
    """A file's lines, of ten tokens each."""
    return "\n".join(f"{name}_{number} = ".ljust(39, "v") for number in range(start, start + lines))


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def system(text):
    return {"role": "system", "content": text}


def reminder(text):
    return f"<system-reminder>\n{text}\n</system-reminder>"


def rounds(count, tokens=250, start=0, **more):
    return [m for n in range(start, start + count) for m in tool_round(n, filler(tokens, f"result{n}"), **more)]


def size(messages):
    return FRAME + sum(map(COSTS.message, messages))


def trimmed(messages, budget, ceiling=None, tighter=None, costs=COSTS, **policy):
    ceiling = ceiling or budget + 700
    return trim(History(messages), costs, Policy(**policy), Frames(FRAME, FRAME), Limits(budget, ceiling), tighter)


def kinds(result):
    return count_by_kind(result.cuts)


def text_of(result):
    """All that the model reads."""
    texts = [message.get("content", "") for message in result.messages]
    for message in result.messages:
        for call in message.get("tool_calls", ()):
            texts += map(str, call["function"].get("arguments", {}).values())
    return "\n".join(texts)


def logbook_of(result):
    (logbook,) = [m["content"] for m in result.messages if "<earlier-conversation>" in m.get("content", "")]
    return logbook


def said_by(result, *roles):
    return "\n".join(message.get("content", "") for message in result.messages if message["role"] in roles)


def with_thinking(shown):
    return replace(COSTS, allowance=replace(COSTS.allowance, thinking=shown))


def step(name, result, /, **arguments):
    return tool_round(900, result, name, arguments)


def together(*steps):
    """One step that makes the calls of all these."""
    calls = [reply["tool_calls"][0] | {"id": f"part{number}"} for number, (reply, _) in enumerate(steps)]
    results = [result | {"tool_call_id": f"part{number}"} for number, (_, result) in enumerate(steps)]
    return [assistant("") | {"tool_calls": calls}, *results]


def much_later(said, budget=4000, **policy):
    """The trim of a history in which bulk reads and another request have followed `said`."""
    later = [*rounds(30, 300, start=20), assistant("Done."), user("Go on."), *rounds(30, 300, start=50)]
    return trimmed([SYSTEM, TASK, *rounds(20, 300), *said, *later], budget, **policy)


def warns(result):
    return any(cut.instruction for cut in result.cuts)


def requests(messages):
    """The history before each of the assistant's steps, and the whole."""
    roles = [message["role"] for message in messages]
    ends = [end for end in range(1, len(roles)) if roles[end] == "assistant" and roles[end - 1] != "assistant"]
    return [messages[:end] for end in [*ends, len(messages)]]


def unread(prompt, before):
    """What Ollama's prompt cache doesn't hold."""
    same = next((i for i, (new, old) in enumerate(zip(prompt, before, strict=False)) if new != old), len(before))
    texts = [messages[same].get("content", "") for messages in (prompt, before) if same < len(messages)]
    shared = takewhile(lambda pair: len(pair) == 2 and pair[0] == pair[1], zip(*texts, strict=False))
    return size(prompt) - size(prompt[:same]) - len(list(shared)) // 4
