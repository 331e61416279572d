"""One conversation, written as each vendor writes it.

A conversation is a list of (kind, ...): ("system", text), ("user", text), ("think", text), ("say", text), and
("tool", name, arguments, result).
"""

import json


def chat(step, n):
    match step:
        case ("system" | "user" as role, text):
            return [{"role": role, "content": text}]
        case ("think", text):
            return [{"role": "assistant", "content": None, "reasoning_content": text}]
        case ("say", text):
            return [{"role": "assistant", "content": text}]
    _, name, arguments, result = step
    call = {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{n}", "content": result},
    ]


def inline_reasoning(step, n):
    return [{"role": "assistant", "content": f"<think>{step[1]}</think>"}] if step[0] == "think" else chat(step, n)


def responses(step, n):
    match step:
        case ("system" | "user" as role, text):
            role = role.replace("system", "developer")
            return [{"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}]
        case ("think", text):
            return [{"type": "reasoning", "id": f"r{n}", "summary": [{"type": "summary_text", "text": text}]}]
        case ("say", text):
            return [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]
    _, name, arguments, result = step
    return [
        {"type": "function_call", "id": f"f{n}", "call_id": f"c{n}", "name": name, "arguments": json.dumps(arguments)},
        {"type": "function_call_output", "call_id": f"c{n}", "output": result},
    ]


def blocks(text, think, call, result, roles=("assistant", "user"), key="content"):
    """A vendor whose messages hold a list of blocks. `roles` are those of the assistant and of a tool's result."""

    def write(step, n):
        kind, *rest = step
        if kind == "tool":
            name, arguments, returned = rest
            said = [(roles[0], call(f"c{n}", name, arguments)), (roles[1], result(f"c{n}", name, returned))]
        else:
            said = [(kind if kind in ("system", "user") else roles[0], (think if kind == "think" else text)(*rest))]
        return [{"role": role, key: [block]} for role, block in said]

    return write


def langchain(step, n):
    match step:
        case ("system" | "user" as role, text):
            return [{"type": role.replace("user", "human"), "content": text}]
        case ("think", text):
            return [{"type": "ai", "content": [{"type": "reasoning", "reasoning": text}], "tool_calls": []}]
        case ("say", text):
            return [{"type": "ai", "content": text, "tool_calls": []}]
    _, name, arguments, result = step
    block = {"type": "tool_use", "id": f"c{n}", "name": name, "input": arguments}
    return [
        {"type": "ai", "content": [block], "tool_calls": [{"id": f"c{n}", "name": name, "args": arguments}]},
        {"type": "tool", "tool_call_id": f"c{n}", "name": name, "content": result},
    ]


def langchain_dict(step, n):
    return [{"type": message["type"], "data": message} for message in langchain(step, n)]


def langchain_dump(step, n):
    classes = {"system": "SystemMessage", "human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage"}
    return [
        {"lc": 1, "type": "constructor", "id": ["langchain", classes[message.pop("type")]], "kwargs": message}
        for message in langchain(step, n)
    ]


WRITERS = {
    "chat": chat,
    "inline reasoning": inline_reasoning,
    "responses": responses,
    "azure": blocks(
        lambda text: {"type": "text", "text": text},
        lambda text: {"type": "reasoning", "text": text},
        lambda key, name, arguments: {"type": "tool_call", "tool_call_id": key, "name": name, "arguments": arguments},
        lambda key, name, result: {"type": "tool_result", "tool_result": result},
        ("assistant", "tool"),
    ),
    "anthropic": blocks(
        lambda text: {"type": "text", "text": text},
        lambda text: {"type": "thinking", "thinking": text, "signature": "c2ln"},
        lambda key, name, arguments: {"type": "tool_use", "id": key, "name": name, "input": arguments},
        lambda key, name, out: {"type": "tool_result", "tool_use_id": key, "content": [{"type": "text", "text": out}]},
    ),
    "gemini": blocks(
        lambda text: {"text": text, "function_call": None, "thought": None},
        lambda text: {"text": text, "thought": True},
        lambda key, name, arguments: {"functionCall": {"name": name, "args": arguments}},
        lambda key, name, result: {"functionResponse": {"name": name, "response": {"result": result}}},
        ("model", "user"),
        "parts",
    ),
    "bedrock": blocks(
        lambda text: {"text": text},
        lambda text: {"reasoningContent": {"reasoningText": {"text": text}}},
        lambda key, name, arguments: {"toolUse": {"toolUseId": key, "name": name, "input": arguments}},
        lambda key, name, result: {"toolResult": {"toolUseId": key, "content": [{"text": result}]}},
    ),
    "opentelemetry": blocks(
        lambda text: {"type": "text", "content": text},
        lambda text: {"type": "reasoning", "content": text},
        lambda key, name, arguments: {"type": "tool_call", "id": key, "name": name, "arguments": arguments},
        lambda key, name, result: {"type": "tool_call_response", "id": key, "response": result},
        ("assistant", "tool"),
        "parts",
    ),
    "langchain": langchain,
    "langchain dict": langchain_dict,
    "langchain dump": langchain_dump,
}


def written(steps, shape="chat"):
    return [message for n, step in enumerate(steps) for message in WRITERS[shape](step, n)]
