"""Brings a stored record up to today's format, with one converter for each step."""

from collections.abc import Callable
from http import HTTPStatus

from versus_proxy.recording.record import MASK, VERSION, Json


def upgraded(record: Json, version: int) -> Json:
    """Convert a record from a file of `version`, in place."""
    for step in range(version, VERSION):
        _CONVERTERS[step](record)
    return record


def _from_version_1(record: Json) -> None:
    record["version"] = 1
    # Version 1 didn't say which errors came from a lost connection, so any but a refusal may have.
    failed = record["ending"] == "error" and record["response"]["status"] != HTTPStatus.BAD_REQUEST
    record["interrupted"] = failed or record["ending"] == "hang-up"
    for sent in record["upstream"]:
        sent["masked"] = any(MASK in text for _, text in sent["response"]["chunks"])
    if record["facts"]:
        # Its proxy had neither of these settings, and its turns are verified as they ran.
        record["facts"]["policy"] |= {"repair": False, "shrink_tools": False}


# By the version that each one reads.
_CONVERTERS: dict[int, Callable[[Json], None]] = {1: _from_version_1}
