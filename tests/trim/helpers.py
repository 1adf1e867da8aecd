import re

from versus_proxy.settings import Policy
from versus_proxy.tokens.costs import Allowance, TokenCosts
from versus_proxy.trim import trim


class Quarters:
    """Four characters a token, so that sizes in these tests can be worked out by hand."""

    name, exact, rule = "quarters", True, None

    def count(self, text):
        return -(-len(text) // 4)

    count_prompt = count


SCALE = TokenCosts(Quarters(), image=300, allowance=Allowance(message=5, call=10, argument=4, escapes_arguments=False))
FRAME = 20


def filler(tokens, label="x"):
    return f"{label} ".ljust(tokens * 4, ".")


def size(messages):
    return FRAME + sum(map(SCALE.message, messages))


def trimmed(messages, budget, ceiling=None, **policy):
    return trim(messages, SCALE, Policy(**policy), frame=FRAME, budget=budget, ceiling=ceiling or budget + 700)


def removed_count(messages):
    gaps = (re.match(r"\[versus-proxy: (\d+) earlier", message.get("content", "")) for message in messages)
    return [int(gap[1]) for gap in gaps if gap]
