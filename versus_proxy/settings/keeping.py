"""The settings that say what a trim keeps longest."""

from versus_proxy.settings.section import Section
from versus_proxy.settings.values import Names


class Keeping(Section):
    keep_results: Names = (
        *("*get_phase_state", "*get_phase_guidance", "*get_decisions"),
        *("*todowrite", "*todoread", "*todo_write", "*todo_list", "*write_todos", "*update_plan"),
    )
    keep_arguments: Names = ("*record_decision",)
