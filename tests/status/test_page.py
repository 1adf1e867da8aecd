"""The page in a real browser."""

import asyncio
import re
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.conversations import TOOLS, code, say, tool, tool_round
from tests.fixtures import until
from tests.status.helpers import Gate, agent, counting_reply, failing, rounds, user
from tests.status.test_answers import SESSION, wordy
from tests.upstreams import last, piece, replying
from versus_proxy.status.board import Board

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="no chromium on PATH")

HOSTILE = "<img src=x onerror=alert(1)>"
WIDE = 1200
NARROW = 360
expect.set_options(timeout=20_000)


@pytest.fixture
async def open_page():
    """Fails the test if the page had an error, or asked another server for anything."""
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))

        async def opened(proxy, width=WIDE):
            def check(request):
                if not request.url.startswith((proxy.url, "data:")):
                    faults.append(request.url)

            page = await browser.new_page(viewport={"width": width, "height": 700})
            page.on("pageerror", faults.append)
            page.on("request", check)
            await page.goto(f"{proxy.url}/versus/")
            await expect(page.locator("#health")).to_contain_text("Ollama")
            return page

        yield opened
        await browser.close()
    assert faults == []


async def converse(proxy, lengths, task="Go", client="opencode/1"):
    for length in lengths:
        await proxy.chat(agent(user(task), *rounds(range(length), tokens=300)), headers={"User-Agent": client})


@pytest.fixture
async def proxy(fake_proxy):
    started = await fake_proxy(repair=False)
    started.upstream.reply = counting_reply
    return started


@pytest.mark.parametrize("width", [WIDE, NARROW])
async def test_the_newest_turn_and_every_result_are_in_view(proxy, open_page, width):
    await converse(proxy, range(45))
    await converse(proxy, range(3), "Another", "claude-cli/2")
    await proxy.chat(say("x" * 300))
    page = await open_page(proxy, width)
    await expect(page.locator(".conversation h2 b")).to_contain_text(["#3", "Claude Code #2", "OpenCode #1"])
    card = page.locator("[data-conversation='1']")
    await card.locator(".heading").click()
    await expect(card).to_contain_text(re.compile(r"off the chart: about \d\d,\d{3}.*budget 3,072"))
    await expect(card).to_contain_text("the server read it in")
    await expect(card.locator(".turn.selected")).to_have_attribute("data-select", "45")

    await page.get_by_role("button", name="Show all 49").click()
    await expect(page.locator(".requests li")).to_have_count(49)
    edges = await page.locator(".result, .mark, td").evaluate_all(
        "all => all.map(one => one.getBoundingClientRect().right)"
    )
    assert max(edges) <= width and await page.evaluate("document.documentElement.scrollWidth") <= width


async def test_an_update_keeps_the_chosen_turn_the_focus_and_the_scroll(proxy, open_page):
    await converse(proxy, range(25))
    page = await open_page(proxy, NARROW)
    await page.locator("[data-select='22'] rect").click()
    await page.get_by_role("button", name="Earlier").click()
    turn = (await proxy.get("/versus/requests/21")).json
    show_all = page.get_by_role("button", name=f"Show all {len(turn['cut_list'])} cuts")
    await show_all.click()
    rows = page.locator(".conversation .cuts tbody tr")
    await expect(rows).to_have_count(len(turn["cut_list"]))
    cut = turn["cut_list"][0]
    await expect(rows.first).to_contain_text(f"{cut['position']}{cut['tokens']:,}{cut['words']}")

    where = "[document.activeElement.textContent, document.activeElement.getBoundingClientRect().top, scrollY > 0]"
    before = await page.evaluate(where)
    await converse(proxy, [25])
    await expect(page.locator(".stepper h3")).to_contain_text("5 turns ago")
    assert await page.evaluate(where) == ["Show fewer", pytest.approx(before[1], abs=1), True]


async def test_each_ending_has_its_mark_and_its_words_and_names_stay_text(proxy, open_page):
    tools = [*TOOLS, tool(f"mcp__{HOSTILE}__x")]
    history = [user("Go"), *rounds(range(12), tokens=300)]
    await proxy.chat(agent(*history[:3], tools=tools))
    await proxy.chat(agent(*history, tools=tools))
    for chunks in ([piece("Cut"), last(2000, "length")], [piece("so it goes ")] * 900):
        proxy.upstream.reply = replying(*chunks)
        await proxy.chat(agent(*history, tools=tools))
    await proxy.chat(agent(*history, user("Go on"), system={"role": "system", "content": code(9000)}, tools=tools))
    await proxy.chat(say(HOSTILE) | {"messages": 1})
    page = await open_page(proxy)
    for mark in ("trim", "wall", "loop", "refuse"):
        await expect(page.locator(f".mark.{mark}")).to_have_count(1)
    told = ["must be an array", "fixed_prompt_too_large", "repeating", "Out of room", "for a budget of 3,072", ""]
    await expect(page.locator(".requests li .outcome")).to_contain_text(told)
    await expect(page.locator(".requests li").first).to_contain_text(HOSTILE)
    await expect(page.locator(".requests li", has_text="loop stopped")).not_to_contain_text("repair")
    await expect(page.locator(".conversation .heading .result")).to_have_text("refused")
    await expect(page.locator(".conversation .detail")).to_contain_text("parts are estimates")
    await expect(page.locator(".conversation .detail")).to_contain_text(f"mcp__{HOSTILE}__*")
    await expect(page.locator("img")).to_have_count(0)


