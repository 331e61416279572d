"""Where a row's conversation is, and which of its turns are scored."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from evalkit.dataset.conversation import (
    answer_start,
    answer_starts,
    asks_nothing,
    ends_unanswered,
    holds_its_question,
    last_question,
    only_thanks,
    questions,
    read,
    tool_calls,
)
from evalkit.dataset.dataset import Dataset
from evalkit.dataset.fields import CUT, Row, conversation_column, field_value, from_conversation, has_values, role_of
from evalkit.dataset.inputs import passages, references, words
from evalkit.dataset.repeats import QUESTION, REPEAT
from evalkit.dataset.shapes import Message, is_messages, is_question, messages_in, parts_of, system_message
from evalkit.dataset.values import follow, structured, text
from evalkit.display.wording import Finding, advised, counted, listed, sentences
from evalkit.errors import InputError

TURNS = ("last", "each", "whole")
CHOICES = Finding("choices_of_turns")
# A row holds these for its last question and its final answer, so earlier turns go without.
OF_THE_LAST_QUESTION = ("ground_truth", "expected_tool_calls", "relevant_ids")
OF_THE_LAST_ANSWER = ("tool_calls", "retrieved_ids")
# A column that holds clusters, and one that shows it to: of turns, of spans, or of repeated draws.
CLUSTERS = (("conversation_id", "turn"), ("gen_ai.conversation.id", "span_id"), (QUESTION, REPEAT))
FIRST_ROWS = 50  # in which a column of conversations is looked for


def arranged(data: Dataset, mapping: Mapping[str, str] | None = None) -> Dataset:
    """The data with its conversations under `messages`, cut as its `turns` says."""
    mapping = dict(mapping or {})
    source = uncut = data.uncut or data
    column = mapping.pop("messages") if "messages" in mapping else _conversation_column(source)
    if column and column != "messages" and (field := source.find_field(column)):
        source = uncut.once(("messages", field), lambda: _with_messages_from(field, uncut))
    if not source.turns:
        return source
    if saved_with := next((row[CUT] for row in source.rows if row.get(CUT)), None):  # these rows are cut already
        if saved_with != source.turns:
            raise InputError(f'{source.name} was saved with turns="{saved_with}". Load the file that it came from.')
        return source
    way = frozenset(source.roles_with(mapping).items()), "ground_truth" in mapping  # a mapped reference is in the ids
    return source.once(way, lambda: _cut(source, mapping, uncut))


def _with_messages_from(field: str, data: Dataset) -> Dataset:
    rows = [row | {"messages": field_value(row, field)} for row in data.rows]
    return replace(data, rows=rows, notes=[*data.notes, Finding("conversations_in", field=field)])


def _cut(source: Dataset, mapping: Mapping[str, str], uncut: Dataset) -> Dataset:
    roles, turns = source.roles_with(mapping), str(source.turns)
    conversations = [_conversation(row, roles) for row in source.rows]
    if not any(conversations):
        return source
    ids = source.row_ids(mapping) if turns == "each" else [""] * len(source)
    cut = [
        list(_rows(row, messages, roles, turns, row_id)) if messages else [row]
        for row, messages, row_id in zip(source.rows, conversations, ids, strict=True)
    ]
    return replace(source.expanded(cut, Finding("turns_scored", turns=turns)), uncut=uncut)


def cluster_column(data: Dataset) -> str | None:
    """The column whose rows are turns of one conversation, or draws for one question."""
    return next((column for column, mark in CLUSTERS if {column, mark} <= set(data.columns)), None)


def unscored_turns(data: Dataset, roles: Mapping[str, str]) -> list[str]:
    """A note, if no `turns` was chosen and the rows hold answers besides the one that is scored."""
    if CUT in data.columns or not ("messages" in roles or _lists_turns(roles)):
        return []
    longer = [data.where(at) for at, row in enumerate(data.rows) if len(answer_starts(_conversation(row, roles))) > 1]
    which = "first" if _lists_turns(roles) else "last"
    note = Finding(f"only_{which}_turn", count=len(longer), places=listed(longer, 3), choices=CHOICES)
    return [note] if longer else []


def unanswered(data: Dataset, field: str, query_field: str = "query") -> list[str]:
    """A problem, if no `turns` was chosen and a conversation goes on after the answer that would be scored."""

    def goes_on(row: Row) -> bool:
        value = field_value(row, field)
        if value is None and field == "response":
            derived = from_conversation(row)
            return "query" in derived and ends_unanswered(read(derived["messages"]))
        if not holds_its_question(parts := read(value)):
            return False
        *earlier, last = questions(parts) or [""]
        asked = words(field_value(row, query_field), "query")
        return ends_unanswered(parts) or (asked in earlier and asked != last)

    places = [] if CUT in data.columns else [data.where(at) for at, row in enumerate(data.rows) if goes_on(row)]
    found = f"The user speaks again after the answer in {counted(len(places), 'conversation')} ({listed(places, 3)})."
    return [sentences(found, CHOICES)] if places else []


def misplaced_references(data: Dataset, fields: Mapping[str, str]) -> Iterator[str]:
    """Problems, if an evaluator that reads these fields would hold a reference against a turn that is not its own."""
    for field in (fields[role] for role in OF_THE_LAST_QUESTION if role in fields):
        if data.uncut and has_values(data.uncut.rows, field) and set(map(text, data.values(field))) == {""}:
            fault = f"In {data.name}, {field!r} goes with each conversation's last question, which has no answer."
            yield sentences(fault, advised("answer_the_last_question"))
    if "ground_truth" in fields:
        yield from _references_of_other_turns(data, fields["ground_truth"])
    if "expected_tool_calls" not in fields or (data.answer_columns and CUT not in data.columns):
        return

    def leaves_out_calls(row: Row) -> bool:
        response = row.get(fields.get("response", ""))
        messages = messages_in(response if response and CUT not in row else from_conversation(row).get("messages"))
        expected = None if row.get(CUT) == "whole" else field_value(row, fields["expected_tool_calls"])
        earlier = set() if expected is None else _calls(messages[: answer_start(messages)])
        if earlier and data.answer_columns:  # a new answer may well follow a history of other calls
            earlier &= {call.name for call in tool_calls(expected)}
        return bool(earlier)

    if places := [data.where(at) for at, row in enumerate(data.rows) if leaves_out_calls(row)]:
        fault = f"Tools were called before the last turn ({listed(places, 3)}), and the expected calls may cover those."
        yield sentences(fault, advised("score_every_call"))


def _calls(messages: list[Message]) -> set[str]:
    """The names of the tools that they call."""
    return {part.name for part in parts_of(messages) if part.kind == "call"}


def _references_of_other_turns(data: Dataset, field: str) -> Iterator[str]:
    source = data.uncut or data
    if not has_values(source.rows, "messages") or "whole" in data.values(CUT):
        return
    rows = [
        (at, from_conversation(row).get("messages", []), field_value(row, field)) for at, row in enumerate(source.rows)
    ]
    rows = [(at, messages, reference) for at, messages, reference in rows if reference and answer_starts(messages)[1:]]
    if rows and all(len(references(reference)) == len(answer_starts(messages)) for _, messages, reference in rows):
        yield (
            f"In {data.name}, {field!r} lists as many answers as each conversation has turns. If they go turn by turn, "
            "put each in its assistant message, as ground_truth. If any one is right, put the list in the last."
        )
    thanked = [source.where(at) for at, messages, _ in rows if only_thanks(last_question(messages) or "")]
    if thanked and CUT not in data.columns and not data.answer_columns:
        yield sentences(
            f"The last answer only replies to thanks ({listed(thanked, 3)}), and {field!r} is not its own.", CHOICES
        )


def with_history(row: Row, roles: Mapping[str, str]) -> list[Message]:
    """The row's question as messages, after any system prompt and earlier turns that it keeps in other columns."""
    query, derived = field_value(row, roles.get("query", "query")), from_conversation(row)
    asked = messages_in(query)
    if not is_messages(asked):
        asked = [{"role": "user", "content": words(query, "query", verbatim=True)}]
    if len(asked) == 1 and derived and "query" not in derived:  # the messages are its history
        asked = [*derived["messages"], *asked]
    elif len(asked) == 1 and questions(read(derived.get("query")))[-1:] == [words(query, "query")]:
        asked = derived["query"]
    if "system_message" not in roles:
        return asked
    has_system = any(part.role == "system" for part in parts_of(asked))
    return asked if has_system else [*system_message(field_value(row, roles["system_message"])), *asked]


