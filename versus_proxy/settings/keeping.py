"""The tools whose calls a trim keeps: they hold an agent's state, or the user's answers."""

from versus_proxy.settings.call_rules import Pattern, is_found
from versus_proxy.settings.section import Section
from versus_proxy.settings.values import Names


class Reset(Section):
    """A call after which some kept results are out of date. It is kept in their place."""

    tools: Names
    # Both are searched for in the call's result, to tell success from failure.
    pattern: Pattern = ""
    unless: Pattern | None = None
    releases: Names

    def succeeded(self, result: str) -> bool:
        failed = self.unless is not None and is_found(self.unless, result)
        return not failed and is_found(self.pattern, result)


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
            pattern="currentPhase",
            # A result may be JSON inside a JSON string, with its quotes escaped.
            unless=r'"success\W+false|"error\\?":\s*\\?"\pL',
            releases=("*get_phase_state", "*get_phase_guidance"),
        ),
    )
