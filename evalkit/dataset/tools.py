"""Tool definitions, from any vendor's shape to the two in which they are sent on."""

from typing import Any

from evalkit.dataset.conversation import Json
from evalkit.dataset.shapes import PATHS
from evalkit.dataset.values import first, structured


def definitions(value: Any) -> list[Json]:
    """As Foundry's evaluators take them: `name`, `description` and `parameters`. Empty if the cell holds none."""
    found = structured(value)
    if isinstance(found, list):
        return [tool for item in found for tool in definitions(item)]
    if not isinstance(found, dict):
        return []
    if isinstance(inner := first(found, PATHS["tools_inside"]), dict | list):
        return definitions(inner)
    if not isinstance(name := found.get("name") or found.get("type"), str):  # a hosted tool has only a type
        return []
    parameters = structured(first(found, PATHS["tool_parameters"])) or {"type": "object", "properties": {}}
    others = {key: held for key, held in found.items() if key not in PATHS["tool_parameters"]}
    return [others | {"name": name, "description": found.get("description") or "", "parameters": parameters}]


def as_chat_tools(value: Any) -> list[Json]:
    """As Chat Completions takes them. It has no hosted tools."""
    kept = ("name", "description", "parameters", "strict")
    functions = [
        {key: tool[key] for key in kept if key in tool}
        for tool in definitions(value)
        if tool["name"] != tool.get("type")
    ]
    return [{"type": "function", "function": function} for function in functions]
