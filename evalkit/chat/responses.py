"""The Responses API in the terms of Chat Completions, which the rest of evalkit speaks."""

from typing import Any

Json = dict[str, Any]
RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}
NESTED = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}


def as_responses_request(body: Json) -> Json:
    request: Json = {"store": False}  # or the provider would keep every row
    request |= {RENAMED.get(name, name): value for name, value in body.items() if name not in NESTED}
    for name, (group, field) in NESTED.items():
        if name in body:
            request[group] = request.get(group, {}) | {field: _flat(body[name])}
    request["input"] = [item for message in request.pop("messages") for item in _items(message)]
    if "tools" in body:  # here a tool is strict unless it says otherwise, which makes optional arguments required
        request["tools"] = [{"strict": False, "parameters": None} | _flat(tool) for tool in body["tools"]]
    if "tool_choice" in body:
        request["tool_choice"] = _flat(body["tool_choice"])
    return request


def as_choice(response: Json) -> Json:
    """The reply as a chat completion's first choice."""
    calls = [
        {"id": item["call_id"], "type": "function", "function": {key: item[key] for key in ("name", "arguments")}}
        for item in response["output"]
        if item["type"] == "function_call"
    ]
    messages = [item for item in response["output"] if item["type"] == "message"]
    final = [message for message in messages if message.get("phase") != "commentary"] or messages
    parts = [part for message in final for part in message["content"]]
    text, refusal = ("".join(part.get(kind) or "" for part in parts) for kind in ("text", "refusal"))
    unfinished = next((message["status"] for message in final if message.get("status") == "incomplete"), None)
    ending = (response.get("incomplete_details") or {}).get("reason") or unfinished or response.get("status")
    return {"finish_reason": ending, "message": {"content": text, "refusal": refusal, "tool_calls": calls}}


def _items(message: Json) -> list[Json]:
    content = message.get("content")
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    if isinstance(content, list):
        content = [part | {"type": "input_text"} for part in content]
    said = [{"role": message["role"], "content": content}] if content else []
    calls = message.get("tool_calls", ())
    return said + [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls]


def _flat(value: Any) -> Any:
    """Chat Completions nests the details of a tool or a format under the name of its type."""
    is_nested = isinstance(value, dict) and value.get("type") in value
    return {"type": value["type"], **value[value["type"]]} if is_nested else value
