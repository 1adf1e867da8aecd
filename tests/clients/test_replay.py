"""The manual's test of a real agent: recorded, then replayed on another date, in another folder, with no Ollama."""

import re
import sys
from pathlib import Path

import pytest

from tests.clients.hands import HANDS
from tests.clients.rig import MODEL, ROOT, opt_in
from tests.clients.scripted import ScriptedModel

pytestmark = opt_in
EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/recordings.md").read_text(encoding="utf-8"), re.S)[1]
# With no `versus-proxy run` in between.
DIRECT = EXAMPLE.replace(
    '"versus-proxy", "run", "--upstream", versus_url, "--model", MODEL, agent',
    '"env", f"ANTHROPIC_BASE_URL={versus_url}", "ANTHROPIC_AUTH_TOKEN=none", "claude", "--model", MODEL',
)
assert DIRECT != EXAMPLE
TESTS = "pytest -q; date > ran.txt"


class Mender(ScriptedModel):
    calls = ()

    def _work(self):
        if not self.calls:
            return {"content": "The cart is mended."}
        name, arguments = self.calls.pop(0)
        call = {"id": f"call_{len(self.calls)}", "function": {"name": name, "arguments": arguments}}
        return {"content": f"I will use {name}.", "tool_calls": [call]}


@pytest.mark.parametrize(
    ("agent", "program", "source"),
    [("claude-code", "claude", EXAMPLE), ("claude-code", "claude", DIRECT), ("opencode", "opencode", EXAMPLE)],
    ids=["claude-code", "claude-code-direct", "opencode"],
)
async def test_a_real_agent_passes_against_its_recording(start_rig, tmp_path, agent, program, source):
    rig = await start_rig(32768, Mender)
    rig.find(program)
    test = rig.write("test_agent.py", source)
    rig.environment["PATH"] = f"{Path(sys.executable).parent}:{rig.environment['PATH']}"
    rig.environment |= {"MODEL": MODEL, "VERSUS_CONTEXT_LENGTH": "32k", "PYTHONPATH": str(ROOT)}

    def work_folder(run):
        return tmp_path / run / "test_the_agent_mends_the_cart_0"

    async def passes(run, mode, *before):
        flags = ["-k", agent, f"--basetemp={tmp_path / run}", f"--versus-record={mode}"]
        return await rig.run(*before, "pytest", str(test), *flags) == 0

    hands, cart = HANDS[agent], str(work_folder("first") / "cart.py")
    mend = hands.edit(cart, "price + count", "price * count")
    rig.model.calls = [hands.run("pytest -q"), hands.read(cart), mend, hands.run(TESTS)]
    rig.model.tool = mend[0]
    rig.environment["VERSUS_UPSTREAM"] = rig.proxy.upstream_url
    assert await passes("first", "all"), rig.output[-3000:]

    del rig.environment["VERSUS_UPSTREAM"]
    asked = len(rig.model.requests)
    assert await passes("second", "none", "faketime", "-f", "+400d"), rig.output[-3000:]
    assert len(rig.model.requests) == asked
    assert (work_folder("second") / "cart.py").read_text() == "def total(price, count):\n    return price * count\n"
    years = {(work_folder(run) / "ran.txt").read_text().split()[-1] for run in ("first", "second")}
    assert len(years) == 2
    assert await passes("second", "missing"), rig.output[-3000:]

    test.write_text(source.replace("Mend cart.py", "Delete cart.py"))
    assert not await passes("third", "none")
    assert "the user's words" in rig.output