async def test_a_running_request_and_a_proxy_that_hangs_are_visible(proxy, open_page, monkeypatch):
    page = await open_page(proxy)
    await expect(page.locator("main")).to_contain_text("No chats yet since the proxy started")
    gate = Gate()
    gate.rest.set()
    proxy.upstream.reply = gate
    chatting = asyncio.create_task(proxy.chat(say("fake")))
    try:
        await until(lambda: proxy.upstream.generations)
        await expect(page.locator(".running")).to_contain_text("waiting for the first token")
    finally:
        gate.first.set()
    await chatting

    with monkeypatch.context() as hanging:
        hanging.setattr(Board, "status", lambda *_: asyncio.Event().wait())
        await expect(page.locator("#health.down")).to_contain_text("The proxy hangs")
    await expect(page.locator("main:not(.stale)")).to_contain_text("No request is running")


async def test_each_card_answers_the_three_questions_without_a_click(fake_proxy, open_page):
    proxy = await fake_proxy()
    for turns in range(9):
        await proxy.chat(wordy(turns), headers=SESSION)
    proxy.upstream.reply = replying(piece('{"name": "read_file", "arguments": {"path": "a"}}'), last())
    for length in range(3):
        for task in ("Search the parser", "Search the docs"):
            await proxy.chat(agent(user(task), *rounds(range(length), len(task))), headers=SESSION)
    proxy.upstream.reply = failing("cudaMalloc failed", 502)
    await proxy.chat(agent(user("Search the docs"), *rounds(range(3), 15)), headers=SESSION)

    page = await open_page(proxy)
    await expect(page.locator(".conversation")).to_have_count(3)
    await expect(page.locator("[data-conversation='1'] .heading")).to_have_attribute("aria-expanded", "false")
    main, one, other = (page.locator(f"[data-conversation='{number}'] .answers dd") for number in (1, 2, 3))
    await expect(main).to_have_text([re.compile(r"Cut on \d turns, first at turn \d"), "None.", re.compile("^Raise")])
    await expect(one).to_have_text(
        ["All kept.", "A call written as text was made a real call (3 turns, last on turn 14).", "None."]
    )
    await expect(other.first).to_contain_text("cudaMalloc failed")


async def test_the_page_says_when_state_found_no_room(proxy, open_page):
    records = [m for n in range(40) for m in tool_round(n, "ok", "record_decision", {"text": code(200, n)})]
    await proxy.chat(agent(user("Go"), *records))
    page = await open_page(proxy)
    await expect(page.locator(".conversation")).to_contain_text("was no room for some instructions or state")


async def test_a_refused_first_message_is_not_said_to_be_kept(proxy, open_page):
    await proxy.chat(agent(user(code(5000))))
    page = await open_page(proxy)
    await expect(page.locator(".answers dd").first).to_have_text("Turn 1 was refused, so the model saw none of it.")


async def test_a_fix_stands_once(proxy, open_page):
    proxy.upstream.reply = failing("cudaMalloc failed", 502)
    for task in ("One", "Two"):
        await converse(proxy, range(2), task)
    page = await open_page(proxy)
    await expect(page.locator(".requests li")).to_have_count(4)
    await expect(page.locator(".fix", has_text="Lower --context-length")).to_have_count(1)


async def test_by_default_a_turn_says_how_to_see_its_prompt(fake_proxy, open_page, tmp_path):
    plain, recording = await fake_proxy(), await fake_proxy(record=tmp_path / "r")
    for proxy, words in ((plain, "show_prompts = true"), (recording, f"explain {tmp_path / 'r'} --turn 2 --prompt")):
        await converse(proxy, range(2), "Find the marmot")
        page = await open_page(proxy)
        await expect(page.locator(".conversation .how")).to_contain_text(words)
        await expect(page.locator("main")).not_to_contain_text("marmot")


@pytest.mark.parametrize("width", [WIDE, NARROW])
async def test_the_search_says_what_became_of_a_phrase_and_markup_stays_text(fake_proxy, open_page, width):
    proxy = await fake_proxy(show_prompts=True)
    steps = [m for n in range(30) for m in tool_round(n, f"{code(150, n)}\nneedle ({n})\n{code(150, n + 50)}")]
    for end in (40, 60):
        await proxy.chat(agent(user(f"Find the\nmarmot {HOSTILE}"), *steps[:end]))
    sent = proxy.upstream.generations[-1]["messages"]
    shortened = next(one for one in sent if "characters cut" in one["content"])["tool_call_id"].removeprefix("call_")
    page = await open_page(proxy, width)
    await page.get_by_role("button", name="Show the prompt").click()
    await expect(page.locator(".was-sent")).to_contain_text(HOSTILE)
    await expect(page.locator(".had .new").first).to_contain_text("new at this cut")
    await expect(page.locator("img")).to_have_count(0)
    for phrase, verdict in {
        "the MARMOT": "Kept, in the logbook",
        "needle (29)": "Kept, in message",
        f"needle ({shortened})": "Shortened: it was in the part",
        "needle (0)": "Gone, with message 3 (tool, read_file)",
        "beaver": "Not found",
    }.items():
        await page.get_by_label("Search the prompt").fill(phrase)
        await expect(page.locator(".search p")).to_contain_text(verdict)
    assert await page.evaluate("document.documentElement.scrollWidth") <= width
