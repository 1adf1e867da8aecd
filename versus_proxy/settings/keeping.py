"""The tools whose calls a trim keeps: they hold an agent's state, or the user's answers."""

import re

from pydantic import field_validator

from versus_proxy.settings.section import Section
from versus_proxy.settings.values import Names, check_escapes


class Reset(Section):
    """A call after which some kept results are out of date. It is kept in their place."""

    tools: Names
    # Searched for in the call's result, to tell success from failure.
    pattern: str = ""
    releases: Names

    @field_validator("pattern")
    @classmethod
    def _check_pattern(cls, pattern: str) -> str:
        check_escapes(pattern)
        try:
            re.compile(pattern)
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern


class Keeping(Section):
    keep_results: Names = (
        *("*get_phase_state", "*get_phase_guidance", "*get_decisions"),
        *("*todowrite", "*todoread", "*todo_write", "*todo_list", "*write_todos", "*update_plan"),
    )
    keep_arguments: Names = ("*record_decision", "*update_project_spec", "*record_activated_lenses")
    keep_answers: Names = (
        *("*ask_user", "*ask_user_question", "*askuserquestion", "*ask_followup_question", "*request_user_input"),
        *("*ask_question", "*ask_questions", "*askquestion", "*askquestions", "question"),
    )
    keep_resets: tuple[Reset, ...] = (
        Reset(
            tools=("*advance_phase",),
            pattern=r'(?s)\A(?!.*"success\W+false).*currentPhase',
            releases=("*get_phase_state", "*get_phase_guidance"),
        ),
    )
