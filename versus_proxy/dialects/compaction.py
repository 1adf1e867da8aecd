"""The Responses API's `compaction` item, in the form that Ollama's own route writes and reads."""

import json

from versus_proxy.chat import Json, Message, ProxyError
from versus_proxy.chat.messages import checked_message
from versus_proxy.dialects.writing import json_text, new_id
from versus_proxy.history.summaries import OUR_SUMMARY

PAYLOAD = {"type": "ollama_compaction", "version": 1}


def compaction_item(summary: str) -> Json:
    payload = PAYLOAD | {"summary": summary, "retained": []}
    return {"id": new_id("cmp_"), "type": "compaction", "encrypted_content": json_text(payload)}


def read_compaction(item: Json, where: str) -> list[Message]:
    try:
        payload = json.loads(item.get("encrypted_content", ""))
    except (ValueError, RecursionError):
        payload = None
    match payload:
        case {"summary": str(summary)} if payload.get("type") == PAYLOAD["type"]:
            given = payload.get("retained")
            retained = [checked_message(one, f"{where}.retained") for one in given] if isinstance(given, list) else []
            opening: Message = {"role": "user", "content": f"{OUR_SUMMARY}\n{summary}"}
            return [opening, *(Message(role="user", content="") | message for message in retained)]
    raise ProxyError(f"{where} is a summary that another service encrypted, so no model here can read it; start anew")
