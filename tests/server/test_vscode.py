"""The estimator of VS Code's Ollama extension, modelled by its formula."""

import pytest

from tests.conversations import agent_chat
from tests.fixtures import post

FROM_VSCODE = {"options": {"_capturingTokenCorrelationId": "6f1c", "_otelTraceContext": None}}


async def ratios(url, rounds):
    ratio, seen = 4, []
    for count in range(rounds):
        body = agent_chat("caller", count, 250, **FROM_VSCODE)
        reply = (await post(f"{url}/api/chat", body)).json
        visible = "\n".join(message["content"] * (message["role"] != "tool") for message in body["messages"])
        ratio = (ratio + len(visible) / reply["prompt_eval_count"]) / 2
        seen.append((ratio, reply))
    return seen


async def test_the_ratio_collapses_alone_and_holds_however_full_the_window_is(ollama, live_proxy):
    assert (await ratios(ollama.url, 4))[-1][0] < 1
    proxy = await live_proxy(steady_vscode=True)
    for ratio, reply in await ratios(proxy.url, 12):
        assert 3 <= ratio <= 5.5 and "eval_count" not in reply
    assert proxy.log[-1]["action"] == "trim"


@pytest.mark.parametrize(("settings", "fields"), [({"steady_vscode": True}, {}), ({}, FROM_VSCODE)])
async def test_other_clients_and_the_setting_get_true_counts(ollama, live_proxy, settings, fields):
    body = agent_chat("caller", 2, **fields)
    ours, true = (
        (await (await live_proxy(**settings)).chat(body)).json,
        (await post(f"{ollama.url}/api/chat", body)).json,
    )
    assert (ours["prompt_eval_count"], ours["eval_count"]) == (true["prompt_eval_count"], true["eval_count"])
