"""A model that works like an agent: real Ollama renders each prompt, and the reply comes from a script."""

import json
from dataclasses import dataclass

from aiohttp import web

from tests.fixtures import post, rendered
from tests.upstreams import Tap, last, piece, streamed

INSTRUCTIONS = (
    "Rename the invoice module to billing, and keep the tests green.",
    "Leave the public names in the ledger as they are, whatever else you change.",
    "Write every amount in cents, never as a float.",
)
# A few words by which each client's request for a summary is known.
SUMMARY_CUES = (
    "must be compacted now",
    "Summarize the conversation history",
    "Respond with TEXT ONLY",
    "summarizes a conversation",
    "Summarize this session",
    "concise summary of our conversation",
    "Here is the conversation so far",
    "CHECKPOINT COMPACTION",
)


@dataclass
class Generation:
    # A "round" of the agent's work, a "summary", or a "side" request such as for a title.
    kind: str
    prompt: str
    tokens: int


class ScriptedModel(Tap):
    """Reads one file a round until `rounds_allowed` are done, then says that it has finished."""

    def __init__(self, url, count_tokens, window):
        super().__init__(url)
        self.reply = self._generate
        self.count_tokens = count_tokens
        self.window = window
        # The client's tool that reads a file, and a function that gives its arguments for a round.
        self.tool = None
        self.arguments = None
        self.rounds_allowed = 0
        self.rounds = 0
        self.finishes = 0
        self.history = []

    def of_kind(self, kind):
        return [generation for generation in self.history if generation.kind == kind]

    async def _generate(self, request, body):
        render = body | {"_debug_render_only": True, "stream": False, "truncate": False}
        prompt = rendered(await post(self.url + request.path, render))
        tokens = self.count_tokens(prompt)
        if tokens > self.window:
            return web.json_response({"error": "the input length exceeds the context length"}, status=400)
        kind = self._kind(body)
        self.history.append(Generation(kind, prompt, tokens))
        message = self._answer(kind, prompt)
        stamp = {"model": body["model"], "created_at": "2026-01-01T00:00:00Z"}
        done = last(tokens, reply_tokens=self.count_tokens(json.dumps(message))) | stamp
        if body.get("stream") is False:
            return web.json_response(done | {"message": piece(**message)["message"]})
        return await streamed(request, *(piece(**{key: value}) | stamp for key, value in message.items()), done)

    def _answer(self, kind, prompt):
        if kind == "round":
            return self._work()
        return self._summarise(prompt) if kind == "summary" else {"content": "Billing rename"}

    def _worth_keeping(self):
        return INSTRUCTIONS

    def _kind(self, body):
        newest = body["messages"][-1]["content"]
        if any(cue in newest for cue in SUMMARY_CUES):
            return "summary"
        can_read = any(tool["function"]["name"] == self.tool for tool in body.get("tools") or [])
        return "round" if can_read else "side"

    def _work(self):
        if self.rounds >= self.rounds_allowed:
            self.finishes += 1
            return {"content": f"Part {self.finishes} of the work is done."}
        self.rounds += 1
        said = f"Step {self.rounds}: I will read the next file."
        call = {"id": f"call_{self.rounds}", "function": {"name": self.tool, "arguments": self.arguments(self.rounds)}}
        return {"thinking": "There is more to read.", "content": said, "tool_calls": [call]}

    def _summarise(self, prompt):
        """A faithful summary: it has the instructions that the model was shown, and no others."""
        shown = " ".join(fact for fact in self._worth_keeping() if fact in prompt)
        wrapper = "state_snapshot" if "<state_snapshot>" in prompt else "summary"
        return {"content": f"<{wrapper}>\nThe user said: {shown} I have read {self.rounds} files.\n</{wrapper}>"}
