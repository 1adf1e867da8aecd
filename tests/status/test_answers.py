"""What a conversation's card says without a click."""

import pytest

from tests.conversations import code, say, tool_round
from tests.status.helpers import agent, failing, rounds, status_of, user
from tests.upstreams import last, piece, replying

SESSION = {"User-Agent": "claude-cli/2", "X-Claude-Code-Session-Id": "one"}


def wordy(turns):
    return agent(
        user("Go"), *(m for n in range(turns) for m in ({"role": "assistant", "content": "So?"}, user(code(500, n))))
    )


async def card(proxy):
    return (await status_of(proxy))["conversations"][0]


async def test_it_remembers_when_words_were_cut_and_what_was_repaired(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(wordy(0))
    assert [(await card(proxy))[key] for key in ("words_cut", "repairs", "advice")] == [None, [], ""]
    misspelt = piece(tool_calls=[{"function": {"name": "readFile", "arguments": {"path": "a"}}}])
    proxy.upstream.reply = replying(misspelt, last())
    for turns in range(1, 9):
        await proxy.chat(wordy(turns))
    told = await card(proxy)
    cut_on = [one["turn"] for one in (await status_of(proxy))["requests"] if one["instructions_cut"]]
    assert [told["words_cut"][key] for key in ("turns", "first_turn", "last_turn")] == [len(cut_on), cut_on[0], 9]
    assert [(one["kind"], one["turns"]) for one in told["repairs"]] == [("tool_name", 8)]
    assert "--context-length" in told["advice"]


async def test_parallel_subagents_with_one_id_and_the_same_tools_get_a_card_each(fake_proxy):
    proxy = await fake_proxy()
    for length in range(6):
        for seed, task in enumerate(("Search the parser", "Search the docs")):
            await proxy.chat(agent(user(task), *rounds(range(length * (1 + 2 * seed)), seed)), headers=SESSION)
    cards = (await status_of(proxy))["conversations"]
    assert [(one["turns"], one["compactions"], one["flags"]) for one in cards] == [(6, 0, [])] * 2


async def test_a_turn_that_fails_before_it_reaches_the_guard_is_its_conversations_latest(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(agent(user("Go")))
    proxy.upstream.routes["/api/tags"] = failing("bad gateway", 502)
    assert (await proxy.chat(agent(user("Go"), *rounds([1])))).status == 502
    del proxy.upstream.routes["/api/tags"]
    latest = (await card(proxy))["latest"]
    assert (latest["result"], latest["turn"]) == ("error", 2)


async def test_a_refusals_bar_has_the_figures_of_its_sentence(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(agent(user("Go"), *rounds(range(20), tokens=300), user(code(5000))))
    latest = (await card(proxy))["latest"]
    fill = latest["fill"]
    assert f"{fill['tokens']} tokens > {fill['budget']} maximum" in latest["message"]
    assert f"history ({fill['parts']['history']:,})" in latest["message"]


async def test_only_what_the_turn_before_had_not_lost_is_new(fake_proxy):
    proxy = await fake_proxy()
    lists = []
    for length in (12, 24):
        await proxy.chat(agent(user("Go"), *rounds(range(length), tokens=300)))
        lists.append((await card(proxy))["latest"]["cut_list"])
    earlier = {(cut["position"], cut["kind"], cut["fate"]) for cut in lists[0]}
    assert all(cut["new"] == ((cut["position"], cut["kind"], cut["fate"]) not in earlier) for cut in lists[1])
    assert not all(cut["new"] for cut in lists[1])
    assert lists[1][0]["new"] and all(cut["new"] for cut in lists[0])


async def test_a_browser_without_the_key_is_told_where_to_type_it(fake_proxy):
    proxy = await fake_proxy(api_key="sesame")
    page = await proxy.get("/versus/", headers={"Accept": "text/html"})
    assert page.status == 401 and "type the key as the password" in page.text and "WWW-Authenticate" in page.headers
    assert (await proxy.chat(say("fake"))).json["code"] == "invalid_api_key"


async def test_a_summary_that_lost_words_or_failed_shows_on_the_card(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(agent(user("Go")), headers=SESSION)
    summary = wordy(9)
    summary["messages"].append(user("CRITICAL: Respond with TEXT ONLY"))
    await proxy.chat(summary, headers=SESSION)
    assert (await card(proxy))["words_cut"]["first_turn"] == 2
    proxy.upstream.reply = failing("bad gateway", 502)
    await proxy.chat(summary, headers=SESSION)
    assert (await card(proxy))["latest"]["result"] == "error"


async def test_the_advice_goes_once_the_window_is_larger(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(agent(user(code(5000)), options={"num_ctx": 4096}))
    assert "Raise num_ctx" in (await card(proxy))["advice"]
    await proxy.chat(agent(user(code(5000)), options={"num_ctx": 16384}))
    assert (await card(proxy))["advice"] == ""


async def test_a_plan_that_was_cut_is_a_loss_with_a_setting(fake_proxy):
    proxy = await fake_proxy()
    plan = {"role": "assistant", "content": code(2500)}
    await proxy.chat(agent(user("Plan it"), plan, user("Yes"), *rounds(range(12), tokens=300)))
    told = await card(proxy)
    assert plan["content"] not in str(proxy.upstream.generations[-1]["messages"][1:]).replace("\\n", "\n")
    assert [(one["kind"], one["first_turn"]) for one in told["losses"]] == [("plan", 1)] and "Raise" in told["advice"]


async def test_old_results_that_went_are_no_loss(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(agent(user("Go"), *rounds(range(30), tokens=300)))
    told = await card(proxy)
    assert (told["turns_trimmed"], told["losses"], told["advice"], told["was_checked"]) == (1, [], "", True)


async def test_a_fault_is_told_apart_by_whether_it_was_mended_and_when(fake_proxy):
    proxy = await fake_proxy()
    good, bad = (
        replying(piece(tool_calls=[{"function": {"name": "read_file", "arguments": arguments}}]), last())
        for arguments in ({"path": "a"}, {})
    )
    replies = iter([bad, good, good, bad, bad, bad])
    proxy.upstream.reply = lambda request, body: next(replies)(request, body)
    for length in range(3):
        await proxy.chat(agent(user("Go"), *rounds(range(length))))
    told = [(one["kind"], one["result"], one["last_turn"]) for one in (await card(proxy))["repairs"]]
    assert told == [("missing_argument", "mended", 1), ("missing_argument", "not mended", 3)]


@pytest.mark.parametrize("thinking", ["none", "shown", "hidden"])
async def test_the_table_adds_up_to_what_went_and_lists_nothing_that_stayed(live_proxy, thinking):
    proxy = await live_proxy(context_length=4096)
    skill = tool_round(99, code(300, 99), "skill", {"name": "money"})
    thought = "" if thinking == "none" else code(200)
    steps = [m for n in range(30) for m in tool_round(n, code(300, n), thinking=thought)]
    body = agent(user("Go"), *skill, *steps, *[user("More")] * (thinking == "hidden"), model="caller")
    await proxy.chat(body)
    turn = (await proxy.get("/versus/requests/1")).json
    cuts = turn["cut_list"]
    went = (await proxy.post("/versus/count", body)).json["prompt_tokens"] - turn["tokens"]
    assert sum(cut["tokens"] for cut in cuts) == pytest.approx(went, rel=0.1)
    assert not {2, 3} & {cut["position"] for cut in cuts}
    assert {cut["words"].partition(":")[0] for cut in cuts} == {"A call to read_file", "A result of read_file"}


@pytest.mark.parametrize("headers", [SESSION, {}])
async def test_subagents_that_fork_from_one_history_get_a_card_each(fake_proxy, headers):
    proxy = await fake_proxy()
    trunk = [user("Go"), *rounds(range(3))]
    await proxy.chat(agent(*trunk), headers=headers)
    for length in range(8):
        for seed in (1, 2, 3):
            steps = rounds(range(length), seed, tokens=150)
            await proxy.chat(agent(*trunk, *tool_round(9, "forked"), user(f"Part {seed}"), *steps), headers=headers)
    cards = sorted((await status_of(proxy))["conversations"], key=lambda one: one["id"])
    assert [(one["turns"], one["kinship"]) for one in cards] == [(9, ""), (8, "branch of #1"), (8, "branch of #1")]
    assert not any(one["flags"] or one["compactions"] for one in cards)


async def test_a_subagent_with_an_id_of_its_own_leaves_its_parent_the_first_card(fake_proxy):
    proxy = await fake_proxy()
    trunk = [user("Go"), *rounds(range(3))]
    await proxy.chat(agent(*trunk), headers=SESSION)
    await proxy.chat(agent(*trunk, *rounds([7]), user("Part 1")), headers=SESSION | {"x-claude-code-agent-id": "a"})
    await proxy.chat(agent(*trunk, *rounds([8])), headers=SESSION)
    status = await status_of(proxy)
    assert [one["conversation"] for one in status["requests"]] == [1, 2, 1]
    assert status["conversations"][1]["kinship"] == "subagent of #1"


async def test_a_client_that_rewords_its_last_message_and_goes_on_has_not_forked(fake_proxy):
    proxy = await fake_proxy()
    trunk = [user("Go"), *rounds(range(3))]
    await proxy.chat(agent(*trunk, user("More <a reminder for this turn>")))
    await proxy.chat(agent(*trunk, user("More"), *rounds([4])))
    assert len((await status_of(proxy))["conversations"]) == 1


@pytest.mark.parametrize("tools", [{}, {"tools": []}])
async def test_an_edited_message_is_no_compaction(fake_proxy, tools):
    proxy = await fake_proxy()
    start = [user("Go"), {"role": "assistant", "content": "So?"}]
    await proxy.chat(agent(*start, user("Left"), *rounds(range(6)), **tools), headers=SESSION)
    await proxy.chat(agent(*start, user("Right"), **tools), headers=SESSION)
    assert not any(one["compacted"] for one in (await status_of(proxy))["requests"])


async def test_a_finding_on_many_models_names_a_few(fake_proxy):
    proxy = await fake_proxy(context_length=4096)
    (fake,) = proxy.upstream.answers["/api/tags"]["models"]
    proxy.upstream.answers["/api/tags"]["models"] = [fake | {"name": f"m{n}:latest"} for n in range(23)]
    small = [one for one in (await status_of(proxy))["findings"] if "small for an agent" in one["message"]]
    assert [one["subject"] for one in small] == ["m0:latest, m1:latest, m2:latest and 20 more"]