def _conversation_column(data: Dataset) -> str | None:
    """In data that has no answers under a usual name, the one column that holds answered conversations."""
    rows = data.rows[:FIRST_ROWS]
    names = dict.fromkeys(name for row in rows for name in row)
    if any(conversation_column(row) in row for row in rows):
        return None
    if named := [name for name in names if role_of(name) == "messages"]:
        return named[-1]  # of a result file's inputs and outputs, the outputs
    if not data.turns and any(role_of(name) == "response" for name in names):
        return None

    def holds_one(name: str, value: Any) -> bool:
        parts = read(value)
        is_history = role_of(name) == "query" and parts and parts[-1].role == "user"
        return {"user", "assistant"} <= {part.role for part in parts} and not is_history

    others = [name for name in names if role_of(name) in (None, "query") and "history" not in name.lower()]
    found = [name for name in others if any(holds_one(name, row.get(name)) for row in rows)]
    return found[0] if len(found) == 1 else None


def _lists_turns(roles: Mapping[str, str]) -> bool:
    return any(roles.get(role, "").endswith("turns.0") for role in ("query", "response"))


def _conversation(row: Row, roles: Mapping[str, str]) -> list[Message]:
    """The row's messages, with its own question and answer where it keeps those apart. Empty for a plain row."""
    if _lists_turns(roles):
        return _listed_turns(row, roles)
    derived = from_conversation(row)
    query, response = (field_value(row, roles.get(role, role)) for role in ("query", "response"))
    if holds_its_question(read(response)):
        return messages_in(response)
    messages = derived.get("messages", [])
    in_query = messages_in(query) if is_messages(structured(query)) else []
    if response is None or response == derived.get("response"):
        return messages or in_query
    # The answer has a column of its own. Find what led up to it.
    if in_query and (not messages or len(in_query) > 1):
        messages = in_query
    elif messages and _has_own_question(row, roles, messages):
        messages = [*messages, {"role": "user", "content": query}]
    if not messages or words(response) == words(messages):
        return messages
    answer = messages_in(response) or [{"role": "assistant", "content": words(response)}]
    return [*messages[: answer_start(messages)], *answer]


