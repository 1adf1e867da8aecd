"""An MCP server on standard input and output, with one tool that gives an issue's text."""

import json
import sys

SCHEMA = {"type": "object", "required": ["number"], "properties": {"number": {"type": "integer"}}}
TOOL = {"name": "get_issue", "description": "Read an issue in the tracker.", "inputSchema": SCHEMA}
ISSUE = "Totals are a cent off when a discount applies."


def answer(request):
    match request["method"]:
        case "initialize":
            server = {"name": "tracker", "version": "1"}
            version = request["params"]["protocolVersion"]
            return {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": server}}
        case "tools/list":
            return {"result": {"tools": [TOOL]}}
        case "tools/call":
            return {"result": {"content": [{"type": "text", "text": ISSUE}]}}
    return {"error": {"code": -32601, "message": "no such method"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer(request)), flush=True)
