"""Without its tokenizer, an MLX model's count is learned from the server's."""

import argparse
import inspect
import pydoc_data.topics
from itertools import pairwise

import pytest

from tests.conversations import SYSTEM, TASK, agent_chat, chat, code, say
from tests.mlx.stand_in import MlxOllama
from versus_proxy.recording.format import Recording
from versus_proxy.recording.verify import Verifier
from versus_proxy.settings import Settings

CHINESE = [
    "请把发票模块改名为账单，并且保持所有测试通过。",
    "每一行的金额都被单独四舍五入，所以打折之后总数少了一分钱。",
    "我先读一下这个文件，然后告诉你应该修改哪些地方。",
    "如果服务器没有回应，客户端会在五秒以后再试一次。",
    "这个函数返回订单的总价，其中已经包含了税和运费。",
    "昨天的会议上，大家决定下个月发布新的版本。",
    "数据库里有三张表，分别保存用户、商品和交易记录。",
    "为了安全，密码不应该以明文的形式写在配置文件中。",
    "测试失败的原因是折扣算错了，我们需要重新检查这部分逻辑。",
    "用户点击按钮之后，页面会显示一条确认消息。",
    "你能不能解释一下，为什么这段代码运行得这么慢？",
    "我已经删除了没有用到的变量，并且补充了注释。",
    "缓存过期以后，程序会从磁盘重新读取数据。",
    "这个错误只在周末出现，可能和定时任务有关。",
    "请在提交之前运行格式化工具，再看一遍差异。",
    "接口的返回值从列表改成了字典，调用的地方也要跟着改。",
]
SOURCE = inspect.getsource(argparse)
PROSE = pydoc_data.topics.topics["types"]
TEXTS = {
    "code": lambda number: SOURCE[20000 + number * 9000 :][:9000],
    "prose": lambda number: PROSE[number * 6000 :][:6000],
    "CJK": lambda number: "".join(CHINESE[number::4]) * 15,
}


async def error_on(proxy, text):
    reply = await proxy.chat(say("mac", text))
    return int(reply.headers["X-Versus-Prompt-Tokens"]) / reply.json["prompt_eval_count"] - 1


@pytest.mark.parametrize("name", ["qwen35", "gemma-4", "smollm"])
@pytest.mark.parametrize("taught", [*([kind] * 3 for kind in TEXTS), list(TEXTS)], ids=" ".join)
async def test_after_three_turns_the_count_is_within_a_tenth(start_proxy, tokenizer_json, name, taught):
    ollama = MlxOllama(tokenizer_json(name))
    proxy = await start_proxy(ollama)
    for number, kind in enumerate(taught):
        await error_on(proxy, TEXTS[kind](number))
    restarted = await start_proxy(ollama)
    for kind in dict.fromkeys(taught):
        counted = (await restarted.post("/versus/count", say("mac", TEXTS[kind](3)))).json
        actual = ollama.count(TEXTS[kind](3))
        assert counted["count"] == "estimate" and counted["prompt_tokens"] == pytest.approx(actual, rel=0.1), kind


@pytest.mark.parametrize("on_overflow", ["trim", "refuse"])
@pytest.mark.parametrize("kind", ["code", "CJK"])
async def test_the_users_words_are_not_cut_or_refused_on_a_first_guess(start_proxy, tokenizer_json, on_overflow, kind):
    ollama = MlxOllama(tokenizer_json("qwen35"), default=8192)
    unit = code(100) if kind == "code" else "".join(CHINESE)
    pasted = unit * ((7600 if on_overflow == "trim" else 6000) // ollama.count(unit))
    messages = [SYSTEM, TASK | {"content": pasted}, {"role": "assistant", "content": "I have read it."}, TASK]
    proxy = await start_proxy(ollama, on_overflow=on_overflow)
    assert (await proxy.chat(chat("mac", messages))).status == 200 and pasted in ollama.prompts[-1]


async def test_what_cannot_fit_by_any_count_is_refused_at_once_and_a_settled_guess_holds_the_window(
    start_proxy, tokenizer_json
):
    proxy = await start_proxy(MlxOllama(tokenizer_json("gemma-4"), default=4096))
    assert (await proxy.chat(say("mac", code(9000)))).status == 400
    for seed in range(4):
        await proxy.chat(say("mac", code(2000, seed)))
    assert [(await proxy.chat(say("mac", code(tokens)))).status for tokens in (2700, 3400)] == [200, 400]


@pytest.mark.parametrize("name", ["qwen35", "gemma-4"])
async def test_a_cut_holds_while_the_guess_settles_and_other_chats_move_it(start_proxy, tokenizer_json, tmp_path, name):
    ollama = MlxOllama(tokenizer_json(name), default=16384)
    proxy = await start_proxy(ollama, record=tmp_path / "kept")
    prompts = []
    for rounds in range(40, 64):
        assert (await proxy.chat(agent_chat("mac", rounds, 400))).action == "trim"
        prompts.append(ollama.prompts[-1])
        await error_on(proxy, TEXTS["prose"](rounds % 3))
    moved = [at for at, pair in enumerate(pairwise(prompts)) if not pair[1].startswith(pair[0][:-100])]
    assert len(moved) <= 4 and all(later - earlier > 5 for earlier, later in pairwise(moved[1:])), moved
    assert max(map(ollama.count, prompts[1:])) <= (16384 - 4096) * 1.06
    await proxy.client.close()
    assert not any([check.changes async for check in Verifier(Recording(tmp_path / "kept"), Settings()).checks()])