def _listed_turns(row: Row, roles: Mapping[str, str]) -> list[Message]:
    """MT-Bench keeps a list of questions, a list of answers and a list of references."""
    lists = []
    for role in ("query", "response", "ground_truth"):
        field = roles.get(role, "")
        held = structured(field_value(row, field.removesuffix(".0"))) if field.endswith(".0") else None
        lists.append(held if isinstance(held, list) else [field_value(row, field)])
    messages: list[Message] = []
    for question, answer, reference in zip_longest(*lists):
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": answer or "", "ground_truth": reference or ""})
    return messages


def _rows(row: Row, messages: list[Message], roles: Mapping[str, str], turns: str, row_id: str) -> Iterator[Row]:
    """A row for each answer that `turns` chooses."""
    starts = answer_starts(messages) or [0]
    ends = [*(at for at, message in enumerate(messages) if is_question(message)), len(messages)]
    spans = [(start, ends[bisect_left(ends, start)]) for start in starts]  # each answer lasts until the next question
    while len(spans) > 1 and spans[-1][0] == spans[-1][1]:  # the user had the last word
        spans.pop()
    last_asked = spans[-1][0] if asks_nothing(last_question(messages) or "") else starts[-1]
    last = spans[-1:]
    if any(field_value(row, roles[role]) for role in OF_THE_LAST_QUESTION if role in roles):
        asking = [span for span in spans if not only_thanks(last_question(messages[: span[0]]) or "")]
        if "expected_tool_calls" in roles and asking and _calls(messages[asking[-1][1] :]):
            asking = []  # a call in reply to thanks may be an expected one
        if asking and asking[-1:] != last and last_asked == last[0][0]:  # the thanks were answered too
            last, last_asked = asking[-1:], asking[-1][0]
    chosen = {"each": spans, "last": last, "whole": [(starts[0], len(messages))]}[turns]
    for number, (start, end) in enumerate(chosen, 1):
        answer = messages[start:end]
        new: Row = {"response": answer or ""}
        if turns == "each" or not _has_own_question(row, roles, messages):
            new["query"] = messages[:start] or None
        if turns == "each" and (start, end) not in last:
            new |= {role: None for role in OF_THE_LAST_ANSWER if role in roles}
        if start != last_asked and turns != "whole":
            new |= {role: None for role in OF_THE_LAST_QUESTION if role in roles}
        if contexts := [found for message in answer if (found := follow(message, "context")) is not None]:
            new["context"] = contexts[0] if len(contexts) == 1 else passages(contexts)
        elif "context" not in row and roles.get("context") == "context":
            new["context"] = None
        if answer and (reference := follow(answer[-1], "ground_truth")) is not None:
            new["ground_truth"] = reference
        numbered: Row = {CUT: turns}
        if turns == "each":
            new |= {"id": f"{row_id}/{number}"} if "id" in roles else {}
            numbered |= {"conversation_id": row.get("conversation_id", row_id), "turn": number}
        in_their_fields = {roles.get(role, role): held for role, held in new.items()}
        yield row | {"messages": messages[:end]} | in_their_fields | numbered


def _has_own_question(row: Row, roles: Mapping[str, str], messages: list[Message]) -> bool:
    """Whether the row words the task apart from the conversation, as where a simulated user's words vary."""
    query = field_value(row, roles.get("query", "query"))
    return isinstance(query, str) and not read(query) and query not in ["", *questions(parts_of(messages))]
