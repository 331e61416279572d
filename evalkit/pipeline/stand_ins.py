"""Check a run before its answers exist, on made-up ones that any evaluator can read."""

import json
from collections.abc import Callable

from evalkit.answers.rows import REFERENCES, Roles, response_columns, with_answers
from evalkit.dataset import Dataset
from evalkit.dataset.fields import Row
from evalkit.dataset.inputs import words
from evalkit.planning.binding import WHOLE_OUTPUT
from evalkit.planning.check import Work
from evalkit.planning.columns import UnmappedInput

CALL = {"type": "tool_call", "tool_call_id": "1", "name": "tool", "arguments": {}}
TOOL_USE = [{"role": "assistant", "content": [CALL]}, {"role": "tool", "tool_call_id": "1", "content": "A result."}]


def on_stand_ins(data: Dataset, roles: Roles, kind: str, mark: str, check: Callable[[Dataset], Work]) -> Work:
    """`kind` is that of the source, and `mark` tells its answers from those of other sources."""

    def check_with(brought: Roles) -> Work:
        questions = data.values(roles.get("query", next(iter(data.columns))))
        # Each holds its question, so that the language check works, and a number, so that the estimate counts it.
        texts = [f"{words(question, 'query')[:600]} {mark}{at}" for at, question in enumerate(questions)]
        answers = [_stand_in(text, roles, kind, brought, is_first=at == 0) for at, text in enumerate(texts)]
        return check(with_answers(data, roles, answers))

    if kind != "function":
        return check_with({})
    # A function may hand back any column that the evaluators lack, such as the context that it retrieved.
    brought = {} if "context" in {*roles, *data.candidates} else {"context": "context"}
    work = check_with(brought)
    lacking = [problem for problem in work.problems if isinstance(problem, UnmappedInput)]
    more = {one.column: one.role for one in lacking if one.role not in (*REFERENCES, "query", "response")}
    return check_with(brought | more) if more else work


def _stand_in(text: str, roles: Roles, kind: str, brought: Roles, is_first: bool) -> Row:
    """`brought` gives the role of each further column."""
    response = json.dumps({"answer": text}, ensure_ascii=False)
    messages = [{"role": "assistant", "content": response}]
    # One answer as messages shows the check that there may be calls. They are slow to read, so the rest are text.
    may_call_tools = kind != "model" or "tool_definitions" in roles
    columns = response_columns(messages if is_first and may_call_tools else response, roles)
    if kind == "agent":
        its_own = {"tool_definitions": [{"name": "tool"}], "tool_calls": [CALL], "context": None}
        columns |= {role: value for role, value in its_own.items() if role not in roles}
        columns |= {column: [CALL] for column in columns if column == roles.get("tool_calls")}
        columns[WHOLE_OUTPUT] = [*TOOL_USE, *messages]
    return columns | {column: "pass" if role == "score" else [text] for column, role in brought.items()}
