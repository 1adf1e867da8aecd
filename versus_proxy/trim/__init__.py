"""Pure: messages in; messages that fit, and a list of cuts, out."""

from versus_proxy.trim.cuts import Cut, CutKind, count_by_kind
from versus_proxy.trim.walk import Limits, Trimmed, trim

__all__ = ["Cut", "CutKind", "Limits", "Trimmed", "count_by_kind", "trim"]
