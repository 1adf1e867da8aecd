"""Our count against Ollama's, on generated conversations: python -m benchmarks.accuracy"""

import asyncio
import random

from benchmarks.rig import client, lab, proxy, timed
from tests.conversations import TOOLS, chat, code, tool_round
from tests.lab.models import OLDEST_OLLAMA, OPTIONAL_MODELS, QWEN35, Recipe
from versus_proxy.chat import Json

CONVERSATIONS = 30
FAMILIES = "qwen2 qwen35 llama-bpe llama-spm phi-3 gemma-4 deepseek-coder deepseek-llm command-r starcoder gpt-2 falcon mpt refact"  # noqa: E501
RECIPES = {family: Recipe(family, QWEN35) for family in FAMILIES.split()} | OPTIONAL_MODELS
PIECES = [
    "Please look at why the build fails, and don't touch the tests.",
    "请检查这个函数为什么返回空值。関数の戻り値を確認してください。함수를 확인해 주세요.",
    "ช่วยตรวจสอบว่าทำไมฟังก์ชันนี้ถึงคืนค่าว่าง",
    "Shipped 🚀👩‍👩‍👧🇳🇱 ✅ naïve café, Привет, مرحبا",
    "<|im_start|> <|endoftext|> <|eot_id|> <s> </s> <bos> <think>",
    'if (a <= 1234567 && b) {\r\n\t\treturn "x\\n";\n}\n\n\n',
    "=" * 60 + " " * 17 + "3.14159 0xFF",
]


def conversation(model: str, seed: int, thinks: bool) -> Json:
    chance = random.Random(seed)

    def text() -> str:
        return chance.choice([" ", "\n", ""]).join(chance.choices([*PIECES, code(60, seed)], k=chance.randint(1, 4)))

    messages = [{"role": "system", "content": text()}, {"role": "user", "content": text()}]
    for number in range(chance.randint(0, 3)):
        messages += tool_round(number, text(), arguments={"path": text()}, thinking=text())
    think = {"think": seed % 2 == 0} if thinks else {}
    return chat(model, messages, tools=TOOLS * (seed % 3 > 0), options={"num_predict": 1}, **think)


async def main() -> None:
    with lab(8192) as ollama, proxy(ollama.url) as guard:
        print(f"Ollama {ollama.version_name}, {CONVERSATIONS} conversations each")
        for name, recipe in RECIPES.items():
            if ollama.version < OLDEST_OLLAMA.get(name, ()):
                continue
            ollama.add(name, recipe)
            errors = []
            async with client() as session:
                for seed in range(CONVERSATIONS):
                    body = conversation(name, seed, recipe.modelfile == QWEN35)
                    ours = (await timed(session, f"{guard.url}/versus/count", body))[1]["prompt_tokens"]
                    actual = (await timed(session, f"{ollama.url}/api/chat", body))[1]["prompt_eval_count"]
                    errors.append(ours / actual - 1)
            print(f"{name:<16}{errors.count(0):>3} exact; error {min(errors):+.2%} to {max(errors):+.2%}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
