"""What Foundry's evaluators refuse in a row, as strictly as the validators of azure-ai-evaluation."""

BLOCKS = {
    "system": {"text", "input_text"},
    "developer": {"text", "input_text"},
    "user": {"text", "input_text"},
    "assistant": {"text", "output_text", "tool_call"},
    "tool": {"tool_result"},
}


def fault(inputs):
    """The name of the first input that is not valid."""
    rules = dict.fromkeys(("query", "response", "messages"), _is_message)
    rules |= {"tool_calls": _is_call, "tool_definitions": _is_tool}
    for name, value in inputs.items():
        items = [value] if isinstance(value, dict) else value
        if name in rules and isinstance(items, list) and not all(isinstance(x, dict) and rules[name](x) for x in items):
            return name
        if name in ("query", "response", "messages") and not value:
            return name
    if "messages" in inputs and not {"user", "assistant"} <= {message["role"] for message in inputs["messages"]}:
        return "messages"
    return None


def _is_message(message):
    role, content = message.get("role"), message.get("content")
    if role not in BLOCKS or not content or "tool_calls" in message:  # calls beside the content would go unseen
        return False
    if role == "tool" and not (isinstance(content, list) and isinstance(message.get("tool_call_id"), str)):
        return False
    return isinstance(content, str) or all(_is_block(block, role) for block in content)


def _is_block(block, role):
    if not isinstance(block, dict) or block.get("type") not in BLOCKS[role]:
        return False
    if block["type"] == "tool_call":
        return _is_call(block)
    return "tool_result" in block if role == "tool" else isinstance(block.get("text"), str)


def _is_call(call):
    kinds = {"tool_call_id": str, "name": str, "arguments": dict}
    return call.get("type") == "tool_call" and all(isinstance(call.get(key), kind) for key, kind in kinds.items())


def _is_tool(tool):
    return isinstance(tool.get("name"), str) and isinstance(tool.get("parameters"), dict)
