"""The estimator of VS Code's Ollama extension, modelled by its formula."""

import pytest

from tests.conversations import TOOLS, agent_chat, chat, history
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


async def test_the_ratio_collapses_alone_and_holds_until_the_window_is_nearly_full(ollama, live_proxy):
    alone = await ratios(ollama.url, 10)
    assert alone[3][0] < 1
    for (ratio, reply), (_, true) in zip(
        await ratios((await live_proxy(steady_vscode=True)).url, 10), alone, strict=True
    ):
        if true["prompt_eval_count"] < 0.82 * 3072:
            assert 3 <= ratio <= 5.5 and "eval_count" not in reply
        else:
            assert (reply["prompt_eval_count"], reply["eval_count"]) == (true["prompt_eval_count"], true["eval_count"])
    assert "eval_count" in reply


@pytest.mark.parametrize("request_text", ["Summarize the conversation history so far.", "This must be compacted now."])
async def test_the_summary_request_does_not_start_a_second_summary(live_proxy, request_text):
    messages = [*history(10), {"role": "user", "content": request_text}]
    reply = (
        await (await live_proxy(steady_vscode=True)).chat(chat("caller", messages, tools=TOOLS, **FROM_VSCODE))
    ).json
    assert reply["prompt_eval_count"] < 100 and "eval_count" not in reply


@pytest.mark.parametrize(("settings", "fields"), [({"steady_vscode": True}, {}), ({}, FROM_VSCODE)])
async def test_other_clients_and_the_setting_get_true_counts(ollama, live_proxy, settings, fields):
    body = agent_chat("caller", 2, **fields)
    ours, true = (
        (await (await live_proxy(**settings)).chat(body)).json,
        (await post(f"{ollama.url}/api/chat", body)).json,
    )
    assert (ours["prompt_eval_count"], ours["eval_count"]) == (true["prompt_eval_count"], true["eval_count"])
