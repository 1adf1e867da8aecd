"""The cost of a chat's parts: their text by the tokenizer, and an allowance for the template around it."""

import hashlib
import io
import json
import math
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import imagesize

from versus_proxy.chat import Call, Message, Tool, call_arguments, tool_name
from versus_proxy.tokens.counter import TokenCounter

UNKNOWN_FAMILY_TOKENS = 2048
# The tokens that open and close an image.
WRAPPING = 8
# A JPEG's size can follow 64 KiB of metadata, twice over.
HEADER_CHARACTERS = 192 * 1024

# A template may write a schema a little longer than we do.
TOOL_TEXT_GROWTH = 1.02
# Texts that a template joins may share tokens, but never more than this leaves.
SUREST_PERCENT = 97

_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)

# Whose thinking a template shows: every reply's, that of the replies since the last user message, or none.
ShownThinking = Literal["all", "latest", "none"]


@dataclass(frozen=True, slots=True)
class ImagePricing:
    """One token for each square of `side` pixels, within limits."""

    side: int
    least: int
    most: int

    def tokens(self, image: str) -> int:
        size = _pixel_size(image) if self.least < self.most else None
        if size is None:
            return self.most + WRAPPING
        squares = math.ceil(size[0] / self.side) * math.ceil(size[1] / self.side)
        return min(max(squares, self.least), self.most) + WRAPPING


# By the start of the architecture's name. Ollama scales a small image up for the Qwen VL models.
_FAMILIES = {
    "gemma3": ImagePricing(1, least=256, most=256),
    "gemma4": ImagePricing(48, least=280, most=1120),
    "qwen2vl": ImagePricing(28, least=1100, most=4096),
    "qwen25vl": ImagePricing(28, least=1100, most=4096),
    "qwen3vl": ImagePricing(32, least=1100, most=4096),
    "qwen3": ImagePricing(32, least=81, most=4096),
}


def pricing_for(architecture: str) -> ImagePricing | None:
    return next((pricing for family, pricing in _FAMILIES.items() if architecture.startswith(family)), None)


def image_key(image: str) -> str:
    """Name all that an image's price depends on: its size in pixels, or else its start and length."""
    if size := _pixel_size(image):
        return f"image {size[0]}x{size[1]}"
    start = hashlib.sha256(image[:HEADER_CHARACTERS].encode(errors="replace")).hexdigest()
    return f"image {len(image)} {start[:16]}"


def _pixel_size(image: str) -> tuple[int, int] | None:
    try:
        width, height = imagesize.get(io.BytesIO(b64decode(image[:HEADER_CHARACTERS])))
    # The library has no error of its own for a damaged file, which Ollama will name.
    except Exception:
        return None
    return (width, height) if width > 0 and height > 0 else None


@dataclass(frozen=True, slots=True)
class Allowance:
    """Tokens that a template adds. The defaults are above those of the templates we know."""

    prompt: int = 96
    message: int = 20
    call: int = 24
    argument: int = 10
    escapes_arguments: bool = True
    tool_preamble: int = 320
    tool: int = 12
    tool_property: int = 10
    thinking: ShownThinking = "all"
    # Around a thought. The default for a message covers it.
    thought: int = 0


@dataclass(frozen=True, slots=True)
class TokenCosts:
    """Prices one part of a chat: a text, a call, a message or the tools."""

    counter: TokenCounter
    image: int
    allowance: Allowance = Allowance()
    # Where there is one, it prices each image in place of `image`.
    pricing: ImagePricing | None = None
    # The server's own counts of images, by `image_key`. They beat both.
    counted_images: Mapping[str, int] = field(default_factory=dict)

    def text(self, text: str) -> int:
        return self.counter.count(text) if text else 0

    def value(self, value: object) -> int:
        """Price one argument of a tool call."""
        plain = isinstance(value, str) and not self.allowance.escapes_arguments
        return self.text(str(value) if plain else as_go_json(value))

    def call(self, call: Call) -> int:
        tokens = self.allowance.call + self.text(tool_name(call))
        for key, value in call_arguments(call).items():
            tokens += self.allowance.argument + self.text(key) + self.value(value)
        return tokens

    def images(self, message: Message) -> int:
        return sum(map(self._image, message.get("images", ())))

    def _image(self, image: str) -> int:
        if self.counted_images and (counted := self.counted_images.get(image_key(image))):
            return counted
        return self.pricing.tokens(image) if self.pricing else self.image

    def thought(self, message: Message) -> int:
        thinking = message.get("thinking")
        return self.allowance.thought + self.text(thinking) if thinking else 0

    def message(self, message: Message) -> int:
        tokens = self.allowance.message + self.text(message.get("content", ""))
        if "thinking" in message:
            tokens += self.thought(message)
        if "tool_name" in message:
            tokens += self.text(message["tool_name"])
        if "images" in message:
            tokens += self.images(message)
        for call in message.get("tool_calls", ()):
            tokens += self.call(call)
        return tokens

    def hides_thinking(self, message: Message) -> bool:
        """True if the template shows no thinking up to this message. Qwen's tell a wrapped result from a request."""
        if self.allowance.thinking != "latest":
            return self.allowance.thinking == "none"
        return message.get("role") == "user" and not message.get("content", "").startswith("<tool_response>")

    def history(self, messages: list[Message]) -> int:
        """Price the messages together, without the thinking that the template leaves out."""
        last = next((at for at in reversed(range(len(messages))) if self.hides_thinking(messages[at])), -1)
        hidden = sum(map(self.thought, messages[: last + 1]))
        return sum(map(self.message, messages)) - hidden

    def tools(self, tools: list[Tool]) -> int:
        if not tools:
            return 0
        text = as_go_json(tools)
        properties = text.count('"type":')
        wrapping = self.allowance.tool * len(tools) + self.allowance.tool_property * properties
        return self.allowance.tool_preamble + wrapping + math.ceil(self.text(text) * TOOL_TEXT_GROWTH)

    def at_least(self, messages: list[Message]) -> int:
        """Price only what no template leaves out. Many drop old thinking, also when it is inside the content."""
        total = 0
        for message in messages:
            if message.get("role") != "assistant" or "</think>" not in message.get("content", ""):
                total += self.text(message.get("content", ""))
            for call in message.get("tool_calls", ()):
                total += sum(self.text(value) for value in call_arguments(call).values() if isinstance(value, str))
        return total * SUREST_PERCENT // 100


def as_go_json(value: object) -> str:
    """Write JSON at its most costly: with spaces, and with the HTML escapes that Go's encoder writes."""
    text = _ENCODER.encode(value)
    return text.replace("<", r"\u003c").replace(">", r"\u003e").replace("&", r"\u0026")
