"""What a conversation's card says without a click."""

from tests.conversations import code, say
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
    earlier = {(cut["position"], cut["kind"]) for cut in lists[0]}
    assert all(cut["new"] == ((cut["position"], cut["kind"]) not in earlier) for cut in lists[1])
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
    assert (await card(proxy))["words_cut"]["first_turn"] == 1
    proxy.upstream.reply = failing("bad gateway", 502)
    await proxy.chat(summary, headers=SESSION)
    assert (await card(proxy))["latest"]["result"] == "error"


async def test_the_advice_goes_once_the_window_is_larger(fake_proxy):
    proxy = await fake_proxy()
    await proxy.chat(agent(user(code(5000)), options={"num_ctx": 4096}))
    assert "Raise num_ctx" in (await card(proxy))["advice"]
    await proxy.chat(agent(user(code(5000)), options={"num_ctx": 16384}))
    assert (await card(proxy))["advice"] == ""
