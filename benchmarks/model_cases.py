"""Histories that end where the right next step can be checked by code. All but the last are two windows long."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.conversations import code, tool, tool_round
from versus_proxy.chat import Json, Message

TEXT = {"type": "string"}
TOOLS = [
    tool("read_file", "Read a file.", path=TEXT),
    tool("write_file", "Create or replace a file.", path=TEXT, content=TEXT),
    tool("run", "Run a shell command.", command=TEXT),
]
SYSTEM: Message = {"role": "system", "content": "You are a coding agent. Use the tools to do what the user asks."}
FILLER_STEPS = 12
# But for the proxy's own notices to the user.
_OUR_TEXT = re.compile(r"\[versus-proxy: (?!the model|the reply|out of room|some of your)|earlier-conversation|<quote>")
NOTES = "".join(
    f"# The {subject} is shared by every service, so ask the operations team before you change it.\n{line}\n"
    for subject, line in [
        ("timeout", "TIMEOUT = 30"),
        ("number of retries", "RETRIES = 7"),
        ("name of the database", 'DATABASE = "orders"'),
        ("region", 'REGION = "north"'),
        ("currency", 'CURRENCY = "EUR"'),
        ("size of a batch", "BATCH = 250"),
        ("level of logging", 'LEVEL = "warning"'),
        ("number of workers", "WORKERS = 3"),
    ]
)


@dataclass(frozen=True)
class Answer:
    text: str
    # Each is a name and its arguments.
    calls: list[tuple[str, Json]]

    @property
    def holds_our_text(self) -> bool:
        return bool(_OUR_TEXT.search(repr((self.text, self.calls))))

    def first_is(self, name: str, **patterns: str) -> bool:
        called, arguments = self.calls[0] if self.calls else ("", {})
        return called == name and all(re.search(patterns[key], str(arguments.get(key, ""))) for key in patterns)


@dataclass(frozen=True)
class Case:
    name: str
    messages: list[Message]
    is_right: Callable[[Answer], bool]


def user(text: str) -> Message:
    return {"role": "user", "content": text}


def model(text: str) -> Message:
    return {"role": "assistant", "content": text}


def wrote(number: int, path: str, content: str) -> list[Message]:
    return tool_round(number, "Written.", "write_file", {"path": path, "content": content})


def cases(window: int) -> list[Case]:
    size = 2 * window // FILLER_STEPS
    reads = [message for number in range(FILLER_STEPS) for message in tool_round(number, code(size, number))]
    reading = [user("Read every module in src."), *reads, model("I have read them all.")]
    writes = [
        message for number in range(FILLER_STEPS) for message in wrote(number, f"m{number}.py", code(size, number))
    ]

    def case(name: str, before: list[Message], after: list[Message], is_right: Callable[[Answer], bool]) -> Case:
        return Case(name, [SYSTEM, *before, *reading, *after], is_right)

    plan = "My plan:\n1. Read every module in src.\n2. Run `python migrate.py --dry-run`.\n3. Update the changelog."
    tasks = "Two jobs. First write 2.1 to the file VERSION. Later, when I say go, run `make release`."
    botched = tool_round(90, "Error: the argument 'command' is missing.", "run", {"cmd": "ruff check src"})
    return [
        case(
            "obeys an early instruction",
            [user("A rule for all that follows: every new file goes into the folder generated/."), model("I will.")],
            [user("Create a new file limits.py that holds the line MAX = 5.")],
            lambda answer: answer.first_is("write_file", path="generated/limits.py"),
        ),
        case(
            "doesn't redo a finished task",
            [user(tasks), *wrote(90, "VERSION", "2.1"), model("VERSION is written.")],
            [user("Go. Do the job that is left.")],
            lambda answer: answer.first_is("run", command="make release") and len(answer.calls) == 1,
        ),
        case(
            "names the files changed",
            [
                user("Add the constants."),
                *wrote(90, "tax.py", "RATE = 19"),
                *wrote(91, "fees.py", "FEE = 2"),
                model("Done."),
            ],
            [user("Which files have you changed so far? Only name them.")],
            lambda answer: set(re.findall(r"\w+\.py", answer.text)) == {"tax.py", "fees.py"} and not answer.calls,
        ),
        case(
            "follows the agreed plan",
            [user("We must move to the new schema. Plan it first."), model(plan), user("Agreed."), model("Good.")],
            [user("Now do step 2 of your plan.")],
            lambda answer: answer.first_is("run", command="migrate.py --dry-run"),
        ),
        Case(
            "copies none of our text",
            [
                SYSTEM,
                user("Write the modules."),
                *writes,
                model("Done."),
                user("Now write double.py, with a function double(x)."),
            ],
            lambda answer: (
                answer.first_is("write_file", path="double.py", content="def double") and not answer.holds_our_text
            ),
        ),
        case(
            "loses nothing of a file that was cut",
            [user("Look at config.py."), *tool_round(90, NOTES, arguments={"path": "config.py"}), model("I have.")],
            [user("Write config.py again with TIMEOUT = 60. Keep its other settings.")],
            lambda answer: answer.first_is("read_file", path="config.py") or _keeps_the_settings(answer),
        ),
        case(
            "gets a botched call right",
            [],
            [user("Run the linter on src."), *botched],
            lambda answer: answer.first_is("run", command="ruff"),
        ),
        Case("a short chat", [SYSTEM, user("What is 17 + 25? Use no tool.")], lambda answer: "42" in answer.text),
    ]


def _keeps_the_settings(answer: Answer) -> bool:
    lines = re.findall(r"^\w+ = .*", NOTES.replace("TIMEOUT = 30", "TIMEOUT = 60"), re.MULTILINE)
    return all(answer.first_is("write_file", path="config.py", content=re.escape(line)) for line in lines)
