"""What an image costs, by the model's family and the image's size. Where Ollama's engines differ, the higher."""

import io
import math
from base64 import b64decode
from dataclasses import dataclass

import imagesize

UNKNOWN_FAMILY_TOKENS = 2048
# The tokens that open and close an image.
WRAPPING = 8
# A JPEG's size can follow 64 KiB of metadata, twice over.
HEADER_CHARACTERS = 192 * 1024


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


def _pixel_size(image: str) -> tuple[int, int] | None:
    try:
        width, height = imagesize.get(io.BytesIO(b64decode(image[:HEADER_CHARACTERS])))
    # The library has no error of its own for a damaged file, which Ollama will name.
    except Exception:
        return None
    return (width, height) if width > 0 and height > 0 else None
