"""Each client's tools for the job. A call is a tool's name and its arguments."""

import re
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Hands:
    read: Callable
    write: Callable
    edit: Callable
    run: Callable
    skill: Callable
    # The calls that it takes to reach the MCP tool.
    get_issue: list
    subagent: Callable
    # Given the prompt, while the subagent has not reported.
    wait: Callable = lambda _: "I am waiting for the subagent."


def _file_tools(names, path, old, new):
    read, write, edit, run = names
    return (
        lambda file: (read, {path: file}),
        lambda file, text: (write, {path: file, "content": text}),
        lambda file, before, after: (edit, {path: file, old: before, new: after}),
        lambda command: (run, {"command": command, "description": "Run it"}),
    )


def _subagent(name, **more):
    return lambda task: (name, {"description": "Look for callers", "prompt": task, **more})


def _shell(command):
    return "exec_command", {"cmd": command}


def _patch(*lines):
    return "apply_patch", {"input": "\n".join(["*** Begin Patch", *lines, "*** End Patch"])}


def _vscode_read(file):
    return "read_file", {"filePath": file, "startLine": 1, "endLine": 1000}


SEVEN = {"number": 7}
HANDS = {
    "claude-code": Hands(
        *_file_tools(("Read", "Write", "Edit", "Bash"), "file_path", "old_string", "new_string"),
        lambda _: ("Skill", {"skill": "money"}),
        [("ToolSearch", {"query": "select:mcp__tracker__get_issue"}), ("mcp__tracker__get_issue", SEVEN)],
        _subagent("Agent", subagent_type="general-purpose"),
    ),
    "codex": Hands(
        lambda file: _shell(f"cat {file}"),
        lambda file, text: _patch(f"*** Add File: {file}", *(f"+{line}" for line in text.splitlines())),
        lambda file, before, after: _patch(f"*** Update File: {file}", "@@", f"-{before}", f"+{after}"),
        _shell,
        lambda project: _shell(f"cat {project}/.agents/skills/money/SKILL.md"),
        [("mcp__tracker.get_issue", SEVEN)],
        lambda task: ("multi_agent_v1.spawn_agent", {"message": task}),
        lambda prompt: ("multi_agent_v1.wait_agent", {"targets": re.findall(r'"agent_id":"(.*?)"', prompt)[-1:]}),
    ),
    "opencode": Hands(
        *_file_tools(("read", "write", "edit", "bash"), "filePath", "oldString", "newString"),
        lambda _: ("skill", {"name": "money"}),
        [("tracker_get_issue", SEVEN)],
        _subagent("task", subagent_type="general"),
    ),
    "qwen-code": Hands(
        *_file_tools(("read_file", "write_file", "edit", "run_shell_command"), "file_path", "old_string", "new_string"),
        lambda _: ("skill", {"skill": "money"}),
        [
            ("tool_search", {"query": "select:mcp__tracker__get_issue"}),
            ("tool_call", {"name": "mcp__tracker__get_issue", "arguments": SEVEN}),
        ],
        _subagent("agent", subagent_type="general-purpose"),
    ),
    "vscode": Hands(
        _vscode_read,
        *_file_tools(("", "create_file", "replace_string_in_file", ""), "filePath", "oldString", "newString")[1:3],
        lambda command: (
            "run_in_terminal",
            {"command": command, "explanation": "Test", "goal": "Test", "mode": "sync"},
        ),
        lambda project: _vscode_read(f"{project}/.claude/skills/money/SKILL.md"),
        [("mcp_tracker_get_issue", SEVEN)],
        _subagent("runSubagent"),
    ),
}
