"""`[[call_rules]]`: tool calls that are stopped before the client sees them."""

from functools import lru_cache
from typing import Annotated, Any, Self

import re2
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from versus_proxy.settings.section import Section
from versus_proxy.settings.values import Names, check_escapes


def is_found(pattern: str, text: str) -> bool:
    """Search in time linear in the text, whatever the pattern. Raises `re2.error` for a bad one."""
    return _compiled(pattern).search(text.encode(errors="replace")) is not None


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    return re2.compile(pattern.encode(errors="replace"), options)


def _check_pattern(pattern: str) -> str:
    check_escapes(pattern)
    try:
        _compiled(pattern)
    except re2.error as error:
        problem = error.args[0].decode(errors="replace")
        raise ValueError(
            f"not a regular expression that RE2 can run ({problem}); RE2 has no look-around and no back-references"
        ) from None
    return pattern


Pattern = Annotated[str, AfterValidator(_check_pattern)]


class CallRule(Section):
    tools: Annotated[Names, Field(min_length=1)] = ("*",)
    pattern: Pattern
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    # With these, the rule applies only while the newest result of one of those tools matches.
    while_tools: Names = ()
    while_pattern: Pattern | None = None

    @model_validator(mode="after")
    def _condition_is_whole(self) -> Self:
        if bool(self.while_tools) != (self.while_pattern is not None):
            raise ValueError("while_tools and while_pattern go together; set both or neither")
        return self
